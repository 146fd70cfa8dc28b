"""Whether a value set is in logical order, and which level steps break it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.display import Printable
from hrqlbayes.evaluation import order
from hrqlbayes.results.uncertainty import Posterior
from hrqlbayes.results.valuations.state_values import StateValues

#: With a state effect every pair has a probability of its own. A step's is the mean over this many.
_PAIRS = 200
_NORMAL_DRAWS = 10_000


@dataclass(frozen=True, repr=False, eq=False)
class Monotonicity(Printable):
    """The pairs of states, one level apart in one dimension, in which the worse state has the higher value.

    Attributes
    ----------
    table
        By level step: `pairs`, `violations`, the `largest_reversal`, and the `probability` that the model
        puts a pair of that step in the wrong order.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> values = hb.linear_regression(hb.load_example("eq5d")).maximize().value_set()
    >>> values.monotonicity().table.index[0]
    'MO1 to MO2'
    """

    table: pd.DataFrame
    subject: str
    caveats: tuple[str, ...]

    @property
    def pairs(self) -> int:
        """How many pairs were checked."""
        return int(self.table["pairs"].sum())

    @property
    def violations(self) -> int:
        """How many are in the wrong order. Ties are in order."""
        return int(self.table["violations"].sum())

    @property
    def share(self) -> float:
        """Violations as a share of the pairs."""
        return self.violations / self.pairs

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        verdict = (
            f"{self.violations:,} of {self.pairs:,} adjacent pairs ({self.share:.1%}) are in the wrong order."
        )
        return [f"Logical order of {self.subject}", verdict, *self.caveats, self.table]


def _steps(instrument: Instrument) -> list[tuple[int, int]]:
    """The dimension and the better level, both from 0, of each step."""
    return [(d, level) for d, count in enumerate(instrument.levels) for level in range(count - 1)]


def step_table(instrument: Instrument, values: Floats, sample: int | None, seed: int | None) -> pd.DataFrame:
    """The counts by step, over all adjacent pairs or a sample."""
    names, shape = instrument.dimensions, instrument.levels
    index = pd.Index([f"{names[d]}{k + 1} to {names[d]}{k + 2}" for d, k in _steps(instrument)], name="step")
    if sample is None:
        found = order.violations(values.reshape(shape))
        pairs, wrong, largest = (
            np.concatenate([getattr(steps, name) for steps in found])
            for name in ("pairs", "violations", "largest")
        )
    else:
        better, worse = order.sample_pairs(shape, sample, np.random.default_rng(seed))
        levels = instrument.levels_at(better)
        pair, dimension = np.nonzero(instrument.levels_at(worse) - levels)
        step = np.cumsum([0, *np.array(shape) - 1])[dimension] + levels[pair, dimension] - 1
        bad, largest = order.out_of_order(values[better], values[worse]), np.zeros(len(index))
        pairs, wrong = (np.bincount(own, minlength=len(index)) for own in (step, step[bad]))
        np.maximum.at(largest, step[bad], (values[worse] - values[better])[bad])
    return pd.DataFrame({"pairs": pairs, "violations": wrong, "largest_reversal": largest}, index)


def step_probabilities(values: StateValues) -> Floats:
    """For each step, the probability that a pair of it is reversed, averaged over its pairs."""
    instrument, uncertainty = values.instrument, values.uncertainty
    if values.sets == 1:
        return np.full(len(_steps(instrument)), np.nan)
    lattice = np.arange(instrument.n_states).reshape(instrument.levels)
    # Without a state effect, pairs differ only in the named terms that the step sets off.
    pattern, grid = np.zeros_like(lattice), np.indices(instrument.levels, sparse=True)
    for term in values.state_terms or ():
        reached = sum(axis + 1 >= cut for axis, cut in zip(grid, instrument.terms[term], strict=True))
        pattern = 2 * pattern + (reached > 0)
    n = values.sets if isinstance(uncertainty, Posterior) else _NORMAL_DRAWS
    rng, probabilities = np.random.default_rng(0), []
    for d, level in _steps(instrument):
        better, worse = (lattice.take(k, axis=d).ravel() for k in (level, level + 1))
        if values.state_terms is None:
            some, counts = rng.choice(len(better), min(len(better), _PAIRS), replace=False), None
        else:
            _, some, counts = np.unique(
                pattern.flat[worse] - pattern.flat[better], return_index=True, return_counts=True
            )
        rise: Floats = values.predictor(worse[some]) - values.predictor(better[some])
        rise = rise if n == values.sets else uncertainty.draws(rise, n, rng)
        probabilities.append(np.average((rise > order.TIE).mean(axis=1), weights=counts))
    return np.array(probabilities)

"""The options of choice tasks as arrays, and the checks that need no model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import ModelError

DEAD = "dead"
SIDES = ("A", "B", "C")
STATES = tuple(f"state_{side.lower()}" for side in SIDES)
DURATIONS = tuple(f"duration_{side.lower()}" for side in SIDES)


def option_columns(tasks: pd.DataFrame) -> list[str]:
    """The columns that say what a task offered."""
    return [name for pair in zip(STATES, DURATIONS, strict=True) for name in pair if name in tasks]


@dataclass(frozen=True, eq=False)
class Options:
    """Arrays of shape (tasks, options). A dead or absent option has level 1 throughout, and no duration."""

    levels: Ints
    """With a last axis of dimensions."""
    offered: Bools
    dead: Bools
    years: Floats | None

    @classmethod
    def of(cls, tasks: pd.DataFrame, instrument: Instrument) -> Self:
        """From a checked table of tasks."""
        cells = tasks[[name for name in STATES if name in tasks]]
        offered, dead = cells.notna().to_numpy(), (cells == DEAD).to_numpy()
        written = pd.concat([own for _, own in cells.where(offered & ~dead, instrument.full_health).items()])
        codes, labels = pd.factorize(written)
        levels = instrument.parse(labels)[codes.reshape(cells.shape[::-1]).T]
        if DURATIONS[0] not in tasks:
            return cls(levels, offered, dead, None)
        years = tasks[list(DURATIONS[: cells.shape[1]])].to_numpy(dtype=float)
        return cls(levels, offered, dead, np.where(offered & ~dead, years, 0.0))

    @property
    def alive(self) -> Bools:
        return self.offered & ~self.dead if self.years is None else self.years > 0

    def _both(self, marks: Bools) -> Bools:
        return marks[:, :, None] & marks[:, None, :]

    @property
    def identical(self) -> Bools:
        """By task, whether two of its options are the same."""
        same = (self.levels[:, :, None] == self.levels[:, None]).all(axis=3) & self._both(self.alive)
        if self.years is not None:
            same &= self.years[:, :, None] == self.years[:, None]
        same |= self._both(self.offered & ~self.alive)
        return np.triu(same, 1).any(axis=(1, 2))

    @property
    def dominated(self) -> Bools:
        """Whether another option is better somewhere and worse nowhere.

        A longer life counts as better only in full health, since other states may be worse than dead.
        """
        step = self.levels[:, :, None] - self.levels[:, None]
        no_better = (step >= 0).all(axis=3) & self._both(self.alive)
        worse = no_better & step.any(axis=3)
        healthy = ((self.levels == 1).all(axis=2) & self.alive)[:, None]
        if self.years is not None:
            gain = self.years[:, None] - self.years[:, :, None]
            worse = (worse & (gain == 0)) | (no_better & healthy & (gain > 0))
        return (worse | (healthy & (self.offered & ~self.alive)[:, :, None])).any(axis=2)


def chosen_options(tasks: pd.DataFrame) -> Ints:
    """The position of each task's chosen option."""
    return pd.Index(SIDES).get_indexer(tasks["choice"]).astype(np.int64)


def reversed_coding(options: Options, chosen: Ints, instrument: Instrument) -> str | None:
    """What to tell the user if people seem to prefer worse levels, in general or in some dimension.

    The choices are regressed by least squares on the levels of each dimension, within tasks.
    """
    exposure = 1.0 * options.alive if options.years is None else options.years
    severity = (options.levels - 1) / (np.array(instrument.levels) - 1)
    columns = np.dstack([severity * exposure[:, :, None], exposure])
    offered = options.offered[:, :, None]
    means = (columns * offered).sum(axis=1, keepdims=True) / offered.sum(axis=1, keepdims=True)
    centred = (columns - means) * offered
    flat = centred.reshape(-1, columns.shape[2])
    inverse = np.linalg.pinv(flat.T @ flat, hermitian=True, rtol=1e-10)
    slopes = (inverse @ centred[np.arange(len(chosen)), chosen].sum(axis=0))[:-1]
    # Half of this is the covariance when people toss a coin between two options, which is the most it can be.
    covariance = inverse[:-1, :-1] / 2
    if slopes.sum() > 3 * np.sqrt(max(covariance.sum(), 0)) + 1e-9:
        return (
            "people seem to prefer the worse state. The column of choices must name the option that was "
            "preferred, and level 1 must be the best. Check choice_codes=, and which state is A."
        )
    wrong = (slopes > 5 * np.sqrt(np.diag(covariance))) & (slopes > 0.25 * np.abs(slopes).mean() + 1e-9)
    if wrong.any():
        names = ", ".join(np.array(instrument.dimensions)[wrong])
        return f"people seem to prefer the worse state in {names}. Level 1 must be the best: recode it."
    return None


def require_plain_pairs(tasks: pd.DataFrame) -> None:
    """Refuse what a hybrid model cannot use: durations, a third option, or dead."""
    found = {
        "durations": DURATIONS[0] in tasks,
        "a third option": STATES[2] in tasks,
        "a dead option": bool((tasks[list(STATES[:2])] == DEAD).any(axis=None)),
    }
    if any(found.values()):
        raise ModelError(
            f"These choices have {' and '.join(name for name in found if found[name])}, which hybrid=True "
            "cannot use: it takes pairs of states without durations. Fit the choices with hb.choice_model."
        )

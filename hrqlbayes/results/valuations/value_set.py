"""A value for every state of an instrument."""

from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_choice, check_int
from hrqlbayes.data.cells import find_column, text
from hrqlbayes.data.instruments import Instrument, get_instrument
from hrqlbayes.display import Printable, count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.order import TIE, isotonic
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.uncertainty import COLUMNS
from hrqlbayes.results.valuations.monotonicity import Monotonicity, step_probabilities, step_table
from hrqlbayes.results.valuations.population import Population, weighted_cells
from hrqlbayes.results.valuations.published import published_values
from hrqlbayes.results.valuations.state_prediction import limits, state_cells, state_index, valuation_design
from hrqlbayes.results.valuations.state_values import StateValues
from hrqlbayes.results.valuations.value_plots import plot_values

MAX_DRAWN = 250_000_000
_TWO_COLUMNS = (
    "`tariff` is in logical order: publish and score with it. `estimate` is the posterior mean, which may be "
    "out of order; the SD, interval, decrements and draws belong to it."
)


def value_set(fit: BaseFit, *, mean: str = "population", weights: Any = None) -> "ValueSet":
    """The value of every state: 1 for full health, and the predicted mean for the others.

    A censored model gives the uncensored mean.

    Parameters
    ----------
    mean
        "population" integrates the respondent effects out; "median_person" sets them to zero.
    weights
        Whom the covariates are averaged over. By default each respondent counts once. Give a column's name
        or a Series by respondent to weight them, or a DataFrame with a row for each cell of the population:
        its covariates and its `weight`. The fit itself is not weighted.
    """
    design = valuation_design(fit, "value_set()")
    columns, shares, who = weighted_cells(design, weights)
    people = Population.of(design, fit.parameters, mean, columns, shares)
    values = StateValues(design.states, design.spec, fit.uncertainty, people, design.full_health)
    kind = "population means" if mean == "population" else "means with the respondent effect at zero"
    censored = ", uncensored" * (design.spec.censored_below is not None)
    return ValueSet(values, [f"{fit.title}. Values are {kind}{censored}.", *filter(None, [who])], fit.caveats)


class ValueSet(Printable):
    """The values of all the states of an instrument, from `fit.value_set()`, `from_coefficients` or `load`.

    Attributes
    ----------
    instrument
        The descriptive system.
    column
        The column of `table` that is used by default: "tariff" with a state effect, otherwise "estimate".
    """

    def __init__(self, values: StateValues, notes: Sequence[str], caveats: Sequence[str] = ()) -> None:
        self._values, self._notes, self.caveats = values, tuple(notes), tuple(caveats)
        self.instrument = values.model.instrument
        self.column = "tariff" if values.model.departs else "estimate"

    @classmethod
    def from_coefficients(
        cls,
        coefficients: Any,
        *,
        instrument: str | Instrument,
        link: str = "identity",
        bounds: tuple[float, float] = (0, 1),
    ) -> Self:
        """A published value set. It carries no uncertainty, so its SDs and intervals are empty.

        Parameters
        ----------
        coefficients
            A mapping or Series: `Intercept`, every level's change from level 1 (`PF2` ..., normally
            negative), and any named terms such as `N3`.
        instrument
            A built-in instrument's name, or an `Instrument`.
        link
            "identity", or "logit" for a beta regression.
        bounds
            The ends of the scale, to which a logit link maps.
        """
        values = published_values(coefficients, get_instrument(instrument), link, bounds)
        return cls(values, [f"From given coefficients, with the {link} link."])

    @cached_property
    def _summary(self) -> Floats:
        return self._values.table()

    @cached_property
    def _tariff(self) -> Floats:
        # Full health is fixed, so it enters high enough never to be pooled with its neighbours.
        lifted = np.r_[self._summary[:, 0].max(), self._summary[1:, 0]]
        return np.minimum(isotonic(lifted.reshape(self.instrument.levels)).ravel(), self._values.full_health)

    @cached_property
    def _index(self) -> pd.Index:
        return state_index(self.instrument, self.instrument.levels_at(np.arange(self.instrument.n_states)))

    def _chosen(self, column: str | None) -> str:
        if column == "tariff" != self.column:
            raise ModelError(
                "Only a model with a state effect has a separate tariff. For values in logical order, "
                "fit with monotone=True."
            )
        check_choice("column", column, None, "estimate", "tariff")
        return column or self.column

    def _all(self, column: str | None = None) -> Floats:
        return self._tariff if self._chosen(column) == "tariff" else self._summary[:, 0]

    @property
    def table(self) -> pd.DataFrame:
        """By state: `estimate`, `sd` and the 95% interval; with a state effect also the ordered `tariff`."""
        table = pd.DataFrame(self._summary, self._index, COLUMNS, copy=True)
        if self.column == "tariff":
            return with_notes(table.assign(tariff=self._tariff), [_TWO_COLUMNS, *self.caveats])
        return with_notes(table, self.caveats)

    @property
    def range(self) -> tuple[float, float]:
        """The lowest and the highest value."""
        return float(self._all().min()), float(self._all().max())

    @property
    def share_below_zero(self) -> float:
        """The share of states that are valued as worse than dead."""
        return float(np.mean(self._all() < -TIE))

    @property
    def decrements(self) -> pd.DataFrame:
        """By level, the utility lost to that problem alone; a loss is positive.

        The first row, `constant`, is the gap between full health and the model's prediction for it: a state
        with one problem has the value 1 − constant − decrement. A decrement includes any named term that its
        level sets off. Decrements add up only in a linear model of main effects.
        """
        instrument, values = self.instrument, self._values
        terms = [(d, level) for d, last in enumerate(instrument.levels) for level in range(2, last + 1)]
        levels = np.ones((len(terms) + 1, len(instrument.levels)), dtype=np.int64)
        for row, (d, level) in zip(levels[1:], terms, strict=True):
            row[d] = level
        means = values.predicted(instrument.index(levels))
        losses = np.vstack([values.full_health - means[0], means[0] - means[1:]])
        names = pd.Index(["constant", *(f"{instrument.dimensions[d]}{k}" for d, k in terms)], name="term")
        return with_notes(pd.DataFrame(values.summarise(losses), names, COLUMNS), self.caveats)

    def score(self, states: Any, *, column: str | None = None) -> Any:
        """The utilities of patients' states. A missing state, or one with a missing level, gives NaN.

        Parameters
        ----------
        states
            One state, several, a Series, or a DataFrame with a column `state` or one for each dimension.
        column
            With a state effect: the ordered "tariff" (the default) or the posterior mean, "estimate".

        Returns
        -------
        A Series with the index of a Series or DataFrame; an array for a list; a number for one state.
        """
        instrument, cells = self.instrument, state_cells(states)
        single = isinstance(cells, str) or not np.iterable(cells)
        if not isinstance(cells, pd.Series | pd.DataFrame):
            cells = pd.Series([cells] if single else list(cells), dtype=object)
            if len(cells) and np.ndim(cells[0]) == 1 and len(cells[0]) == len(instrument.levels):
                cells = pd.DataFrame(cells.tolist(), columns=list(instrument.dimensions))
        if isinstance(cells, pd.DataFrame):
            purpose = f"a dimension of {instrument.name}"
            found = [cells[find_column(cells.columns, code, purpose)] for code in instrument.dimensions]
            written = pd.concat([text(own).reset_index(drop=True) for own in found], axis=1)
            missing, levels = written.isna().any(axis=1), instrument.parse(written.fillna("1"))
        else:
            written = text(cells)
            missing, levels = written.isna(), instrument.parse(written.fillna(instrument.full_health))
        positions, inverse = np.unique(instrument.index(levels), return_inverse=True)
        if self._chosen(column) == "tariff" or "_summary" in vars(self):
            distinct = self._all(column)[positions]
        else:
            distinct = self._values.estimates(positions)
        scores = np.where(missing, np.nan, distinct[inverse])
        if isinstance(states, pd.Series | pd.DataFrame):
            return pd.Series(scores, states.index, name="utility")
        return float(scores[0]) if single else scores

    def draws(self, n: int = 1000, *, states: Any = None, seed: int | None = None) -> pd.DataFrame:
        """Joint draws of the values, for probabilistic sensitivity analysis: a row a draw, a column a state.

        With a state effect they centre on `estimate`, not on the ordered tariff.

        Parameters
        ----------
        n
            The number of draws. Posterior draws repeat only if there are fewer than `n`.
        states
            By default all.
        seed
            With the same `n` and seed, a state gets the same draws whichever others are asked for.
        """
        values, instrument = self._values, self.instrument
        if values.sets == 1:
            raise ModelError(
                "A value set from coefficients carries no uncertainty, so it has no draws. "
                "Use one from fit.value_set()."
            )
        check_int("n", n, 1)
        check_int("seed", 0 if seed is None else seed, 0)
        positions: Ints = np.arange(instrument.n_states)
        if states is not None:
            positions = instrument.index(instrument.parse(state_cells(states)))
        if int(n) * len(positions) > MAX_DRAWN:
            raise ModelError(
                f"{n:,} draws of {count(len(positions), 'state')} exceed the limit of {MAX_DRAWN:,} numbers. "
                "Ask for fewer, or name the states that you need with states=."
            )
        drawn, start = np.empty((len(positions), n)), np.random.SeedSequence(seed)
        for block in values.blocks(len(positions)):
            drawn[block] = values.uncertainty.draws(values(positions[block]), n, np.random.default_rng(start))
        if within := limits(values.population.family):  # The delta method's draws are normal.
            np.clip(drawn, *within, out=drawn, where=positions[:, None] > 0)
        labels = state_index(instrument, instrument.levels_at(positions))
        return with_notes(
            pd.DataFrame(drawn.T, pd.RangeIndex(n, name="draw"), labels, copy=False), self.caveats
        )

    @cached_property
    def _probabilities(self) -> Floats:
        return step_probabilities(self._values)

    def monotonicity(
        self, sample: int | None = None, seed: int | None = None, *, column: str | None = None
    ) -> Monotonicity:
        """Count the adjacent pairs of states in which the worse state has the higher value.

        Parameters
        ----------
        sample
            By default every pair is checked. A number draws that many states without replacement, each with
            one of its neighbours; Kharroubi (2020) drew 10,000.
        seed
            For the sample.
        column
            With a state effect: the ordered "tariff" (the default) or the posterior means, "estimate".
        """
        check_int("sample", 1 if sample is None else sample, 1)
        check_int("seed", 0 if seed is None else seed, 0)
        table = step_table(self.instrument, self._all(column), sample, seed)
        subject, notes = "the value set", []
        if self._chosen(column) == "tariff":
            raw = step_table(self.instrument, self._all("estimate"), None, None)["violations"].sum()
            subject = "the ordered tariff"
            notes = [
                f"The posterior means before ordering (column='estimate') have {count(raw, 'violation')}; "
                "`probability` is that of the draws before ordering."
            ]
        elif self.column == "tariff":
            subject = "the posterior means, not of the ordered tariff"
        subject += " (a random sample of pairs)" * (sample is not None)
        return Monotonicity(table.assign(probability=self._probabilities), subject, (*notes, *self.caveats))

    def to_csv(self, path: str | PathLike[str], *, column: str | None = None) -> None:
        """Write the columns `state` and `value`: with a state effect, by default the ordered tariff."""
        from hrqlbayes.results.netcdf import write_bytes

        values = pd.Series(self._all(column), self._index, name="value")
        write_bytes(path, values.to_csv().encode())

    def plot(
        self, other: "ValueSet | None" = None, *, labels: tuple[str, str] = ("This set", "Other set")
    ) -> Any:
        """The decrements and the spread of the values; with another set, both, and one against the other."""
        if other is not None and (
            not isinstance(other, ValueSet)
            or (other.instrument.dimensions, other.instrument.levels)
            != (self.instrument.dimensions, self.instrument.levels)
        ):
            raise ModelError(f"other= must be another value set of {self.instrument.name}.")
        return plot_values([self] if other is None else [self, other], labels)

    def save(self, path: str | PathLike[str]) -> None:
        """Write NetCDF for `hb.load`. It holds no respondent's answers, id or covariates."""
        from hrqlbayes.results.netcdf import write_tree

        meta, groups = self._values.to_parts()
        write_tree(path, "value_set", meta | {"notes": [*self._notes], "caveats": [*self.caveats]}, groups)

    @classmethod
    def restore(cls, meta: dict[str, Any], groups: dict[str, Any]) -> Self:
        """The inverse of `save`, which `hb.load` calls."""
        return cls(StateValues.from_parts(meta, groups), meta["notes"], meta["caveats"])

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        (low, high), ordered = self.range, self.column == "tariff"
        lines = [
            f"{self.instrument.name} value set: {count(self.instrument.n_states, 'state')}",
            *self.caveats,
            *self._notes,
            f"The {'tariff runs' if ordered else 'values run'} from {low:.3f} to {high:.3f}; "
            f"{self.share_below_zero:.1%} of states are below zero.",
        ]
        if ordered:
            lines.append(_TWO_COLUMNS)
        elif wrong := step_table(self.instrument, self._all(), None, None)["violations"].sum():
            lines.append(f"Out of logical order: {count(wrong, 'adjacent pair')}; see .monotonicity().")
        return [*lines, "Utility lost to each problem alone:", pd.DataFrame(self.decrements).dropna(axis=1)]

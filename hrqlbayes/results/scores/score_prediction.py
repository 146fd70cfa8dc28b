"""The mean score for people with some covariates given, and the others as they are in the study."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_choice
from hrqlbayes.data.cells import find_column, listing, matching_columns
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.uncertainty import COLUMNS
from hrqlbayes.results.valuations import population
from hrqlbayes.results.valuations.state_prediction import limits


class Standardiser:
    """Turns cells, which are rows that give some covariates, into means of shape (cells, sets)."""

    def __init__(self, enrolled: Enrolled, at: str = "sample", mean: str = "population") -> None:
        check_choice("at", at, "sample", "balanced")
        check_choice("mean", mean, "population", "median_person")
        self.enrolled, self.design, self.fit = enrolled, enrolled.design, enrolled.fit
        self.at, self.mean = at, mean
        self._last: tuple[bytes, population.Population] | None = None

    def __call__(self, cells: pd.DataFrame) -> Floats:
        """The means. Cells without the study's time column are averaged over the visits."""
        enrolled = self.enrolled
        given = cells[[name for name in enrolled.variables if name in cells]]
        if (time := enrolled.time or enrolled.study.time) in cells:
            return self.at_times(given, *enrolled.place(cells[time]))
        if self.at == "balanced":
            return self._means(given, 0, float(enrolled.elapsed[self.design.visit].mean()))
        return self.over_visits(given, enrolled.visits if enrolled.varies else enrolled.visits[:1])

    def at_times(self, given: pd.DataFrame, visits: Ints, elapsed: Floats) -> Floats:
        values = np.empty((len(given), len(self.fit.parameters)))
        if len(given.columns) == len(self.enrolled.variables):
            visits = np.zeros_like(visits)  # Nobody's own covariates enter, so all visits go together.
        for rows in pd.Series(visits).groupby([visits, elapsed]).indices.values():
            visit = visits[rows[0]]
            values[rows] = self._means(self._dated(given.iloc[rows], visit), visit, elapsed[rows[0]])
        return values

    def at_visit(self, given: pd.DataFrame, visit: int) -> Floats:
        return self._means(self._dated(given, visit), visit, self.enrolled.elapsed[visit])

    def over_visits(self, given: pd.DataFrame, visits: Ints) -> Floats:
        pairs = zip(*self.enrolled.shares(visits), strict=True)
        return sum((share * self.at_visit(given, visit) for visit, share in pairs), np.zeros(()))

    def mean_columns(self, given: pd.DataFrame, visit: int, people_at: int) -> Floats:
        """Each cell's mean row of the design matrix, for people as they were at the visit `people_at`."""
        given = self._dated(given, visit)
        people, weights = self._people(given, people_at)
        return np.vstack([weights @ columns for columns in self._columns(given, people)])

    def _dated(self, given: pd.DataFrame, visit: int) -> pd.DataFrame:
        fixed = self.enrolled.fixed_at(visit)
        return given.assign(**{name: value for name, value in fixed.items() if name not in given})

    def _people(self, given: pd.DataFrame, visit: int) -> tuple[pd.DataFrame, Floats]:
        """The distinct values of the covariates that are not given, and their weights."""
        free = [name for name in self.enrolled.variables if name not in given]
        if not free:
            return pd.DataFrame(index=[0]), np.ones(1)
        if self.at == "balanced":
            factors = self.design.covariates.factors
            levels = [list(factors.get(name) or [self.design.frame[name].mean()]) for name in free]
            if (size := math.prod(map(len, levels))) > population.MAX_CELLS:
                raise ModelError(
                    f"at='balanced' would need {size:,} combinations of levels. Use at='sample'."
                )
            return pd.MultiIndex.from_product(levels, names=free).to_frame(index=False), np.full(
                size, 1 / size
            )
        people = self.enrolled.covariates(visit)[free].dropna()
        cell = population.cell_numbers(people)
        return people.iloc[np.unique(cell, return_index=True)[1]], np.bincount(cell) / len(cell)

    def _columns(self, given: pd.DataFrame, people: pd.DataFrame) -> Iterator[Floats]:
        """Runs of the design matrix, each of shape (cells, people, columns)."""
        width = len(self.design.covariates.names)
        for block in blocks(len(given), len(people) * width // 16):
            some = given.iloc[block]
            yield population.crossed(self.design, some, people).reshape(len(some), len(people), width)

    def _means(self, given: pd.DataFrame, visit: int, elapsed: float) -> Floats:
        p, (people, weights) = self.fit.parameters, self._people(given, visit)
        sd = self.design.random_sd(p, elapsed) * (self.mean == "population")
        parts = []
        for columns in self._columns(given, people):
            if self.at == "balanced" or self.design.family.link == "identity" or len(people) == 1:
                eta = p.beta[:, 0] + (weights @ columns) @ p.beta[:, 1:].T
                parts.append(self.design.family.mean(eta, p.cuts, sd))
                continue
            # Cells in which people differ from each other in the same way share one curve.
            eta, alike = p.beta[:, 0] + columns[:, 0] @ p.beta[:, 1:].T, defaultdict(list)
            for row, own in enumerate(columns):
                alike[(own - own[0]).tobytes()].append(row)
            for rows in alike.values():
                those = replace(self._spread(columns[rows[0]] - columns[rows[0], 0], weights), sd=sd)
                eta[rows] = those.curve((eta[rows].min(), eta[rows].max()), len(rows))(eta[rows])
            parts.append(eta)
        return np.vstack(parts)

    def _spread(self, columns: Floats, weights: Floats) -> population.Population:
        """This is the costly step, and most often the same from one visit to the next."""
        key = columns.tobytes() + weights.tobytes()
        if self._last is None or self._last[0] != key:
            self._last = (
                key,
                population.Population.of(self.design, self.fit.parameters, self.mean, columns, weights),
            )
        return self._last[1]

    def notes(self, given: Any, *, timed: bool = False) -> list[str]:
        """What the means are, when the variables `given` are set and, if `timed`, the visit."""
        enrolled, notes = self.enrolled, []
        fixed = enrolled.fixed_at(enrolled.baseline)
        timed = timed or any(name in given for name in (*fixed, enrolled.study.time))
        free = ", ".join(name for name in enrolled.variables if name not in given and name not in fixed)
        if self.at == "balanced":
            notes.append(
                "Least-squares means: other numeric covariates at their mean, factors weighted equally."
            )
        else:
            if free:
                known = enrolled.countable(given)
                notes.append(f"Averaged over {free} as in the {count(int(known.sum()), 'subject')} enrolled.")
                if not known.all():
                    notes.append(f"Not counted, for want of a usable covariate: {(~known).sum():,} more.")
            if not timed and enrolled.varies:
                notes.append("Averaged over all visits.")
        if self.mean == "median_person" and (self.design.effects or self.design.groups):
            notes.append("For the median person: random effects are at zero.")
        return notes + ["These are uncensored means."] * (self.design.spec.censored_below is not None)


def predict_scores(fit: BaseFit, new: Any = None, *, mean: str = "population") -> pd.DataFrame:
    """`Fit.predict` for a study of scores. Fitted rows come under their numbers in the file."""
    enrolled = Enrolled(fit, "A prediction of scores")
    design, means, time = enrolled.design, Standardiser(enrolled, mean=mean), enrolled.study.time
    if new is None:
        new = design.frame[list(enrolled.variables)].rename_axis("row")
        if time is not None and enrolled.time is None:
            new = new.assign(**{time: design.table[time].array})
    if not isinstance(new, pd.DataFrame):
        raise ModelError(
            f"predict takes a DataFrame of covariates, not a {type(new).__name__}. "
            f"This model's are {listing(enrolled.variables) or 'none'}."
        )
    cells = population.given_covariates(design, new)
    if time is not None and enrolled.time is None and enrolled.varies and matching_columns(new.columns, time):
        cells = cells.assign(**{time: new[find_column(new.columns, time)].array})
    notes = population.unused_note(new, cells.columns)
    if notes and enrolled.variables and not len(cells.columns):
        raise ModelError(
            f"The model contains none of the columns {listing(new.columns)}. "
            f"Its covariates are {listing(enrolled.variables, 30)}."
        )
    number = population.cell_numbers(cells)
    distinct = cells.iloc[np.unique(number, return_index=True)[1]]
    table = np.empty((len(distinct), len(COLUMNS)))
    for block in blocks(len(distinct), len(fit.parameters) // 32):
        table[block] = fit.uncertainty.summarise(means(distinct.iloc[block]), limits(design.family))
    return fit.annotate(pd.DataFrame(table[number], new.index, COLUMNS), *means.notes(cells.columns), *notes)

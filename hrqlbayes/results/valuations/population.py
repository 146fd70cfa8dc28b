"""The people over whom a state's mean is taken, and the mean as a function of the state's predictor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_choice
from hrqlbayes.data.cells import find_column, listing, matching_columns, numbers, text
from hrqlbayes.errors import DataError, ModelError
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.families.base import Curve, Family
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.native.chebyshev import Series, terms_needed

MAX_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Population:
    """The spread of people about a state's predictor. It holds no individual's covariates.

    The mean is the sum of `shares` × (the family's mean at the predictor + `shifts`), both of shape
    (nodes, sets), over a normal effect with this `sd`.
    """

    family: Family
    cuts: Floats
    sd: Floats
    shifts: Floats
    shares: Floats

    @classmethod
    def of(cls, design: Design, parameters: Parameters, mean: str, columns: Floats, weights: Floats) -> Self:
        """People with these covariate columns, and weights that add up to 1."""
        slopes = parameters.beta[:, len(design.leading_terms) :].T
        average = weights @ columns
        shifts = (average @ slopes)[None]
        shares: Floats = np.ones((1, len(parameters)))
        if design.family.link != "identity" and np.ptp(columns, axis=0).any():
            nodes, shares = _condense(columns - average, weights, slopes)
            shifts = shifts + nodes[:, None]
        return cls(design.family, parameters.cuts, integrated_sd(design, parameters, mean), shifts, shares)

    def curve(self, span: tuple[float, float], points: int) -> Curve:
        """The mean as a function of a predictor within `span`, for use on about `points` states."""
        if self.family.link == "identity":
            return (lambda eta: eta + self.shifts) if self.shifts.any() else np.asarray
        terms = terms_needed(*span)
        wide = span[0] + float(self.shifts.min()), span[1] + float(self.shifts.max())
        inner = self.family.mean_curve(self.cuts, self.sd, wide, min(points, terms) * len(self.shifts))

        def mixed(eta: Floats) -> Floats:
            parts = (
                share * inner(eta + shift) for shift, share in zip(self.shifts, self.shares, strict=True)
            )
            return sum(parts, np.zeros(()))

        return Series(mixed, *span, len(self.sd)) if points > terms else mixed


def integrated_sd(design: Design, parameters: Parameters, mean: str) -> Floats:
    check_choice("mean", mean, "population", "median_person")
    return design.random_sd(parameters) * (mean == "population")


def _condense(columns: Floats, weights: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """A few nodes, with weights for each set, that average any smooth curve as all the people do.

    The curve is replaced by its Chebyshev interpolant, whose average needs only the people's moments.
    """
    sets = slopes.shape[1]
    half = max(0.1, *(np.abs(columns[block] @ slopes).max() for block in blocks(len(columns), sets)))
    terms = terms_needed(-half, half)
    moments = np.zeros((terms, sets))
    for block in blocks(len(columns), 4 * sets):
        twice = columns[block] @ slopes * (2 / half)
        before, current = np.ones_like(twice), twice / 2
        for moment in moments[1:]:
            moment += weights[block] @ current
            before, current = current, twice * current - before
    moments[0] = 0.5
    angles = np.pi * (np.arange(terms) + 0.5) / terms
    return half * np.cos(angles), np.cos(np.outer(angles, np.arange(terms))) @ moments * (2 / terms)


def given_covariates(design: Design, table: pd.DataFrame) -> pd.DataFrame:
    """The columns of a user's table that are covariates of the mean, checked and under the model's names."""
    names = [name for name in design.covariates.variables if matching_columns(table.columns, name)]
    given = table[[find_column(table.columns, name) for name in names]].set_axis(names, axis=1)
    if names:  # Here a fault is named by the user's own row.
        filled = design.frame.iloc[np.zeros(len(given), dtype=int)].set_axis(given.index)
        design.covariates.matrix(filled.assign(**{name: given[name].array for name in names}))
    return given


def unused_note(table: pd.DataFrame, used: Iterable[str]) -> list[str]:
    """A sentence on the columns of a user's table that a prediction ignores: one may be misspelt."""
    known = list(used)
    unused = [name for name in table.columns if not matching_columns(known, name)]
    return [f"Not in the model, so without effect: {listing(unused)}."] * bool(unused)


def distinct_people(design: Design, weights: Floats, without: Any = ()) -> tuple[pd.DataFrame, Floats]:
    """The distinct covariates among the fitted rows, leaving some out, and the total weight of each."""
    frame = design.frame[[name for name in design.covariates.variables if name not in without]]
    cell = cell_numbers(frame)
    return frame.iloc[np.unique(cell, return_index=True)[1]], np.bincount(cell, weights)


def cell_numbers(frame: pd.DataFrame) -> Any:
    """A number for each row, from 0, that equal rows share."""
    if not len(frame.columns):
        return np.zeros(len(frame), dtype=np.int64)
    return frame.groupby(list(frame.columns), observed=True, sort=False).ngroup().to_numpy()


def crossed(design: Design, given: pd.DataFrame, people: pd.DataFrame) -> Floats:
    """The covariate columns of each given row, completed by each of the people in turn."""
    if (cells := len(given) * len(people)) > MAX_CELLS:
        raise ModelError(
            f"The mean would be over {cells:,} combinations of covariates; the limit is {MAX_CELLS:,}. "
            f"Give fewer rows, or give {listing(people.columns)} too."
        )
    first, second = np.divmod(np.arange(cells), len(people))
    parts = given.iloc[first].reset_index(drop=True), people.iloc[second].reset_index(drop=True)
    return design.covariate_matrix(pd.concat(parts, axis=1))


def weighted_cells(design: Design, weights: Any) -> tuple[Floats, Floats, str]:
    """Covariate columns, their shares of the population, and a sentence that says who they are."""
    variables = design.covariates.variables
    if weights is not None and not variables:
        raise ModelError(
            "weights= reweights the covariates, and this model has none, so the value set would not change. "
            "Fit it with the covariates that the weights depend on, such as covariates='age + sex'."
        )
    if isinstance(weights, pd.DataFrame):
        return _population_table(design, weights)
    by_row, who = design.person_weights, "the respondents, each counting once"
    if weights is not None:
        by_row = by_row * _respondent_weights(design, weights)[design.person]
        who = "the respondents, weighted" + (f" by {weights}" if isinstance(weights, str) else "")
    people, shares = distinct_people(design, by_row)
    note = f"Covariates are averaged over {who}." if variables else ""
    return design.covariate_matrix(people), shares / shares.sum(), note


def _population_table(design: Design, table: pd.DataFrame) -> tuple[Floats, Floats, str]:
    column = find_column(table.columns, "weight", "each cell's share or count in the population")
    shares, given = _shares(table[column], "row"), given_covariates(design, table.drop(columns=column))
    if not len(given.columns):
        raise DataError(
            f"The population table has none of the covariates {listing(design.covariates.variables)}. "
            f"Its columns are {listing(table.columns, 30)}."
        )
    people, own = distinct_people(design, design.person_weights, given.columns)
    note = f"Covariates follow a population table of {', '.join(given.columns)}."
    if len(people.columns):
        note += f" Averaged over the respondents: {', '.join(people.columns)}."
    if others := [str(c) for c in table.columns if c != column and not matching_columns(given.columns, c)]:
        note += f" Not in the model, so summed over: {', '.join(others)}."
    return crossed(design, given, people), np.outer(shares, own).ravel(), note


def _respondent_weights(design: Design, weights: Any) -> Floats:
    if isinstance(weights, str):
        cells = design.study.column(weights).iloc[design.rows]
        weights = cells.set_axis(design.people[design.person])
    if not isinstance(weights, pd.Series):
        raise ModelError(
            "Give weights= as a column's name, a Series by respondent, or a DataFrame of covariate cells "
            f"with a column 'weight'; not as a {type(weights).__name__}."
        )
    ids = text(pd.Series(weights.index.to_flat_index())).to_numpy()
    by_person = weights.set_axis(ids).groupby(level=0, observed=True)
    if len(varying := by_person.nunique().loc[lambda distinct: distinct > 1]):
        raise DataError(f"Respondent {listing(varying.index)} has several weights. Give each person one.")
    return _shares(by_person.first().reindex(design.people), "respondent")


def _shares(weights: pd.Series, noun: str) -> Floats:
    values = numbers(weights)[0]
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise DataError(
            f"The weight of {noun} {listing(weights.index[bad])} is missing or unusable "
            f"({listing(weights[bad].unique())}). Give each {noun} a finite weight of 0 or more."
        )
    if not values.any():
        raise DataError(f"No {noun} has a weight above 0.")
    return values / values.sum()

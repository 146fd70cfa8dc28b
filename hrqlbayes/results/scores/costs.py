"""The mean cost in each group, with its sandwich over the same people as the QALYs'.

The costs of each interval are regressed on the group and the covariates, with a free covariance among them
and the utilities. So a missing cost is made up from the person's other costs and from their health. No
distribution is assumed, and skewed costs with many zeros need no other model.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.errors import DataError, ModelError, NotEstimableError
from hrqlbayes.gls import working
from hrqlbayes.gls.blocks import Repeated
from hrqlbayes.gls.marginal import Marginal, Rows
from hrqlbayes.models.words import visit_in_words
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.scores.correction import influence_of
from hrqlbayes.results.scores.enrolled import MAX_SCHEDULED, Enrolled
from hrqlbayes.results.scores.influence import Influence
from hrqlbayes.results.scores.levels import Levels
from hrqlbayes.results.scores.robust_means import average
from hrqlbayes.results.scores.survival import Survival
from hrqlbayes.results.scores.utility_curve import gap_weights


@dataclass(frozen=True, eq=False)
class MeanCosts:
    #: By group and set.
    values: Floats
    uncertainty: Influence
    notes: list[str]


def _by_visit(enrolled: Enrolled, column: str, visits: Ints) -> Floats:
    """A column of the study, by person and visit."""
    wide, rows = np.full((len(enrolled.ids), len(visits)), np.nan), np.isin(enrolled.visit, visits)
    wide[enrolled.person[rows], np.searchsorted(visits, enrolled.visit[rows])] = enrolled.study.frame[column][
        rows
    ]
    return wide


def _covariate_columns(enrolled: Enrolled, levels: Levels, known: Bools) -> Floats:
    """The model's columns that tell people of one group apart, centred on those who are counted."""
    same = {name: values[0] for name, values in levels.items()}
    people = enrolled.covariates(enrolled.baseline)[known].assign(**same)
    when = enrolled.at(np.full(len(people), enrolled.visits[-1]))
    own = enrolled.inputs.covariate_matrix(enrolled.dated(people, when))
    own = own[:, np.ptp(own, axis=0) > 0]
    columns = np.zeros((len(known), own.shape[1]))
    columns[known] = own - np.average(own, axis=0, weights=enrolled.weights[known])
    return columns


class _Regression:
    """Outcomes are columns of costs, and then of utilities. With `pooled` the first has one mean for all."""

    def __init__(
        self,
        enrolled: Enrolled,
        costs: Floats,
        times: Floats,
        group: Ints,
        covariates: Floats,
        *,
        pooled: bool,
    ) -> None:
        self._enrolled, self._group, self._covariates, self._pooled = enrolled, group, covariates, pooled
        self._groups, self._costs = int(group.max()) + 1, costs.shape[1]
        self.unit = np.nanstd(costs, axis=0)
        common = np.bincount(enrolled.visit[enrolled.scored]) >= len(group) / 10
        utilities = _by_visit(enrolled, enrolled.study.score, np.flatnonzero(common))
        utilities[group < 0] = np.nan
        utilities = utilities[:, pd.DataFrame(utilities).std().to_numpy() > 0]
        # As many visits' utilities as there are people for.
        for size in range(min(utilities.shape[1], 12), -1, -1):
            some = utilities[:, np.linspace(0, utilities.shape[1] - 1, size).round().astype(int)]
            outcomes = np.hstack([costs / self.unit, some / np.nanstd(some, axis=0)])
            self._outcomes = outcomes.shape[1]
            person, outcome = np.nonzero(~np.isnan(outcomes))
            data = Repeated(
                y=outcomes[person, outcome],
                X=self.columns(outcome, group[person], covariates[person]),
                person=person,
                visit=outcome,
                weight=enrolled.weights[person],
            )
            if structures := working.unstructured(data):
                break
        if not size:
            structures.append(working.flexible(data, times, baseline=0 if pooled else None))
        self.uses_utilities = size > 0
        self.marginal = Marginal(
            data, structures, unit=enrolled.unit[person], units=int(enrolled.unit.max()) + 1
        )
        self.uncertainty = influence_of(enrolled, self.marginal)

    def columns(self, outcome: Ints, group: Ints, covariates: Floats) -> Floats:
        cell = outcome * self._groups + np.where(self._pooled & (outcome == 0), 0, group)
        is_cost = (outcome < self._costs)[:, None]
        cells = cell[:, None] == np.arange(self._outcomes * self._groups)
        return np.hstack([cells, covariates * is_cost, covariates * ~is_cost])

    def everyone(self, outcome: int) -> Rows:
        columns = self.columns(np.full(len(self._group), outcome), self._group, self._covariates)
        return Rows(columns * (self._group >= 0)[:, None])

    def means(self, outcome: int) -> Floats:
        """By group and set, for people with the covariates of all who are counted."""
        shares = self._enrolled.weights * (self._group >= 0)
        parts = []
        for group in range(self._groups):
            columns = self.columns(
                np.full(len(shares), outcome), np.full(len(shares), group), self._covariates
            )
            values = self.marginal.mean(Rows(columns))[0]
            mean = np.average(values, weights=shares)
            gradient = self.marginal.gradient(np.average(columns, axis=0, weights=shares))
            parts.append(self.uncertainty.sets(mean, gradient, (values - mean) * shares / shares.sum()))
        return np.array(parts)


def _interval_weights(enrolled: Enrolled, visits: Ints, horizon: float | None, discount: float) -> Floats:
    """The share of each interval's cost that counts, when it is spread evenly, discounted and cut."""
    study = enrolled.study
    assert study.visit_times is not None and study.years_per_unit
    times = study.visit_times[visits]
    end = study.visit_times[enrolled.visits[-1]] if horizon is None else horizon
    years = gap_weights(times, np.arange(len(times) - 1), end, study.years_per_unit, discount).sum(axis=0)
    return years / (np.diff(times) * study.years_per_unit)


def _time_alive(enrolled: Enrolled, survival: Survival, start: int, end: int) -> Floats:
    """For those alive at one visit, the expected share that they live of the time until another."""
    before, after = survival.weights(start), survival.weights(end)
    share = np.divide(before + after, 2 * before, out=np.zeros_like(before), where=before > 0)
    if survival.dates is None:
        return share
    assert enrolled.study.visit_times is not None
    first, last = enrolled.study.visit_times[[start, end]]
    return np.where(
        np.isfinite(survival.dates), np.clip((survival.dates - first) / (last - first), 0, 1), share
    )


@one_blas_thread()
def mean_costs(
    enrolled: Enrolled,
    levels: Levels,
    survival: Survival,
    *,
    adjust: bool,
    horizon: float | None,
    discount: float,
) -> MeanCosts:
    study = enrolled.study
    assert study.cost is not None
    if len(enrolled.labels) > MAX_SCHEDULED and not study.cost_is_total:
        raise ModelError(
            f"Costs by visit need a schedule of up to {MAX_SCHEDULED} visits, not {len(enrolled.labels):,} "
            "distinct times. Use the planned time of each visit, or one total a person."
        )
    known = enrolled.countable() & (survival.group >= 0)
    group = np.where(known, survival.group, -1)
    visits = np.arange(enrolled.baseline, enrolled.visits[-1] + 1)
    weights: Floats
    if study.cost_is_total:
        visits, weights = visits[[0, -1]], np.ones(1)
        costs = np.column_stack(
            [np.full(len(known), np.nan), study.frame[study.cost].to_numpy()[enrolled.first_row]]
        )
    else:
        costs = _by_visit(enrolled, study.cost, visits)
        weights = _interval_weights(enrolled, visits, horizon, discount)
        costs[:, 1:][survival.first_dead[:, None] <= visits[:-1]] = np.nan
    costs[~known] = np.nan
    _require_costs(enrolled, levels, costs[:, 1:], group, visits[1:], weights > 0)

    modelled = pd.DataFrame(costs).std().to_numpy() > 0
    pooled = bool(adjust and modelled[0])
    if not modelled[1:].any():
        raise DataError(f"{study.source}: everyone has the same costs in {study.cost!r}. Check the column.")
    covariates = _covariate_columns(enrolled, levels, known)
    regression = _Regression(
        enrolled, costs[:, modelled], enrolled.elapsed[visits[modelled]], group, covariates, pooled=pooled
    )
    uncertainty, groups = regression.uncertainty, len(survival.deaths)
    total = uncertainty.with_units(uncertainty.sets(np.zeros(groups)))
    for column in 1 + np.flatnonzero(weights > 0):
        start, outcome = visits[column - 1], int(modelled[:column].sum())
        dying = bool(survival.notes) and not study.cost_is_total
        if not modelled[column]:
            means = uncertainty.with_units(uncertainty.sets(np.full(groups, np.nanmean(costs[:, column]))))
        else:
            means = regression.means(outcome)
            if dying:
                completed = regression.marginal.completed(outcome, regression.everyone(outcome))
                lived = np.where(
                    np.isnan(costs[:, column]), _time_alive(enrolled, survival, start, visits[column]), 1.0
                )
                for number, living, everyone in survival.members(start, known):
                    means[number] += average(uncertainty, completed, living, lived)
                    means[number] -= average(uncertainty, completed, everyone)
            means *= regression.unit[outcome]
        if dying:
            means *= uncertainty.sets(
                survival.alive[:, start], people=survival.influence(np.array([start]))[:, 0]
            )
        total += weights[column - 1] * means
    return MeanCosts(total, uncertainty, _notes(enrolled, survival, pooled, regression.uses_utilities))


def _require_costs(
    enrolled: Enrolled, levels: Levels, costs: Floats, group: Ints, visits: Ints, needed: Bools
) -> None:
    study, ((name, values),) = enrolled.study, levels.items()
    for column in np.flatnonzero(needed):
        seen = np.bincount(group[~np.isnan(costs[:, column])], minlength=len(values))
        where = "" if study.cost_is_total else f" at {visit_in_words(enrolled.labels[visits[column]], study)}"
        if not seen.any():
            raise DataError(
                f"{study.source}: nobody has a cost{where}. If the next visit's cost covers that time too, "
                "write 0 there."
            )
        if not seen.all():
            raise NotEstimableError(
                f"The mean cost is not estimable: nobody with {name} {values[seen.argmin()]} has a "
                f"cost{where}."
            )


def _notes(enrolled: Enrolled, survival: Survival, pooled: bool, uses_utilities: bool) -> list[str]:
    given = "other costs and utilities" if uses_utilities else "other costs"
    notes = [
        "Costs are adjusted for the baseline cost."
        if pooled
        else "Costs are not adjusted for a baseline cost.",
        f"A missing cost is taken as missing at random, given the person's {given}.",
    ]
    if survival.notes and not enrolled.study.cost_is_total:
        notes.append(
            "The dead cost nothing. Where the cost of someone's last interval is missing, it is that of the "
            "living for the time that they lived."
        )
    return notes

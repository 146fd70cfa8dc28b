"""The mean utility over time in each group, with the dead at zero, and the weights that give its area."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.data.cells import find_column, listing
from hrqlbayes.data.scores import Scores
from hrqlbayes.errors import DataError, ModelError
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores import baseline
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.levels import Levels, grid
from hrqlbayes.results.scores.score_prediction import Standardiser
from hrqlbayes.results.scores.survival import Survival
from hrqlbayes.results.uncertainty import DeltaMethod, Posterior, Uncertainty
from hrqlbayes.results.valuations.value_set import ValueSet

_VALUE_SET_DRAWS = 1000


def generator(uncertainty: Uncertainty, stream: int) -> np.random.Generator:
    """Random numbers that are fixed by the fit, so that asking twice gives the same answer."""
    return np.random.default_rng([uncertainty.parameters.seed, stream])


def widened(uncertainty: Uncertainty, values: Floats, deviations: Floats, stream: int) -> Floats:
    """The values, with a further and independent normal error whose covariance is D D'."""
    if isinstance(uncertainty, DeltaMethod):
        return uncertainty.widened(values, deviations)
    noise = generator(uncertainty, stream).standard_normal((deviations.shape[-1], values.shape[-1]))
    return values + deviations @ (noise - noise.mean(axis=1, keepdims=True))


def groups_of(enrolled: Enrolled, levels: Levels) -> Ints:
    """Each person's place among the levels of one variable, as it was at baseline; -1 for none."""
    if not levels:
        return np.zeros(len(enrolled.ids), dtype=np.int64)
    ((name, values),) = levels.items()
    return pd.Index(values).get_indexer(enrolled.covariates(enrolled.baseline)[name].astype(object))


def area_weights(times: Floats, years_per_unit: float, horizon: Any, discount: Any) -> Floats:
    """The years that each visit's height counts for, when heights are joined by straight lines."""
    if not is_number(discount) or not 0 <= discount < 1:
        raise ModelError(f"discount={discount!r} must be a yearly rate from 0 to below 1: 3.5% is 0.035.")
    end = times[-1] if horizon is None else horizon
    if not is_number(end) or not times[0] < end <= times[-1]:
        raise ModelError(
            f"horizon={horizon!r} must lie after {times[0]:g} and no later than the last scores, at "
            f"{times[-1]:g}, in the study's unit of time. The curve is not extrapolated."
        )
    first, second = _gap_weights(times, np.arange(len(times) - 1), end, years_per_unit, discount)
    return np.append(first, 0) + np.append(0, second)


def _gap_weights(times: Floats, gaps: Ints, end: Any, years_per_unit: float, discount: float) -> Floats:
    """Within these gaps between visits and up to `end`, the years that the heights at both ends count for."""
    nodes, shares = np.polynomial.legendre.leggauss(16)
    start, width = times[gaps], np.diff(times)[gaps]
    length = np.clip(end - start, 0, width)
    into = length * (nodes[:, None] + 1) / 2
    years = length * years_per_unit * (1 + discount) ** ((times[0] - start - into) * years_per_unit)
    return shares / 2 @ np.array([years * (1 - into / width), years * into / width])


@dataclass(frozen=True, eq=False)
class UtilityCurve:
    visits: Ints
    #: By group, visit and set.
    heights: Floats
    #: The estimated mean among the living, by group and visit.
    living: Floats
    survival: Survival
    adjusted: bool
    notes: list[str]

    @classmethod
    def of(
        cls,
        means: Standardiser,
        levels: Levels,
        adjust_baseline: bool | None,
        deaths_traced: bool | None,
        value_set: ValueSet | None = None,
        states: str | None = None,
    ) -> Self:
        check_choice("deaths_traced", deaths_traced, None, True, False)
        enrolled, uncertainty = means.enrolled, means.fit.uncertainty
        visits, cells = enrolled.visits[enrolled.visits >= enrolled.baseline], grid(levels)
        adjust, notes = baseline.wanted(enrolled, next(iter(levels), None), adjust_baseline)
        # The value set's uncertainty comes from the states seen at each time, so it needs them all.
        if value_set is None and len(outline := enrolled.outline(visits)) < len(visits):
            notes = [*notes, f"The curve is traced through {len(outline)} of the {len(visits):,} times."]
            visits = outline
        survival = Survival.of(enrolled, groups_of(enrolled, levels), len(cells), deaths_traced)
        sources = ["the model's parameters"]
        if (survival.notes or value_set is not None) and not survival.at_risk[:, 0].all():
            raise ModelError(
                f"Nobody has {listing(cells[survival.at_risk[:, 0] == 0].iloc[:, 0])} at baseline, so their "
                "deaths and states are unknown. Give by= a factor."
            )
        living = np.stack([means.at_visit(cells, visit) for visit in visits], axis=1)
        adjustment = baseline.Adjustment.of(means, {}) if adjust else None
        revalued = None
        if value_set is not None or states is not None:
            revalued = _revalued(enrolled, survival.group, visits, value_set, states)
        if adjustment is not None:
            if revalued is not None:
                arms = groups_of(enrolled, {name: list(own) for name, own in adjustment.cells.items()})
                at_baseline = _revalued(enrolled, arms, visits[:1], value_set, states)[:, 0]
                revalued = revalued - adjustment.slopes(living) @ (adjustment.contrasts @ at_baseline)
            living = adjustment(living)

        heights, alive = living, survival.alive[:, visits, None]
        if survival.notes:
            living = living + _survivors_excess(enrolled, survival, visits)[..., None]
            if isinstance(uncertainty, Posterior):
                heights = living * survival.draws(living.shape[-1], generator(uncertainty, 1))[:, visits]
            else:
                heights = widened(
                    uncertainty, living * alive, living[..., :1] * survival.deviations()[:, visits], 1
                )
            sources.append("survival")
        if revalued is not None:
            heights = widened(uncertainty, heights, alive * revalued, 2)
            sources.append("the value set")
        notes += [*survival.notes, *means.notes(levels, timed=True)]
        notes.append(f"Intervals cover the uncertainty in {' and '.join(sources)}.")
        return cls(visits, heights, uncertainty.estimate(living), survival, adjust, notes)

    def areas(self, fit: BaseFit, horizon: float | None, discount: float) -> Floats:
        """QALYs by group and set: the area under straight lines, then mended for the times of death."""
        study, survival = fit.data, self.survival
        assert isinstance(study, Scores) and study.visit_times is not None and study.years_per_unit
        times = study.visit_times[self.visits]
        end = times[-1] if horizon is None else horizon
        areas: Floats = area_weights(times, study.years_per_unit, end, discount) @ self.heights
        if survival.dates is None:
            return areas

        gap = np.searchsorted(self.visits, survival.first_dead) - 1
        dead = (survival.group >= 0) & (gap >= 0) & (gap < len(times) - 1)
        group, gap, dates = survival.group[dead], gap[dead], survival.dates[dead]
        lived = _gap_weights(times, gap, np.minimum(dates, end), study.years_per_unit, discount)
        fall = _gap_weights(times, gap, end, study.years_per_unit, discount)[0]
        gains = (lived[0] - fall) * self.living[group, gap] + lived[1] * self.living[group, gap + 1]
        # The deaths seen in a gap stand for all of that gap's drop in the chance of being alive.
        cell = np.unique(group * len(times) + gap, return_inverse=True)[1]
        seen, alive = np.bincount(cell)[cell], survival.alive[:, self.visits]
        share = (alive[group, gap] - alive[group, gap + 1]) / seen
        spread = share * (gains - np.bincount(cell, gains)[cell] / seen)
        gain, variance = (np.bincount(group, terms, len(areas)) for terms in (share * gains, spread**2))
        return widened(fit.uncertainty, areas + gain[:, None], np.diag(np.sqrt(variance)), 4)


def _survivors_excess(enrolled: Enrolled, survival: Survival, visits: Ints) -> Floats:
    """By group and visit, how far the mean of the living lies above that of all the group's members.

    The model's mean is over everyone, as if the dead had gone on giving scores. Those who die tend to be
    older and to have scored lower, which their covariates and person effects tell.
    """
    excess = np.zeros((len(survival.deaths), len(visits)))
    for column, visit in enumerate(visits):
        own, weights = enrolled.own_means(visit), survival.weights(visit)
        for group in range(len(excess)):
            members = (survival.group == group) & ~np.isnan(own)
            if weights[members].any():
                excess[group, column] = (
                    np.average(own[members], weights=weights[members]) - own[members].mean()
                )
    return excess


def _revalued(enrolled: Enrolled, group: Ints, visits: Ints, value_set: Any, states: str | None) -> Floats:
    """Deviations of the observed means over draws of the value set, by group, visit and draw."""
    if not isinstance(value_set, ValueSet) or not isinstance(states, str):
        raise ModelError("Give both value_set=, a ValueSet, and states=, the column of the patients' states.")
    study = enrolled.study
    rows = study.frame[enrolled.scored]
    cells = rows[find_column(rows.columns, states, "the patients' states")]
    # Scores are often stored to two or three decimals.
    if (unlike := ~((value_set.score(cells) - rows[study.score]).abs() <= 0.0051)).any():
        raise DataError(
            f"{study.source}: the score is not this value set's value of {states!r} in row "
            f"{listing(study.source_rows[enrolled.scored][unlike])}. Make the scores with value_set.score()."
        )
    state, distinct = pd.factorize(cells)
    drawn = value_set.draws(_VALUE_SET_DRAWS, states=pd.Series(distinct), seed=0).to_numpy().T
    drawn = (drawn - drawn.mean(axis=1, keepdims=True)) / np.sqrt(_VALUE_SET_DRAWS - 1)
    curves, times = [], np.asarray(study.visit_times)
    for own in range(group.max() + 1):
        members = group[enrolled.person[enrolled.scored]] == own
        seen, place = np.unique(enrolled.visit[enrolled.scored][members], return_inverse=True)
        shares = np.zeros((len(seen), len(distinct)))
        np.add.at(shares, (place, state[members]), 1 / np.bincount(place)[place])
        nearest = np.abs(times[visits, None] - times[seen]).argmin(axis=1)
        curves.append(shares[nearest] @ drawn)
    return np.array(curves)

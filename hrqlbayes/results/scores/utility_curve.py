"""The mean utility over time in each group, with the dead at zero, and the weights that give its area."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import is_number
from hrqlbayes.data.cells import find_column, listing
from hrqlbayes.errors import DataError, ModelError
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.levels import Levels, chosen_levels, grid, groups_of
from hrqlbayes.results.scores.standardiser import Standardiser
from hrqlbayes.results.scores.survival import Survival
from hrqlbayes.results.valuations.value_set import ValueSet

_VALUE_SET_DRAWS = 1000


def check_discount(name: str, rate: Any) -> float:
    if not is_number(rate) or not 0 <= rate < 1:
        raise ModelError(f"{name}={rate!r} must be a yearly rate from 0 to below 1: 3.5% is 0.035.")
    return float(rate)


def area_weights(times: Floats, years_per_unit: float, horizon: Any, discount: Any) -> Floats:
    """The years that each visit's height counts for, when heights are joined by straight lines."""
    check_discount("discount", discount)
    end = times[-1] if horizon is None else horizon
    if not is_number(end) or not times[0] < end <= times[-1]:
        raise ModelError(
            f"horizon={horizon!r} must lie after {times[0]:g} and no later than the last scores, at "
            f"{times[-1]:g}, in the study's unit of time. The curve is not extrapolated."
        )
    first, second = gap_weights(times, np.arange(len(times) - 1), end, years_per_unit, discount)
    return np.append(first, 0) + np.append(0, second)


def gap_weights(times: Floats, gaps: Ints, end: Any, years_per_unit: float, discount: float) -> Floats:
    """Within these gaps between visits and up to `end`, the years that the heights at both ends count for."""
    nodes, shares = np.polynomial.legendre.leggauss(16)
    start, width = times[gaps], np.diff(times)[gaps]
    length = np.clip(end - start, 0, width)
    into = length * (nodes[:, None] + 1) / 2
    years = length * years_per_unit * (1 + discount) ** ((times[0] - start - into) * years_per_unit)
    return shares / 2 @ np.array([years * (1 - into / width), years * into / width])


@dataclass(frozen=True, eq=False)
class UtilityCurve:
    means: Standardiser
    visits: Ints
    #: By group, visit and set.
    heights: Floats
    #: The estimated mean among the living, by group and visit.
    living: Floats
    survival: Survival
    notes: list[str]

    @classmethod
    def of(
        cls,
        means: Standardiser,
        levels: Levels,
        *,
        deaths_traced: bool | None,
        value_set: ValueSet | None = None,
        states: str | None = None,
    ) -> Self:
        enrolled, notes = means.enrolled, []
        visits, cells = enrolled.visits[enrolled.visits >= enrolled.baseline], grid(levels)
        # The value set's uncertainty comes from the states seen at each time, so it needs them all.
        if value_set is None and len(outline := enrolled.outline(visits)) < len(visits):
            notes.append(f"The curve is traced through {len(outline)} of the {len(visits):,} times.")
            visits = outline
        survival = Survival.of(enrolled, groups_of(enrolled, levels), len(cells), deaths_traced)
        sources = ["the means"]
        if (survival.notes or value_set is not None) and not survival.at_risk[:, 0].all():
            raise ModelError(
                f"Nobody has {listing(cells[survival.at_risk[:, 0] == 0].iloc[:, 0])} at baseline, so their "
                "deaths and states are unknown. Give by= a factor."
            )
        living, revalued = means.at_visits(cells, visits), None
        if value_set is not None or states is not None:
            revalued = _revalued(enrolled, survival.group, visits, value_set, states)
            if means.adjusted and enrolled.arm in levels:
                arms = chosen_levels(enrolled, enrolled.arm)
                at_baseline = _revalued(enrolled, groups_of(enrolled, arms), visits[:1], value_set, states)
                slopes = means.baseline_slopes(means.at_visits(grid(arms), visits), visits)
                chosen = pd.Index(arms[enrolled.arm]).get_indexer(levels[enrolled.arm])
                revalued = revalued - slopes[chosen] @ at_baseline[:, 0]
        heights = living = means.adjust(living, {})
        if survival.notes:
            living = means.among_the_living(living, survival, visits)
            heights = means.times_alive(living, survival, visits)
            sources.append("survival")
        if revalued is not None:
            heights = means.widened(heights, survival.alive[:, visits, None] * revalued, stream=2)
            sources.append("the value set")
        notes += [*survival.notes, *means.notes(levels, timed=True)]
        if len(sources) > 1:
            notes.append(f"Intervals cover the uncertainty in {' and '.join(sources)}.")
        return cls(means, visits, heights, means.uncertainty.estimate(living), survival, notes)

    def areas(self, horizon: float | None, discount: float) -> Floats:
        """QALYs by group and set: the area under straight lines, then mended for the times of death."""
        study, survival = self.means.enrolled.study, self.survival
        assert study.visit_times is not None and study.years_per_unit
        times = study.visit_times[self.visits]
        end = times[-1] if horizon is None else horizon
        areas: Floats = area_weights(times, study.years_per_unit, end, discount) @ self.heights
        if survival.dates is None:
            return areas

        gap = np.searchsorted(self.visits, survival.first_dead) - 1
        dead = (survival.group >= 0) & (gap >= 0) & (gap < len(times) - 1)
        group, gap, dates = survival.group[dead], gap[dead], survival.dates[dead]
        lived = gap_weights(times, gap, np.minimum(dates, end), study.years_per_unit, discount)
        fall = gap_weights(times, gap, end, study.years_per_unit, discount)[0]
        gains = (lived[0] - fall) * self.living[group, gap] + lived[1] * self.living[group, gap + 1]
        # The deaths seen in a gap stand for all of that gap's drop in the chance of being alive.
        cell = np.unique(group * len(times) + gap, return_inverse=True)[1]
        weights, alive = survival.survey_weights[dead], survival.alive[:, self.visits]
        part = weights / np.bincount(cell, weights)[cell]
        share = (alive[group, gap] - alive[group, gap + 1]) * part
        spread = share * (gains - np.bincount(cell, part * gains)[cell])
        gain, variance = (np.bincount(group, terms, len(areas)) for terms in (share * gains, spread**2))
        return self.means.widened(areas + gain[:, None], np.diag(np.sqrt(variance)), stream=4)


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

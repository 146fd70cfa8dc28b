"""Everyone enrolled in a study of scores, with their covariates at each visit, seen or missed."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.data.cells import listing, matching_columns, numbers
from hrqlbayes.data.covariates import match_level
from hrqlbayes.errors import DataError, ModelError
from hrqlbayes.models.score_design import ScoreDesign
from hrqlbayes.results.base_fit import BaseFit

#: With more distinct times than this there is no common schedule, and an average follows the times seen.
MAX_SCHEDULED = 100


class Enrolled:
    """People are numbered in the order of the study's frame, and visits by their place in `study.visits`."""

    def __init__(self, fit: BaseFit, method: str) -> None:
        if not isinstance(fit.design, ScoreDesign):
            raise ModelError(
                f"{method} is for scores, from hb.read_scores. For a valuation study, give predict() a "
                "table of states and covariates, or use value_set()."
            )
        self.fit, self.design, self.study = fit, fit.design, fit.design.study
        self.variables = self.design.covariates.variables
        frame = self.study.frame
        #: For each row of the study: its person, its visit, and whether it has a score.
        self.person, self.ids = pd.factorize(frame[self.study.subject])
        self.visit: Ints = self.study.visit_index
        self.scored: Bools = frame[self.study.score].notna().to_numpy()
        self.labels = self.study.visits
        self.first_row: Ints = np.flatnonzero(np.diff(self.person, prepend=-1))
        #: The time and arm columns as the formula spells them, or None where it lacks them.
        self.time, self.arm = self.spelling(self.study.time), self.spelling(self.study.arm)

    def spelling(self, name: Any) -> str | None:
        found = [] if name is None else matching_columns(self.variables, name)
        return found[0] if found else None

    @cached_property
    def visits(self) -> Ints:
        """The visits at which the model has a mean: none beyond the scores, nor an empty level."""
        fitted = np.unique(self.design.visit)
        return fitted if self._time_factors else np.arange(fitted[0], fitted[-1] + 1)

    @property
    def _time_factors(self) -> list[pd.Series]:
        return [own for name, own in self._by_visit.items() if name in self.design.covariates.factors]

    def outline(self, visits: Ints) -> Ints:
        """Of very many visits, enough to trace a curve over time.

        They lie either side of each hundredth of the span, and of each step in a factor that time fixes.
        """
        if len(visits) <= 2 * MAX_SCHEDULED or self.study.visit_times is None:
            return visits
        times = self.study.visit_times[visits]
        after = [np.searchsorted(times, np.linspace(times[0], times[-1], MAX_SCHEDULED + 1))]
        after += [1 + np.flatnonzero(np.diff(pd.factorize(own)[0][visits])) for own in self._time_factors]
        places = np.maximum(np.concatenate(after), 1)
        return visits[np.union1d(places - 1, places)]

    @property
    def baseline(self) -> int:
        """The visit at time 0, or else the first."""
        times = self.study.visit_times
        zero = [] if times is None else self.visits[:-1][times[self.visits[:-1]] == 0]
        return int(zero[0] if len(zero) else self.visits[0])

    @cached_property
    def _by_visit(self) -> dict[str, pd.Series]:
        """Variables that the visit fixes: time itself, and recodings of it such as an indicator."""
        if len(self.labels) == 1:
            return {}
        groups = self.design.all_rows[list(self.variables)].groupby(self.visit)
        return {name: groups[name].first() for name in self.variables if groups[name].nunique().max() == 1}

    @property
    def has_time(self) -> bool:
        return bool(self._by_visit)

    @cached_property
    def _filled(self) -> pd.DataFrame:
        """Each row's latest known covariates; before any is known, the first that will be."""
        rows = self.design.all_rows[list(self.variables)]
        for name, levels in self.design.covariates.factors.items():
            if rows[name].dropna().nunique() > len(levels):  # Nobody with such a level gave a score.
                rows = rows.assign(**{name: rows[name].where(rows[name].isin(self.design.frame[name]))})
        if not rows.isna().any(axis=None):
            return rows
        return rows.groupby(self.person).ffill().groupby(self.person).bfill()

    def covariates(self, visit: int) -> pd.DataFrame:
        """A row for each person, with NaN for a covariate that is never known."""
        so_far = np.bincount(self.person[self.visit <= visit], minlength=len(self.ids))
        frame = self._filled.iloc[self.first_row + np.maximum(so_far - 1, 0)]
        return frame.set_axis(self.ids).assign(**self.fixed_at(visit))

    def fixed_at(self, visit: int) -> dict[str, Any]:
        """The values that everyone has at a visit."""
        return {name: own[visit] for name, own in self._by_visit.items() if pd.notna(own[visit])}

    def countable(self, given: Collection[str] = ()) -> Bools:
        """Who has every covariate that is not given."""
        free = [name for name in self.variables if name not in given and name not in self._by_visit]
        return self._filled[free].iloc[self.first_row].notna().all(axis=1).to_numpy()

    def shares(self, visits: Ints) -> tuple[Ints, Floats]:
        """Which of these visits an average over time takes, and their weights."""
        if len(visits) <= MAX_SCHEDULED:
            return visits, np.full(len(visits), 1 / len(visits))
        mass = np.bincount(self.design.visit, self.design.person_weights, len(self.labels))[visits].cumsum()
        quantiles = np.searchsorted(mass, mass[-1] * (np.arange(MAX_SCHEDULED) + 0.5) / MAX_SCHEDULED)
        chosen, counts = np.unique(quantiles, return_counts=True)
        return visits[chosen], counts / MAX_SCHEDULED

    @cached_property
    def varies(self) -> bool:
        """Whether a mean can differ between visits."""
        rows = self._filled
        moved = (rows != rows.iloc[self.first_row[self.person]].set_axis(rows.index)) & rows.notna()
        return self.has_time or self.design.effects == 2 or bool(moved.any(axis=None))

    @cached_property
    def elapsed(self) -> Floats:
        """By visit, the time on which a random slope acts."""
        times = self.study.visit_times
        return (
            times - times[0] if times is not None and self.design.effects == 2 else np.zeros(len(self.labels))
        )

    def place(self, values: pd.Series) -> tuple[Ints, Floats]:
        """For values of the time column: the latest visit so far, and `elapsed`."""
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        times, (amounts, _) = self.study.visit_times, numbers(pd.Series(distinct))
        if times is not None and list(times) == list(self.labels) and np.isfinite(amounts).all():
            visit = np.maximum(np.searchsorted(times, amounts, side="right") - 1, 0)
            return visit[codes], ((amounts - times[0]) * (self.design.effects == 2))[codes]
        visit = np.array([self.find_visit(value) for value in distinct], dtype=np.int64)
        return visit[codes], self.elapsed[visit][codes]

    def find_visit(self, value: Any) -> int:
        try:
            return self.labels.index(value if value in self.labels else match_level(value, self.labels, ""))
        except DataError:
            raise DataError(
                f"{listing([value])} is not a visit. The visits are {listing(self.labels, 12)}."
            ) from None

    def own_means(self, visit: int) -> Floats:
        """Each person's expected score at a visit, given their covariates and scores; or NaN."""
        fit, design, known = self.fit, self.design, self.countable()
        p = fit.parameters.map(lambda sets: np.asarray(fit.uncertainty.estimate(sets.T))[None])
        effect = self._effects @ [1.0, self.elapsed[visit]]
        eta = p.beta[0, 0] + design.covariate_matrix(self.covariates(visit)[known]) @ p.beta[0, 1:]
        unexplained = np.sqrt(np.maximum(design.random_sd(p, self.elapsed[visit]) ** 2 - effect.var(), 0))
        means = np.full(len(known), np.nan)
        means[known] = design.family.mean((eta + effect[known])[:, None], p.cuts, unexplained)[:, 0]
        return means + self._working_effects

    @cached_property
    def _working_effects(self) -> Floats:
        """A GEE has no person effects, but its working correlation makes it act as if it had these."""
        fit, design, effects = self.fit, self.design, np.zeros(len(self.ids))
        correlation = np.asarray(getattr(fit, "working_correlation", [[1.0]]))
        if len(correlation) > 1:
            rho = max(0.0, float(correlation[np.triu_indices(len(correlation), 1)].mean()))
            p = fit.parameters.map(lambda sets: sets[:1])
            fitted = design.family.mean(design.fitted_predictor(p, slice(None)), p.cuts, np.zeros(1))[:, 0]
            totals, sizes = np.bincount(design.person, design.y - fitted), np.bincount(design.person)
            effects[self.ids.get_indexer(design.people)] = rho * totals / (1 + (sizes - 1) * rho)
        return effects

    @cached_property
    def _effects(self) -> Floats:
        effects = np.zeros((len(self.ids), 2))
        if self.fit.effects is not None and self.design.effects:
            fitted = self.ids.get_indexer(self.design.people)
            effects[fitted, : self.design.effects] = self.fit.effects.mean(axis=0).T
        return effects

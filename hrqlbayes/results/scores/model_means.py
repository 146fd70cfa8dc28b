"""The model's own means, with the model's own uncertainty."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.errors import ModelError
from hrqlbayes.models.predictor import Cases, Mean, People
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores.baseline import arm_gaps
from hrqlbayes.results.scores.enrolled import When
from hrqlbayes.results.scores.levels import Levels, chosen_levels, grid
from hrqlbayes.results.scores.standardiser import At, Sample, Standardiser
from hrqlbayes.results.scores.survival import Survival
from hrqlbayes.results.uncertainty import DeltaMethod, Posterior


class ModelMeans(Standardiser):
    robust = False

    def __init__(self, fit: BaseFit, at: At, mean: Mean, *, adjusted: bool) -> None:
        super().__init__(fit, at)
        self.uncertainty, self.mean, self.adjusted = fit.uncertainty, mean, adjusted
        self.method = "The model's own answer (robust=False), which holds if the model does."
        if mean == "median_person" and fit.definition.has_random_effects:
            self.method += " For the median person: random effects are at zero."
        if fit.inputs.censored_below is not None:
            self.method += " These are uncensored means."

    def _means(self, given: pd.DataFrame, when: When, sample: Sample) -> Floats:
        enrolled, people = self.enrolled, sample.people
        if not enrolled.derived.by_arm or enrolled.arm in given:
            return self.fit.predictor.mean(Cases(given, elapsed=when.elapsed), people, self.mean)
        # People bring their own arms, and with them the columns that the arm and the visit fix.
        total = np.zeros(())
        for arm, rows in people.covariates.groupby(enrolled.arm, observed=True).indices.items():
            share = people.shares[rows].sum()
            others = people.covariates.iloc[rows].drop(columns=enrolled.arm)
            cells = enrolled.dated(given.assign(**{str(enrolled.arm): arm}), when)
            those = People(others, people.shares[rows] / share, people.pooled)
            total = total + share * self._means(cells, when, Sample(those))
        return total

    def _known(self, values: Floats, sample: Sample) -> Floats:
        return np.repeat((values @ sample.people.shares)[:, None], len(self.fit.parameters), axis=1)

    def own_means(self, visit: int) -> Floats:
        enrolled, known = self.enrolled, self.enrolled.countable()
        if enrolled.baseline_covariate and visit == enrolled.baseline:
            return self.own_baselines()
        cases = Cases(enrolled.people_at(visit), elapsed=enrolled.elapsed[visit])
        person = enrolled.inputs.people.get_indexer(enrolled.ids[known])
        means = np.full(len(known), np.nan)
        means[known] = self.fit.predictor.own_estimates(cases, person, self.uncertainty.estimate)
        return means + self._working_effects

    @cached_property
    def _working_effects(self) -> Floats:
        """A GEE has no person effects, but its working correlation makes it act as if it had these."""
        inputs, effects = self.fit.inputs, np.zeros(len(self.enrolled.ids))
        correlation = np.asarray(getattr(self.fit, "working_correlation", [[1.0]]))
        if len(correlation) > 1:
            rho = max(0.0, float(correlation[np.triu_indices(len(correlation), 1)].mean()))
            at_estimate = self.fit.definition.predictor(self.fit.parameters.map(lambda sets: sets[:1]))
            totals = np.bincount(inputs.person, inputs.y - at_estimate.fitted_mean(slice(None))[:, 0])
            sizes = np.bincount(inputs.person)
            effects[self.enrolled.ids.get_indexer(inputs.people)] = rho * totals / (1 + (sizes - 1) * rho)
        return effects

    def among_the_living(self, means: Floats, survival: Survival, visits: Ints) -> Floats:
        excess = np.zeros((*means.shape[:2], 1))
        for column, visit in enumerate(visits):
            own = self.own_means(visit)
            for group, living, everyone in survival.members(visit, ~np.isnan(own)):
                excess[group, column] = (living - everyone) @ np.nan_to_num(own)
        return means + excess

    def times_alive(self, living: Floats, survival: Survival, visits: Ints) -> Floats:
        if isinstance(self.uncertainty, Posterior):
            return living * survival.draws(living.shape[-1], self._generator(1))[:, visits]
        deviations = living[..., :1] * survival.deviations()[:, visits]
        return self.widened(living * survival.alive[:, visits, None], deviations, stream=1)

    def _generator(self, stream: int) -> np.random.Generator:
        """Random numbers that are fixed by the fit, so that asking twice gives the same answer."""
        return np.random.default_rng([self.fit.parameters.seed, stream])

    def widened(self, values: Floats, deviations: Floats, stream: int) -> Floats:
        if isinstance(self.uncertainty, DeltaMethod):
            return self.uncertainty.widened(values, deviations)
        noise = self._generator(stream).standard_normal((deviations.shape[-1], values.shape[-1]))
        return values + deviations @ (noise - noise.mean(axis=1, keepdims=True))

    def adjust(self, values: Floats, subgroups: Levels) -> Floats:
        return _Conditioning.of(self, subgroups)(values) if self.adjusted else values

    def baseline_slopes(self, means: Floats, visits: Ints) -> Floats:
        conditioning = _Conditioning.of(self, {})
        return conditioning.slopes(means) @ conditioning.contrasts


class _Conditioning:
    """Adjustment for baseline, by conditioning on what randomisation guarantees: that the arms start equal.

    The model leaves the arms free to differ at baseline. An answer is adjusted by subtracting B d, where d
    holds the estimated baseline differences and B = Cov(answer, d) Var(d)⁻¹. This is the constrained
    longitudinal analysis of Liang and Zeger (2000).
    """

    def __init__(self, means: ModelMeans, cells: pd.DataFrame, contrasts: Floats) -> None:
        self.uncertainty = means.uncertainty
        #: The independent differences among the arms of each subgroup, as rows of ±1; and them at baseline.
        self.contrasts = contrasts
        self.differences = contrasts @ means.at_visits(cells, np.array([means.enrolled.baseline]))[:, 0]

    @classmethod
    def of(cls, means: ModelMeans, subgroups: Levels) -> Self:
        enrolled = means.enrolled
        arms = chosen_levels(enrolled, enrolled.arm)
        cells, size = grid(subgroups | arms), len(arms[str(enrolled.arm)])
        treated = np.flatnonzero(np.arange(len(cells)) % size)
        people = means._sample(tuple(enrolled.free(cells)), enrolled.baseline).people
        gaps = arm_gaps(enrolled, grid(subgroups), people.covariates, np.array([enrolled.baseline]))
        kept = _independent(np.tensordot(gaps[0], people.shares, axes=(2, 0)).reshape(len(treated), -1))
        contrasts = np.zeros((len(kept), len(cells)))
        contrasts[range(len(kept)), treated[kept]] = 1
        contrasts[range(len(kept)), treated[kept] - treated[kept] % size] = -1
        return cls(means, cells, contrasts)

    def slopes(self, values: Floats) -> Floats:
        """B, with a last axis over `differences` in place of the sets."""
        own = self.uncertainty.deviations(self.differences)
        if not np.isfinite(own).all():
            raise ModelError(
                "This fit has no standard errors, which the adjustment for baseline needs. "
                "See fit.diagnostics(), or give adjust_baseline=False."
            )
        return self.uncertainty.deviations(values) @ np.linalg.pinv(own)

    def __call__(self, values: Floats) -> Floats:
        adjusted: Floats = values - self.slopes(values) @ self.differences
        uncertainty, k = self.uncertainty, len(self.differences)
        if not (k and isinstance(uncertainty, DeltaMethod) and np.isfinite(df := uncertainty.df)):
            return adjusted
        # B from a few clusters is noisy and fits them too well. This is the allowance that ANCOVA makes.
        left, centre = max(df - k, 2), adjusted[..., :1]
        return centre + (adjusted - centre) * np.sqrt((left + k) * (left + k - 1) / (left * (left - 1)))


def _independent(rows: Floats) -> list[int]:
    """Rows that span the others. The design decides, since a link makes equal effects look unlike."""
    unit = np.abs(rows).max(axis=0)
    scaled, kept = rows / np.where(unit > 0, unit, 1), list[int]()
    for row in range(len(rows)):
        if np.linalg.matrix_rank(scaled[[*kept, row]], tol=1e-8) > len(kept):
            kept.append(row)
    return kept

"""One fold of a cross-validation: what it leaves out, and how its prediction is held against the data."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.engines.mcmc import MIN_ESS
from hrqlbayes.errors import HrqlError
from hrqlbayes.evaluation.convergence import convergence
from hrqlbayes.models.design import Design
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.base_fit import Refitter
from hrqlbayes.results.checks.expected import clusters, new_scores, parameter_draws, population_mean, recorded
from hrqlbayes.results.checks.raters import Raters
from hrqlbayes.results.uncertainty import Posterior, Uncertainty

#: With this many independent people (or clusters), a fold's own spread gives its sampling error.
MANY = 10
SIMULATIONS = 2000
#: A fold is run again, and the draws pooled, until its prediction has enough effective draws.
MOST_RUNS = 4


def _ess(values: Floats) -> float:
    """The bulk ESS of chains laid end to end. They are split in two, so a gap between the halves counts."""
    return float(convergence(values[None, :, None])[1][0])


def _pooled(first: Uncertainty, second: Uncertainty) -> Posterior:
    arrays: list[Floats] = []

    def keep(array: Floats) -> Floats:
        arrays.append(array)
        return array

    second.parameters.map(keep)
    return Posterior(first.parameters.map(lambda array: np.concatenate([array, arrays.pop(0)])))


def _pair_sum(values: Floats, groups: Ints) -> float:
    """The sum of the products of all ordered pairs within groups, each value with itself included."""
    return float(np.square(np.bincount(groups, values)).sum())


def _moment_variance(design: Design, uncertainty: Uncertainty, train: Ints, rows: Ints) -> float:
    """The variance of the mean of `rows` without a likelihood, from the training rows' Pearson residuals."""
    low, high = design.study.bounds
    mean = population_mean(design, uncertainty, np.arange(len(design.y)))[1]
    spread = np.sqrt(np.maximum((mean - low) * (high - mean), 1e-300))
    pearson, cluster = (design.observed - mean) / spread, clusters(design)
    levels = [np.arange(len(mean)), design.person, *([] if cluster is None else [cluster])]

    def by_level(values: Floats, some: Ints) -> Floats:
        return np.diff([_pair_sum(values[some], level[some]) for level in levels], prepend=0)

    covariances = by_level(pearson, train) / np.maximum(by_level(np.ones(len(mean)), train), 1)
    return float(np.maximum(covariances, 0) @ by_level(spread, rows)) / len(rows) ** 2


@dataclass(frozen=True, eq=False)
class Folds:
    """Called with a fold's number, it refits and returns that row of the table. It can be pickled."""

    design: Design
    refit: Refitter
    fold: Ints
    """For each fitted row, the number of the fold that leaves it out, or -1."""
    kind: str
    """"state", "person" or "column"."""
    adjusted: bool

    def __call__(self, number: int) -> dict[str, Any]:
        with one_blas_thread():
            return self._run(number)

    def _choices(self, kept: Bools) -> Bools | None:
        """The choices that stay: none by a person who is left out, and none that offers such a state."""
        design = self.design
        if not isinstance(design, ValuationDesign) or design.choices is None:
            return None
        stays = np.ones(len(design.choices), dtype=bool)
        if self.kind != "state":
            gone = design.people[np.setdiff1d(design.person[~kept], design.person[kept])]
            stays &= ~design.choices[design.study.person].isin(gone).to_numpy()
        if self.kind != "person":
            states = design.instrument.index(design.state_levels)
            gone = states[np.setdiff1d(design.state[~kept], design.state[kept])]
            sides, pair = design.pair_levels
            stays &= ~np.isin([design.instrument.index(side) for side in sides], gone).any(axis=0)[pair]
        return stays

    def _run(self, number: int) -> dict[str, Any]:
        design, kept = self.design, self.fold != number
        rows, choices, scores, who = np.flatnonzero(~kept), self._choices(kept), recorded(design), None
        y = scores[rows]
        if self.adjusted and isinstance(design, ValuationDesign):
            who = Raters(scores[kept], design.state[kept], design.person[kept], len(design.people))
            y = y - who.effects[design.person[rows]]
        row: dict[str, Any] = {"n": len(rows), "observed": y.mean(), "converged": True}
        if kept.sum() <= len(design.terms):
            return row | {"note": "Not estimable: too few rows remain."}
        if problems := design.inestimable(design.additive.subset(kept, choices)):
            return row | {"note": f"Not estimable: {' '.join(problems[:3])}"}
        try:
            uncertainty, converged = self.refit(kept, choices, number)
        except HrqlError as error:
            return row | {"note": f"Not estimable: {error}"}

        removed = None
        if who is not None and design.covariates.names:
            removed = np.column_stack([who.effects_on(x) for x in design.additive.parts[1].rows(kept).T])
        values, by_row = population_mean(design, uncertainty, rows, removed)
        if isinstance(uncertainty, Posterior):
            row["ess_bulk"] = _ess(values)
            for run in range(1, MOST_RUNS):
                if not converged or row["ess_bulk"] >= MIN_ESS:
                    break
                more, converged = self.refit(kept, choices, number + run * len(self.fold))
                uncertainty = _pooled(uncertainty, more)
                values, by_row = population_mean(design, uncertainty, rows, removed)
                row["ess_bulk"] = _ess(values)
            converged = converged and row["ess_bulk"] >= MIN_ESS
        row |= self._interval(uncertainty, values, rows, y - by_row, who, number)
        return row | {"converged": bool(converged), "note": "" if converged else "Did not converge."}

    def _interval(
        self,
        uncertainty: Uncertainty,
        values: Floats,
        rows: Ints,
        errors: Floats,
        who: Raters | None,
        number: int,
    ) -> dict[str, float]:
        from scipy.special import stdtrit

        design, cluster = self.design, clusters(self.design)
        estimate = float(uncertainty.estimate(values))
        model_sd = float(np.linalg.norm(uncertainty.deviations(values)))
        unit = np.unique((design.person if cluster is None else cluster)[rows], return_inverse=True)[1]
        units, limits, df = unit.max() + 1, None, 1e9
        if units >= MANY:
            variance = _pair_sum(errors - errors.mean(), unit) * units / (units - 1) / len(rows) ** 2
            variance += 0 if who is None else who.shared_variance(design.person[rows])
            df = min(df, (units - 1) * (1 + model_sd**2 / max(variance, 1e-100)) ** 2)  # Satterthwaite.
        elif design.spec.family == "gee":
            variance = _moment_variance(design, uncertainty, np.flatnonzero(self.fold != number), rows)
        else:
            seed = [uncertainty.parameters.seed, number]
            draws, rng = parameter_draws(uncertainty, SIMULATIONS, seed), np.random.default_rng([*seed, 1])
            means = uncertainty.draws(values, SIMULATIONS, np.random.default_rng(seed))
            noise = sum(y.sum(axis=0) for _, y in new_scores(design, draws, rows, rng)) / len(rows) - means
            if who is not None:  # The adjustment has taken out a part of the respondents' spread.
                shared = who.ratio * np.bincount(design.person[rows], minlength=len(who.effects)) ** 2
                noise *= np.sqrt(1 - shared @ who.reliability / (len(rows) + shared.sum()))
                noise += np.sqrt(who.shared_variance(design.person[rows])) * rng.standard_normal(SIMULATIONS)
            variance, limits = float(noise.var()), np.quantile(means + noise, [0.025, 0.975])
        sd = np.sqrt(model_sd**2 + variance)
        if limits is None:
            limits = estimate + stdtrit(df, 0.975) * sd * np.array([-1, 1])
        if design.family.link == "logit" and who is None:
            # Rounding must not leave a score on a bound just outside an interval that reaches the bound.
            limits = np.clip(estimate + (limits - estimate) * (1 + 1e-12), *design.study.bounds)
        return {
            "estimate": estimate,
            "sd": sd,
            "lower": limits[0],
            "upper": limits[1],
            "standardised_residual": errors.mean() / sd,
            "sd_estimate": model_sd,
            "sd_observed": np.sqrt(variance),
        }

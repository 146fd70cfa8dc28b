"""The model factories. Building a model checks it; it never samples or compiles."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hrqlbayes.data.study import Study
from hrqlbayes.errors import ModelError
from hrqlbayes.model import Model
from hrqlbayes.models.borrowing import prior_from_fit
from hrqlbayes.models.build import build_design
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.specification import Covariance, RandomEffects, Specification, StateEffect
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.gee_fit import GEEFit

type Formula = str | Sequence[str] | None
type Priors = Literal["vague", "gelman"] | Mapping[str, Any] | None


def linear_regression(
    data: Study,
    *,
    covariates: Formula = None,
    random_effects: RandomEffects = True,
    groups: Sequence[str] = (),
    covariance: Covariance = None,
    dispersion: Formula = None,
    priors: Priors = None,
    state_terms: Sequence[str] = (),
    merge_levels: Any = None,
    shared_levels: bool = False,
    monotone: bool = False,
    state_effect: StateEffect = None,
    censored_below: float | None = None,
    boundary: Literal["compress"] | float | None = None,
    anchored: bool = False,
    hybrid: bool = False,
) -> Model:
    """A linear regression, on the scores' own scale.

    Parameters
    ----------
    data, covariates, random_effects, dispersion, priors, state_terms, merge_levels, monotone, state_effect
        As for `beta_regression`; `dispersion` models log σ.
    censored_below
        A score at or below this limit says only that it is no higher, as -1 does in a time trade-off.
    boundary
        Shift the scores as `beta_regression` would, to compare the two on the same scores.
    anchored
        Valuations: fix the intercept at 1, the value of full health.
    hybrid
        Valuations: let the paired choices share the decrements, through P(A) = logistic(θ (v(A) - v(B))).
    """
    spec = Specification(
        family="linear",
        covariates=as_formula(covariates),
        random_effects=random_effects,
        groups=groups,
        covariance=covariance,
        dispersion=as_formula(dispersion),
        priors=priors,
        boundary=boundary,
        censored_below=censored_below,
        state_terms=state_terms,
        merge_levels=merge_levels,
        shared_levels=shared_levels,
        monotone=monotone,
        state_effect=state_effect,
        anchored=anchored,
        hybrid=hybrid,
    )
    return Model(data, spec)


def beta_regression(
    data: Study,
    *,
    covariates: Formula = None,
    random_effects: bool | Literal["slope"] = True,
    groups: Sequence[str] = (),
    dispersion: Formula = None,
    priors: Priors = None,
    state_terms: Sequence[str] = (),
    merge_levels: Any = None,
    monotone: bool = False,
    state_effect: StateEffect = None,
    boundary: Literal["ordered", "compress"] | float = "ordered",
) -> Model:
    """A beta regression with a logit link, between the declared bounds.

    Parameters
    ----------
    data
        From `read_valuations` or `read_scores`.
    covariates
        The right side of a formula, or a list of columns. For scores the default is visit, or visit by arm.
    random_effects
        An intercept for each person (True), none (False), or for scores a correlated intercept and slope on
        time ("slope").
    dispersion
        A formula for log φ, or for valuations "severity": the state's sum of levels, from 0 to 1.
    priors
        None for weakly informative ones, "vague", "gelman", `borrow(fit)`, or a mapping from term to a prior
        such as `{"dist": "Normal", "mu": 0, "sigma": 0.1}`.
    state_terms
        Valuations: named terms of the instrument, such as "N3" or "MOST".
    merge_levels
        Valuations: neighbouring levels that share a term, such as `{"PF": [2, 3]}`.
    monotone
        Valuations: in every draw, no level is better than the one before and no state exceeds 1.
    state_effect
        Valuations: let states depart from the additive model, each on its own ("independent") or also along
        with its neighbours ("smooth").
    boundary
        For scores on a bound: the ordered beta ("ordered"), a share of the range by which to move them
        inward (such as 0.005), or "compress" for (y (N - 1) + 0.5) / N.
    """
    spec = Specification(
        family="beta",
        covariates=as_formula(covariates),
        random_effects=random_effects,
        groups=groups,
        dispersion=as_formula(dispersion),
        priors=priors,
        boundary=boundary,
        state_terms=state_terms,
        merge_levels=merge_levels,
        monotone=monotone,
        state_effect=state_effect,
    )
    return Model(data, spec)


def beta_gee(
    data: Study,
    *,
    covariates: Formula = None,
    correlation: str = "exchangeable",
    boundary: Literal["compress"] | float | None = None,
    correction: str | None = "auto",
) -> GEEFit:
    """Fit the marginal beta model by generalised estimating equations: logit link, variance scale · μ(1 − μ).

    The coefficients are population-averaged. There is no likelihood, and so no AIC. The estimates are biased
    if drop-out depends on earlier scores; the fit tests for that, and says so.

    Parameters
    ----------
    data
        From `read_scores`. With `cluster` declared, the sandwich standard errors are over clusters.
    covariates
        The right side of a formula, or a list of columns. The default is visit, or visit by arm.
    correlation
        The working correlation of a person's scores: "exchangeable", "independence", "ar1" (with lags
        counted in visits) or "unstructured".
    boundary
        Scores on a bound need no shift. Give one, as for `beta_regression`, to compare on the same scores.
    correction
        None for the plain sandwich, or a small-sample correction with t intervals: "kauermann-carroll" or
        the more cautious "mancl-derouen". "auto" is the second of these with clusters, and none without.
    """
    spec = Specification("gee", as_formula(covariates), random_effects=False, boundary=boundary)
    return GEEFit.solve(build_design(data, spec), correlation, correction)


def borrow(fit: Fit, *, discount: float = 1.0, between_sd: float | None = None) -> dict[str, Any]:
    """An earlier value set as the prior for another country's, to pass as `priors=`.

    The intercept and state terms get a normal prior with the earlier fit's means, and the covariance
    (earlier covariance) / `discount` + `between_sd`² I.

    Parameters
    ----------
    fit
        A valuation study of the same instrument, with the same link and state terms.
    discount
        The share of the earlier evidence to keep: 0.5 counts that study as half its size.
    between_sd
        How far each coefficient differs between countries. By default 0.05 for a linear model, and 0.25 on
        the logit scale of a beta model.
    """
    if not isinstance(fit, Fit):
        raise ModelError(
            f"borrow takes a fit, from sample(), maximize() or hb.load, not a {type(fit).__name__}."
        )
    if not fit.diagnostics().converged:
        raise ModelError(
            f"Cannot borrow from a fit that did not converge. {' '.join(fit.diagnostics().problems)}"
        )
    beta = fit.parameters.beta.T
    deviations = fit.uncertainty.deviations(beta)
    return prior_from_fit(
        fit.design, fit.uncertainty.estimate(beta), deviations @ deviations.T, discount, between_sd
    )

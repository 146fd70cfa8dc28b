"""The model factories. Building a model checks it; it never samples or compiles."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hrqlbayes.data.study import Study
from hrqlbayes.errors import ModelError
from hrqlbayes.model import Model
from hrqlbayes.models.borrowing import prior_from_fit
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.mmrm.definition import MMRM
from hrqlbayes.models.regression.definition import Regression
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
    data : Valuations or Scores
        From `read_valuations` or `read_scores`. Survey weights that it declares are used in the fit.
    covariates : str or list of str, optional
        The right side of a formula, or a list of columns. For scores the default is visit, or visit by arm.
    random_effects : bool, "slope" or "scale"
        An intercept for each person (True) or none (False). For scores, "slope" adds a correlated slope on
        time. For valuations, "scale" multiplies each respondent's disutility, less the constant, by 1 + u.
    groups : list of str
        Columns whose levels each get a random intercept, such as interviewers or sites. It needs `sample`.
    covariance : {"unstructured", "toeplitz", "ar1", "exchangeable"}, optional
        Scores: in place of person effects, this correlation between visits and an SD for each visit. That is
        the mixed model for repeated measures (MMRM). With `dispersion="1"` the visits share one SD.
    dispersion : str or list of str, optional
        A formula for log σ, or for valuations "severity": the state's sum of levels, from 0 to 1.
    priors : "vague", "gelman" or dict, optional
        By default weakly informative. A dict maps rows of the summary to priors such as
        `{"dist": "Normal", "mu": 0, "sigma": 0.1}`, or comes from `borrow`.
    state_terms : list of str
        Valuations: named terms of the instrument, such as "N3" or "MOST".
    merge_levels : dict or list, optional
        Valuations: neighbouring levels that share a term, such as `{"PF": [2, 3]}`.
    shared_levels : bool
        Valuations: each decrement is its dimension's weight times its level's position L, which all
        dimensions share. On the EQ-5D-5L that is the eight-parameter model.
    monotone : bool
        Valuations: in every draw, no level is better than the one before and no state exceeds 1.
    state_effect : {"independent", "smooth"}, optional
        Valuations: let states depart from the additive model, each on its own or also with its neighbours.
    censored_below : float, optional
        A score at or below this limit says only that it is no higher, as -1 does in a time trade-off.
    boundary : float or "compress", optional
        Shift the scores as `beta_regression` would, to compare the two on the same scores.
    anchored : bool
        Valuations: fix the intercept at 1, the value of full health.
    hybrid : bool
        Valuations: let the paired choices share the decrements, through P(A) = logistic(θ (v(A) - v(B))).

    Returns
    -------
    Model
        Checked, but not fitted: call its `sample` or `maximize`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> study = hb.simulate_valuations("EQ-5D-5L", family="linear", people=100, seed=1)
    >>> fit = hb.linear_regression(study, shared_levels=True).maximize()
    >>> list(fit.summary().index[-4:])
    ['weight_AD', 'L2', 'L3', 'L4']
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
    return Model(Regression.of(data, spec) if covariance is None else MMRM(data, spec))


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
    data : Valuations or Scores
        From `read_valuations` or `read_scores`. Survey weights that it declares are used in the fit.
    covariates : str or list of str, optional
        The right side of a formula, or a list of columns. For scores the default is visit, or visit by arm.
    random_effects : bool or "slope"
        An intercept for each person (True), none (False), or for scores a correlated intercept and slope on
        time ("slope").
    groups : list of str
        Columns whose levels each get a random intercept, such as interviewers or sites. It needs `sample`.
    dispersion : str or list of str, optional
        A formula for log φ, or for valuations "severity": the state's sum of levels, from 0 to 1.
    priors : "vague", "gelman" or dict, optional
        By default weakly informative. A dict maps rows of the summary to priors such as
        `{"dist": "Normal", "mu": 0, "sigma": 0.1}`, or comes from `borrow`.
    state_terms : list of str
        Valuations: named terms of the instrument, such as "N3" or "MOST".
    merge_levels : dict or list, optional
        Valuations: neighbouring levels that share a term, such as `{"PF": [2, 3]}`.
    monotone : bool
        Valuations: in every draw, no level is better than the one before and no state exceeds 1.
    state_effect : {"independent", "smooth"}, optional
        Valuations: let states depart from the additive model, each on its own or also with its neighbours.
    boundary : "ordered", "compress" or float
        For scores on a bound: the ordered beta, (y (N - 1) + 0.5) / N, or a share of the range by which to
        move them inward, such as 0.005.

    Returns
    -------
    Model
        Checked, but not fitted: call its `sample` or `maximize`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> study = hb.simulate_scores(people=60, seed=1)
    >>> fit = hb.beta_regression(study, covariates="time + arm").maximize()
    >>> list(fit.summary().index)
    ['Intercept', 'time', 'arm[T.treatment]', 'phi', 'sd_subject']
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
    return Model(Regression.of(data, spec))


def beta_gee(
    data: Study,
    *,
    covariates: Formula = None,
    correlation: Literal["exchangeable", "independence", "ar1", "unstructured"] = "exchangeable",
    boundary: Literal["compress"] | float | None = None,
    correction: Literal["auto", "kauermann-carroll", "mancl-derouen"] | None = "auto",
) -> GEEFit:
    """Fit the marginal beta model by generalised estimating equations: logit link, variance scale · μ(1 − μ).

    The coefficients are population-averaged. There is no likelihood, and so no AIC. The estimates are biased
    if drop-out depends on earlier scores; the fit tests for that, and says so.

    Parameters
    ----------
    data : Scores
        From `read_scores`. With `cluster` declared, the sandwich standard errors are over clusters.
    covariates : str or list of str, optional
        The right side of a formula, or a list of columns. The default is visit, or visit by arm.
    correlation : {"exchangeable", "independence", "ar1", "unstructured"}
        The working correlation of a person's scores. The lags of "ar1" are counted in visits.
    boundary : float or "compress", optional
        Scores on a bound need no shift. Give one, as for `beta_regression`, to compare on the same scores.
    correction : {"auto", "kauermann-carroll", "mancl-derouen"} or None
        None for the plain sandwich, or a small-sample correction with t intervals, of which "mancl-derouen"
        is the more cautious. "auto" is that one with clusters, and none without.

    Returns
    -------
    GEEFit
        The fit itself: there is no further step.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.beta_gee(hb.simulate_scores(people=60, seed=1), covariates="time + arm")
    >>> list(fit.summary().index)
    ['Intercept', 'time', 'arm[T.treatment]', 'scale']
    """
    spec = Specification("gee", as_formula(covariates), random_effects=False, boundary=boundary)
    return GEEFit.solve(Regression.of(data, spec), correlation, correction)


def borrow(fit: Fit, *, discount: float = 1.0, between_sd: float | None = None) -> dict[str, Any]:
    """An earlier value set as the prior for another country's, to pass as `priors=`.

    The intercept and state terms get a normal prior with the earlier fit's means, and the covariance
    (earlier covariance) / `discount` + `between_sd`² I.

    Parameters
    ----------
    fit : Fit
        Of a valuation study of the same instrument, with the same link and state terms.
    discount : float
        The share of the earlier evidence to keep: 0.5 counts that study as half its size.
    between_sd : float, optional
        How far each coefficient differs between countries. By default 0.05 for a linear model, and 0.25 on
        the logit scale of a beta model.

    Returns
    -------
    dict
        It holds only text and numbers, so it can be kept as JSON.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> earlier = hb.simulate_valuations("EQ-5D-3L", family="linear", people=200, seed=1)
    >>> prior = hb.borrow(hb.linear_regression(earlier).maximize(), discount=0.5)
    >>> small = hb.simulate_valuations("EQ-5D-3L", family="linear", people=30, seed=2)
    >>> hb.linear_regression(small, priors=prior).sample(seed=1).diagnostics().converged
    True
    """
    if not isinstance(fit, Fit):
        raise ModelError(
            f"borrow takes a fit, from sample(), maximize() or hb.load, not a {type(fit).__name__}."
        )
    if not fit.diagnostics().converged:
        raise ModelError(
            f"Cannot borrow from a fit that did not converge. {' '.join(fit.diagnostics().problems)}"
        )
    if not isinstance(fit.definition, Regression):
        raise ModelError("Only a fit of linear_regression or beta_regression can lend a prior.")
    beta = fit.definition.coefficients(fit.parameters).T
    deviations = fit.uncertainty.deviations(beta)
    return prior_from_fit(
        fit.definition.design,
        mean=fit.uncertainty.estimate(beta),
        covariance=deviations @ deviations.T,
        discount=discount,
        between_sd=between_sd,
    )

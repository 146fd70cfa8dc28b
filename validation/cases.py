"""The models that are calibrated: one for each likelihood and structure."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import hrqlbayes as hb
from hrqlbayes._types import Floats
from hrqlbayes.models.regression.definition import Regression
from validation.layouts import DIMENSIONS, Layout, trial, valuations


@dataclass(frozen=True, eq=False)
class Case:
    """`mistake` changes the options of the fit, but not those of the simulation.

    A linear model's default priors give scores far beyond the bounds that set them. With `unbounded`, such
    scores are put into the design past the reader, which would refuse them.
    """

    family: str
    layout: Layout
    bounds: tuple[float, float]
    priors: dict[str, Any]
    options: dict[str, Any]
    mistake: dict[str, Any] = field(default_factory=dict)
    unbounded: bool = False

    @property
    def ordered(self) -> bool:
        return "cut_upper" in self.priors

    def model(self, y: Floats, chose_a: Any) -> Any:
        factory: Any = hb.beta_regression if self.family == "beta" else hb.linear_regression
        options = {"priors": self.priors or None, **self.options, **self.mistake}
        if not self.unbounded:
            return factory(self.layout.read(y, chose_a, self.bounds), **options)
        stand_in = self.layout.read(*self.layout.arbitrary_answers(self.bounds), self.bounds)
        design = copy.copy(factory(stand_in, **options).definition.design)
        design.y = design.observed = y[stand_in.source_rows[design.rows]]
        if len(chose_a):
            design.choices = self.layout.choices(chose_a)
        for cached in ("pair_levels", "additive", "problem"):
            vars(design).pop(cached, None)
        return hb.Model(Regression(design))


def _normal(mu: float, sigma: float) -> dict[str, Any]:
    return {"dist": "Normal", "mu": mu, "sigma": sigma}


def _half(sigma: float) -> dict[str, Any]:
    return {"dist": "HalfNormal", "sigma": sigma}


def _gamma(mean: float) -> dict[str, Any]:
    return {"dist": "Gamma", "alpha": 8, "beta": 8 / mean}


def _levels(step: float) -> dict[str, Any]:
    return {f"{name}{k}": _normal(-step * (k - 1), step) for name in DIMENSIONS for k in (2, 3)}


def _course(level: float, unit: float) -> dict[str, Any]:
    slopes = dict.fromkeys(("time", "time:arm[T.b]"), _normal(0, 0.15 * unit))
    own = {"arm[T.b]": _normal(0, 0.4 * unit), "sd_subject": _half(0.6 * unit)}
    return {"Intercept": _normal(level, 0.4 * unit), **slopes, **own}


# The SDs have half-normal priors, so that many data sets have one near zero, where sampling is hardest.
_LINEAR = {"sigma": _gamma(0.2), "sd_respondent": _half(0.15)}
_BETA = {"phi": _gamma(15), "sd_respondent": _half(0.6)}
_LINEAR_STATES = {"Intercept": _normal(0.7, 0.1), **_levels(0.06), **_LINEAR}
_SHARED = {
    "Intercept": _normal(0.8, 0.1),
    **{f"weight_{name}": _normal(0.3, 0.1) for name in DIMENSIONS},
    **_LINEAR,
}
_BETA_STATES = {"Intercept": _normal(1.5, 0.4), **_levels(0.25), **_BETA}
_BETA_TRIAL = {**_course(0.5, 1), "phi": _gamma(15)}
_LINEAR_TRIAL = {**_course(50, 8), "sigma": _gamma(5)}
_CUTS = {"cut_lower": _normal(-2, 0.4), "cut_upper": _normal(2.5, 0.4)}
_SEX, _TIME = {"covariates": "sex"}, {"covariates": "time * arm"}
_SLOPE = _TIME | {"random_effects": "slope"}

_CENSORED = Case(
    "linear",
    valuations(),
    (-1, 2),
    {**_LINEAR_STATES, **_levels(0.25), "log_sigma:severity": _normal(0.7, 0.4)},
    {"censored_below": -1, "dispersion": "severity"},
)

CASES = {
    "linear": Case(
        "linear",
        valuations(),
        (-2, 2),
        {**_LINEAR_STATES, "N3": _normal(-0.1, 0.1), "sex[T.m]": _normal(0, 0.1)},
        _SEX | {"state_terms": ["N3"]},
    ),
    "beta": Case("beta", valuations(), (0, 1), {**_BETA_STATES, "sex[T.m]": _normal(0, 0.3)}, _SEX),
    "beta-default-priors": Case("beta", trial(), (0, 1), {}, _TIME),
    "linear-slope": Case("linear", trial(), (0, 100), {**_LINEAR_TRIAL, "sd_slope": _half(2)}, _SLOPE),
    "beta-slope": Case("beta", trial(), (0, 1), {**_BETA_TRIAL, "sd_slope": _half(0.25)}, _SLOPE),
    "censored-dispersion": _CENSORED,
    "ordered-bounds": Case("beta", trial(), (0, 100), _BETA_TRIAL | _CUTS, _TIME),
    "clusters": Case("beta", trial(clusters=8), (0, 1), {**_BETA_TRIAL, "sd_cluster": _half(0.4)}, _TIME),
    "monotone": Case("beta", valuations(), (0, 1), _BETA, {"monotone": True}),
    "independent-states": Case(
        "beta",
        valuations(),
        (0, 1),
        {**_BETA_STATES, "sd_state": _half(0.3)},
        {"state_effect": "independent"},
    ),
    "hybrid": Case(
        "linear",
        valuations(choices=120),
        (-2, 2),
        {**_levels(0.1), **_LINEAR, "theta": _gamma(4)},
        {"hybrid": True, "anchored": True},
    ),
    "smooth-states": Case("linear", valuations(), (-1, 2), _LINEAR, {"state_effect": "smooth"}),
    "linear-default-priors": Case("linear", valuations(), (-1, 1), {}, _SEX, unbounded=True),
    "hybrid-default-priors": Case(
        "linear", valuations(choices=120), (-1, 1), {}, {"hybrid": True}, unbounded=True
    ),
    "shared-levels": Case(
        "linear", valuations(), (-2, 2), _SHARED | {"L2": _normal(0.4, 0.2)}, {"shared_levels": True}
    ),
    "shared-monotone": Case(
        "linear", valuations(), (-1, 1), {}, {"shared_levels": True, "monotone": True}, unbounded=True
    ),
    "random-scale": replace(
        _CENSORED,
        priors=_CENSORED.priors | {"sd_respondent": _half(0.5)},
        options=_CENSORED.options | {"random_effects": "scale"},
    ),
    "shared-scale-hybrid": Case(
        "linear",
        valuations(choices=120),
        (-1, 2),
        _SHARED | {"sd_respondent": _half(0.5), "theta": _gamma(4)},
        {
            "shared_levels": True,
            "random_effects": "scale",
            "censored_below": -1,
            "hybrid": True,
            "state_effect": "smooth",
        },
    ),
    "groups": Case(
        "linear",
        valuations(interviewers=5),
        (-2, 2),
        _LINEAR_STATES | {"sd_interviewer": _half(0.15)},
        {"groups": ["interviewer"]},
    ),
    "wrong-likelihood": replace(_CENSORED, mistake={"censored_below": None}),
}

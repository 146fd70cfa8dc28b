"""The PyMC distributions that a prior may name, and how a prior is written."""

from collections.abc import Mapping
from math import inf
from typing import Any

from hrqlbayes.arguments import is_number
from hrqlbayes.engines.compiled.prior import Density
from hrqlbayes.errors import ModelError

# By name, the parameters and the support. A name from a stored file is looked up here, never in PyMC itself.
_DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], tuple[float, float]]] = {
    "Normal": (("mu", "sigma"), (-inf, inf)),
    "StudentT": (("nu", "mu", "sigma"), (-inf, inf)),
    "Cauchy": (("alpha", "beta"), (-inf, inf)),
    "Laplace": (("mu", "b"), (-inf, inf)),
    "Logistic": (("mu", "s"), (-inf, inf)),
    "Flat": ((), (-inf, inf)),
    "TruncatedNormal": (("mu", "sigma"), (-inf, inf)),
    "Uniform": (("lower", "upper"), (-inf, inf)),
    "Beta": (("alpha", "beta"), (0, 1)),
    "HalfNormal": (("sigma",), (0, inf)),
    "HalfStudentT": (("nu", "sigma"), (0, inf)),
    "HalfCauchy": (("beta",), (0, inf)),
    "HalfFlat": ((), (0, inf)),
    "Exponential": (("lam",), (0, inf)),
    "Gamma": (("alpha", "beta"), (0, inf)),
    "InverseGamma": (("alpha", "beta"), (0, inf)),
    "LogNormal": (("mu", "sigma"), (0, inf)),
}
_POWERS = {"value": 1.0, "square": 2.0, "root": 0.5, "precision": -2.0}
_LOCATIONS = ("mu", "lower", "upper")


def density(distribution: str, *, logged: bool = False, power: float = 1.0, **parameters: float) -> Density:
    return Density(distribution, parameters, logged, power)


def support(prior: Density) -> tuple[float, float]:
    """Where the distribution has mass."""
    low, high = _DISTRIBUTIONS[prior.distribution][1]
    return prior.parameters.get("lower", low), prior.parameters.get("upper", high)


def read_prior(term: str, written: Any) -> Density:
    """A prior such as {"dist": "InverseGamma", "alpha": 1, "beta": 1, "on": "square"}."""
    place = f"The prior for {term!r}"
    if not isinstance(written, Mapping) or str(written.get("dist")) not in _DISTRIBUTIONS:
        raise ModelError(
            f"{place} is {written!r}. Write it as {{'dist': 'Normal', 'mu': 0, 'sigma': 1}}, with one of "
            f"these distributions: {', '.join(_DISTRIBUTIONS)}."
        )
    name, on = written["dist"], written.get("on", "value")
    given = {key: value for key, value in written.items() if key not in ("dist", "on")}
    needed = _DISTRIBUTIONS[name][0]
    if name == "TruncatedNormal":
        needed += tuple(end for end in ("lower", "upper") if end in given) or ("lower",)
    if set(given) != set(needed) or not all(map(is_number, given.values())):
        raise ModelError(f"{place}: {name} takes the numbers {', '.join(needed) or '(none)'}, not {given}.")
    for key, value in given.items():
        if value <= 0 and key not in _LOCATIONS and (name, key) != ("Cauchy", "alpha"):
            raise ModelError(f"{place}: {key} is {value}, but must be positive.")
    if given.get("lower", -inf) >= given.get("upper", inf):
        raise ModelError(f"{place}: lower must be less than upper.")
    if str(on) not in _POWERS:
        raise ModelError(f"{place}: 'on' is {on!r}. Choose from {', '.join(_POWERS)}.")
    return Density(name, {key: float(given[key]) for key in needed}, power=_POWERS[on])

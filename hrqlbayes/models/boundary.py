"""Scores on a bound: which likelihood they call for, and how they are shifted."""

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.display import count
from hrqlbayes.errors import DataError
from hrqlbayes.families.base import Family
from hrqlbayes.families.beta import Beta, OrderedBeta
from hrqlbayes.families.normal import Normal
from hrqlbayes.models.specification import Specification


def shifted(y: Floats, bounds: tuple[float, float], boundary: str | float | None) -> Floats:
    low, high = bounds
    if boundary == "compress":
        return y + ((low + high) / 2 - y) / len(y)
    if boundary is None or isinstance(boundary, str):
        return y
    inset = boundary * (high - low)
    return np.where(y <= low, low + inset, np.where(y >= high, high - inset, y))


def family_for(y: Floats, bounds: tuple[float, float], spec: Specification) -> Family:
    """The likelihood for scores that are already shifted."""
    if spec.family == "linear":
        family: Family = Normal(bounds, spec.censored_below)
    else:
        lower, upper = bool(np.any(y <= bounds[0])), bool(np.any(y >= bounds[1]))
        family = (
            OrderedBeta(bounds, lower, upper) if spec.family == "beta" and (lower or upper) else Beta(bounds)
        )
    if spec.family != "gee" and len(np.unique(y[family.side(y) == 0])) < 2:
        where = "above censored_below" if spec.censored_below is not None else "within the bounds"
        raise DataError(
            f"The scores take fewer than two values {where}, so their spread cannot be estimated."
        )
    return family


def describe(raw: Floats, bounds: tuple[float, float], spec: Specification, family: Family) -> str:
    """A sentence on what became of the scores on a bound, or "" if there is nothing to say."""
    on_bound = count(int(np.sum((raw <= bounds[0]) | (raw >= bounds[1]))), "score")
    sentences = []
    if spec.boundary == "compress":
        sentences.append("All scores are compressed to (y (N - 1) + 0.5) / N on the 0-1 scale.")
    elif isinstance(spec.boundary, float):
        sentences.append(f"{on_bound} on a bound moved inward by {spec.boundary:g} of the range.")
    elif isinstance(family, OrderedBeta):
        sentences.append(f"{on_bound} on a bound modelled as they are, by the ordered beta.")
    if spec.censored_below is not None:
        censored = count(int(np.sum(shifted(raw, bounds, spec.boundary) <= spec.censored_below)), "score")
        sentences.append(f"{censored} at or below {spec.censored_below:g} treated as censored.")
    return " ".join(sentences)

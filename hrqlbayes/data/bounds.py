"""The declared ends of a scale."""

from typing import Any

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.errors import DataError


def checked_bounds(bounds: Any) -> tuple[float, float]:
    """The ``bounds`` argument as two floats."""
    try:
        lower, upper = map(float, bounds)
    except (TypeError, ValueError):
        lower = upper = np.nan
    if not -np.inf < lower < upper < np.inf:
        raise DataError(
            f"bounds= needs the lowest and the highest possible value, such as (0, 100); got {bounds!r}."
        )
    return lower, upper


def full_health_on(bounds: tuple[float, float]) -> float:
    """The value of full health: 1, unless the values are on a scale such as 0 to 100."""
    return 1.0 if bounds[1] < 10 else float(bounds[1])


def within(values: Floats, bounds: tuple[float, float]) -> tuple[Floats, Bools]:
    """The values, with those a rounding error past a bound put on it; and which lie truly outside."""
    clipped = np.clip(values, *bounds)
    outside = np.abs(values - clipped) > 1e-9 * (bounds[1] - bounds[0])
    return np.where(outside, values, clipped) + 0.0, outside

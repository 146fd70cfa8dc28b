"""From the sampler's coordinates to the mean and spread of people's tastes, and back for the gradient."""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import softplus
from hrqlbayes.native.routines import Doubles, Longs, inline


class Population(NamedTuple):
    """From free coordinates y to the parameters x, and from those to the mean and factor of the tastes.

    x holds the parameters of the means, the SDs, and then the rows of the correlations' Cholesky factor,
    each divided by its diagonal. A bounded parameter is y bent over a distance `width`. A `folded` SD is |y|,
    while the factor takes y itself: z is symmetric, so a path can pass through zero and need not stop at it.
    """

    size: int
    first_sd: int
    tastes: int
    varying: int
    correlated: int
    concentration: float
    """Of the LKJ prior."""
    lower: Doubles
    upper: Doubles
    width: Doubles
    folded: Longs
    weights: Doubles
    multiplier_at: Longs
    """A mean is `weights` @ x, times the parameter at this place unless it is -1."""
    y: Doubles
    d_y: Doubles
    x: Doubles
    d_x: Doubles
    slope: Doubles
    mean: Doubles
    d_mean: Doubles
    factor: Doubles
    d_factor: Doubles
    total: Doubles


@inline
def _bend(y: float, lower: float, upper: float, width: float) -> tuple[float, float, float, float]:
    """x, its slope in y, the log of that slope up to a constant, and the derivative of the log."""
    x, slope, d_log_slope = y, 1.0, 0.0
    if lower > -math.inf:
        excess, slope, d_log_slope = softplus((y - lower) / width)
        x = lower + width * excess
    if upper < math.inf:
        excess, beyond, within = softplus((y - upper) / width)
        x, slope, d_log_slope = min(x - width * excess, upper), slope * within, d_log_slope - beyond
    return x, -slope * math.expm1((lower - upper) / width), math.log(slope), d_log_slope / width


@inline
def _weighted(t: Any, k: int) -> float:
    result = 0.0
    for j in range(t.first_sd):
        result += t.weights[k * t.first_sd + j] * t.x[j]
    return result


@inline
def _row(t: Any, k: int) -> tuple[float, int, int, float]:
    """Of row k of the factor: its signed SD, the place and number of its free entries, and its norm."""
    at, entries, square = t.first_sd + t.varying + k * (k - 1) // 2, k if t.correlated else 0, 1.0
    for j in range(entries):
        square += t.x[at + j] ** 2
    sd = t.y[t.first_sd + k] if t.folded[t.first_sd + k] else t.x[t.first_sd + k]
    return sd, at, entries, math.sqrt(square)


def population_forward(table: Any) -> None:
    t = table[0]
    t.total[0] = 0.0
    for j in range(t.size):
        t.x[j], t.slope[j], t.d_x[j], t.d_y[j] = t.y[j], 1.0, 0.0, 0.0
        if t.folded[j]:
            t.x[j], t.slope[j] = abs(t.y[j]), math.copysign(1.0, t.y[j])
        elif t.lower[j] > -math.inf or t.upper[j] < math.inf:
            t.x[j], t.slope[j], log_slope, t.d_y[j] = _bend(t.y[j], t.lower[j], t.upper[j], t.width[j])
            t.total[0] += log_slope
    for k in range(t.tastes):
        t.mean[k] = _weighted(t, k) * (t.x[t.multiplier_at[k]] if t.multiplier_at[k] >= 0 else 1.0)
    for k in range(t.varying):
        sd, at, entries, norm = _row(t, k)
        t.factor[k * t.varying + k] = sd / norm
        for j in range(entries):
            t.factor[k * t.varying + j] = sd / norm * t.x[at + j]
        if entries:  # In these coordinates the LKJ prior is a multivariate t for each row.
            t.total[0] -= (t.varying + 2 * t.concentration - 1) * math.log(norm)


def population_backward(table: Any) -> None:
    t = table[0]
    for k in range(t.tastes):
        d_weighted, at = t.d_mean[k], t.multiplier_at[k]
        if at >= 0:
            t.d_x[at] += d_weighted * _weighted(t, k)
            d_weighted *= t.x[at]
        for j in range(t.first_sd):
            t.d_x[j] += d_weighted * t.weights[k * t.first_sd + j]
    for k in range(t.varying):
        sd, at, entries, norm = _row(t, k)
        d_sd = t.d_factor[k * t.varying + k] / norm
        for j in range(entries):
            d_sd += t.d_factor[k * t.varying + j] * t.x[at + j] / norm
        inward = (sd * d_sd + t.varying + 2 * t.concentration - 1) / norm**2
        for j in range(entries):
            t.d_x[at + j] += sd / norm * t.d_factor[k * t.varying + j] - inward * t.x[at + j]
        t.d_x[t.first_sd + k] += d_sd * t.slope[t.first_sd + k] if t.folded[t.first_sd + k] else d_sd
    for j in range(t.size):
        t.d_y[j] += t.d_x[j] * t.slope[j]

"""Person effects as a function of standard normal coordinates z, and the reverse for the gradient.

With the likelihood approximated by a normal with precision f W and linear term f h, where f follows the
current dispersion, the effects are b = L u, with L L' their current covariance, R R' = I + f L' W L and
u = R'⁻¹ (R⁻¹ f L' h + z). The map follows the current SD, so no funnel opens as the SD goes to zero; with
its Jacobian the posterior stays exact however poor the approximation is.

People are sorted by their number of rows, most first, and the rows lie in layers: everyone's first row,
then everyone's second. Each loop then runs over neighbouring people and vectorises.
"""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import add_scaled, clip, dot, exp, log, total
from hrqlbayes.native.routines import Doubles, Longs, inline

# A person whose rows all have a loading of zero, or say nothing, keeps a precision that can divide.
_LEAST_PRECISION = 1e-4


class People(NamedTuple):
    """Arrays by person have shape (effects, people); `cross` has one such block per `centre` entry."""

    people: int
    n: int
    effects: int
    layers: int
    n_centre: int
    layer_sizes: Longs
    loadings: Doubles
    weighted_loadings: Doubles
    precision: Doubles
    linear_term: Doubles
    """h where the predictor is zero, and the other parameters are at `centre`."""
    cross: Doubles
    centre: Doubles
    """The dispersion and cutpoint parameters at which the approximation was made."""
    log_f_slopes: Doubles
    x: Doubles
    d_x: Doubles
    spread: Doubles
    d_spread: Doubles
    z: Doubles
    d_z: Doubles
    eta: Doubles
    d_eta: Doubles
    total: Doubles
    f: Doubles
    h: Doubles
    b: Doubles
    d_b: Doubles
    d_h: Doubles
    terms: Doubles
    """Five rows of one value a person, to be summed: the log-density, then its derivatives by log f, by
    the SD, and with a slope by its SD and the correlation."""


@inline
def _sum_by_person(t: People, out: Doubles, sign: float, weights: Doubles, values: Doubles) -> None:
    for effect in range(t.effects):
        row = 0
        for layer in range(t.layers):
            size, first, at = t.layer_sizes[layer], effect * t.people, effect * t.n + row
            for i in range(size):
                out[first + i] += sign * weights[at + i] * values[row + i]
            row += size


@inline
def _spread_to_rows(t: People, out: Doubles, sign: float, weights: Doubles, values: Doubles) -> None:
    for effect in range(t.effects):
        row = 0
        for layer in range(t.layers):
            size, first, at = t.layer_sizes[layer], effect * t.people, effect * t.n + row
            for i in range(size):
                out[row + i] += sign * weights[at + i] * values[first + i]
            row += size


def condition(table: Any) -> None:
    """f and h, given the shared parameters and the predictor without person effects."""
    t = table[0]
    size, log_f = t.effects * t.people, 0.0
    for i in range(size):
        t.h[i] = t.linear_term[i]
    for k in range(t.n_centre):
        log_f += t.log_f_slopes[k] * (t.x[k] - t.centre[k])
        add_scaled(t.h, 0, t.x[k] - t.centre[k], t.cross, k * size, size)
    t.f[0] = exp(clip(log_f, 300.0))
    _sum_by_person(t, t.h, -1.0, t.weighted_loadings, t.eta)


def condition_back(table: Any) -> None:
    t = table[0]
    size, d_log_f = t.effects * t.people, total(t.terms, t.people, t.people)
    t.total[0] += total(t.terms, 0, t.people)
    for k in range(2 * t.effects - 1):
        t.d_spread[k] += total(t.terms, (k + 2) * t.people, t.people)
    for k in range(t.n_centre):
        t.d_x[k] += t.log_f_slopes[k] * d_log_f + dot(t.d_h, 0, t.cross, k * size, size)
    _spread_to_rows(t, t.d_eta, -1.0, t.weighted_loadings, t.d_h)


def add_effects(table: Any) -> None:
    t = table[0]
    _spread_to_rows(t, t.eta, 1.0, t.loadings, t.b)


def add_effects_back(table: Any) -> None:
    t = table[0]
    for i in range(t.effects * t.people):
        t.d_b[i] = 0.0
    _sum_by_person(t, t.d_b, 1.0, t.loadings, t.d_eta)


@inline
def _intercept(t: People, i: int, f: float, sd: float) -> tuple[float, float, float]:
    """1 / R, the mean of u, and u."""
    scale = 1 / math.sqrt(1 + f * sd * sd * t.precision[i])
    mean = f * sd * t.h[i] * scale * scale
    return scale, mean, mean + scale * t.z[i]


def intercepts(table: Any) -> None:
    t = table[0]
    f, sd = t.f[0], t.spread[0]
    for i in range(t.people):
        t.b[i] = sd * _intercept(t, i, f, sd)[2]


def intercepts_back(table: Any) -> None:
    t = table[0]
    n, f, sd = t.people, t.f[0], t.spread[0]
    for i in range(n):
        scale, mean, u = _intercept(t, i, f, sd)
        d_u = sd * t.d_b[i] - u
        d_v = d_u * scale * scale
        d_a = -0.5 * scale * scale * (d_u * (mean + u) + 1)
        d_by_sd = f * (d_v * t.h[i] + d_a * sd * t.precision[i])
        t.terms[i] = log(scale) - 0.5 * u * u
        t.terms[n + i] = sd * d_by_sd
        t.terms[2 * n + i] = t.d_b[i] * u + d_by_sd + f * d_a * sd * t.precision[i]
        t.terms[3 * n + i], t.terms[4 * n + i] = d_u * scale, d_v * f * sd
    for i in range(n):
        t.d_z[i], t.d_h[i] = t.terms[3 * n + i], t.terms[4 * n + i]


@inline
def _cholesky(spread: Doubles) -> tuple[float, float, float]:
    return spread[0], spread[1] * spread[2], spread[1] * math.sqrt(1 - spread[2] * spread[2])


@inline
def _slope(t: People, i: int, f: float, l00: float, l10: float, l11: float) -> tuple[float, ...]:
    """The entries of f W L, 1 / r00, r10, 1 / r11, R⁻¹ f L' h, and u."""
    n = t.people
    w00, w01, w11 = f * t.precision[i], f * t.precision[n + i], f * t.precision[2 * n + i]
    m00, m10, m11 = w00 * l00 + w01 * l10, w01 * l00 + w11 * l10, w11 * l11
    s0 = 1 / math.sqrt(1 + l00 * m00 + l10 * m10)
    r10 = l11 * m10 * s0
    s1 = 1 / math.sqrt(1 + l11 * m11 - r10 * r10)
    p0 = f * (l00 * t.h[i] + l10 * t.h[n + i]) * s0
    p1 = (f * l11 * t.h[n + i] - r10 * p0) * s1
    u1 = (p1 + t.z[n + i]) * s1
    return m00, m10, m11, s0, r10, s1, p0, p1, (p0 + t.z[i] - r10 * u1) * s0, u1


def slopes(table: Any) -> None:
    t = table[0]
    f, (l00, l10, l11) = t.f[0], _cholesky(t.spread)
    for i in range(t.people):
        state = _slope(t, i, f, l00, l10, l11)
        t.b[i], t.b[t.people + i] = l00 * state[8], l10 * state[8] + l11 * state[9]


def slopes_back(table: Any) -> None:
    t = table[0]
    n, f, (l00, l10, l11) = t.people, t.f[0], _cholesky(t.spread)
    sd, rho = t.spread[1], t.spread[2]
    root = math.sqrt(1 - rho * rho)
    for i in range(n):
        m00, m10, m11, s0, r10, s1, p0, p1, u0, u1 = _slope(t, i, f, l00, l10, l11)
        g0, g1, h0, h1 = t.d_b[i], t.d_b[n + i], f * t.h[i], f * t.h[n + i]
        d_z0 = (l00 * g0 + l10 * g1 - u0) * s0
        d_z1 = (l11 * g1 - u1 - r10 * d_z0) * s1
        d_v1 = d_z1 * s1
        d_v0 = (d_z0 - r10 * d_v1) * s0
        d_a11 = -0.5 * s1 * (d_z1 * u1 + d_v1 * p1 + s1)
        d_r10 = -d_z0 * u1 - d_v1 * p0 - 2 * r10 * d_a11
        d_a01 = d_r10 * s0
        d_a00 = -0.5 * s0 * (d_z0 * u0 + d_v0 * p0 + s0 + d_a01 * r10)
        d_l00 = g0 * u0 + d_v0 * h0 + 2 * d_a00 * m00 + d_a01 * l11 * f * t.precision[n + i]
        d_l10 = g1 * u0 + d_v0 * h1 + 2 * d_a00 * m10 + d_a01 * m11
        d_l11 = g1 * u1 + d_v1 * h1 + 2 * d_a11 * m11 + d_a01 * m10
        by_precision = d_a00 * (l00 * m00 + l10 * m10) + l11 * (d_a01 * m10 + d_a11 * m11)
        t.terms[i] = log(s0 * s1) - 0.5 * (u0 * u0 + u1 * u1)
        t.terms[n + i] = by_precision + d_v0 * (l00 * h0 + l10 * h1) + d_v1 * l11 * h1
        t.terms[2 * n + i] = d_l00
        t.terms[3 * n + i] = d_l10 * rho + d_l11 * root
        t.terms[4 * n + i] = sd * (d_l10 - d_l11 * rho / root)
        t.d_z[i], t.d_z[n + i] = d_z0, d_z1
        t.d_h[i], t.d_h[n + i] = f * d_v0 * l00, f * (d_v0 * l10 + d_v1 * l11)


class Scale(NamedTuple):
    """What a `People` table with one effect needs besides, where its loadings move with the coefficients.

    Each row's likelihood is approximated by exp(`row_linear` eta - `row_precision` eta² / 2).
    """

    people: int
    layers: int
    layer_sizes: Longs
    row_precision: Doubles
    row_linear: Doubles
    loadings: Doubles
    d_loadings: Doubles
    weighted_loadings: Doubles
    precision: Doubles
    linear_term: Doubles
    eta: Doubles
    d_eta: Doubles
    h: Doubles
    b: Doubles
    d_h: Doubles
    d_log_f: Doubles
    d_precision: Doubles


def follow_loadings(table: Any) -> None:
    """Bring the approximation of each person's likelihood up to the current loadings."""
    t = table[0]
    for i in range(t.people):
        t.precision[i], t.linear_term[i] = _LEAST_PRECISION, 0.0
    row = 0
    for layer in range(t.layers):
        size = t.layer_sizes[layer]
        for r in range(row, row + size):
            t.weighted_loadings[r] = t.row_precision[r] * t.loadings[r]
        for i in range(size):
            t.precision[i] += t.weighted_loadings[row + i] * t.loadings[row + i]
        for i in range(size):
            t.linear_term[i] += t.row_linear[row + i] * t.loadings[row + i]
        row += size


def through_effects(table: Any) -> None:
    """The derivatives by the loadings with the effects held fixed."""
    t = table[0]
    row = 0
    for layer in range(t.layers):
        size = t.layer_sizes[layer]
        for i in range(size):
            t.d_loadings[row + i] = t.d_eta[row + i] * t.b[i]
        row += size


def follow_loadings_back(table: Any) -> None:
    t = table[0]
    # f multiplies both the precision and h, so the derivative by log f is the sum of their shares.
    for i in range(t.people):
        t.d_precision[i] = (t.d_log_f[i] - t.d_h[i] * t.h[i]) / t.precision[i]
    row = 0
    for layer in range(t.layers):
        size = t.layer_sizes[layer]
        for i in range(size):
            r = row + i
            residual = t.row_linear[r] - t.row_precision[r] * (t.eta[r] - t.loadings[r] * t.b[i])
            t.d_loadings[r] += t.d_h[i] * residual + 2 * t.d_precision[i] * t.weighted_loadings[r]
        row += size

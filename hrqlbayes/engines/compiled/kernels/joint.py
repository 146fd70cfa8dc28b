"""A step of `transport` that draws several groups of coefficients at once, given the current SDs of all.

Groups that can stand in for each other, as those of a smooth state effect do, share out what the data say
according to their SDs. Their precision is Λ = a A + diag(1 / SD²), where A is the data's and the attenuation
a follows the SD of the one group that comes later. With K' K = Λ⁻¹ and K lower triangular,

    x = K' (K r + z),    r = a (linear_term - coupling (earlier x - centre)).
"""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import add_rows, add_scaled, dot
from hrqlbayes.native.routines import Doubles, Longs, inline


class Joint(NamedTuple):
    """`first` is the first of the `n` turns. Its other arrays of one value a turn are those of the `Map`."""

    n: int
    first: int
    later_scale: int
    noise: float
    """How fast 1 / a rises with the variance of the later group."""
    information: Doubles
    linear_term: Doubles
    coupling: Doubles
    order: Longs
    scale_at: Longs
    centre: Doubles
    z: Doubles
    d_z: Doubles
    x: Doubles
    d_x: Doubles
    total: Doubles
    deviation: Doubles
    d_deviation: Doubles
    root: Doubles
    """K, by rows."""
    inverse_pivots: Doubles
    factors: Doubles
    row: Doubles
    mean: Doubles
    d_linear: Doubles
    d_diagonal: Doubles


@inline
def _attenuation(t: Joint) -> float:
    return 1 / (1 + t.noise * (t.x[t.later_scale] ** 2 - t.centre[t.later_scale] ** 2))


@inline
def _prior_precision(t: Joint, j: int) -> float:
    return 1 / t.x[t.scale_at[t.first + j]] ** 2


@inline
def _factorise(t: Joint, attenuation: float) -> None:
    """Gaussian elimination of [Λ, I] in one square: a row holds I's part up to the diagonal, then Λ's."""
    n = t.n
    for a in range(n):
        pivot = attenuation * t.information[a * n + a] + _prior_precision(t, a)
        for j in range(a):
            above, t.root[j * n + a] = t.root[j * n + a], 0.0
            t.factors[j] = -above * t.inverse_pivots[j]
            pivot += t.factors[j] * above
        for k in range(n):
            t.row[k] = attenuation * t.information[a * n + k] if k > a else 0.0
        add_rows(t.row, t.factors, t.root, a, n)
        t.row[a], t.inverse_pivots[a] = 1.0, 1 / pivot
        for k in range(n):
            t.root[a * n + k] = t.row[k]
    for a in range(n):
        scale = math.sqrt(t.inverse_pivots[a])
        for k in range(n):
            t.root[a * n + k] *= scale


@inline
def _transposed_times(t: Joint, out: Doubles, values: Doubles) -> None:
    for k in range(t.n):
        out[k] = 0.0
    add_rows(out, values, t.root, t.n, t.n)


def forward(table: Any) -> None:
    t = table[0]
    n, attenuation = t.n, _attenuation(t)
    _factorise(t, attenuation)
    for j in range(n):
        t.row[j] = attenuation * (t.linear_term[j] - dot(t.coupling, j * t.first, t.deviation, 0, t.first))
    for a in range(n):
        t.factors[a] = dot(t.root, a * n, t.row, 0, n)
    _transposed_times(t, t.mean, t.factors)
    for a in range(n):
        t.factors[a] = t.z[t.first + a]
    _transposed_times(t, t.row, t.factors)
    for j in range(n):
        turn, x, prior = t.first + j, t.mean[j] + t.row[j], _prior_precision(t, j)
        t.total[0] += 0.5 * (math.log(t.inverse_pivots[j] * prior) - x * x * prior)
        t.x[t.order[turn]], t.deviation[turn] = x, x - t.centre[turn]
        t.d_x[turn], t.d_deviation[turn] = 0.0, 0.0


def backward(table: Any) -> None:
    t = table[0]
    n, attenuation = t.n, _attenuation(t)
    for j in range(n):
        at = t.order[t.first + j]
        t.row[j] = t.d_x[at] + t.d_deviation[t.first + j] - t.x[at] * _prior_precision(t, j)
    for a in range(n):
        t.d_z[t.first + a] = t.factors[a] = dot(t.root, a * n, t.row, 0, n)
    _transposed_times(t, t.d_linear, t.factors)

    # The derivative by each diagonal entry of Λ: through the mean, through K' z, and through log det K.
    for k in range(n):
        t.d_diagonal[k], t.row[k] = -t.d_linear[k] * t.mean[k], 0.0
    for a in range(n):
        z, d_z = t.z[t.first + a], t.factors[a]
        for k in range(n):
            entry = t.root[a * n + k]
            t.d_diagonal[k] -= entry * (z * t.row[k] + 0.5 * entry * (z * d_z + 1))
            t.row[k] += entry * d_z

    # Scaling all of Λ and r has a simple effect, of which a's is what the priors' leave.
    d_log_attenuation = -0.5 * (dot(t.z, t.first, t.factors, 0, n) + n)
    for j in range(n):
        at, x, prior = t.scale_at[t.first + j], t.x[t.order[t.first + j]], _prior_precision(t, j)
        t.d_x[at] += (prior * (x * x - 2 * t.d_diagonal[j]) - 1) / t.x[at]
        d_log_attenuation -= prior * t.d_diagonal[j]
        add_scaled(t.d_deviation, 0, -attenuation * t.d_linear[j], t.coupling, j * t.first, t.first)
    t.d_x[t.later_scale] -= 2 * d_log_attenuation * attenuation * t.noise * t.x[t.later_scale]

"""Elementary functions without branches or library calls, so that loops over them vectorise."""

import functools
import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from hrqlbayes.native.routines import Doubles, Longs, inline

HALF_LOG_TWO_PI = 0.9189385332046728
_LOG_TWO = 0.6931471805599453
_LOG_TWO_HEAD, _LOG_TWO_TAIL = 0.6931471803691238, 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # Adding it leaves the nearest whole number in the low bits.
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
# By power of t = (x - 5) / (x + 5), the polynomial that matches (x + 5) Φ(-x) / φ(x) at 20 Chebyshev points.
_MILLS = (
    *(1.9280810471531327, -1.667866595188972, 1.2415470615790378, -0.7859110755456585),
    *(0.41364471556091226, -0.17325473410945091, 0.05212550463083119, -0.007503282562316827),
    *(-0.001999976574245466, 0.0013658575325507622, -0.00014877756389068962, -0.00012472953662836516),
    *(4.1684983534651105e-05, 9.960398347175215e-06, -6.7545719502959395e-06, -8.146264008246362e-07),
    *(9.190232958644632e-07, 7.668277248740201e-08, -8.093193173408509e-08, -6.332993507385254e-09),
)

# Only loops that store nothing may reorder their sums: elsewhere the order, and with it the draws, would
# depend on where the arrays happen to lie in memory.
_reduction = functools.partial(inline, fastmath={"contract", "reassoc", "nsz"})


@intrinsic
def _reinterpret(_context: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(value), emit


@inline
def clip(x: float, limit: float) -> float:
    x = limit if x > limit else x
    return -limit if x < -limit else x


@inline
def exp(x: float) -> float:
    """e^x for |x| < 700, to about one unit in the last place."""
    shifted = x * (1 / _LOG_TWO) + _ROUNDER
    k = shifted - _ROUNDER
    r = x - k * _LOG_TWO_HEAD - k * _LOG_TWO_TAIL
    s = r * r
    even = 1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600)))))
    odd = 1 + s * (1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800)))))
    return (1 + (r * odd + s * even)) * _reinterpret((_reinterpret(shifted) + 1023) << 52)


@inline
def log(x: float) -> float:
    """log x for positive, normal x."""
    bits = _reinterpret(x)
    k = (bits - _ROOT_HALF_BITS) >> 52
    m = _reinterpret(bits - (k << 52))
    r = (m - 1) / (m + 1)
    s = r * r
    tail = 2 / 11 + s * (2 / 13 + s * (2 / 15 + s * (2 / 17 + s * (2 / 19))))
    return k * _LOG_TWO + r * (2 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9 + s * tail)))))


@inline
def log1p(x: float) -> float:
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


@inline
def softplus(u: float) -> tuple[float, float, float]:
    """log(1 + e^u), its derivative, and one minus that."""
    small = math.exp(-abs(u))
    high, low = 1 / (1 + small), small / (1 + small)
    return max(u, 0.0) + math.log1p(small), high if u > 0 else low, low if u > 0 else high


@inline
def mills_ratio(x: float) -> float:
    """Φ(-x) / φ(x) for x ≥ 0, with a relative error below 3e-14."""
    inverse = 1 / (x + 5)
    t, even, odd = (x - 5) * inverse, 0.0, 0.0
    for k in range(len(_MILLS) - 2, -1, -2):
        even, odd = even * (t * t) + _MILLS[k], odd * (t * t) + _MILLS[k + 1]
    return (even + t * odd) * inverse


@inline
def rising(x: float) -> tuple[float, float]:
    """x(x + 1)...(x + 7), which is Γ(x + 8) / Γ(x), and its derivative."""
    w = x * (x + 7)
    first, second = w * (w + 6), (w + 10) * (w + 12)
    return first * second, (2 * x + 7) * ((2 * w + 6) * second + (2 * w + 22) * first)


@inline
def stirling(x: float, inverse: float) -> tuple[float, float]:
    """log Γ(x) and the digamma function, for x ≥ 8, given 1 / x."""
    log_x, s = log(x), inverse * inverse
    value = 1 / 1260 + s * (-1 / 1680 + s * (1 / 1188 + s * (-691 / 360360 + s * (1 / 156))))
    slope = 1 / 252 + s * (-1 / 240 + s * (1 / 132 + s * (-691 / 32760 + s * (1 / 12))))
    return (
        (x - 0.5) * log_x - x + HALF_LOG_TWO_PI + inverse * (1 / 12 + s * (-1 / 360 + s * value)),
        log_x - 0.5 * inverse - s * (1 / 12 + s * (-1 / 120 + s * slope)),
    )


@_reduction
def total(values: Doubles, start: int, n: int) -> float:
    result = 0.0
    for i in range(n):
        result += values[start + i]
    return result


@_reduction
def dot(a: Doubles, a_start: int, b: Doubles, b_start: int, n: int) -> float:
    result = 0.0
    for i in range(n):
        result += a[a_start + i] * b[b_start + i]
    return result


@_reduction
def indexed_sums(
    a: Doubles, b: Doubles, index: Longs, weights: Doubles, start: int, stop: int
) -> tuple[float, float, float]:
    """Over a run of `index`: the sums of a times `weights`, of a, and of b."""
    weighted, of_a, of_b = 0.0, 0.0, 0.0
    for r in range(start, stop):
        weighted += a[index[r]] * weights[r]
        of_a += a[index[r]]
        of_b += b[index[r]]
    return weighted, of_a, of_b


@inline
def add_scaled(out: Doubles, out_start: int, scale: float, values: Doubles, start: int, n: int) -> None:
    for i in range(n):
        out[out_start + i] += scale * values[start + i]


@inline
def add_rows(out: Doubles, factors: Doubles, matrix: Doubles, rows: int, width: int) -> None:
    """Add multiples of the first rows of a matrix, four at a time, which spares loads and stores of `out`."""
    for j in range(0, rows - 3, 4):
        a, b, c, d = factors[j], factors[j + 1], factors[j + 2], factors[j + 3]
        for k in range(width):
            at = j * width + k
            pair = a * matrix[at] + b * matrix[at + width]
            out[k] += pair + (c * matrix[at + 2 * width] + d * matrix[at + 3 * width])
    for j in range(rows - rows % 4, rows):
        add_scaled(out, 0, factors[j], matrix, j * width, width)

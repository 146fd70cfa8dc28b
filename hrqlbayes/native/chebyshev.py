"""Evaluate one smooth function per draw at very many points, through its Chebyshev series."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.native.routines import Call, Doubles

_BLOCK = 128
_LAST = 20


class _Table(NamedTuple):
    points: int
    draws: int
    terms: int
    centre: float
    scale: float
    coefficients: Doubles
    x: Doubles
    out: Doubles
    scratch: Doubles


def _clenshaw(table: Any) -> None:
    t = table[0]
    # A block of draws at a time, so that its coefficients stay in the processor's nearest cache.
    for start in range(0, t.draws, _BLOCK):
        n = min(_BLOCK, t.draws - start)
        for point in range(t.points):
            at = point * t.draws + start
            # The last terms are summed in registers, by a loop of fixed length that the compiler unrolls.
            for d in range(2 * n):
                t.scratch[d] = 0.0
            for term in range(t.terms - 1, _LAST, -4):
                c = term * t.draws + start
                for d in range(n):
                    u, near, far = 2 * (t.x[at + d] - t.centre) * t.scale, t.scratch[d], t.scratch[n + d]
                    for k in range(4):
                        near, far = t.coefficients[c - k * t.draws + d] + u * near - far, near
                    t.scratch[d], t.scratch[n + d] = near, far
            for d in range(n):
                u, near, far = 2 * (t.x[at + d] - t.centre) * t.scale, t.scratch[d], t.scratch[n + d]
                for k in range(_LAST):
                    near, far = t.coefficients[(_LAST - k) * t.draws + start + d] + u * near - far, near
                t.out[at + d] = t.coefficients[start + d] + 0.5 * u * near - far


def terms_needed(low: float, high: float) -> int:
    """The series length that gives about 1e-9 for a mixture of logistic curves, whose poles lie at ±iπ."""
    return 4 * int(np.ceil(21 / np.arcsinh(np.pi / max((high - low) / 2, 0.1)) / 4)) + 1


class Series:
    """`function` on [low, high]. It maps arrays of shape (points, draws) to the same shape."""

    def __init__(self, function: Callable[[Floats], Floats], low: float, high: float, draws: int) -> None:
        terms = terms_needed(low, high)
        self._centre, self._half = (low + high) / 2, max((high - low) / 2, 0.1)
        angles = np.pi * (np.arange(terms) + 0.5) / terms
        values = function(np.repeat((self._centre + self._half * np.cos(angles))[:, None], draws, axis=1))
        self._coefficients = np.cos(np.outer(np.arange(terms), angles)) @ values * (2 / terms)
        self._coefficients[0] /= 2
        self._coefficients = np.pad(self._coefficients, ((0, max(_LAST + 1 - terms, 0)), (0, 0)))

    def __call__(self, x: Floats) -> Floats:
        terms, draws = self._coefficients.shape
        x = np.ascontiguousarray(np.broadcast_to(x, (len(x), draws)), dtype=np.float64)
        out, scratch = np.empty_like(x), np.empty(2 * _BLOCK)
        table = _Table(
            len(x), draws, terms, self._centre, 1 / self._half, self._coefficients, x, out, scratch
        )
        Call(_clenshaw, table)()
        return out

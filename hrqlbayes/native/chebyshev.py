"""Evaluate one smooth function per draw at very many points, through its Chebyshev series."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.native.routines import Call, Doubles

_BLOCK = 256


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
            for d in range(n):
                t.scratch[d] = 2 * (t.x[at + d] - t.centre) * t.scale
                t.scratch[_BLOCK + d] = t.scratch[2 * _BLOCK + d] = 0.0
            for term in range(t.terms - 1, 0, -4):
                c = term * t.draws + start
                for d in range(n):
                    u, near, far = t.scratch[d], t.scratch[_BLOCK + d], t.scratch[2 * _BLOCK + d]
                    far = t.coefficients[c + d] + u * near - far
                    near = t.coefficients[c - t.draws + d] + u * far - near
                    far = t.coefficients[c - 2 * t.draws + d] + u * near - far
                    t.scratch[_BLOCK + d] = t.coefficients[c - 3 * t.draws + d] + u * far - near
                    t.scratch[2 * _BLOCK + d] = far
            for d in range(n):
                last = 0.5 * t.scratch[d] * t.scratch[_BLOCK + d] - t.scratch[2 * _BLOCK + d]
                t.out[at + d] = t.coefficients[start + d] + last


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

    def __call__(self, x: Floats) -> Floats:
        terms, draws = self._coefficients.shape
        x = np.ascontiguousarray(np.broadcast_to(x, (len(x), draws)), dtype=np.float64)
        out, scratch = np.empty_like(x), np.empty(3 * _BLOCK)
        table = _Table(
            len(x), draws, terms, self._centre, 1 / self._half, self._coefficients, x, out, scratch
        )
        Call(_clenshaw, table)()
        return out

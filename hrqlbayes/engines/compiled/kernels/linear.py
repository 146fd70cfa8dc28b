"""Linear predictors: computed once per distinct row, then spread over the rows; and the reverse."""

from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import IndexedMatrix
from hrqlbayes.native.arithmetic import add_rows, dot
from hrqlbayes.native.routines import Call, Doubles, Longs, inline


class Product(NamedTuple):
    cells: int
    width: int
    n: int
    adds: int
    offset: float
    matrix: Doubles
    index: Longs
    coefficients: Doubles
    d_coefficients: Doubles
    out: Doubles
    d_out: Doubles
    by_cell: Doubles


def gather(table: Any) -> None:
    t = table[0]
    for cell in range(t.cells):
        t.by_cell[cell] = t.offset + dot(t.matrix, cell * t.width, t.coefficients, 0, t.width)
    for r in range(t.n):
        t.out[r] = t.by_cell[t.index[r]] + (t.out[r] if t.adds else 0.0)


def scatter(table: Any) -> None:
    t = table[0]
    # Four sets of sums, since each addition to one cell would otherwise wait for the one before.
    for cell in range(4 * t.cells):
        t.by_cell[cell] = 0.0
    for r in range(t.n):
        t.by_cell[4 * t.index[r] + (r & 3)] += t.d_out[r]
    for cell in range(t.cells):
        at = 4 * cell
        t.by_cell[cell] = (t.by_cell[at] + t.by_cell[at + 1]) + (t.by_cell[at + 2] + t.by_cell[at + 3])
    add_rows(t.d_coefficients, t.by_cell, t.matrix, t.cells, t.width)


def product(
    part: IndexedMatrix,
    coefficients: Floats,
    d_coefficients: Floats,
    out: Floats,
    d_out: Floats,
    offset: float | None = 0.0,
) -> tuple[Call, Call]:
    """Calls that set `out` to `offset` + part @ coefficients (None adds to it), and carry `d_out` back."""
    matrix, index = np.ascontiguousarray(part.matrix), np.ascontiguousarray(part.index, dtype=np.int64)
    table = Product(
        cells=len(matrix),
        width=part.width,
        n=len(index),
        adds=offset is None,
        offset=offset or 0.0,
        matrix=matrix,
        index=index,
        coefficients=coefficients,
        d_coefficients=d_coefficients,
        out=out,
        d_out=d_out,
        by_cell=np.empty(4 * len(matrix)),
    )
    return Call(gather, table), Call(scatter, table)


def in_order(matrix: Floats) -> IndexedMatrix:
    """A part whose rows are those of `matrix`."""
    return IndexedMatrix(matrix, np.arange(len(matrix)))


class Expansion(NamedTuple):
    """The table of `Products`: `n` outputs of `most` factors each, where a negative factor stands for 1."""

    n: int
    most: int
    factors: Longs
    inputs: Doubles
    d_inputs: Doubles
    out: Doubles
    d_out: Doubles


@inline
def _without(t: Expansion, j: int, skipped: int) -> float:
    result = 1.0
    for k in range(t.most):
        at = t.factors[j * t.most + k]
        if k != skipped and at >= 0:
            result *= t.inputs[at]
    return result


def multiply(table: Any) -> None:
    t = table[0]
    for j in range(t.n):
        t.out[j], t.d_out[j] = _without(t, j, -1), 0.0


def multiply_back(table: Any) -> None:
    t = table[0]
    for j in range(t.n):
        for k in range(t.most):
            at = t.factors[j * t.most + k]
            if at >= 0:
                t.d_inputs[at] += t.d_out[j] * _without(t, j, k)

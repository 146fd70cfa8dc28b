"""Logical order on a lattice of state values.

A lattice has an axis for each dimension, with level 1 at index 0, so values should not rise along any axis.
"""

from dataclasses import dataclass
from math import prod

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.errors import DataError, HrqlError, ModelError
from hrqlbayes.evaluation.quantiles import blocks

# A rise no larger than this is a tie, up to rounding.
TIE = 1e-12
# The projection stops when no value moves by more than this share of the range in a sweep.
TOLERANCE = 1e-9
MAX_SWEEPS = 20_000


@dataclass(frozen=True, eq=False)
class Steps:
    """The adjacent pairs of one dimension. Entry i is the step from level i + 1 to level i + 2.

    Attributes
    ----------
    pairs
        The number of pairs of states that differ by this step alone.
    violations
        The number in which the worse state has the higher value.
    largest
        The largest such reversal, or 0.
    """

    pairs: Ints
    violations: Ints
    largest: Floats


def count_pairs(shape: tuple[int, ...]) -> int:
    """The number of pairs of states that differ by one level in one dimension."""
    return sum(prod(shape) // levels * (levels - 1) for levels in shape)


def out_of_order(better: Floats, worse: Floats) -> Bools:
    """Where the worse state has the higher value. Ties are in order."""
    return worse - better > TIE


def violations(values: Floats) -> list[Steps]:
    """Check every adjacent pair of a lattice, and give the counts for each dimension."""
    _require_finite(values)
    found = []
    for axis in range(values.ndim):
        lines = _lines(values, axis)
        better, worse = lines[:-1], lines[1:]
        counts = np.count_nonzero(out_of_order(better, worse), axis=1)
        largest = np.where(counts > 0, (worse - better).max(axis=1), 0)
        found.append(Steps(np.full(len(counts), lines.shape[1]), counts, largest))
    return found


def sample_pairs(shape: tuple[int, ...], n: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Draw n states without replacement, each with one of its neighbours, all equally likely.

    Returns
    -------
    better, worse : arrays of shape (n,)
        Positions in the lattice flattened in C order. A pair can occur twice, once from each end.
    """
    size = prod(shape)
    if not 1 <= n <= size:
        raise ModelError(f"Cannot sample {n:,} pairs, one for each state drawn. Ask for 1 to {size:,}.")
    states = rng.choice(size, n, replace=False)
    levels = np.column_stack(np.unravel_index(states, shape))
    strides = np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))])
    possible = np.hstack([levels > 0, levels < np.array(shape) - 1])
    move = np.where(possible, rng.random(possible.shape), -1).argmax(axis=1)
    neighbours = states + np.concatenate([-strides, strides])[move]
    return np.minimum(states, neighbours), np.maximum(states, neighbours)


def isotonic(values: Floats) -> Floats:
    """The ordered lattice nearest to `values` in least squares, each state counting once.

    The result has no reversal at all, and lies within about 1e-7 of the range from the exact projection.
    """
    _require_finite(values)
    values = np.array(values, dtype=float)
    if np.array_equal(values, _ordered_below(values)):
        return values
    highest, spread = values.max(), np.ptp(values)
    nearest = highest + spread * _dykstra((values - highest) / spread)
    # The ordered lattices just below and just above differ by what the iteration left. Take their mean.
    above = -np.flip(_ordered_below(-np.flip(nearest)))
    return np.minimum((_ordered_below(nearest) + above) / 2, highest)


def _require_finite(values: Floats) -> None:
    missing = np.argwhere(~np.isfinite(values))
    if len(missing):
        raise DataError(
            f"The state with levels {(missing[0] + 1).tolist()} has the value {values[tuple(missing[0])]}. "
            "Logical order needs a finite value for every state."
        )


def _lines(values: Floats, axis: int) -> Floats:
    """A row for each level of one dimension, and a column for each combination of the others."""
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _ordered_below(values: Floats) -> Floats:
    """The highest ordered lattice that nowhere exceeds `values`."""
    for axis in range(values.ndim):
        values = np.minimum.accumulate(values, axis=axis)
    return values


def _dykstra(values: Floats) -> Floats:
    """Project on each axis's order in turn, with Dykstra's corrections and Nesterov's momentum."""
    shape = values.shape
    # Transposing after each axis brings the next to the front; each correction keeps its own axis's layout.
    corrections = [np.zeros((levels, values.size // levels)) for levels in shape]
    ahead = [correction.copy() for correction in corrections]
    current = previous = start = values.ravel()
    run = 0
    for _ in range(MAX_SWEEPS):
        current = start
        moves = []
        overshoot = largest = 0.0
        for axis, levels in enumerate(shape):
            target = current.reshape(levels, -1) + ahead[axis]
            fitted = _pool(target)
            target -= fitted
            move, step = target - corrections[axis], target - ahead[axis]
            if axis:
                overshoot -= np.vdot(step, move)
            largest = max(largest, float(step.max()), -float(step.min()))
            moves.append(move)
            corrections[axis] = target
            current = fitted.T.ravel()
        if largest < TOLERANCE:
            return current.reshape(shape)
        run = 0 if overshoot > 0 else run + 1
        momentum = run / (run + 3)
        ahead = [correction + momentum * move for correction, move in zip(corrections, moves, strict=True)]
        start, previous = current + momentum * (current - previous), current
    raise HrqlError(f"The ordered values did not settle in {MAX_SWEEPS:,} sweeps. Fit with monotone=True.")


def _pool(lines: Floats) -> Floats:
    """The non-increasing least-squares fit to each column.

    Level i gets the minimum over s ≤ i of the maximum over t ≥ i of the mean of levels s to t. That equals
    pooling adjacent violators, without a branch.
    """
    levels = len(lines)
    fitted = lines.copy()
    disordered = np.flatnonzero((lines[1:] > lines[:-1]).any(axis=0))
    for block in blocks(len(disordered), 4 * levels):
        columns = disordered[block]
        part = lines.take(columns, axis=1)
        sums, best = np.zeros_like(part), np.empty_like(part)
        pooled = np.full_like(part, np.inf)
        for first in reversed(range(levels)):
            sums[first:] += part[first]
            np.multiply(sums[first:], 1 / np.arange(1, levels - first + 1)[:, None], out=best[first:])
            for level in reversed(range(first, levels - 1)):
                np.maximum(best[level], best[level + 1], out=best[level])
            np.minimum(pooled[first:], best[first:], out=pooled[first:])
        for level in range(levels):
            fitted[level][columns] = pooled[level]
    return fitted

"""A conditional logit that is linear in its coefficients, in NumPy alone.

It shows what the choices can estimate before anything is compiled, and gives the estimators their start.
"""

from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.engines.choices.arrays import ChoiceArrays

_NEGLIGIBLE = 1e-9
_ITERATIONS = 40


class LinearLogit(NamedTuple):
    coefficients: Floats
    covariance: Floats
    separated: Bools
    """The columns whose coefficients the choices drive to infinity."""


def _against_chosen(columns: Floats, arrays: ChoiceArrays) -> Floats:
    chosen = columns[np.arange(len(columns)), arrays.chosen]
    return (columns - chosen[:, None]) * arrays.offered[:, :, None]


def _gram(gaps: Floats, weights: Floats) -> Floats:
    flat = gaps.reshape(-1, gaps.shape[2])
    return (flat.T * weights.ravel()) @ flat


def _in_flat_directions(matrix: Floats, scale: Floats) -> Bools:
    """The columns that take part in a direction along which the matrix, over this diagonal, vanishes."""
    unit = np.sqrt(np.where(scale > 0, scale, 1.0))
    values, vectors = np.linalg.eigh(matrix / np.outer(unit, unit))
    return np.linalg.norm(vectors[:, values < _NEGLIGIBLE], axis=1) > 0.01


def aliased(columns: Floats, arrays: ChoiceArrays) -> Bools:
    """The columns, of shape (tasks, options, columns), whose coefficients the tasks cannot tell apart."""
    gram = _gram(_against_chosen(columns, arrays), 1.0 * arrays.offered)
    return _in_flat_directions(gram, np.diag(gram))


def linear_logit(columns: Floats, arrays: ChoiceArrays) -> LinearLogit:
    """Newton's method, for columns that are not aliased."""
    gaps = _against_chosen(columns, arrays)
    scale = np.diag(_gram(gaps, arrays.offered * arrays.count[:, None]))
    beta = np.zeros(gaps.shape[2])
    for _ in range(_ITERATIONS):
        utility = gaps @ beta
        odds = np.exp(utility - utility.max(axis=1, keepdims=True)) * arrays.offered
        shares = odds / odds.sum(axis=1, keepdims=True)
        expected = np.einsum("tj,tjk->tk", shares, gaps)
        information = _gram(gaps - expected[:, None], shares * arrays.count[:, None])
        # Under separation the chosen options become certain, and the information along that direction dies.
        separated = _in_flat_directions(information, scale)
        if separated.any():
            return LinearLogit(beta, information, separated)
        step = np.linalg.solve(information, -arrays.count @ expected)
        reach = np.abs(gaps @ step).max()
        beta = beta + step * min(1.0, 8 / max(reach, 1e-300))
        if reach < 1e-6:
            break
    return LinearLogit(beta, np.linalg.inv(information), separated)

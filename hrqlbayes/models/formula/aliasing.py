"""Columns of a design matrix that the data cannot tell from the others."""

from collections.abc import Sequence

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.data.cells import listing


def aliased(matrix: Floats, names: Sequence[str], *, to_fit: bool = False) -> list[str]:
    """A sentence for each column that is a linear combination of earlier ones, whatever their units.

    The intercept, if the model has one, must be among the columns. With `to_fit`, a column also gets a
    sentence if only its last digits tell it from such a combination, as with the square of a year.
    """
    matrix = np.asarray(matrix, dtype=float)
    gram = matrix.T @ matrix
    norms = np.sqrt(np.diag(gram))
    if norms.all() and _plainly_independent(gram / np.outer(norms, norms)):
        return []
    # R holds the columns' lengths and angles without the loss of precision in their cross-products.
    columns = np.linalg.qr(matrix, mode="r") / np.where(norms > 0, norms, 1)
    basis, inverse = np.zeros_like(columns), np.zeros((len(names), len(names)))
    sentences = []
    for j, name in enumerate(names):
        along = basis.T @ columns[:, j]
        rest = columns[:, j] - basis @ along
        rest -= basis @ (basis.T @ rest)
        weights, distance = inverse @ along, np.sqrt(rest @ rest)
        rounding = 1e-12 * (1 + np.abs(weights).sum())
        # Also aliased: a copy in another unit that was stored to seven digits.
        if distance > rounding and (distance > 1e-7 or distance * norms[j] > 1e-7 * _spread(matrix[:, j])):
            basis[:, j] = rest / distance
            inverse[:, j] = -weights / distance
            inverse[j, j] = 1 / distance
            # A covariance has the square of this ratio, so beyond it rounding would show in the intervals.
            if to_fit and distance < 1e-7 * (1 + np.abs(weights).sum()):
                sentences.append(
                    f"{name!r} is not estimable as it is written: it varies so little for its size that "
                    "rounding would spoil the intervals. Subtract a constant, or use center() or poly()."
                )
        else:
            involved = np.flatnonzero(np.abs(weights) > 1e-6 * np.abs(weights).max())
            sentences.append(_sentence(name, matrix[:, j], [names[int(i)] for i in involved]))
    return sentences


def _plainly_independent(cosines: Floats) -> bool:
    try:
        return bool((np.diag(np.linalg.cholesky(cosines)) > 1e-3).all())
    except np.linalg.LinAlgError:
        return False


def _spread(column: Floats) -> float:
    return float(np.linalg.norm(column - column.mean()))


def _sentence(name: str, column: Floats, involved: list[str]) -> str:
    if not column.any():
        cause = (
            "an empty cell" if ":" in name else "a level that never occurs, or a covariate that is always 0"
        )
        return f"{name!r} is not estimable: it is zero in every row ({cause})."
    if np.ptp(column) <= 1e-11 * abs(column[0]):
        return (
            f"{name!r} is not estimable: it is constant ({column[0]:g} in every row), "
            f"so it cannot be told from {listing(involved, 12)}."
        )
    relation = "a multiple of" if len(involved) == 1 else "a linear combination of"
    hint = " An empty cell at a reference level has this effect." if ":" in name and len(involved) > 1 else ""
    return f"{name!r} is not estimable: it is {relation} {listing(involved, 12)}.{hint}"

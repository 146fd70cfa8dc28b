"""How far predictions lie from what was observed."""

import numpy as np
from numpy.typing import ArrayLike

from hrqlbayes._types import Floats
from hrqlbayes.evaluation.quantiles import tail_share


def prediction_errors(observed: ArrayLike, predicted: ArrayLike) -> dict[str, float]:
    """The mean absolute error `MPE`, the `RMSE`, and the `bias` (predicted minus observed).

    A NaN in either array makes all three NaN: the caller decides which rows count.
    """
    observed, predicted = _paired(observed, predicted)
    errors = predicted - observed
    return {
        "MPE": float(np.abs(errors).mean()),
        "RMSE": float(np.sqrt(np.square(errors).mean())),
        "bias": float(errors.mean()),
    }


def interval_score(observed: ArrayLike, lower: ArrayLike, upper: ArrayLike, level: float = 0.95) -> float:
    """The mean interval score of Gneiting and Raftery (2007). Lower is better.

    Each interval scores its width, plus 2 / (1 - level) times the distance by which it misses.
    """
    observed, lower, upper = _paired(observed, lower, upper)
    missed_by = np.maximum(lower - observed, 0) + np.maximum(observed - upper, 0)
    return float(np.mean(upper - lower + missed_by / tail_share(level)))


def _paired(*arrays: ArrayLike) -> Floats:
    # Stacking refuses unequal shapes, which arithmetic would silently broadcast.
    return np.stack([np.asarray(array, dtype=float) for array in arrays])

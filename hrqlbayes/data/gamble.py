"""Chained standard gambles."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from hrqlbayes._types import Floats
from hrqlbayes.data.cells import listing
from hrqlbayes.errors import DataError


def chain_standard_gamble(sg: ArrayLike, worst: ArrayLike) -> float | Floats | pd.Series:
    """Put gambles against the worst state on the scale on which dead is 0: SG + (1 − SG) × P.

    Parameters
    ----------
    sg : float or array_like
        Each state's value from 0 to 1, in a gamble between full health and the worst state.
    worst : float or array_like
        P, the same respondent's value of the worst state against death. It is negative for a state worse
        than dead, and is bounded at −1.

    Returns
    -------
    float, numpy.ndarray or pandas.Series
        Utilities from −1 to 1, in the form of the input. NaN stays NaN.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> float(hb.chain_standard_gamble(0.5, 0.5))
    0.75
    """
    try:
        gambles, anchors = np.broadcast_arrays(np.asarray(sg, dtype=float), np.asarray(worst, dtype=float))
    except (TypeError, ValueError) as error:
        raise DataError(
            f"sg and worst must be numbers, or columns of numbers of one length: {error}"
        ) from None
    if (outside := (gambles < 0) | (gambles > 1)).any():
        raise DataError(
            f"sg must lie from 0 to 1; got {listing(gambles[outside])}. Divide percentages by 100."
        )
    if (anchors > 1).any():
        raise DataError(
            f"worst must be at most 1; got {listing(anchors[anchors > 1])}. Divide percentages by 100."
        )
    value, floor = (x if isinstance(x, pd.Series) else np.asarray(x, dtype=float) for x in (sg, worst))
    return value + (1 - value) * np.maximum(floor, -1)

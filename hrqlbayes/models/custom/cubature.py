"""A few points that average a function as thousands do.

A population mean is a sum over every pattern of covariates and every node of the person effects, for each
state and each draw. A handful of those points, suitably weighted, give the same sum. They are found on some
draws, and checked on others.

Source: Hernández, Caicedo and Ferrer (2017), Dimensional hyper-reduction of nonlinear finite element models
via empirical cubature, Computer Methods in Applied Mechanics and Engineering 313.
"""

from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats, Ints


class Cubature(NamedTuple):
    points: Ints
    weights: Floats


def sparse_rule(values: Floats, sums: Floats, tolerance: float) -> Cubature | None:
    """Columns of `values` and weights that give `sums`, by orthogonal least squares. None if there are none.

    Every fourth row is held out, and must be matched as well as the others.
    """
    held_out = np.arange(len(sums)) % 4 == 3
    remainder, miss = values[~held_out].copy(), sums[~held_out].copy()
    floor, chosen = 1e-20 * np.square(remainder).sum(axis=0) + 1e-300, []
    for _ in range(min(len(miss) // 3, values.shape[1])):
        lengths = np.square(remainder).sum(axis=0)
        gains = np.where(lengths > floor, (miss @ remainder) ** 2 / np.maximum(lengths, floor), -1)
        if gains.max() < 0:
            break
        chosen.append(best := int(gains.argmax()))
        direction = remainder[:, best] / np.sqrt(lengths[best])
        miss -= direction * (direction @ miss)
        remainder -= np.outer(direction, direction @ remainder)
        if np.abs(miss).max() <= tolerance:
            weights = np.linalg.lstsq(values[~held_out][:, chosen], sums[~held_out])[0]
            if np.abs(values[:, chosen] @ weights - sums).max() <= tolerance:
                return Cubature(np.array(chosen), weights)
    return None

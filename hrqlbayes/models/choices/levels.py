"""How the mean coefficients of the state terms follow from a choice model's parameters."""

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.choices.arrays import Means
from hrqlbayes.models.shared_levels import SharedLevels
from hrqlbayes.models.state_coding import StateCoding


class Levels:
    """One free parameter for each term.

    `directions` are the changes in the terms that the parameters can make, a column for each of `names`.
    """

    def __init__(self, coding: StateCoding) -> None:
        size = len(coding.names)
        self.coding, self.names = coding, coding.names
        self.means = Means(np.eye(size), np.full(size, -1))
        self.directions: Floats = np.eye(size)
        #: The kind of each parameter, which decides its prior.
        self.kinds = ["effects"] * size

    def start(self, along: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """Parameters and their errors, from the coefficients of `directions` and theirs."""
        return along, errors


class OrderedLevels(Levels):
    """The parameters are the losses from each level to the next, which are positive."""

    def __init__(self, coding: StateCoding) -> None:
        super().__init__(coding)
        self.means = Means(-coding.accumulation(), self.means.multiplier_at)
        self.kinds = ["steps"] * len(self.names)

    def start(self, along: Floats, errors: Floats) -> tuple[Floats, Floats]:
        return np.linalg.solve(self.means.weights, along), errors


class WeightedLevels(Levels):
    """A term is minus the weight of its dimension times L(level), where L rises from 0 to 1."""

    def __init__(self, coding: StateCoding) -> None:
        shared, last = SharedLevels(coding.instrument), coding.instrument.levels[0]
        self.coding, weights, between = coding, shared.weight_names, shared.level_names
        dimensions = len(weights)
        self.names = (*weights, *between, *coding.state_terms)
        self.kinds = (
            ["weights"] * dimensions + ["levels"] * len(between) + ["effects"] * len(coding.state_terms)
        )
        matrix, at = np.zeros((len(coding.names), len(self.names))), np.full(len(coding.names), -1)
        for k, (dimension, (level,)) in enumerate(coding.level_terms):
            matrix[k, dimension] = -1.0
            at[k] = dimensions + level - 2 if level < last else -1
        for k in range(1, len(coding.state_terms) + 1):
            matrix[-k, -k] = 1.0
        self.means = Means(matrix, at)
        self._weights, self._between = slice(dimensions), slice(dimensions, dimensions + len(between))
        self._even = np.ones(len(self.names))
        self._even[self._between] = shared.even
        self.directions = self.means.jacobian(self._even)

    def start(self, along: Floats, errors: Floats) -> tuple[Floats, Floats]:
        values, errors = along.copy(), errors.copy()
        weight = max(np.abs(along[self._weights]).mean(), errors[self._weights].mean())
        values[self._between] = self._even[self._between] + along[self._between] / weight
        errors[self._between] /= weight
        return values, errors

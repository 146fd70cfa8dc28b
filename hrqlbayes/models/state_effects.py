"""How states depart from the additive model.

Every Gaussian process here is a finite sum of basis functions over the whole instrument, with independent
normal weights that share an SD. A draw of the weights thus values every state, valued or not, jointly.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.models.state_coding import StateCoding


class Component(NamedTuple):
    name: str
    """The SD is reported as `sd_<name>`."""
    features: Callable[[Ints], Floats]
    """From levels (states, dimensions) to basis functions (states, weights), with a variance of about 1."""
    scale: float
    """The SD's half-normal prior scale, as a share of the model's scale for effects."""


def _eigenbasis(points: Floats, length: float) -> tuple[Floats, Floats]:
    """Eigenvalues (falling, as shares) and scaled eigenvectors of a squared-exponential kernel."""
    values, vectors = np.linalg.eigh(np.exp(-0.5 * ((points[:, None] - points) / length) ** 2))
    values, vectors = np.maximum(values[::-1], 0), vectors[:, ::-1]
    return values / values.sum(), vectors * np.sqrt(values) * np.where(vectors[0] < 0, -1, 1)


class _Severity:
    def __init__(self, instrument: Instrument) -> None:
        shares, basis = _eigenbasis(
            np.linspace(0, 1, sum(instrument.levels) - len(instrument.levels) + 1), 0.3
        )
        self._basis = basis[:, shares > 1e-4]

    def __call__(self, levels: Ints) -> Floats:
        return self._basis[(levels - 1).sum(axis=1)]


class _Neighbours:
    def __init__(self, instrument: Instrument) -> None:
        shares, self._bases = zip(
            *(_eigenbasis(np.linspace(0, 1, n), 1.0) for n in instrument.levels), strict=True
        )
        product = reduce(np.multiply.outer, shares)
        best = np.argsort(-np.round(np.log(product.ravel() + 1e-300), 6), kind="stable")[:150]
        self._orders = np.unravel_index(best, product.shape)

    def __call__(self, levels: Ints) -> Floats:
        factors = zip(self._bases, self._orders, levels.T, strict=True)
        return reduce(np.multiply, (basis[:, order][level - 1] for basis, order, level in factors))


def smooth_components(instrument: Instrument) -> list[Component]:
    return [
        Component("severity", _Severity(instrument), 0.3),
        Component("smooth", _Neighbours(instrument), 0.3),
    ]


def step_deviations(coding: StateCoding) -> Floats:
    """How independent weights spread the level steps about their common mean, shape (steps, weights)."""
    return np.eye(len(coding.level_terms))

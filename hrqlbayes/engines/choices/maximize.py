"""Maximum likelihood for the conditional logit, by Newton's method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.choices.arrays import ChoiceArrays, Means
from hrqlbayes.engines.choices.likelihood import ChoiceLikelihood, choice_probabilities

_ITERATIONS, _TOLERANCE = 100, 1e-12


class Maximum(NamedTuple):
    x: Floats
    covariance: Floats
    """The inverse of the expected information, as in a GLM; NaN if that is not positive definite."""
    log_likelihood: float
    converged: bool
    iterations: int


class _Surface:
    """The log-likelihood, with derivatives in units of `width`."""

    def __init__(self, arrays: ChoiceArrays, means: Means, width: Floats) -> None:
        self._call, self._means, self._width = ChoiceLikelihood(arrays.pooled()).call(), means, width

    def __call__(self, x: Floats) -> tuple[float, Floats]:
        table = self._call.table
        table.mean[:], table.total[0] = self._means(x), 0.0
        self._call()
        return float(table.total[0]), table.d_mean @ self._means.jacobian(x) * self._width

    def curvature(self, x: Floats) -> tuple[Floats, Floats]:
        """The eigenvalues and eigenvectors of minus the Hessian."""
        rows = np.array([self(x - h)[1] - self(x + h)[1] for h in np.diag(1e-3 * self._width)]) / 2e-3
        return np.linalg.eigh((rows + rows.T) / 2)


def _as_expected(arrays: ChoiceArrays, tastes: Floats) -> ChoiceArrays:
    """The tasks with every option chosen as often as the model expects."""
    pooled = arrays.pooled()
    task, option = np.nonzero(pooled.offered)
    expected = pooled.count[task] * choice_probabilities(pooled, tastes[None])[task, option]
    return replace(pooled.take(task), chosen=option, count=expected)


def maximize(arrays: ChoiceArrays, means: Means, start: Floats, width: Floats) -> Maximum:
    """`width` is about a standard error of each parameter."""
    surface = _Surface(arrays, means, width)
    x, (value, gradient) = start, surface(start)
    iteration, gain = 0, np.inf
    while gain > _TOLERANCE and iteration < _ITERATIONS:
        iteration += 1
        values, vectors = surface.curvature(x)
        step = vectors @ (gradient @ vectors / np.maximum(np.abs(values), 1e-8))
        gain = float(step @ gradient)
        for fraction in 0.5 ** np.arange(30):
            trial = surface(x + fraction * step * width)
            if trial[0] >= value - 1e-9:
                x, (value, gradient) = x + fraction * step * width, trial
                break
    values, vectors = _Surface(_as_expected(arrays, means(x)), means, width).curvature(x)
    if values[0] < 1e-7:
        return Maximum(x, np.full_like(vectors, np.nan), value, converged=False, iterations=iteration)
    covariance = (vectors / values) @ vectors.T * np.outer(width, width)
    return Maximum(x, covariance, value, converged=bool(gain <= _TOLERANCE), iterations=iteration)

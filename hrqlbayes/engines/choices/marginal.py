"""Each person's likelihood with their tastes integrated out, by importance sampling.

The proposal is the standard normal of z, moved to the person's posterior mean. A person's likelihood is
bounded, so the weights have a finite variance. The gradient is the mean of the gradient given z (Fisher's
identity).
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.choices.arrays import ChoiceArrays
from hrqlbayes.engines.choices.likelihood import ChoiceLikelihood
from hrqlbayes.native.lanes import LANES

_BATCH = 32


class People(NamedTuple):
    """Arrays with a row for each person."""

    log_likelihood: Floats
    d_mean: Floats
    d_factor: Floats
    z: Floats
    """The posterior mean."""


class Marginal:
    """Integrals near one value of the mean and factor of the tastes."""

    def __init__(self, arrays: ChoiceArrays, mean: Floats, factor: Floats, seed: int) -> None:
        self._likelihood = likelihood = ChoiceLikelihood(arrays)
        self._call, self._mean, self._factor = likelihood.call(scores=True), mean, factor
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._centre: Floats = np.zeros((likelihood.blocks, arrays.varying, LANES))
        for batches in (2, 4) if arrays.varying else ():
            self._centre = self._integrate([self._batch() for _ in range(batches)]).z

    def _batch(self) -> tuple[Floats, Floats]:
        """Antithetic draws of z, and the log of the prior over the proposal."""
        if not self._centre.size:
            return self._centre[None], np.zeros((1, len(self._centre), LANES))
        half = self._rng.standard_normal((_BATCH // 2, *self._centre.shape))
        z = np.concatenate([self._centre + half, self._centre - half])
        return z, 0.5 * (self._centre**2).sum(axis=1) - np.einsum("rbkl,bkl->rbl", z, self._centre)

    def _evaluate(self, z: Floats, means: Floats, factors: Floats) -> Floats:
        """The log-likelihoods given one z under many values, shape (blocks, values, lanes)."""
        table = self._call.table
        table.z[:] = z.ravel()
        result = np.empty((table.blocks, len(means), LANES))
        for k, (mean, factor) in enumerate(zip(means, factors, strict=True)):
            table.mean[:], table.factor[:] = mean, factor
            self._call()
            result[:, k] = table.log_likelihood
        return result

    def _integrate(self, batches: Iterable[tuple[Floats, Floats]]) -> People:
        """The arrays still go by block and lane."""
        varying, score = self._centre.shape[1], self._call.table.score
        total, n = np.full((len(score), LANES), -np.inf), 0
        sums: list[Any] = [0.0, 0.0, 0.0]
        for z, log_ratio in batches:
            scores = np.empty((len(z), *score.shape))
            log_weights = log_ratio.copy()
            for r, own in enumerate(z):
                log_weights[r] += self._evaluate(own, self._mean[None], self._factor[None])[:, 0]
                scores[r] = score
            earlier, total = total, np.logaddexp(total, _log_sum_exp(log_weights))
            weights, kept = np.exp(log_weights - total)[:, :, None], np.exp(earlier - total)[:, None]
            scores *= weights
            if self._likelihood.arrays.correlated:
                products = (scores[:, :, :varying].transpose(1, 3, 2, 0) @ z.transpose(1, 3, 0, 2)).transpose(
                    0, 2, 3, 1
                )
            else:
                products = (
                    np.einsum("rbkl,rbkl->bkl", scores[:, :, :varying], z)[:, None]
                    * np.eye(varying)[:, :, None]
                )
            sums = [
                kept * sums[0] + scores.sum(axis=0),
                kept[:, None] * sums[1] + products,
                kept * sums[2] + (weights * z).sum(axis=0),
            ]
            n += len(z)
        return People(total - np.log(n), *sums)

    def people(self, draws: int = 1024) -> People:
        """The integrals at the given mean and factor."""
        batches = draws // _BATCH if self._centre.size else 1
        return People(
            *map(self._likelihood.by_person, self._integrate(self._batch() for _ in range(batches)))
        )

    def log_likelihood(self, means: Floats, factors: Floats) -> Floats:
        """Each person's log-likelihood under each of many nearby values, shape (people, values).

        All values share a small sample of z. Its error at the central value, in level and in slope, is
        measured against a large sample and taken off.
        """
        arrays, by_person = self._likelihood.arrays, self._likelihood.by_person
        batches = (8 if arrays.correlated else 4) if arrays.varying else 1
        rough = np.full((len(self._centre), len(means), LANES), -np.inf)

        def small_sample() -> Iterable[tuple[Floats, Floats]]:
            for _ in range(batches):
                z, log_ratio = self._batch()
                for own, ratio in zip(z, log_ratio - np.log(batches * len(z)), strict=True):
                    np.logaddexp(rough, self._evaluate(own, means, factors) + ratio[:, None], out=rough)
                yield z, log_ratio

        small = People(*map(by_person, self._integrate(small_sample())))
        result = by_person(rough)
        if not arrays.varying:
            return result
        large = self.people(4096)
        result += (large.log_likelihood - small.log_likelihood)[:, None]
        result += (large.d_mean - small.d_mean) @ (means - self._mean).T
        return result + np.tensordot(
            large.d_factor - small.d_factor, factors - self._factor, ((1, 2), (1, 2))
        )


def _log_sum_exp(values: Floats) -> Floats:
    largest = values.max(axis=0)
    return largest + np.log(np.exp(values - largest).sum(axis=0))

"""Generalised least squares, with the covariance estimated by ML or REML.

The search is Newton's, with the average information of Gilmour, Thompson and Cullis (1995, Biometrics
51:1440).
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.gls.blocks import Block, Repeated
from hrqlbayes.gls.covariance import Derivative, Structure

MAX_STEPS, _MEMORY, _DAMPING = 100, 5, 4.0
#: Where the scores have a variance of 1: a score that the others predict better than this ends the search.
_LEAST_SD = 3e-4


class Whitened(NamedTuple):
    """A block under the covariance L L'."""

    block: Block
    inverse_root: Floats
    """L⁻¹, by person."""
    data: Floats
    jacobian: list[Derivative]
    log_determinant: float


def _whiten(block: Block, structure: Structure, theta: Floats) -> Whitened:
    covariance, jacobian = structure(theta, block.visits[:, :, None], block.visits[:, None, :])
    pairs = block.seen[:, :, None] & block.seen[:, None, :]
    root = np.linalg.cholesky(np.where(pairs, covariance, np.eye(pairs.shape[1])))
    diagonal = np.diagonal(root, axis1=1, axis2=2)
    if not diagonal.min() >= _LEAST_SD:
        raise np.linalg.LinAlgError("The covariance is singular.")
    inverse = _invert_lower(root) * pairs
    log_determinant = 2 * float(block.weight @ np.log(diagonal).sum(axis=1))
    return Whitened(block, inverse, inverse @ block.data, jacobian, log_determinant)


def _invert_lower(root: Floats) -> Floats:
    """A row at a time for all people at once, which is several times as fast as `numpy.linalg.inv`."""
    inverse = np.zeros_like(root)
    for row in range(root.shape[1]):
        inverse[:, row, :row] = -(root[:, row, None, :row] @ inverse[:, :row, :row])[:, 0]
        inverse[:, row, row] = 1
        inverse[:, row] /= root[:, row, row, None]
    return inverse


def _flat(stacked: Floats) -> Floats:
    return stacked.reshape(-1, stacked.shape[-1])


class Curvature(NamedTuple):
    scores: list[Floats]
    """By block: each person's derivative of the log-likelihood in θ."""
    information: Floats
    """The average of the observed and the expected information on θ."""
    drift: Floats
    """The derivative in θ of the coefficients, in units in which they have the identity as covariance."""


class Likelihood:
    """The likelihood at one θ, with the coefficients at their best."""

    def __init__(self, blocks: list[Block], structure: Structure, theta: Floats, reml: bool) -> None:
        self.theta, self.reml = theta, reml
        self.whitened = [_whiten(block, structure, theta) for block in blocks]
        gram = sum(_flat(own.data).T @ _flat(own.data) for own in self.whitened)
        assert isinstance(gram, np.ndarray)
        root = np.linalg.cholesky(gram[:-1, :-1])
        #: The coefficients have the covariance `spread` @ `spread`'.
        self.spread: Floats = np.linalg.inv(root).T
        standardised = self.spread.T @ gram[:-1, -1]
        self.coefficients: Floats = self.spread @ standardised
        deviance = gram[-1, -1] - standardised @ standardised
        deviance += sum(own.log_determinant for own in self.whitened)
        if reml:
            deviance += 2 * np.log(np.diag(root)).sum()
        #: The log-likelihood, without its constant.
        self.value = -float(deviance) / 2

    def columns(self, own: Whitened) -> Floats:
        """A block's whitened design, in the units of `Curvature.drift`. Over all blocks it is orthonormal."""
        return (_flat(own.data)[:, :-1] @ self.spread).reshape(*own.data.shape[:2], -1)

    @cached_property
    def curvature(self) -> Curvature:
        size, width = len(self.theta), len(self.coefficients)
        scores, gram, cross = [], np.zeros((size, size)), np.zeros((width, size))
        for own in self.whitened:
            back, columns = own.inverse_root.mT, self.columns(own)
            visits = own.block.seen.shape[1]
            residuals = own.data @ np.append(-self.coefficients, 1)
            solved = np.matvec(back, residuals)
            inner = residuals[:, :, None] * residuals[:, None, :]
            inner -= own.block.weight[:, None, None] * np.eye(visits)
            if self.reml:
                inner += columns @ columns.mT
            by_covariance = back @ inner @ own.inverse_root / 2
            scores.append(_scatter(own.jacobian, by_covariance, size).sum(axis=1))
            moved = _flat(own.inverse_root @ _scatter(own.jacobian, solved[:, None, :], size))
            gram += moved.T @ moved
            cross += _flat(columns).T @ moved
        return Curvature(scores, information=(gram - cross.T @ cross) / 2, drift=-cross)


def _scatter(jacobian: list[Derivative], weights: Floats, size: int) -> Floats:
    """Σ_s ∂Σ[t, s]/∂θ × weights[t, s], by person, t and parameter."""
    people, _, visits = weights.shape
    place = size * np.arange(people * visits).reshape(people, visits, 1)
    total = np.zeros(people * visits * size)
    for index, value in jacobian:
        terms = value * weights
        if index.shape[-1:] != (visits,):  # One parameter for a whole row.
            terms = terms.sum(axis=2, keepdims=True)
        at, terms = np.broadcast_arrays(place + index, terms)
        total += np.bincount(at.ravel(), terms.ravel(), len(total))
    return total.reshape(people, visits, size)


@dataclass(frozen=True, eq=False)
class Standardised:
    """A regression in units in which the search is well conditioned.

    The design of `data` is the original times `basis`: it is orthogonal, and has no column that the others
    span. Its scores are the residuals of least squares, divided by their `scale`.
    """

    data: Repeated
    basis: Floats
    unit: Floats
    null: Floats
    """The combinations of the original columns, each over its `unit`, that are zero in every row."""
    least_squares: Floats
    scale: float

    @classmethod
    def of(cls, data: Repeated) -> "Standardised":
        # The triangle, unlike a cross-product, keeps the digits of a column far from zero, such as a date.
        triangle = np.linalg.qr(data.X, mode="r") / np.sqrt(len(data.y))
        unit = np.linalg.norm(triangle, axis=0)
        unit[unit == 0] = 1.0
        _, values, vectors = np.linalg.svd(triangle / unit)
        rank = int(np.sum(values > 1e-11 * values[0]))
        basis = vectors[:rank].T / values[:rank] / unit[:, None]
        columns = data.X @ basis
        least_squares = columns.T @ data.y / len(data.y)
        residuals = data.y - columns @ least_squares
        scale = float(np.sqrt(np.mean(residuals**2))) or 1.0
        return cls(
            data=replace(data, X=columns, y=residuals / scale),
            basis=basis,
            unit=unit,
            null=vectors[rank:].T,
            least_squares=least_squares,
            scale=scale,
        )

    def coefficients(self, standardised: Floats) -> Floats:
        """The original coefficients, along the last axis."""
        return (self.least_squares + self.scale * standardised) @ self.basis.T

    def start(self, structure: Structure, visits: int) -> Floats:
        data = self.data
        sizes = np.bincount(data.visit, minlength=visits)
        sd = np.sqrt((np.bincount(data.visit, data.y**2, visits) + 1) / (sizes + 1))
        z, each = data.y / sd[data.visit], np.diff(data.starts, append=len(data.y))
        products = np.sum(np.add.reduceat(z, data.starts) ** 2) - z @ z
        correlation = products / max(each @ (each - 1), 1)
        return structure.start(sd, float(np.clip(correlation, 0.05, 0.95)))


class Maximum(NamedTuple):
    likelihood: Likelihood
    steps: int
    converged: bool


def maximize(
    data: Repeated, structure: Structure, start: Floats, *, reml: bool, tolerance: float = 1e-9
) -> Maximum:
    """Search until the next step would be shorter than √`tolerance` standard errors."""
    penalty = structure.penalty

    def objective(at: Likelihood) -> float:
        return at.value - float(penalty @ (at.theta - start) ** 2) / 2

    current, path = Likelihood(data.condensed, structure, start, reml), list[tuple[Floats, Floats]]()
    damping, identity = _DAMPING, np.eye(len(start))
    for steps in range(MAX_STEPS):
        curvature = current.curvature
        gradient = sum(own.sum(axis=0) for own in curvature.scores) - penalty * (current.theta - start)
        information = curvature.information + np.diag(penalty + 1e-9)
        path.append((current.theta, gradient))
        for (theta, slope), (next_theta, next_slope) in pairwise(path[-_MEMORY:]):
            information = _secant(information, next_theta - theta, slope - next_slope)
        if gradient @ np.linalg.solve(information + min(damping, _DAMPING) * identity, gradient) < tolerance:
            return Maximum(current, steps, converged=True)
        # Levenberg's damping shortens a step most where the likelihood is flat, and far from quadratic.
        for _ in range(12):
            step = np.linalg.solve(information + damping * identity, gradient)
            step /= max(1.0, np.abs(step).max())
            with suppress(np.linalg.LinAlgError):
                trial = Likelihood(data.condensed, structure, current.theta + step, reml)
                gain = objective(trial) - objective(current) + 1e-12 * abs(current.value)
                if gain >= 0:
                    current = trial
                    damping *= 0.5 if gain > gradient @ step / 4 else 3
                    break
            damping = max(5 * damping, 1.0)
        else:
            break
    return Maximum(current, steps, converged=False)


def _secant(information: Floats, step: Floats, fall: Floats) -> Floats:
    """The BFGS update by an earlier step. It matters where the structure is far from the true covariance."""
    expected = information @ step
    if not 0.2 * (step @ expected) < step @ fall < 5 * (step @ expected):
        return information
    return (
        information + np.outer(fall, fall) / (step @ fall) - np.outer(expected, expected) / (step @ expected)
    )

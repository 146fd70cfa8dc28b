"""The posterior in coordinates where it is close to a standard normal."""

from dataclasses import replace
from typing import Any

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.engines.compiled.arrays import IndexedMatrix, ModelArrays, PairedChoices, consecutive
from hrqlbayes.engines.compiled.collapsed import CollapsedLikelihood, collapses
from hrqlbayes.engines.compiled.kernels import transport
from hrqlbayes.engines.compiled.laplace import approximate
from hrqlbayes.engines.compiled.likelihood import (
    KernelChain,
    Likelihood,
    RowLikelihood,
    Workspace,
    choice_calls,
)
from hrqlbayes.engines.compiled.prior import Prior
from hrqlbayes.engines.compiled.start import starting_values
from hrqlbayes.native.routines import Call


def _turn(matrix: Floats, bases: list[Floats], start: int = 0) -> Floats:
    """The matrix with each group's columns, from `start` on, multiplied by that group's basis."""
    spans = consecutive([len(basis) for basis in bases], start)
    turned = [matrix[..., span] @ basis for span, basis in zip(spans, bases, strict=True)]
    return np.concatenate([matrix[..., :start], *turned, matrix[..., spans[-1].stop :]], axis=-1)


def _in_bases(problem: ModelArrays, prior: Prior, bases: list[Floats]) -> tuple[ModelArrays, Prior]:
    """The same model with each group's coefficients along orthonormal directions, which keeps their prior."""
    start, sizes = problem.layout.coefficients.start, tuple(basis.shape[1] for basis in bases)
    first, *others = problem.parts
    choices = problem.choices
    if choices is not None:
        choices = PairedChoices(
            IndexedMatrix(_turn(choices.pairs.matrix, bases), choices.pairs.index), choices.chose_a
        )
    parts = (IndexedMatrix(_turn(first.matrix, bases), first.index), *others)
    lost = np.arange(start + sum(sizes), start + sum(problem.groups))
    lower, upper = np.delete(prior.lower, lost), np.delete(prior.upper, lost)
    return (
        replace(problem, parts=parts, groups=sizes, choices=choices),
        replace(prior, rows=_turn(prior.rows, bases, start), lower=lower, upper=upper),
    )


def _informed_directions(problem: ModelArrays, prior: Prior) -> list[Floats]:
    """For each group, the directions that the data or a further prior bear on."""
    rows = prior.rows[:, problem.layout.coefficients]
    bases: list[Floats] = []
    for span in consecutive(problem.groups):
        values, vectors = np.linalg.eigh(problem.gram[span, span] + rows[:, span].T @ rows[:, span])
        bases.append(vectors[:, values >= 1e-12 * values[-1]])
    return bases


def _turns(problem: ModelArrays, prior: Prior) -> tuple[Ints, list[slice]]:
    """The order in which the parameters are drawn, and the turns of each group.

    Fixed coefficients come last, where they follow the groups exactly. Bounded ones cannot follow past a
    bound, so they come before the groups, which then follow them.
    """
    order, at = np.arange(problem.size), problem.layout.coefficients
    moved = (
        problem.width - sum(problem.groups) if np.isfinite([prior.lower[at], prior.upper[at]]).any() else 0
    )
    order[at] = np.roll(order[at], moved)
    return order, consecutive(problem.groups, at.start + moved)


def _decoupling_directions(precision: Floats, order: Ints, spans: list[slice]) -> list[Floats]:
    """For each group, the directions that are independent given all before, with all after averaged out."""
    factor = _reverse_cholesky(precision[np.ix_(order, order)])
    return [np.linalg.eigh(factor[span, span].T @ factor[span, span])[1] for span in spans]


def _reverse_cholesky(precision: Floats) -> Floats:
    """The lower triangle L with L' L = `precision`. Row j holds parameter j given those before it."""
    precision = precision + 1e-13 * np.diag(np.diag(precision))
    return np.linalg.cholesky(precision[::-1, ::-1])[::-1, ::-1].T


def _blur(factor: Floats, information: Floats, first: int, spans: list[slice], scales: Floats) -> Floats:
    """How fast the log of each coefficient's `information` falls with the variance of each later group."""
    blur = np.zeros((len(factor), len(spans)))
    if spans and spans[-1].start > first:
        response = np.linalg.inv(factor) * np.diag(factor)
        for k, span in enumerate(spans):
            before = slice(first, span.start)
            share = (response[span, before] ** 2).sum(axis=0) / scales[k] ** 2
            blur[before, k] = share / np.maximum(information[before], 1e-300)
        blur /= np.maximum(blur.sum(axis=1, keepdims=True) / 0.999, 1)  # So that trust stays finite.
    return blur / scales**2


class Target:
    """What the chains of one fit share: the likelihood, the prior and the change of variables."""

    def __init__(self, problem: ModelArrays, prior: Prior) -> None:
        self.problem = problem
        self._bases = _informed_directions(problem, prior)
        if problem.groups:
            problem, prior = _in_bases(problem, prior, self._bases)
        start, effects = starting_values(problem)
        self.likelihood: Likelihood = (
            CollapsedLikelihood(problem) if collapses(problem) else RowLikelihood(problem, effects)
        )
        mean, precision = approximate(problem, prior, self.likelihood, start)
        if problem.groups:
            bases, first = (
                _decoupling_directions(precision, *_turns(problem, prior)),
                problem.layout.coefficients.start,
            )
            mean, precision = _turn(mean, bases, first), _turn(_turn(precision, bases, first).T, bases, first)
            problem, prior = _in_bases(problem, prior, bases)
            self._bases = [outer @ inner for outer, inner in zip(self._bases, bases, strict=True)]
            self.likelihood.reparametrise(problem, lambda matrix: _turn(matrix, bases))
        self._turned, self._prior = problem, prior
        self._map = self._conditionals(mean, precision)

    def _conditionals(self, mean: Floats, precision: Floats) -> tuple[Any, ...]:
        """The constant fields of `transport.Map`."""
        layout, (order, spans) = self._turned.layout, _turns(self._turned, self._prior)
        link = self._prior.link(mean, order, layout.coefficients)
        mean, lower, upper = mean[order], self._prior.lower[order], self._prior.upper[order]
        factor = _reverse_cholesky(precision[np.ix_(order, order)])
        diagonal = np.diag(factor)
        own = diagonal**2
        scale_at, pull = np.full(len(mean), -1), np.zeros(len(mean))
        for at, span in enumerate(spans, layout.scales.start):
            scale_at[span], pull[span], link.origin[span] = at, own[span] * mean[span], 0.0
            own[span] = np.maximum(own[span] - mean[at] ** -2, 0)
        coupling = np.ascontiguousarray(np.tril(factor, -1) * diagonal[:, None])
        blur = _blur(factor, own, layout.coefficients.start, spans, mean[layout.scales])
        return (
            order,
            scale_at,
            mean,
            link.origin,
            1 / link.slope,
            pull,
            own,
            coupling,
            blur,
            lower,
            upper,
            link.width,
        )

    def chain(self) -> tuple[Workspace, KernelChain]:
        """Fresh work arrays, with the calls that fill them from their `z`."""
        problem, size = self._turned, self._turned.size
        work = Workspace(size, self.likelihood.personal)
        arrays = work.z, work.d_z, work.x, work.d_x, work.total, *np.zeros((2, size)), np.zeros(5 * size)
        table = transport.Map(size, problem.layout.scales.start, len(problem.groups), *self._map, *arrays)
        steps = self.likelihood.steps(work)
        others = [
            *choice_calls(problem, work),
            *self._prior.calls(work.x, work.d_x, work.total, problem.layout.log_theta),
        ]
        return work, KernelChain(
            [Call(transport.forward, table), *steps.effects],
            [*steps.density, *others, Call(transport.backward, table)],
        )

    def shared(self, values: Floats, rng: np.random.Generator) -> Floats:
        """Draws of the problem's own parameters. Directions that nothing bears on come from their prior."""
        layout, x = self._turned.layout, values[:, : self._turned.size]
        if not self._bases:
            return x
        first = layout.coefficients.start
        x = _turn(x, [basis.T for basis in self._bases], first)
        spans = consecutive(self.problem.groups, first)
        for sd, span, basis in zip(x[:, layout.scales].T, spans, self._bases, strict=True):
            if basis.shape[1] < len(basis):
                noise = rng.standard_normal((len(x), len(basis)))
                x[:, span] += sd[:, None] * (noise - noise @ basis @ basis.T)
        return x

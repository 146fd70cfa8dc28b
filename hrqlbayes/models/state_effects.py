"""How states depart from the additive model.

Every Gaussian process here is a finite sum of basis functions over the whole instrument, with independent
normal weights that share an SD. A draw of the weights thus values every state, valued or not, jointly.

A level's *position* runs from 0 (best) to 1 (worst) in each dimension. Every basis function is 0 at full
health, which leaves an anchor in place. Stored fits keep the weights, so the functions have closed forms,
and a change to any of them, or to their order, changes what a stored fit predicts.
"""

from collections.abc import Callable
from math import factorial
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.models.state_coding import StateCoding

# These keep the basis small on very large instruments. No built-in instrument reaches them.
_MAX_RAMPS = 10
_MAX_PAIRS = 120


class Component(NamedTuple):
    name: str
    """The SD is reported as `sd_<name>`."""
    features: Callable[[Ints], Floats]
    """From levels (states, dimensions) to basis functions (states, weights), with a variance of about 1."""
    scale: float
    """The SD's half-normal prior scale, as a share of the model's scale for effects."""


def _knots(*counts: int) -> Floats:
    """The positions of all levels of dimensions with these numbers of levels; an even grid if too many."""
    knots = np.unique(np.concatenate([np.arange(n) / (n - 1) for n in counts]))
    return knots if len(knots) <= _MAX_RAMPS + 1 else np.arange(_MAX_RAMPS + 1) / _MAX_RAMPS


def _ramps(position: Floats, knots: Floats) -> Floats:
    """Functions that each rise from 0 at one knot to 1 at the next, shape (ramps, states)."""
    return np.clip((position - knots[:-1, None]) / np.diff(knots)[:, None], 0, 1)


def _curve(position: Floats) -> Floats:
    """The power series of a squared-exponential kernel of length 1/2, exact to 1e-4, shape (7, states)."""
    z = 2 * position - 1
    powers = np.vander(z, 7, increasing=True).T
    return powers * np.exp(-z * z / 2) / np.sqrt([[factorial(k)] for k in range(7)])


class _Basis:
    def __init__(self, instrument: Instrument) -> None:
        self._spans = np.array(instrument.levels)[:, None] - 1
        self._own_knots = [_knots(n) for n in instrument.levels]
        self._all_knots = _knots(*instrument.levels)
        n = len(instrument.levels)
        # Neighbours come first, since questionnaires put related items together.
        self.pairs = np.array([(d, d + gap) for gap in range(1, n) for d in range(n - gap)][:_MAX_PAIRS])

    def _positions(self, levels: Ints) -> Floats:
        """Shape (dimensions, states), in which the arithmetic runs along rows."""
        return np.ascontiguousarray(levels.T - 1) / self._spans

    def severity(self, levels: Ints) -> Floats:
        """Three ways in which problems fail to add up as a state gets worse."""
        x = self._positions(levels)
        total = x.sum(axis=0)
        # The value bends with the total burden.
        curve = (_curve(total / len(x)) - _curve(np.zeros(1))) * np.sqrt(0.5)
        # The worst problem counts beyond its share: a random walk, which holds terms like N3 at every level.
        worst = _ramps(x.max(axis=0), self._all_knots) * np.sqrt(np.diff(self._all_knots) / 2)[:, None]
        # A step matters in proportion to the health that the other dimensions leave: multiplicative utility.
        left = 1 - (total - x) / max(len(x) - 1, 1)
        left *= 2 / np.sqrt(sum(len(knots) - 1 for knots in self._own_knots))
        steps = [_ramps(x[d], knots) * left[d] for d, knots in enumerate(self._own_knots)]
        return np.vstack([curve, worst, *steps]).T

    def interactions(self, levels: Ints) -> Floats:
        """Problems in two particular dimensions may overlap, or make each other worse."""
        x = self._positions(levels)
        return (x[self.pairs[:, 0]] * x[self.pairs[:, 1]] * (2 / np.sqrt(len(self.pairs)))).T


def smooth_components(instrument: Instrument) -> list[Component]:
    """The processes that `state_effect="smooth"` adds to the additive model."""
    basis = _Basis(instrument)
    components = [Component("severity", basis.severity, 0.3)]
    if len(basis.pairs):
        components.append(Component("interactions", basis.interactions, 0.15))
    return components


def step_deviations(coding: StateCoding) -> Floats:
    """How independent weights spread the level steps about their common mean, shape (steps, weights).

    Each step has variance 1, in equal thirds: its dimension's weight, a profile over positions that all
    dimensions share (as the wording of levels is shared), and its own.
    """
    dimension = np.array([d for d, _ in coding.level_terms], dtype=int)
    level = np.array([own[0] for _, own in coding.level_terms])
    span = np.array(coding.instrument.levels)[dimension] - 1
    start, end = (level - 2) / span, (level - 1) / span
    overlap = np.maximum(np.minimum.outer(end, end) - np.maximum.outer(start, start), 0)
    profile = overlap * np.sqrt(np.outer(span, span))
    # The Cholesky factor is unique, and needs no more weights than there are steps.
    return np.linalg.cholesky(((dimension[:, None] == dimension) + profile + np.eye(len(span))) / 3)

"""Hamiltonian Monte Carlo for choice models, with paths of random length (Neal 2011).

An SD of tastes can move only as fast as thousands of people's coordinates move with it. NUTS would end each
path when those coordinates turn, before the SD has gone far, and its bookkeeping would cost more than the
likelihood. Here paths are longer, and a pilot chain finds the masses. Every chain then starts afresh and
tunes only its step size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.choices import integrator
from hrqlbayes.engines.choices.likelihood import aligned
from hrqlbayes.engines.choices.target import Density, Target
from hrqlbayes.native.lanes import LANES
from hrqlbayes.native.routines import Call, program

STATISTICS = ("diverging", "energy", "logp", "step_size", "n_steps", "mean_tree_accept")
#: The pilot's windows, in transitions. The masses are revised after each.
_WINDOWS = (8, 8, 10, 10, 15, 15, 20, 20, 25)
#: The mean duration of a path. A quarter turn of a standard normal takes π / 2.
_PLAIN_LENGTH, _MIXED_LENGTH = 1.6, 5.0
_MAX_STEPS, _MAX_STEP_SIZE, _MAX_ENERGY_ERROR = 200, 2.0, 1000.0


@dataclass(frozen=True, eq=False)
class Tuning:
    mass: Floats
    """Of the shared coordinates."""
    own_mass: Floats
    """Of z, by taste."""
    step_size: float
    length: float
    """The mean duration of a path."""
    centre: Floats
    spread: Floats
    """The mean and SD of the shared coordinates, around which the chains start."""


class Window(NamedTuple):
    """A run of one chain: the parameters, their coordinates, the `STATISTICS`, and the tuned step size."""

    x: Floats
    y: Floats
    statistics: Floats
    step_size: float


class Walker:
    """The state of one chain. It starts `spread` away from `centre`, with people drawn from the prior."""

    def __init__(self, target: Target, rng: np.random.Generator, centre: Floats, spread: Floats) -> None:
        self.target, self._rng = target, rng
        self.density = density = Density(target)
        shared, size = target.shared, len(density.position)
        self._shared, self._own = slice(shared), slice(density.first_own, size)
        density.position[self._shared] = centre + spread * rng.choice([-1.0, 1.0], shared)
        density.position[self._own] = rng.standard_normal(size - density.first_own)
        density.evaluate()
        self._path = integrator.Path(
            shared=shared,
            first_own=density.first_own,
            size=size,
            density_program=program(density.calls),
            with_density=density.with_density,
            steps=np.ones(1, dtype=np.int64),
            step_size=np.ones(1),
            shared_inverse_mass=np.zeros((shared, shared)),
            own_inverse_mass=aligned(size - density.first_own),
            position=density.position,
            momentum=aligned(size),
            gradient=density.gradient,
        )
        self._follow = Call(integrator.follow_path, self._path)

    def _by_taste(self, values: Floats) -> Floats:
        likelihood = self.target.likelihood
        return values.reshape(likelihood.blocks, likelihood.arrays.varying, LANES)

    def _mirrored(self, matrix: Floats) -> Floats:
        """A matrix over the shared coordinates, with the signs that the folded SDs now have."""
        negative = self.target.padded(self.target.folded, 0) * self.density.position[self._shared] < 0
        signs = np.where(negative, -1.0, 1.0)
        return matrix * np.outer(signs, signs)

    def curvature(self) -> tuple[Floats, Floats]:
        """Minus the Hessian of the shared coordinates given z, and by taste the mean curvature in z."""
        density, shared = self.density, self.target.shared
        gradient, rows = density.gradient[self._shared].copy(), np.empty((shared, shared))
        own = np.mean(self._by_taste(density.gradient[self._own]) ** 2, axis=(0, 2))
        for j, step in enumerate(1e-4 * self.target.padded(self.target.width, 0.1)):
            here = density.position[j]
            density.position[j] += step
            density.evaluate()
            rows[j] = (gradient - density.gradient[self._shared]) / step
            density.position[j] = here
        density.evaluate()
        return self._mirrored((rows + rows.T) / 2), own

    def run(
        self, tuning: Tuning, draws: int, accept: float | None, tick: Callable[[], None] = lambda: None
    ) -> Window:
        """Make transitions. Given `accept`, the step size moves toward that acceptance rate meanwhile."""
        density, path, rng, shared, own = self.density, self._path, self._rng, self._shared, self._own
        mass = self._mirrored(tuning.mass)
        path.shared_inverse_mass[:] = np.linalg.inv(mass)
        self._by_taste(path.own_inverse_mass)[:] = 1 / tuning.own_mass[:, None]
        root, own_root = np.linalg.cholesky(mass), path.own_inverse_mass**-0.5
        state = density.position, density.gradient, density.x, density.total
        saved = [array.copy() for array in state]
        p, own_p = path.momentum[shared], path.momentum[own]
        x, y = np.empty((2, draws, self.target.shared))
        statistics, step_size, log_sizes = np.empty((draws, len(STATISTICS))), tuning.step_size, []
        for draw, (length, jitter, chance) in enumerate(rng.random((draws, 3)).tolist()):
            normal = rng.standard_normal(len(p))
            rng.standard_normal(out=own_p)
            before = float(normal @ normal + own_p @ own_p) / 2 - density.total[0]
            p[:] = root @ normal
            own_p *= own_root
            time = tuning.length * (0.5 + length)
            steps = min(math.ceil(time / step_size), _MAX_STEPS)
            step = min(time / steps, step_size * (0.85 + 0.15 * jitter))
            path.steps[0], path.step_size[0] = steps, step
            self._follow()
            with np.errstate(all="ignore"):
                kinetic = p @ path.shared_inverse_mass @ p + (own_p * path.own_inverse_mass) @ own_p
                after = float(kinetic / 2 - density.total[0])
            diverging = not after - before < _MAX_ENERGY_ERROR
            rate = 0.0 if diverging else math.exp(min(before - after, 0.0))
            for source, copy in zip(*((state, saved) if chance < rate else (saved, state)), strict=True):
                copy[:] = source
            x[draw], y[draw] = density.x, density.position[shared]
            energy = after if chance < rate else before
            statistics[draw] = diverging, energy, density.total[0], step, integrator.STAGES * steps, rate
            if accept is not None:
                step_size = min(step_size * math.exp((rate - accept) / math.sqrt(draw + 4)), _MAX_STEP_SIZE)
                log_sizes.append(math.log(step_size))
            tick()
        if log_sizes:
            step_size = math.exp(np.mean(log_sizes[len(log_sizes) // 2 :]))
        return Window(density.parameters(x, y), y, statistics, step_size)


def _mass(target: Target, curvatures: Floats, centre: Floats, spread: Floats) -> Floats:
    """Dense among the means and SDs, whose joint scale is the slowest direction.

    A coordinate that may change sign gets the diagonal alone: a small SD, or a correlation.
    """
    named = len(target.start)
    floor = target.padded(np.zeros(named), target.likelihood.arrays.varying)
    mass = np.diag(np.maximum(np.abs(curvatures.diagonal(axis1=1, axis2=2)).mean(axis=0), floor))
    firm = np.flatnonzero(~target.folded | (centre > 2 * spread)[:named])
    block, unit = np.ix_(firm, firm), np.sqrt(np.diag(mass)[firm])
    values, vectors = np.linalg.eigh(curvatures.mean(axis=0)[block] / np.outer(unit, unit))
    # People's coordinates drag on the shared ones anyway, so these can be lighter than their curvature.
    least, lightness = (0.02, 0.5) if target.likelihood.arrays.varying else (1e-6, 1.0)
    mass[block] = (vectors * np.maximum(np.abs(values), least)) @ vectors.T * np.outer(unit, unit)
    return mass * lightness


def pilot(target: Target, rng: np.random.Generator, accept: float, effort: int = 1) -> Tuning:
    """Tune by one chain, whose windows are `effort` times their usual length."""
    centre, spread = target.free_start(), target.padded(target.width, 0.1)
    walker = Walker(target, rng, centre, spread)
    step_size, length = 0.3, _MIXED_LENGTH if target.likelihood.arrays.varying else _PLAIN_LENGTH
    curvatures: list[tuple[Floats, Floats]] = []
    windows: list[Window] = []
    for draws in _WINDOWS:
        curvatures.append(walker.curvature())
        shared, own = zip(*curvatures[len(curvatures) // 2 :], strict=True)
        mass = _mass(target, np.array(shared), centre, spread)
        tuning = Tuning(mass, np.maximum(np.mean(own, axis=0), 1.0), step_size, length, centre, spread)
        windows.append(walker.run(tuning, draws * effort, accept))
        y = np.vstack([window.y for window in windows[len(windows) // 2 :]])
        y = np.where(target.padded(target.folded, 0), np.abs(y), y)
        step_size, centre, spread = windows[-1].step_size, y.mean(axis=0), y.std(axis=0)
    return replace(tuning, step_size=step_size, centre=centre, spread=spread)

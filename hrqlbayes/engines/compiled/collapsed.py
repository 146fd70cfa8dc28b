"""The plain normal likelihood with the person effects integrated out, on sufficient statistics.

Within people the residuals have variance σ²; the scaled means of people with n rows have σ² + n sd². Each
stratum is reduced to a few rows with the same cross-product, so a gradient's cost is the same at any size.
"""

from collections.abc import Callable

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import ModelArrays
from hrqlbayes.engines.compiled.kernels import linear, sums
from hrqlbayes.engines.compiled.likelihood import KernelChain, Workspace
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.families.normal import Normal
from hrqlbayes.native.routines import Call


def collapses(problem: ModelArrays) -> bool:
    plain = isinstance(problem.family, Normal) and not problem.family.side(problem.y).any()
    return plain and problem.dispersion.width == 1 and problem.effects < 2 and problem.scaled is None


def _square_root(gram: Floats) -> Floats:
    """As few rows as have this cross-product."""
    scale = np.sqrt(np.diag(gram))
    unit = np.where(scale > 0, scale, 1.0)
    values, vectors = np.linalg.eigh(gram / np.outer(unit, unit))
    kept = values > 1e-14 * len(values)
    return (vectors[:, kept] * np.sqrt(values[kept])).T * scale


class CollapsedLikelihood:
    personal = 0

    def __init__(self, problem: ModelArrays) -> None:
        self._problem = problem
        self._counts = counts = np.bincount(problem.person)
        weights = np.ones(len(counts)) if problem.weights is None else problem.weights
        within, means = np.zeros((problem.n_columns + 1,) * 2), []
        for rows, design in problem.design_blocks():
            block = np.column_stack([design, problem.y[rows] - problem.offset])
            person = problem.person[rows]
            own = counts[person[0] : person[-1] + 1]
            means.append(np.add.reduceat(block, np.cumsum(own) - own) / own[:, None])
            block -= np.repeat(means[-1], own, axis=0)
            block *= np.sqrt(weights[person])[:, None]
            within += block.T @ block
        self._means: Floats = np.vstack(means)

        sizes, stratum = np.unique(counts, return_inverse=True)
        strata = [_square_root(within)]
        for size in sizes:
            alike, own = self._means[counts == size], weights[counts == size]
            middle = np.average(alike, axis=0, weights=own)
            spread = _square_root((alike - middle).T * own @ (alike - middle))
            strata.append(np.sqrt(size) * np.vstack([spread, np.sqrt(own.sum()) * middle]))
        self._rows: Floats = np.vstack(strata)
        self._ends = np.cumsum([len(rows) for rows in strata], dtype=np.int64)
        self._rows_a_person = np.array([0, *sizes], dtype=np.float64)
        self._degrees = np.array([weights @ (counts - 1), *np.bincount(stratum, weights)])

    def steps(self, work: Workspace) -> KernelChain:
        layout, x, d_x = self._problem.layout, work.x, work.d_x
        eta, d_eta = np.zeros((2, len(self._rows)))
        design = linear.in_order(self._rows[:, :-1])
        there, back = linear.product(design, work.multipliers, work.d_multipliers, eta, d_eta)
        sd, d_sd = (x[layout.person], d_x[layout.person]) if self._problem.effects else np.zeros((2, 1))
        table = sums.Strata(
            strata=len(self._ends),
            ends=self._ends,
            rows_a_person=self._rows_a_person,
            degrees=self._degrees,
            response=self._rows[:, -1].copy(),
            eta=eta,
            d_eta=d_eta,
            log_sigma=x[layout.dispersion],
            d_log_sigma=d_x[layout.dispersion],
            sd=sd,
            d_sd=d_sd,
            total=work.total,
        )
        return KernelChain([], [there, Call(sums.normal_strata, table), back])

    def approximate(self, x: Floats) -> None:
        """Nothing is approximate here."""

    def reparametrise(self, problem: ModelArrays, rotate: Callable[[Floats], Floats]) -> None:
        self._problem, self._rows, self._means = problem, rotate(self._rows), rotate(self._means)

    def effects(self, values: Floats, rng: np.random.Generator, out: Floats) -> None:
        """Exact draws, given each draw of the shared parameters."""
        layout, sizes = self._problem.layout, self._rows_a_person[1:]
        stratum = np.searchsorted(sizes, self._counts)
        variance = np.exp(2 * values[:, layout.dispersion])
        shrinkage = sizes / (sizes + variance / values[:, layout.person] ** 2)
        sd, shrinkage = np.sqrt(shrinkage * variance / sizes).astype(out.dtype), shrinkage.astype(out.dtype)
        # Centred on the average draw, the residuals keep their digits in single precision.
        coefficients = self._problem.expand(values[:, layout.coefficients])
        design, response = np.hsplit(self._means, [-1])
        average = coefficients.mean(axis=0)
        columns = np.vstack([response.T - average @ design.T, design.T]).astype(out.dtype)
        weights = np.column_stack([np.ones(len(values)), average - coefficients]).astype(out.dtype)
        for draws in blocks(len(values), 4 * len(stratum)):
            effects = rng.standard_normal(dtype=np.float32, out=out[draws, 0])
            effects *= sd[draws].take(stratum, axis=1)
            effects += weights[draws] @ columns * shrinkage[draws].take(stratum, axis=1)

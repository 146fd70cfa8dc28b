"""The likelihood of a `ModelArrays` as a chain of compiled calls over one set of work arrays."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import IndexedMatrix, ModelArrays, consecutive
from hrqlbayes.engines.compiled.kernels import linear, people, sums
from hrqlbayes.families.choice import Pairs, choice_pairs
from hrqlbayes.native.routines import Call


class Workspace:
    """The arrays of one chain. Each holds the shared parameters, then the sampled person effects."""

    def __init__(self, shared: int, personal: int) -> None:
        self.shared = shared
        self.z, self.d_z, self.values = np.zeros((3, shared + personal))
        self.x, self.d_x, self.total = self.values[:shared], np.zeros(shared), np.zeros(1)


class KernelChain(NamedTuple):
    effects: list[Call]
    """These give the person effects."""
    density: list[Call]
    """After them, these add to the log-density and its gradient."""


class Likelihood(Protocol):
    """A way to evaluate the scores' likelihood with the person effects taken care of."""

    personal: int
    """How many coordinates the sampler needs for the person effects."""

    def steps(self, work: Workspace) -> KernelChain: ...

    def approximate(self, x: Floats) -> None:
        """Adapt the treatment of the person effects to these shared parameters."""

    def reparametrise(self, problem: ModelArrays, turn: Callable[[Floats], Floats]) -> None:
        """Go over to `problem`, whose design matrix is `turn` of the present one."""

    def effects(self, values: Floats, rng: np.random.Generator, out: Floats) -> None:
        """Fill `out` (draws, effects, people), given draws of `Workspace.values`."""


def choice_calls(problem: ModelArrays, work: Workspace) -> list[Call]:
    if problem.choices is None:
        return []
    pairs, at, theta = problem.choices.pairs.matrix, problem.layout.coefficients, problem.layout.log_theta
    difference, log_density, d_difference = np.zeros((3, len(pairs)))
    there, back = linear.product(linear.in_order(pairs), work.x[at], work.d_x[at], difference, d_difference)
    outputs = (log_density, d_difference, work.d_x[theta], work.total)
    table = Pairs(len(pairs), *problem.choices.tallies(), difference, work.x[theta], *outputs)
    return [there, Call(choice_pairs, table), back]


class RowLikelihood:
    """Any family, row by row, with the person effects mapped as `kernels.people` describes."""

    def __init__(self, problem: ModelArrays, effects: Floats) -> None:
        self._problem = problem
        self.personal = problem.effects * problem.n_people
        counts = np.bincount(problem.person)
        self._order = np.argsort(-counts, kind="stable")
        self._rank = np.argsort(self._order)
        layer = np.arange(len(problem.y)) - (np.cumsum(counts) - counts)[problem.person]
        self._rows = rows = np.lexsort((self._rank[problem.person], layer))
        self._layer_sizes = np.bincount(layer)
        self._person = self._rank[problem.person[rows]]
        self._y, self._loadings = problem.y[rows], np.ascontiguousarray(problem.loadings()[:, rows])

        n_centre, k, n = problem.layout.cuts.stop, problem.effects, problem.n_people
        self._log_f_slopes = np.zeros(n_centre)
        self._log_f_slopes[problem.layout.dispersion] = problem.dispersion.mean()
        self._log_f_slopes *= problem.family.information_power
        self._weighted, self._precision = np.zeros_like(self._loadings), np.zeros((3, n))
        self._pull, self._cross, self._centre = (
            np.zeros((k, n)),
            np.zeros((n_centre, k, n)),
            np.zeros(n_centre),
        )
        self._mean, self._variance = effects[:, self._order], np.zeros(len(rows))

    def steps(self, work: Workspace) -> KernelChain:
        problem, layout, n = self._problem, self._problem.layout, len(self._y)
        x, d_x = work.x, work.d_x
        varying = problem.dispersion.width > 1
        eta = np.zeros((1, n))
        log_dispersion = np.zeros((1, n)) if varying else x[None, layout.dispersion]
        kernel = problem.family.bind(self._y, eta, log_dispersion, x[None, layout.cuts])
        rows = kernel.table

        def product(
            part: IndexedMatrix, at: slice, out: Floats, d_out: Floats, offset: float | None
        ) -> tuple[Call, Call]:
            return linear.product(
                IndexedMatrix(part.matrix, part.index[self._rows]), x[at], d_x[at], out, d_out, offset
            )

        spans = consecutive([part.width for part in problem.parts], layout.coefficients.start)
        products = [
            product(part, at, eta, rows.d_eta, offset=None if k else problem.offset)
            for k, (part, at) in enumerate(zip(problem.parts, spans, strict=True))
        ]
        totals = [(rows.log_density, work.total)]
        totals += [(rows.d_cuts[k], d_x[layout.cuts][k:]) for k in range(rows.n_cuts)]
        if varying:
            arrays = log_dispersion, rows.d_dispersion
            products.append(product(problem.dispersion, layout.dispersion, *arrays, offset=0.0))
        else:
            totals.append((rows.d_dispersion, d_x[layout.dispersion]))
        there, back = (list(calls) for calls in zip(*products, strict=True))
        density = [kernel, *(Call(sums.add_up, sums.Sum(n, *pair)) for pair in totals)]
        if not problem.effects:
            return KernelChain([], there + density + back)

        table = self._table(work, eta, rows.d_eta)
        slopes = problem.effects == 2
        place = Call(people.slopes if slopes else people.intercepts, table)
        place_back = Call(people.slopes_back if slopes else people.intercepts_back, table)
        undo = [Call(people.add_effects_back, table), place_back, Call(people.condition_back, table)]
        density = [Call(people.add_effects, table), *density, *undo, *back]
        return KernelChain([*there, Call(people.condition, table), place], density)

    def _table(self, work: Workspace, eta: Floats, d_eta: Floats) -> people.People:
        problem, own = self._problem, slice(work.shared, None)
        return people.People(
            people=problem.n_people,
            n=len(self._y),
            effects=problem.effects,
            layers=len(self._layer_sizes),
            n_centre=len(self._centre),
            layer_sizes=self._layer_sizes,
            loadings=self._loadings,
            weighted_loadings=self._weighted,
            precision=self._precision,
            pull=self._pull,
            cross=self._cross,
            centre=self._centre,
            log_f_slopes=self._log_f_slopes,
            x=work.x,
            d_x=work.d_x,
            spread=work.x[problem.layout.person],
            d_spread=work.d_x[problem.layout.person],
            z=work.z[own],
            d_z=work.d_z[own],
            eta=eta,
            d_eta=d_eta,
            total=work.total,
            f=np.zeros(1),
            h=np.zeros(self.personal),
            b=work.values[own],
            d_b=np.zeros(self.personal),
            d_h=np.zeros(self.personal),
            terms=np.zeros((5, problem.n_people)),
        )

    def _by_person(self, values: Floats) -> Floats:
        """Sums over each person's rows of `values` times each loading."""
        return np.array([np.bincount(self._person, values * loading) for loading in self._loadings])

    def approximate(self, x: Floats) -> None:
        if not self.personal:
            return
        problem, layout, person, loadings = self._problem, self._problem.layout, self._person, self._loadings
        fixed = problem.predictor(x[layout.coefficients])[self._rows]
        dispersion = problem.dispersion.rows(self._rows)
        log_dispersion = (
            dispersion @ x[layout.dispersion] if dispersion.shape[1] > 1 else x[layout.dispersion]
        )
        log_dispersion, cuts = np.tile(log_dispersion, (2, 1)), np.tile(x[layout.cuts], (2, 1))
        for _ in range(2):
            # Differences across a posterior SD give the curvature that the draws will meet on average.
            eta = fixed + (loadings * self._mean[:, person]).sum(axis=0)
            step = np.sqrt(self._variance) + 1e-4 * x[layout.person.start]
            at = problem.family.evaluate(self._y, np.array([eta - step, eta + step]), log_dispersion, cuts)
            score, weight = at.d_eta.mean(axis=0), np.maximum(at.d_eta[0] - at.d_eta[1], 0) / (2 * step)
            self._weighted[:] = weight * loadings
            self._pull[:] = self._by_person(score + weight * eta)
            precision = np.array([self._by_person(row) for row in self._weighted])
            self._move(x[layout.person], precision, self._by_person(score + weight * (eta - fixed)))
        self._precision[: 2 * problem.effects - 1] = precision[np.triu_indices(problem.effects)]
        mixed = (at.d_dispersion[1] - at.d_dispersion[0]) / (2 * step) * dispersion.T
        mixed = [*mixed, *((at.d_cuts[k, 1] - at.d_cuts[k, 0]) / (2 * step) for k in range(at.n_cuts))]
        for k, row in enumerate(mixed):
            self._cross[k] = self._by_person(row - self._log_f_slopes[k] * score)
        self._centre[:] = x[: len(self._centre)]

    def _move(self, spread: Floats, precision: Floats, pull: Floats) -> None:
        """Update each person's approximate posterior, by no more than one prior SD."""
        if len(spread) == 1:
            covariance = 1 / (precision + spread[0] ** -2)
        else:
            prior = np.outer(spread[:2], spread[:2]) * [[1, spread[2]], [spread[2], 1]]
            (a, b), (_, c) = precision + np.linalg.inv(prior)[:, :, None]
            covariance = np.array([[c, -b], [-b, a]]) / (a * c - b * b)
        limit = spread[:2, None] + np.abs(self._mean) / 2
        self._mean = self._mean + np.clip((covariance * pull).sum(axis=1) - self._mean, -limit, limit)
        by_row = covariance[:, :, self._person]
        self._variance = np.einsum("ar,abr,br->r", self._loadings, by_row, self._loadings)

    def reparametrise(self, problem: ModelArrays, turn: Callable[[Floats], Floats]) -> None:
        self._problem = problem

    def effects(self, values: Floats, rng: np.random.Generator, out: Floats) -> None:
        out[:] = values[:, values.shape[1] - self.personal :].reshape(out.shape).take(self._rank, axis=2)

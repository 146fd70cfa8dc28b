"""The likelihood of a `ModelArrays` as a chain of compiled calls over one set of work arrays."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import ModelArrays
from hrqlbayes.engines.compiled.kernels import linear
from hrqlbayes.engines.compiled.products import Products
from hrqlbayes.families.choice import pairs_call
from hrqlbayes.native.routines import Call


class Workspace:
    """The arrays of one chain. Each holds the shared parameters, then the sampled person effects."""

    def __init__(self, problem: ModelArrays, personal: int) -> None:
        self.shared = shared = problem.size
        self.z, self.d_z, self.values = np.zeros((3, shared + personal))
        self.x, self.d_x, self.total = self.values[:shared], np.zeros(shared), np.zeros(1)
        #: What multiplies each column of the design.
        self.multipliers, self.d_multipliers = (
            (self.x[problem.layout.coefficients], self.d_x[problem.layout.coefficients])
            if problem.products is None
            else np.zeros((2, problem.n_columns))
        )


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

    def reparametrise(self, problem: ModelArrays, rotate: Callable[[Floats], Floats]) -> None:
        """Go over to `problem`, whose design matrix is `rotate` of the present one."""

    def effects(self, values: Floats, rng: np.random.Generator, out: Floats) -> None:
        """Fill `out` (draws, effects, people), given draws of `Workspace.values`."""


def likelihood_chain(problem: ModelArrays, scores: Likelihood, work: Workspace) -> KernelChain:
    """The calls that add the log-likelihood of the scores and the choices at `work.x`, and its gradient."""
    steps = scores.steps(work)
    density = [*steps.density, *_choice_calls(problem, work)]
    if problem.products is None:
        return KernelChain(steps.effects, density)
    coefficients = work.x[problem.layout.coefficients], work.d_x[problem.layout.coefficients]
    there, back = expansion_calls(problem.expansion, *coefficients, work.multipliers, work.d_multipliers)
    return KernelChain([there, *steps.effects], [*density, back])


def expansion_calls(
    products: Products, inputs: Floats, d_inputs: Floats, out: Floats, d_out: Floats
) -> tuple[Call, Call]:
    """Calls that set `out` to the products of `inputs` and clear `d_out`, and that carry `d_out` back."""
    n, most = products.factors.shape
    table = linear.Expansion(
        n=n, most=most, factors=products.factors, inputs=inputs, d_inputs=d_inputs, out=out, d_out=d_out
    )
    return Call(linear.multiply, table), Call(linear.multiply_back, table)


def _choice_calls(problem: ModelArrays, work: Workspace) -> list[Call]:
    if problem.choices is None:
        return []
    pairs, theta = linear.in_order(problem.choices.pairs.matrix), problem.layout.log_theta
    difference = np.zeros(len(pairs.matrix))
    kernel = pairs_call(
        *problem.choices.tallies(),
        difference,
        log_theta=work.x[theta],
        d_log_theta=work.d_x[theta],
        total=work.total,
    )
    there, back = linear.product(
        pairs, work.multipliers, work.d_multipliers, difference, kernel.table.d_difference
    )
    return [there, kernel, back]

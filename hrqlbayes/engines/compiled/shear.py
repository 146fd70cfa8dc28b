"""Lets the groups of effects make up for the bend in products of coefficients.

The change of variables is linear in the fixed coefficients. Where those enter as products and state effects
leave them uncertain, the products stray from their tangent by more than the data allow, and the sampler
diverges. Here the groups take up that difference, as they do in the posterior.
"""

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import ModelArrays, consecutive
from hrqlbayes.engines.compiled.kernels import linear, shear
from hrqlbayes.engines.compiled.likelihood import Workspace, expansion_calls
from hrqlbayes.engines.compiled.products import Products
from hrqlbayes.native.routines import Call

#: The share of a group's usual SD at which its move is about halved.
_HALVING = 0.3


class Shear:
    """For a problem with products and groups, whose posterior has about this mean and precision."""

    def __init__(self, problem: ModelArrays, mean: Floats, precision: Floats) -> None:
        products, layout, n = problem.products, problem.layout, sum(problem.groups)
        assert products is not None
        self._problem, self._sds = problem, mean[layout.scales]
        self._grouped, self._fixed = consecutive([n, len(products.usual)], layout.coefficients.start)
        own = precision[self._grouped, self._grouped]
        information = own - np.diag(np.repeat(self._sds**-2.0, problem.groups))
        # The groups' coefficients that imitate each column, and how much of that the data call for.
        gram = problem.gram[:n, :n]
        imitation = np.linalg.solve(gram + 1e-8 * np.diag(np.diag(gram) + 1e-8), problem.gram[:n, n:])
        response = -np.linalg.solve(own, information @ imitation)
        # The difference from the tangent is linear in the products, the coefficients and 1.
        centre = mean[self._fixed]
        tangent = products.jacobian(centre)
        difference = np.column_stack([np.eye(len(tangent)), -tangent, tangent @ centre - products(centre)])
        self._terms = Products.of([*products.lists(), *Products.identity(len(centre)).lists(), []], centre)
        self._matrix = (1 + _HALVING**2) * response @ difference

    def calls(self, work: Workspace) -> tuple[list[Call], list[Call]]:
        """Those that move the groups, and those that carry the gradient back."""
        scales = self._problem.layout.scales
        terms, d_terms = np.zeros((2, len(self._terms.factors)))
        shift, d_shift = np.zeros((2, len(self._matrix)))
        fixed = work.x[self._fixed], work.d_x[self._fixed]
        expand, expand_back = expansion_calls(self._terms, *fixed, terms, d_terms)
        there, back = linear.product(linear.in_order(self._matrix), terms, d_terms, shift, d_shift)
        table = shear.Shear(
            groups=len(self._sds),
            starts=np.cumsum([0, *self._problem.groups]),
            halving_sd=_HALVING * self._sds,
            sd=work.x[scales],
            d_sd=work.d_x[scales],
            x=work.x[self._grouped],
            d_x=work.d_x[self._grouped],
            shift=shift,
            d_shift=d_shift,
            total=work.total,
        )
        return [expand, there, Call(shear.forward, table)], [Call(shear.backward, table), back, expand_back]

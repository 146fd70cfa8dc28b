"""Survey weights in a PyMC graph: the term that raises each person's marginal likelihood to their weight.

The graph already holds each likelihood once, with the person's effects as variables. This term adds its
logarithm times the weight less 1, with the effects integrated out by Gauss-Hermite quadrature. The nodes
follow the effects' posterior mean and covariance, as in Naylor and Smith (1982, JRSS C 31:214).
"""

from typing import Any

import numpy as np

from hrqlbayes.engines.compiled.arrays import ModelArrays
from hrqlbayes.engines.compiled.quadrature import rule
from hrqlbayes.native.libraries import import_pymc

_NODES = {1: 11, 2: 7}
_ADAPTATIONS = 2
#: A rule that is far too wide puts all the mass on one node, so each adaptation keeps some of its covariance.
_KEPT_COVARIANCE = 0.05


def _by_person(problem: ModelArrays, values: Any) -> Any:
    """Sums over each person's rows, which lie along the first axis."""
    import pytensor.tensor as pt

    return pt.zeros((problem.n_people, *tuple(values.shape)[1:]))[problem.person].inc(values)


def _log_likelihood(problem: ModelArrays, eta: Any, dispersion: Any, cuts: list[Any], nodes: int) -> Any:
    """Of each person's scores, shape (people, nodes), given predictors of shape (rows, nodes)."""
    from pytensor.graph import graph_replace

    pm = import_pymc()
    inputs = [eta.ravel(), dispersion.repeat(nodes) if dispersion.ndim else dispersion, *cuts]
    # PyMC would take the random variables behind the real inputs for a part of the distribution.
    blanks = [tensor.type() for tensor in inputs]
    with pm.Model(model=None) as apart:
        problem.family.observe("y", problem.y.repeat(nodes), blanks[0], blanks[1], blanks[2:], dims=None)
    rows = graph_replace(
        pm.logp(apart["y"], apart.rvs_to_values[apart["y"]]), dict(zip(blanks, inputs, strict=True))
    )
    return _by_person(problem, rows.reshape((len(problem.y), nodes)))


def _first_guess(problem: ModelArrays, eta: Any, loadings: Any, dispersion: Any) -> tuple[Any, Any]:
    """Each person's posterior mean and covariance, were the scores within the bounds normal."""
    import pytensor.tensor as pt

    family = problem.family
    information = (
        family.usual_information * dispersion**family.information_power * (family.side(problem.y) == 0)
    )
    weighted = loadings * information[:, None]
    precision = _by_person(problem, weighted[:, :, None] * loadings[:, None]) + np.eye(problem.effects)
    covariance = pt.linalg.inv(precision)
    score = _by_person(problem, weighted * (family.linearised(problem.y) - eta)[:, None])
    return (covariance * score[:, None]).sum(axis=-1), covariance


def weighting_term(
    problem: ModelArrays, eta: Any, loadings: list[Any], dispersion: Any, cuts: list[Any]
) -> Any:
    """`eta` lacks the person effects, which are `loadings` times independent standard normals."""
    import pytensor.tensor as pt
    from pytensor.gradient import disconnected_grad

    assert problem.weights is not None
    if not loadings:
        return (problem.weights - 1) @ _log_likelihood(problem, eta, dispersion, cuts, nodes=1)[:, 0]
    by_row = pt.stack(loadings, axis=1)
    z, log_weights = rule(_NODES[problem.effects], problem.effects)
    mean, covariance = _first_guess(problem, eta, by_row, dispersion)
    for _ in range(_ADAPTATIONS + 1):
        root = disconnected_grad(pt.linalg.cholesky(covariance))
        u = disconnected_grad(mean)[:, :, None] + root @ z
        at_nodes = eta[:, None] + (by_row[:, :, None] * u[problem.person]).sum(axis=1)
        terms = _log_likelihood(problem, at_nodes, dispersion, cuts, len(log_weights))
        terms += log_weights - 0.5 * (u * u).sum(axis=1)
        shares = pt.special.softmax(terms, axis=1)[:, None]
        mean = (shares * u).sum(axis=-1)
        deviations = u - mean[:, :, None]
        covariance = (shares * deviations) @ deviations.mT + _KEPT_COVARIANCE * covariance
    log_volume = pt.log(pt.diagonal(root, axis1=1, axis2=2)).sum(axis=1)
    return (problem.weights - 1) @ (pt.logsumexp(terms, axis=1) + log_volume)

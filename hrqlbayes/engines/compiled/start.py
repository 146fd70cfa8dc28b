"""Least-squares starting values."""

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.compiled.arrays import ModelArrays


def whitening(gram: Floats) -> Floats:
    """A matrix B with B' `gram` B near the identity, which exists for a singular `gram` too."""
    diagonal = np.diag(gram)
    ridge = np.diag(np.where(diagonal > 0, 1e-13 * diagonal, 1.0))
    return np.linalg.inv(np.linalg.cholesky(gram + ridge)).T


def starting_values(problem: ModelArrays) -> tuple[Floats, Floats]:
    """Rough shared parameters, and rough person effects of shape (effects, people)."""
    family, layout, n = problem.family, problem.layout, len(problem.y)
    response = family.linearised(problem.y)
    spread = max(float(response.std()), 1e-3 * (family.range if family.link == "identity" else 1.0))
    penalty = np.zeros(problem.width)
    penalty[: sum(problem.groups)] = 100.0
    target, theta = problem.project(response - problem.offset), 3 / spread
    if problem.choices is not None:  # The first step of a logistic regression, which errs toward zero.
        target = target + np.subtract(*problem.choices.tallies()) @ problem.choices.pairs.matrix * 2 / theta
    basis = whitening(problem.gram + np.diag(penalty))
    x = np.zeros(problem.size)
    x[layout.coefficients] = basis @ (basis.T @ target)
    eta = problem.predictor(x[layout.coefficients])

    effects = np.zeros((problem.effects, problem.n_people))
    inflation = n / max(n - problem.width + sum(problem.groups), 1)
    if problem.effects:
        residual, counts = response - eta, np.bincount(problem.person)
        means = np.bincount(problem.person, residual) / counts
        within = np.sum((residual - means[problem.person]) ** 2) / max(n - len(counts), 1)
        between = max(np.mean(means**2 - within / counts), 0.1 * within, (0.05 * spread) ** 2)
        shrinkage = between / (between + within / counts)
        effects[0] = shrinkage * means
        eta = eta + effects[0][problem.person]
        inflation *= n / max(n - shrinkage.sum(), 0.1 * n)
        x[layout.person.start] = np.sqrt(between)
        if problem.time is not None:
            x[layout.person.start + 1] = 0.3 * np.sqrt(between / np.mean(problem.time**2))

    rough = family.start(problem.y, eta)
    x[layout.dispersion.start] = rough[0] - np.log(min(inflation, 10)) / family.information_power
    x[layout.cuts] = rough[1:]
    x[layout.log_theta] = np.log(theta)
    x[layout.scales] = 0.1 * spread
    return x, effects

"""The estimates of an MMRM by ML or REML, in the scores' own units."""

from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.gls.blocks import Repeated
from hrqlbayes.gls.covariance import Scheduled
from hrqlbayes.gls.kenward_roger import small_sample
from hrqlbayes.gls.likelihood import Standardised, maximize


class MMRMEstimates(NamedTuple):
    x: Floats
    """The coefficients, then θ."""
    covariance: Floats
    """Of `x`; NaN without a clear maximum."""
    spread: Floats
    """A root of the coefficients' covariance if θ were known. It sets the units of `sensitivity`."""
    sensitivity: Floats
    log_likelihood: float
    steps: int
    converged: bool


def estimate_mmrm(data: Repeated, structure: Scheduled, *, reml: bool) -> MMRMEstimates:
    standard = Standardised.of(data)
    start = standard.start(structure, len(structure.sd_index))
    at, steps, converged = maximize(standard.data, structure, start, reml=reml)
    width, spread = len(at.coefficients), standard.scale * standard.basis @ at.spread
    x = np.concatenate([standard.coefficients(at.coefficients), structure.rescaled(at.theta, standard.scale)])
    covariance = np.zeros((len(x), len(x)))
    sensitivity: Floats = np.zeros((structure.size, width, width))
    try:
        covariance[-structure.size :, -structure.size :], widened, sensitivity = small_sample(at)
        covariance[: -structure.size, : -structure.size] = spread @ widened @ spread.T
    except np.linalg.LinAlgError:
        covariance[:], converged = np.nan, False
    free = len(data.y) - (width if reml else 0)
    log_likelihood = at.value - free * (np.log(standard.scale) + np.log(2 * np.pi) / 2)
    if reml:
        log_likelihood += np.linalg.slogdet(standard.basis)[1]
    return MMRMEstimates(
        x=x,
        covariance=covariance,
        spread=spread,
        sensitivity=sensitivity,
        log_likelihood=float(log_likelihood),
        steps=steps,
        converged=converged,
    )

"""Draws of the parameters, from which studies are replicated."""

from typing import Any

import numpy as np

from hrqlbayes.results.uncertainty import Uncertainty


def parameter_draws(uncertainty: Uncertainty, n: int, seed: list[int]) -> Any:
    """Joint draws of the parameters: from the posterior, or from the distribution of the estimates."""
    return uncertainty.parameters.map(lambda a: uncertainty.draws(a.T, n, np.random.default_rng(seed)).T)

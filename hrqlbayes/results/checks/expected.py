"""What a model expects of fitted rows: their mean scores, and new scores drawn for them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.definition import Definition
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.regression.definition import Regression
from hrqlbayes.models.score_design import ScoreDesign
from hrqlbayes.results.uncertainty import Uncertainty


def recorded(design: Design) -> Floats:
    """The scores that predictions are held against: never shifted, and censored if the model censors."""
    limit = design.spec.censored_below
    return design.observed if limit is None else np.maximum(design.observed, limit)


def clusters(design: Design) -> Ints | None:
    """The cluster of each fitted row, if the study declares clusters."""
    return design.cluster if isinstance(design, ScoreDesign) and len(design.clusters) else None


def mean_over_rows(
    definition: Definition, uncertainty: Uncertainty, rows: Ints, removed: Floats | None = None
) -> tuple[Floats, Floats]:
    """The population mean over some fitted rows for each set of parameters, and each row's estimate.

    `removed` is as for `Predictor.fitted_mean`.
    """
    sets = len(uncertainty.parameters)
    predictor = definition.predictor(uncertainty.parameters)
    key = predictor.alike(rows)
    if removed is not None:
        key = key * len(removed) + definition.inputs.person[rows]
    _, first, cell, counts = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    total, estimates = np.zeros(sets), np.empty(len(first))
    for block in blocks(len(first), sets // 8):
        means = predictor.fitted_mean(rows[first[block]], removed=removed)
        total += counts[block] @ means
        estimates[block] = uncertainty.estimate(means)
    return total / len(rows), estimates[cell]


def population_mean(
    design: Design, uncertainty: Uncertainty, rows: Ints, removed: Floats | None = None
) -> tuple[Floats, Floats]:
    return mean_over_rows(Regression(design), uncertainty, rows, removed)


def parameter_draws(uncertainty: Uncertainty, n: int, seed: list[int]) -> Any:
    """Joint draws of the parameters: from the posterior, or from the distribution of the estimates."""
    return uncertainty.parameters.map(lambda a: uncertainty.draws(a.T, n, np.random.default_rng(seed)).T)


def new_scores(
    design: Design, draws: Parameters, rows: Ints, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats]]:
    return Regression(design).predictor(draws).simulate(rows, rng)

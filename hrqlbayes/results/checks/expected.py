"""What a model expects of fitted rows: their mean scores, and new scores drawn for them."""

from collections.abc import Iterator

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.score_design import ScoreDesign
from hrqlbayes.results.uncertainty import Uncertainty


def recorded(design: Design) -> Floats:
    """The scores that predictions are held against: never shifted, and censored if the model censors."""
    limit = design.spec.censored_below
    return design.observed if limit is None else np.maximum(design.observed, limit)


def clusters(design: Design) -> Ints | None:
    """The cluster of each fitted row, if the study declares clusters."""
    return design.cluster if isinstance(design, ScoreDesign) and len(design.clusters) else None


def observable_mean(
    design: Design, parameters: Parameters, rows: Ints | slice, eta: Floats, sd: Floats
) -> Floats:
    """The mean recorded score of fitted rows with predictor `eta`, over a normal effect with this SD."""
    if design.spec.censored_below is None:
        return design.family.mean(eta, parameters.cuts, sd)
    return design.family.observable_mean(eta, design.fitted_dispersion(parameters, rows), parameters.cuts, sd)


def population_mean(
    design: Design, uncertainty: Uncertainty, rows: Ints, removed: Floats | None = None
) -> tuple[Floats, Floats]:
    """The population mean over some fitted rows for each set of parameters, and each row's estimate.

    `removed` (people, covariate columns) is what an adjustment of the scores has taken out of each person's
    covariates. It is taken out of the prediction too, and the population's spread takes its place.
    """
    p, problem = uncertainty.parameters, design.additive
    times = np.zeros(len(rows)) if design.time is None else design.time[rows]
    keys = [times, *(part.index[rows] for part in (*problem.parts, problem.dispersion))]
    variance: Floats | float = 0.0
    if removed is not None:
        keys.append(design.person[rows])
        slopes, own = p.beta[:, len(design.leading_terms) :], _person_covariates(design)
        lost = (own.T @ own - (own - removed).T @ (own - removed)) / len(own)
        variance = np.maximum(np.vecdot(slopes @ lost, slopes), 0)
    cell = np.zeros(len(rows), dtype=np.int64)
    for key in keys:
        cell = np.unique(cell * len(rows) + np.unique(key, return_inverse=True)[1], return_inverse=True)[1]
    _, first, counts = np.unique(cell, return_index=True, return_counts=True)

    total, estimates = np.zeros(len(p)), np.empty(len(first))
    for time in np.unique(times):
        cells, sd = np.flatnonzero(times[first] == time), np.sqrt(design.random_sd(p, time) ** 2 + variance)
        for block in blocks(len(cells), len(p) // 8):
            some = rows[first[cells[block]]]
            eta = design.fitted_predictor(p, some, without=["cluster"])
            if removed is not None:
                eta -= removed[design.person[some]] @ slopes.T
            means = observable_mean(design, p, some, eta, sd)
            total += counts[cells[block]] @ means
            estimates[cells[block]] = uncertainty.estimate(means)
    return total / len(rows), estimates[cell]


def _person_covariates(design: Design) -> Floats:
    """Each person's mean covariate columns, less the mean over people."""
    starts = np.flatnonzero(np.diff(design.person, prepend=-1))
    means = np.add.reduceat(design.additive.parts[1].rows(), starts) / np.bincount(design.person)[:, None]
    return means - means.mean(axis=0)


def parameter_draws(uncertainty: Uncertainty, n: int, seed: list[int]) -> Parameters:
    """Joint draws of the parameters: from the posterior, or from the distribution of the estimates."""
    return uncertainty.parameters.map(lambda a: uncertainty.draws(a.T, n, np.random.default_rng(seed)).T)


def new_scores(
    design: Design, draws: Parameters, rows: Ints, rng: np.random.Generator
) -> Iterator[tuple[Ints, Floats]]:
    """Scores of new people, in new clusters, in the places of some fitted rows, which must be in order.

    It yields runs of the rows that never split a person, each with scores of shape (rows, draws).
    """
    person, cluster, n = design.person[rows], clusters(design), len(draws)
    shared = None
    if cluster is not None:
        labels, cluster = np.unique(cluster[rows], return_inverse=True)
        shared = draws.scales["cluster"] * rng.standard_normal((len(labels), n))
    starts = np.unique(np.searchsorted(person, [person[block.start] for block in blocks(len(rows), n)]))
    for run in map(slice, starts, [*starts[1:], len(rows)]):
        some = rows[run]
        eta = design.fitted_predictor(draws, some, without=["cluster"])
        people, index = np.unique(person[run], return_inverse=True)
        z = rng.standard_normal((design.effects, len(people), n))[:, index]
        if design.effects:
            eta += draws.person[:, 0] * z[0]
        if design.time is not None:
            rho = np.clip(draws.person[:, 2], -1, 1)
            eta += design.time[some, None] * draws.person[:, 1] * (rho * z[0] + np.sqrt(1 - rho**2) * z[1])
        if shared is not None and cluster is not None:
            eta += shared[cluster[run]]
        yield some, design.family.draw(rng, eta, design.fitted_dispersion(draws, some), draws.cuts)

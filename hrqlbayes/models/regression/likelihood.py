"""The log-likelihood of a regression by point and by person, a few rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.families.choice import choice_log_density
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.valuation_design import ValuationDesign

#: About how many log-likelihoods a pass holds at once.
_CHUNK = 2**18


def _runs(total: int, sets: int) -> Iterator[slice]:
    step = max(_CHUNK // sets, 32)
    return (slice(start, start + step) for start in range(0, total, step))


def choice_log_odds(design: ValuationDesign, p: Parameters, a: Ints, b: Ints) -> Floats:
    return (design.states.predictor(a, p) - design.states.predictor(b, p)) * np.exp(p.log_theta.T)


def _choices(design: Design, p: Parameters, which: Ints | slice) -> Floats:
    """The log-likelihood of some paired choices, shape (choices, sets)."""
    assert isinstance(design, ValuationDesign) and design.additive.choices is not None
    (a, b), pair = design.pair_levels
    pairs, index = np.unique(pair[which], return_inverse=True)
    sign = np.where(design.additive.choices.chose_a[which], 1, -1)
    return choice_log_density(choice_log_odds(design, p, a[pairs], b[pairs])[index] * sign[:, None])


def by_observation(
    design: Design, p: Parameters, own_predictor: Callable[[slice], Floats]
) -> Iterator[Floats]:
    for rows in _runs(len(design.y), len(p)):
        eta, dispersion = own_predictor(rows), design.fitted_dispersion(p, rows)
        yield design.family.evaluate(design.y[rows], eta.T, dispersion.T, p.cuts).log_density.T
    if (choices := design.additive.choices) is not None:
        yield from (_choices(design, p, which) for which in _runs(len(choices.chose_a), len(p)))


def _of_scores(design: Design, p: Parameters, rows: Ints) -> Floats:
    """The marginal log-likelihood of these rows, for each person who has any of them."""
    from hrqlbayes.engines.compiled.quadrature import person_log_likelihood

    eta, dispersion = design.fitted_predictor(p, rows), design.fitted_dispersion(p, rows)
    loadings = design.loadings(p, rows)[0].T if design.scaled else None
    problem = design.additive.subset(rows)
    return person_log_likelihood(problem, eta.T, dispersion.T, p.cuts, p.person, loadings=loadings).T


def by_person(design: Design, p: Parameters, rows: Bools | None, choices: Bools | None) -> Iterator[Floats]:
    kept = np.arange(len(design.y)) if rows is None else np.flatnonzero(rows)
    chooser, everyone = np.zeros(0, dtype=np.int64), len(design.people)
    if isinstance(design, ValuationDesign) and design.choices is not None:
        chooser, ids = pd.factorize(np.concatenate([design.people, design.choices[design.study.person]]))
        chooser, everyone = chooser[everyone:], len(ids)
        if choices is not None:
            chooser = np.where(choices, chooser, -1)
    person = design.person[kept]
    step = max(4 * _CHUNK * everyone // (len(p) * len(design.y)), 8)
    for first in range(0, everyone, step):
        last = min(first + step, everyone)
        log_lik = np.zeros((last - first, len(p)))
        if len(some := kept[slice(*np.searchsorted(person, [first, last]))]):
            log_lik[np.unique(design.person[some]) - first] = _of_scores(design, p, some)
        if len(which := np.flatnonzero((chooser >= first) & (chooser < last))):
            which = which[np.argsort(chooser[which], kind="stable")]
            who, starts = np.unique(chooser[which], return_index=True)
            log_lik[who - first] += np.add.reduceat(_choices(design, p, which), starts)
        yield log_lik

"""The log-likelihood of a regression by point and by person, a few rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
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


def by_person(design: Design, p: Parameters) -> Iterator[Floats]:
    from hrqlbayes.engines.compiled.quadrature import person_log_likelihood

    problem = design.additive
    chooser, n = np.zeros(0, dtype=np.int64), problem.n_people
    if isinstance(design, ValuationDesign) and design.choices is not None:
        chooser = pd.factorize(np.concatenate([design.people, design.choices[design.study.person]]))[0][n:]

    def with_choices(log_lik: Floats, first: int) -> Floats:
        which = np.flatnonzero((chooser >= first) & (chooser < first + len(log_lik)))
        if len(which):
            own = chooser[which] == first + np.arange(len(log_lik))[:, None]
            return log_lik + own @ _choices(design, p, which)
        return log_lik

    for rows in problem.blocks(max(4 * _CHUNK // len(p), 128)):
        some: Any = np.arange(rows.start, rows.stop)
        eta, dispersion = design.fitted_predictor(p, rows), design.fitted_dispersion(p, rows)
        log_lik = person_log_likelihood(problem.subset(some), eta.T, dispersion.T, p.cuts, p.person)
        yield with_choices(log_lik.T, design.person[rows.start])
    everyone = int(chooser.max(initial=-1)) + 1
    for first in range(n, everyone, 32):
        yield with_choices(np.zeros((min(32, everyone - first), len(p))), first)

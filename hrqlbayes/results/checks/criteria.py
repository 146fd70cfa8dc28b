"""Information criteria of a fit, in passes over a few rows at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_choice
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.criteria import Pointwise, information_criteria, pareto_limit, pointwise
from hrqlbayes.families.choice import choice_log_density
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.base_fit import BaseFit

#: About how many log-likelihoods a pass holds at once, and the most that `with_log_likelihood` hands out.
_CHUNK, MAX_VALUES = 2**18, 250_000_000
_scored: WeakKeyDictionary[BaseFit, dict[str, tuple[Pointwise, float]]] = WeakKeyDictionary()


def _runs(total: int, draws: int) -> Iterator[slice]:
    step = max(_CHUNK // draws, 32)
    return (slice(start, start + step) for start in range(0, total, step))


def _choices(design: Design, p: Parameters, which: Ints | slice) -> Floats:
    """The log-likelihood of some paired choices, shape (choices, draws)."""
    assert isinstance(design, ValuationDesign) and design.additive.choices is not None
    (a, b), pair = design.pair_levels
    pairs, index = np.unique(pair[which], return_inverse=True)
    log_odds = (design.states.predictor(a[pairs], p) - design.states.predictor(b[pairs], p)) * np.exp(
        p.log_theta.T
    )
    return choice_log_density(
        log_odds[index] * np.where(design.additive.choices.chose_a[which], 1, -1)[:, None]
    )


def _by_observation(fit: BaseFit, p: Parameters, effects: Floats | None) -> Iterator[Floats]:
    """Chunks of shape (points, draws): the scores given each person's effects, then the choices."""
    design = fit.design
    for rows in _runs(len(design.y), len(p)):
        eta, dispersion = fit.predictor(rows, p, effects), design.fitted_dispersion(p, rows)
        yield design.family.evaluate(design.y[rows], eta.T, dispersion.T, p.cuts).log_density.T
    if (choices := design.additive.choices) is not None:
        yield from (_choices(design, p, which) for which in _runs(len(choices.chose_a), len(p)))


def _by_person(fit: BaseFit, p: Parameters, effects: Floats | None) -> Iterator[Floats]:
    """Chunks of shape (people, draws), the effects integrated out. Those who only made choices come last."""
    from hrqlbayes.engines.compiled.quadrature import person_log_likelihood

    design, problem = fit.design, fit.design.additive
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


def _plug_in(fit: BaseFit) -> tuple[Parameters, Floats | None]:
    """The posterior means of the parameters as a WinBUGS model has them: 1 / σ², φ and θ, not their logs."""
    p = fit.parameters
    means = p.map(lambda array: array.mean(axis=0, keepdims=True))
    means = replace(means, log_theta=np.log(np.exp(p.log_theta).mean(axis=0, keepdims=True)))
    if p.dispersion.shape[1] == 1:
        power = fit.design.family.information_power
        means = replace(means, dispersion=np.log(np.exp(power * p.dispersion).mean(keepdims=True)) / power)
    return means, None if fit.effects is None else fit.effects.mean(axis=0, keepdims=True, dtype=np.float64)


def scored_points(fit: BaseFit, unit: str) -> tuple[Pointwise, float]:
    """The pointwise values of an MCMC fit and the log-likelihood at the plug-in, worked out once."""
    known = _scored.setdefault(fit, {})
    if unit not in known:
        chunks = _by_person if unit == "person" else _by_observation
        with one_blas_thread():
            points = Pointwise.concatenate(map(pointwise, chunks(fit, fit.parameters, fit.effects)))
            known[unit] = points, sum(float(chunk.sum()) for chunk in chunks(fit, *_plug_in(fit)))
    return known[unit]


def high_pareto_k(fit: BaseFit, unit: str) -> tuple[int, str]:
    """How many points have too high a Pareto k, and a sentence that says so, or ""."""
    shapes, limit = scored_points(fit, unit)[0].pareto_k, pareto_limit(len(fit.parameters))
    high = int(np.sum(shapes > limit))
    by_person = 'unit="person" or ' if unit != "person" and fit.design.effects else ""
    sentence = (
        f"Pareto k is above {limit:.2g} for {high:,} of "
        f"{count(len(shapes), unit, 'people' if unit == 'person' else None)}, so LOO and WAIC may be "
        f"too low. Use {by_person}cross_validate()."
    )
    return high, sentence if high else ""


def criteria(fit: BaseFit, *, unit: str = "observation") -> pd.Series:
    """Information criteria, on the deviance scale: lower is better.

    For MCMC: `DIC`, `pD`, `mean_deviance`, `WAIC`, `p_WAIC` and `LOO`. For maximum likelihood: `logLik`,
    `AIC`, `BIC` and `pseudo_R2`. None measures how well an unvalued state is predicted: cross-validate.
    Use `compare` to set fits side by side: it knows which can be compared.

    Parameters
    ----------
    unit
        For MCMC: "observation" scores each answer given the person's effects, and "person" scores all of a
        person's answers with the effects integrated out. Maximum likelihood always integrates them out.
    """
    check_choice("unit", unit, "observation", "person")
    if fit.method == "GEE":
        raise ModelError("A GEE has no likelihood, so it has no criteria. Use errors() or cross_validate().")
    if fit.method == "ML":
        return with_notes(fit.likelihood_criteria(), fit.caveats)  # type: ignore[attr-defined]
    figures = pd.Series(information_criteria(*scored_points(fit, unit))).drop("p_LOO")
    return with_notes(figures, [*filter(None, [high_pareto_k(fit, unit)[1]]), *fit.caveats])


def with_log_likelihood(fit: BaseFit) -> Any:
    """A copy of `idata` with a `log_likelihood` group, for ArviZ's `loo` and `compare`.

    `y` holds each score's log-likelihood given the person's effects; a hybrid model has `choice` too.
    """
    if fit.method != "MCMC":
        raise ModelError(f"A fit by {fit.method} has no draws. Use sample().")
    choices, n = fit.design.additive.choices, len(fit.design.y)
    shape = (len(fit.parameters), n + (0 if choices is None else len(choices.chose_a)))
    if shape[0] * shape[1] > MAX_VALUES:
        raise ModelError(
            f"The log-likelihood would hold {shape[0] * shape[1]:,} numbers; the limit is {MAX_VALUES:,}. "
            "Use criteria(), which needs little memory."
        )
    import xarray as xr

    values, start = np.empty(shape), 0
    for chunk in _by_observation(fit, fit.parameters, fit.effects):
        values[:, start : start + len(chunk)] = chunk.T
        start += len(chunk)
    tree, by = fit.idata.copy(), ("chain", "draw")
    steps: dict[str, Any] = {name: tree["posterior"][name].values for name in by}
    by_chain = values.reshape(len(steps["chain"]), len(steps["draw"]), -1)
    arrays = {"y": ((*by, "row"), by_chain[..., :n])}
    if choices is not None:
        arrays["choice"] = ((*by, "choice_row"), by_chain[..., n:])
    tree["log_likelihood"] = xr.DataTree(xr.Dataset(arrays, steps | {"row": fit.design.rows}))
    return tree

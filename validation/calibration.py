"""Simulation-based calibration: a truth drawn from the prior has a uniform rank among its posterior draws."""

import warnings
import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import stats
from scipy.special import eval_legendre

from hrqlbayes._types import Floats
from hrqlbayes.errors import ConvergenceWarning, DataError
from hrqlbayes.native.libraries import import_pymc
from validation.cases import CASES, Case
from validation.generative import Generative, Values

#: One draw in this many is ranked: 200 of 4,000, which is half the least ESS that passes as converged.
THIN = 20
_UNVALUED = np.array([[3, 3, 3, 3, 3]])
_BATCH = 100


class DataSet(NamedTuple):
    truth: Values
    y: Floats
    chose_a: Any
    seed: int


def _template(case: Case) -> Any:
    """The model on arbitrary scores. Its prior depends on the layout and on the occupied bounds alone."""
    y, chose_a = case.layout.arbitrary_answers(case.bounds)
    if case.ordered:
        y[:2] = case.bounds
    return replace(case, mistake={}).model(y, chose_a)


def _is_read(case: Case, y: Floats, chose_a: Any) -> bool:
    """The reader refuses choices that favour the worse level. Like `usable`, that looks at the data alone."""
    try:
        if len(chose_a) and not case.unbounded:
            case.layout.read(y, chose_a, case.bounds)
    except DataError:
        return False
    return True


def _data_sets(model: Any, generative: Generative, rng: np.random.Generator) -> Iterator[DataSet]:
    graph = model.to_pymc()
    variables = [*graph.free_RVs, *graph.deterministics]
    while True:
        drawn = import_pymc().draw(variables, _BATCH, random_seed=rng, mode="FAST_COMPILE")
        values = {variable.name: array for variable, array in zip(variables, drawn, strict=True)}
        for k, (y, chose_a) in enumerate(zip(*generative.simulate(values, rng), strict=True)):
            if generative.usable(y) and _is_read(generative.case, y, chose_a):
                truth = {name: array[k : k + 1] for name, array in values.items()}
                yield DataSet(truth, y, chose_a, int(rng.integers(2**31)))


def _quantities(generative: Generative, names: pd.Index, v: Values, data: DataSet) -> Values:
    found = dict(zip(generative.terms, v["beta"].T, strict=True))
    slopes = [name for name in names if name.startswith("log_")]
    found |= dict(zip(slopes, v["dispersion"].T if slopes else [], strict=True))
    found |= {name: v[name] for name in names if name not in found}
    found |= {name: array[:, 0] for name, array in v.items() if name.endswith("_effect")}
    return found | {"log-likelihood": generative.log_likelihood(v, data.y, data.chose_a)}


def _ranks(generative: Generative, data: DataSet) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fit = generative.case.model(data.y, data.chose_a).sample(seed=data.seed, cores=1, progress=False)
    rng, checks = np.random.default_rng([data.seed, 1]), fit.diagnostics()
    posterior = {
        name: array.values.reshape(-1, *array.shape[2:])[::THIN]
        for name, array in fit.idata["posterior"].items()
    }
    draws = _quantities(generative, checks.table.index, posterior, data)
    truth = _quantities(generative, checks.table.index, data.truth, data)
    if "state_effect" in posterior:
        own = data.truth["sd_state"] * rng.normal()
        truth["unvalued state"] = generative.state_predictor(data.truth, _UNVALUED)[0] + own
        draws["unvalued state"] = fit.definition.design.states.predictor(_UNVALUED, fit.parameters)[0, ::THIN]
    # A random fraction turns a uniform rank into an exactly uniform number between 0 and 1.
    ranks = {name: (np.sum(own < truth[name]) + rng.random()) / (len(own) + 1) for name, own in draws.items()}
    return ranks | {"retried": len(fit.attempts) > 1, "converged": checks.converged}


def calibrate(name: str, data_sets: int, jobs: int = 1) -> pd.DataFrame:
    """A row for each data set: each quantity's rank from 0 to 1, `retried` and `converged`."""
    model = _template(CASES[name])
    generative = Generative(CASES[name], model.definition.design)
    source = _data_sets(model, generative, np.random.default_rng(zlib.crc32(name.encode())))
    tasks = [delayed(_ranks)(generative, data) for data in islice(source, data_sets)]
    return pd.DataFrame(Parallel(jobs)(tasks))


def uniformity(ranks: pd.DataFrame) -> pd.Series:
    """By quantity, the p-value of Neyman's smooth test: of location, spread, skewness and tails."""
    u, degrees = ranks.select_dtypes(float), range(1, 5)
    means = [np.sqrt(2 * k + 1) * eval_legendre(k, 2 * u.to_numpy() - 1).mean(axis=0) for k in degrees]
    return pd.Series(stats.chi2.sf(len(u) * np.square(means).sum(axis=0), len(degrees)), u.columns)


def summarise(ranks: pd.DataFrame) -> dict[str, Any]:
    """`p` is the smallest p-value times the number of quantities. Fits that did not converge count too."""
    p, u = uniformity(ranks), ranks.select_dtypes(float).to_numpy()
    return {
        "data sets": len(ranks),
        "quantities": len(p),
        "least uniform": p.idxmin(),
        "p": min(1.0, p.min() * len(p)),
        "in 95% interval": np.mean(np.abs(u - 0.5) < 0.475),
        "retried": ranks["retried"].mean(),
        "not converged": 1 - ranks["converged"].mean(),
    }

"""The workers of `cases.valuation_models`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.runner import Run
from benchmarks.studies import DIMENSIONS, REFERENCE_DATA, STUDIES
from benchmarks.worker import timed

_NAMES = (*(f"weight_{name}" for name in DIMENSIONS["EQ-5D-5L"]), "L2", "L3", "L4")


def ours(name: str, path: str, model: dict[str, Any], seeds: list[int], **lengths: int) -> Iterator[Run]:
    import hrqlbayes as hb

    choices: Path = REFERENCE_DATA / str(STUDIES[name].source) / "choices.csv"
    study = hb.read_valuations(path, instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices)
    built = hb.linear_regression(study, **model)
    built.sample(draws=10, tune=10, chains=1, seed=0, progress=False)
    for seed in seeds:
        fit, seconds = timed(built.sample, seed=seed, progress=False, **lengths)
        table = fit.summary()
        yield {
            "seconds": seconds,
            "bulk": table["ess_bulk"].min(),
            "tail": table["ess_tail"].min(),
            "converged": fit.diagnostics().converged,
            "mean": table["estimate"].to_dict(),
            "sd": table["sd"].to_dict(),
        }


def _graph(frame: pd.DataFrame, form: str) -> Any:
    """Shared levels with a random scale, censored at -1, under our default priors.

    It has orthonormal columns, one loss for each distinct state, and the normal CDF on censored rows only.
    """
    import pymc as pm

    index, states = pd.factorize(frame["state"], sort=True)
    levels = np.array([[int(digit) - 1 for digit in str(state)] for state in states])
    (person, people), y = pd.factorize(frame["respondent"]), frame["value"].to_numpy()
    even = levels[index] / 4
    seen, below = np.flatnonzero(y > -1), np.flatnonzero(y <= -1)
    with pm.Model() as model:
        weights = np.linalg.inv(np.linalg.cholesky(np.cov(even.T, bias=True)).T) @ pm.Normal(
            "effects", shape=5
        )
        between = pm.Normal("between", [0.25, 0.5, 0.75], 0.5)
        for k, name in enumerate(_NAMES):
            pm.Deterministic(name, weights[k] if k < 5 else between[k - 5])
        intercept = pm.Deterministic("Intercept", pm.Normal("average", 0, 1.5) + even.mean(axis=0) @ weights)
        loss = pm.math.concatenate([[0.0], between, [1.0]])[levels] @ weights
        sd, sigma = pm.HalfNormal("sd_respondent", 1), pm.HalfNormal("sigma", 1)
        if form == "centred":
            scale = pm.Normal("scale", 1, sd, shape=len(people))
        else:
            scale = 1 + sd * pm.Normal("z", shape=len(people))
        pm.Normal("y", intercept - loss[index[seen]] * scale[person[seen]], sigma, observed=y[seen])
        latent = pm.Normal.dist(intercept - loss[index[below]] * scale[person[below]], sigma)
        pm.Potential("censored", pm.logcdf(latent, -1.0))
    return model


def with_pymc(name: str, path: str, seeds: list[int], **options: int) -> Iterator[Run]:
    """In the form that gives more ESS per second at the first seed. Only the sampling is timed."""
    import nutpie

    from benchmarks.pymc_models import FORMS
    from benchmarks.with_pymc import describe, draw

    def run(compiled: Any, seed: int) -> Run:
        trace, seconds = draw(compiled, seed, **options)
        return {"seconds": seconds, **describe(trace, (*_NAMES, "Intercept", "sigma", "sd_respondent"))}

    frame = pd.read_csv(path)
    compiled = {form: nutpie.compile_pymc_model(_graph(frame, form)) for form in FORMS}
    first = {form: run(compiled[form], seeds[0]) for form in FORMS}
    form = max(FORMS, key=lambda form: min(first[form]["bulk"], first[form]["tail"]) / first[form]["seconds"])
    for seed in seeds:
        yield {"form": form, **(first[form] if seed == seeds[0] else run(compiled[form], seed))}

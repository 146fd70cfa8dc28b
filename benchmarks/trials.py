"""Trials: the MMRM, robust answers and reference-based drop-out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import hrqlbayes as hb
from benchmarks.runner import Run
from benchmarks.studies import REFERENCE_DATA
from benchmarks.worker import timed

#: The folder; the columns of the visit, the arm and the score; the top of the scale; the rows.
_REAL = {
    "antidepressant": ("antidepressant", "week", "arm", "hamd", 52, "week >= 0"),
    "breast-cancer-9": ("breast-cancer", "time", "group", "qol", 100, "time <= 8 and repeat_row == 0"),
    "breast-cancer-17": ("breast-cancer", "time", "group", "qol", 100, "time <= 16 and repeat_row == 0"),
    "breast-cancer-60": ("breast-cancer", "time", "group", "qol", 100, "repeat_row == 0"),
}
_COVARIATES = {
    "breast-cancer-60": "time * arm",
    "irregular": "age + sex + time * arm",
    "large": "age + sex + C(time) * arm",
}
_ASSUMPTIONS = ("at_random", "jump_to_reference", "copy_reference", "copy_increments")


def write(name: str, path: str, quick: bool) -> None:
    """A plain table with scores on 0-1, whose reference arm is the first in the alphabet."""
    if name in _REAL:
        folder, time, arm, score, top, rows = _REAL[name]
        table = pd.read_csv(REFERENCE_DATA / folder / "scores.csv").query(rows)[["id", time, arm, score]]
        table = table.set_axis(["subject", "time", "arm", "score"], axis=1).replace({"placebo": "a-placebo"})
        table["score"] /= top
    else:
        people = 50_000 if name == "large" and not quick else 300
        table = hb.simulate_scores(people=people, dropout=0.0 if name == "irregular" else 0.1, seed=1).frame
        if name == "irregular":
            table["time"] = table["time"] * np.random.default_rng(1).uniform(0.7, 1.3, len(table))
    table["base"] = table["subject"].map(table.query("time == 0").set_index("subject")["score"])
    table.to_csv(path, index=False)


def _read(path: str) -> Any:
    return hb.read_scores(path, arm="arm", reference={"arm": pd.read_csv(path)["arm"].min()})


def _reml(study: Any) -> Any:
    covariates = "base * C(time) + C(time) * arm"
    return hb.linear_regression(study, covariates=covariates, covariance="unstructured").maximize(reml=True)


def reml(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    """The time includes building the model from its formula, as the peer's does."""
    study = _read(path)
    _reml(study)
    for _ in seeds:
        fit, seconds = timed(_reml, study)
        yield {"seconds": seconds, "converged": fit.diagnostics().converged}


def _assumptions(study: Any) -> None:
    fit = _reml(study)
    for assumption in _ASSUMPTIONS:
        fit.contrast("arm", by="time", after_dropout=assumption)


def dropout(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    study = _read(path)
    _assumptions(study)
    for _ in seeds:
        yield {"seconds": timed(_assumptions, study)[1]}


def means(name: str, path: str, seeds: list[int], family: str, method: str = "sample") -> Iterator[Run]:
    """A new fit's first `adjusted_means()`; `fitting` is the time of that fit."""
    factory = getattr(hb, f"{family}_regression")
    factory(hb.load_example("trial")).sample(seed=0, progress=False).adjusted_means()
    model = factory(_read(path), covariates=_COVARIATES.get(name))
    for seed in seeds:
        fit, fitting = (
            timed(model.sample, seed=seed, progress=False) if method == "sample" else timed(model.maximize)
        )
        yield {"seconds": timed(fit.adjusted_means)[1], "fitting": fitting}


def posterior(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    model = hb.linear_regression(_read(path), covariance="unstructured")
    model.sample(seed=0, progress=False)
    for seed in seeds:
        fit, seconds = timed(model.sample, seed=seed, progress=False, **lengths)
        least = fit.summary()[["ess_bulk", "ess_tail"]].min()
        yield {
            "seconds": seconds,
            "bulk": least["ess_bulk"],
            "tail": least["ess_tail"],
            "converged": fit.diagnostics().converged,
        }


def pymc_posterior(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    """The same likelihood in PyMC: cell means, LKJ(1), and one Cholesky factor a pattern of visits."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    from benchmarks.with_pymc import describe, draw

    table = pd.read_csv(path)
    wide = table.pivot(index=["arm", "subject"], columns="time", values="score").dropna(how="all")
    arm, arms = pd.factorize(wide.index.get_level_values("arm"))
    y = wide.to_numpy()
    distinct, pattern = np.unique(~np.isnan(y), axis=0, return_inverse=True)
    with pm.Model() as model:
        cells = pm.Normal("cells", 0.5, 0.75, shape=(len(arms), y.shape[1]))
        sd = pm.HalfNormal.dist(0.5, shape=y.shape[1])
        root, correlation, sds = pm.LKJCholeskyCov("root", n=y.shape[1], eta=1, sd_dist=sd)
        pm.Deterministic("spreads", pt.concatenate([sds, correlation[np.tril_indices(y.shape[1], -1)]]))
        for number, seen in enumerate(distinct):
            rows, visits = np.flatnonzero(pattern == number), np.flatnonzero(seen)
            monotone = visits[-1] == len(visits) - 1
            own = root[visits][:, visits] if monotone else pt.linalg.cholesky(root[visits] @ root[visits].T)
            pm.MvNormal(
                f"y{number}", mu=cells[arm[rows]][:, visits], chol=own, observed=y[np.ix_(rows, visits)]
            )
    compiled = nutpie.compile_pymc_model(model)
    for seed in seeds:
        trace, seconds = draw(compiled, seed, **lengths)
        found = describe(trace, ["cells", "spreads"])
        yield {"seconds": seconds, "bulk": found["bulk"], "tail": found["tail"]}

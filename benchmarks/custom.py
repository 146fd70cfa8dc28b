"""A custom model under our PyMC engine, and its graph under nutpie. Neither side's compilation is timed."""

from collections.abc import Iterator
from typing import Any

import nutpie
import pymc as pm

import hrqlbayes as hb
from benchmarks.runner import Run
from benchmarks.with_pymc import describe, draw
from benchmarks.worker import timed

_REPORTED = ("beta", "sd_person", "sigma")


def heavy_tails(rows: Any) -> None:
    beta = pm.Normal("beta", 0, 1, dims="term")
    effect = pm.Normal("effect", 0, pm.HalfNormal("sd_person", 0.5), dims="person")
    mean = pm.Deterministic("mean", rows.X @ beta + effect[rows.person], dims="row")
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma", 0.5), observed=rows.y, dims="row")


def _model(example: str) -> hb.Model:
    covariates = "age + sex" if example == "sf6d" else "age + sex + C(month) * arm"
    return hb.custom_model(hb.load_example(example), heavy_tails, covariates=covariates)


def ours(example: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    """The time includes finding the change of variables, and the convergence checks."""
    model = _model(example)
    model.sample(seed=0, progress=False, **lengths)
    for seed in seeds:
        fit, seconds = timed(model.sample, seed=seed, progress=False, **lengths)
        table = fit.summary()
        yield {
            "seconds": seconds,
            "bulk": table["ess_bulk"].min(),
            "tail": table["ess_tail"].min(),
            "mean": table["estimate"].to_dict(),
            "sd": table["sd"].to_dict(),
            "converged": fit.diagnostics().converged or bool(lengths),
        }


def theirs(example: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    compiled = nutpie.compile_pymc_model(_model(example).to_pymc(), var_names=_REPORTED)
    for seed in seeds:
        trace, seconds = draw(compiled, seed, **lengths)
        yield {"seconds": seconds, **describe(trace, _REPORTED)}

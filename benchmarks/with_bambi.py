"""Bambi as it comes: its own priors and non-centred form, sampled by nutpie."""

from collections.abc import Iterator
from typing import Any

import bambi
import nutpie
import pandas as pd

from benchmarks.pymc_models import levels
from benchmarks.runner import CORES, Run
from benchmarks.studies import STUDIES
from benchmarks.with_pymc import describe, draw


def _model(name: str, path: str) -> Any:
    study, frame = STUDIES[name], pd.read_csv(path)
    factors = levels(study, frame["state"]).astype(str)
    formula = f"value ~ {' + '.join(factors)} + (1 | respondent)"
    family = "beta" if study.family == "beta" else "gaussian"
    return bambi.Model(formula, frame[["respondent", "value"]].join(factors), family=family)


def _describe(trace: Any) -> Run:
    """Over what has one value or one a level: the rows of our summary."""
    posterior = trace["posterior"].to_dataset()
    return describe(trace, [name for name, array in posterior.items() if array[0, 0].size < 10])


def sample(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    model = _model(name, path)
    model.build()
    graph = model.backend.model
    # Storing a mean for every row and draw would slow it.
    compiled = nutpie.compile_pymc_model(graph, var_names=[variable.name for variable in graph.free_RVs])
    for seed in seeds:
        trace, seconds = draw(compiled, seed, **lengths)
        yield {"seconds": seconds, **_describe(trace)}


def from_import(name: str, path: str, seed: int, **lengths: int) -> Iterator[Run]:
    options = {"chains": 4, "cores": CORES, "random_seed": seed, "progressbar": False}
    yield _describe(_model(name, path).fit(inference_method="nutpie", **options, **lengths))

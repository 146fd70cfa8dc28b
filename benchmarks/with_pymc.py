"""PyMC with nutpie. Only `nutpie.sample` is timed: neither compilation nor diagnostics."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import nutpie
import pandas as pd
from arviz_stats.base import array_stats

from benchmarks.pymc_models import FORMS, REPORTED, build, state_columns
from benchmarks.runner import CORES, Run
from benchmarks.studies import STUDIES
from benchmarks.worker import timed

_PILOT_PEOPLE = 150


def _ess(draws: Any, method: str) -> float:
    options = {"prob": (0.05, 0.95)} if method == "tail" else {}
    return float(np.min(array_stats.ess(draws, chain_axis=0, draw_axis=1, method=method, **options)))


def describe(trace: Any, names: Iterable[str] = REPORTED) -> Run:
    posterior = trace["posterior"]
    arrays = {name: posterior[name].values for name in names if name in posterior}
    means = {name: array.mean() for name, array in arrays.items() if array.ndim == 2}
    if "beta" in arrays:
        means |= dict(zip(posterior["term"].values.tolist(), arrays["beta"].mean(axis=(0, 1)), strict=True))
    return {
        **{method: min(_ess(array, method) for array in arrays.values()) for method in ("bulk", "tail")},
        "mean": means,
        "divergences": int(trace["sample_stats"]["diverging"].sum()),
    }


def draw(compiled: Any, seed: int, chains: int = 4, **lengths: int) -> tuple[Any, float]:
    return timed(
        nutpie.sample,
        compiled,
        chains=chains,
        cores=CORES,
        seed=seed,
        progress_bar=False,
        save_warmup=False,
        **lengths,
    )


def _run(compiled: Any, seed: int, **options: int) -> Run:
    trace, seconds = draw(compiled, seed, **options)
    return {"seconds": seconds, **describe(trace)}


def sample(name: str, path: str, seeds: list[int], pilot: bool, **options: int) -> Iterator[Run]:
    """The form with more ESS per second at the first seed: on all the data or, with `pilot`, on a part."""
    study, frame = STUDIES[name], pd.read_csv(path)
    people = frame[study.person].drop_duplicates()
    some = frame[frame[study.person].isin(people.sample(_PILOT_PEOPLE, random_state=1))] if pilot else frame
    compiled = {form: nutpie.compile_pymc_model(build(study, some, form)) for form in FORMS}
    first = {form: _run(compiled[form], seeds[0], **options) for form in FORMS}
    form = max(FORMS, key=lambda form: first[form]["bulk"] / first[form]["seconds"])
    best = nutpie.compile_pymc_model(build(study, frame, form)) if pilot else compiled[form]
    for seed in seeds:
        yield {"form": form, **(_run(best, seed, **options) if pilot or seed != seeds[0] else first[form])}


def from_import(name: str, path: str, form: str, seed: int, **lengths: int) -> Iterator[Run]:
    model = build(STUDIES[name], pd.read_csv(path), form)
    yield _run(nutpie.compile_pymc_model(model), seed, **lengths)


def leave_out(name: str, path: str, form: str, folds: int | None, **lengths: int) -> Iterator[Run]:
    """One run for each fold that is timed, with its seconds scaled to all the states.

    An untimed fold finds how many draws give an ESS of 400. A fold that then falls short is not run again.
    """
    study, frame = STUDIES[name], pd.read_csv(path)
    index, states = pd.factorize(frame["state"], sort=True)
    model = build(study, frame, form, swappable=True)
    compiled, columns = nutpie.compile_pymc_model(model), state_columns(study, states).to_numpy()
    nodes, weights = np.polynomial.hermite_e.hermegauss(15)

    def fold(state: int, **options: int) -> Run:
        data = {key: model[key].get_value()[index != state] for key in ("index", "person", "value")}
        trace, seconds = draw(compiled.with_data(**data), state + 1, chains=2, **options)
        posterior = trace["posterior"]
        eta = posterior["Intercept"].values + posterior["beta"].values @ columns[state]
        eta = eta[..., None] + posterior["sd_respondent"].values[..., None] * nodes
        mean = 1 / (1 + np.exp(-eta)) @ weights / weights.sum()
        return {"seconds": seconds * len(states), "bulk": _ess(mean, "bulk"), "tail": _ess(mean, "tail")}

    lengths = lengths or {"draws": int(1000 * 400 / fold(0, draws=1000)["bulk"]) + 1}
    for state in np.linspace(0, len(states) - 1, folds or len(states)).round().astype(int):
        yield fold(int(state), **lengths)

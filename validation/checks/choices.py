"""Choice models: simulation-based calibration, and the coverage and bias of their default value sets."""

import warnings
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hrqlbayes as hb
from hrqlbayes.native.libraries import import_pymc
from validation.calibration import summarise

_SMALL = hb.Instrument("small", {"A": 3, "B": 3})
_TIMED = {"durations": (1, 4, 10), "options": 3, "dead": 0.2}
_THIN, _LEVEL, _LEAST_COVERAGE = 10, 0.05, 0.9


class Case(NamedTuple):
    design: dict[str, Any]
    model: dict[str, Any]
    mistake: dict[str, Any] | None = None
    """Options that the fit gets and the truth does not. The check must notice."""


CASES = {
    "conditional": Case({}, {"random_effects": False}),
    "mixed": Case({}, {}),
    "correlated": Case({}, {"random_effects": "correlated"}),
    "monotone, triplets, dead": Case({"options": 3, "dead": 0.2}, {"monotone": True, "left_constant": True}),
    "shared levels": Case({}, {"shared_levels": True}),
    "discounting": Case(_TIMED, {"left_constant": True}),
    "power, conditional": Case(_TIMED, {"time_preference": "power", "random_effects": False}),
    "a wrong prior": Case({}, {}, {"priors": {"sd_A2": {"dist": "HalfNormal", "sigma": 0.7}}}),
}


def _from_the_prior(name: str) -> Iterator[tuple[Any, pd.Series]]:
    """Models on data from their PyMC graph, with the truth.

    Data that the reader or the model refuses are passed over. That depends on the data alone, so the ranks
    stay uniform.
    """
    case, rng = CASES[name], np.random.default_rng(zlib.crc32(name.encode()))
    study = hb.simulate_choices(
        _SMALL, people=64, tasks_per_person=8, tasks=64, scale=0.8, seed=1, **case.design
    )
    template = hb.choice_model(study, **case.model)
    graph, frame = template.to_pymc(), study.frame
    variables = [*graph.free_RVs, graph["choice"]]
    while True:
        drawn = import_pymc().draw(variables, 200, random_seed=rng, mode="FAST_COMPILE")
        values = {variable.name: array for variable, array in zip(variables, drawn, strict=True)}
        truths = template.definition.reported(template.definition.from_variables(values, 0)[0])
        for chosen, truth in zip(values["choice"], truths, strict=True):
            try:
                data = hb.read_choices(frame.assign(choice=np.array(list("ABC"))[chosen]), instrument=_SMALL)
                model = hb.choice_model(data, **case.model, **case.mistake or {})
            except hb.DataError:
                continue
            yield model, pd.Series(truth, template.definition.names)


def _ranks(model: Any, truth: pd.Series, seed: int) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        fit = model.sample(seed=seed, chains=1, draws=390, progress=False)
    draws = fit.chain_draws()[0, ::_THIN]
    ranks = ((draws < truth.to_numpy()).sum(axis=0) + np.random.default_rng(seed).random(len(truth))) / (
        len(draws) + 1
    )
    return {**dict(zip(truth.index, ranks, strict=True)), "divergent": bool(fit.diagnostics().divergences)}


def calibration(data_sets: int, jobs: int, names: tuple[str, ...] = tuple(CASES)) -> pd.DataFrame:
    """Each fit is one short chain, too short to be retried, so this is the first attempt's calibration."""
    rows = {}
    for name in names:
        fits = enumerate(islice(_from_the_prior(name), data_sets))
        ranks = pd.DataFrame(
            Parallel(jobs)(delayed(_ranks)(model, truth, seed) for seed, (model, truth) in fits)
        )
        row = summarise(ranks.assign(retried=False, converged=True))
        del row["retried"], row["not converged"]
        fails = (row["p"] < _LEVEL / len(CASES)) != bool(CASES[name].mistake)
        rows[name] = row | {"with divergences": ranks["divergent"].mean(), "fails": fails}
    return pd.DataFrame.from_dict(rows, orient="index")


#: Tastes vary by half their mean and are correlated, which the default model does not assume.
_TASTES = {"people": 300, "tasks_per_person": 12, "variation": 0.5, "correlation": 0.3}
_DURATIONS = {"durations": (1, 4, 7, 10), "discount_rate": 0.1, "sd_log_scale": 0.3}
SCENARIOS = ("worst state given", "mapping", "durations")
_STATES = ["21111", "11112", "22222", "32123", "33333"]


def _study(scenario: str, seed: int) -> tuple[Any, pd.Series, dict[str, Any]]:
    extra: dict[str, Any] = _DURATIONS if scenario == "durations" else {}
    study = hb.simulate_choices(**_TASTES, **extra, seed=seed)  # type: ignore[arg-type]
    truth = study.truth.means()
    if scenario != "mapping":
        return study, truth, {} if scenario == "durations" else {"anchor": truth["33333"]}
    # Other people value ten states, and differ in how much they give up.
    rng = np.random.default_rng([seed, 1])
    valued = truth.iloc[np.linspace(1, len(truth) - 1, 10).astype(int)]
    values = 1 - np.outer(rng.normal(1, 0.4, 150), 1 - valued) + rng.normal(0, 0.25, (150, 10))
    rows = pd.DataFrame(
        {"respondent": np.repeat(range(150), 10), "state": [*valued.index] * 150, "value": values.ravel()}
    )
    return hb.read_valuations(rows, instrument=study.instrument, bounds=(-5, 5), choices=study), truth, {}


def _replicate(scenario: str, seed: int) -> pd.DataFrame:
    study, truth, options = _study(scenario, seed)
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        fits = {
            "mixed": hb.choice_model(study, **options).sample(seed=seed, chains=1, draws=390, progress=False),
            "conditional": hb.choice_model(study, random_effects=False, **options).maximize(),
        }
    tables = {}
    for name, fit in fits.items():
        table = fit.value_set().table
        covered = (table["lower"] <= truth) & (truth <= table["upper"])
        own = pd.DataFrame({"error": table["estimate"] - truth, "sd": table["sd"], "covered": 1.0 * covered})
        own = own[own["sd"] > 1e-9]
        tables[name] = pd.concat([own[own.index.isin(_STATES)], own.mean().to_frame("all states").T])
    return pd.concat(tables, names=["model", "state"])


def coverage(data_sets: int, jobs: int, names: tuple[str, ...] = SCENARIOS) -> pd.DataFrame:
    """A conditional logit whose bias exceeds half its SD is reported, and not held to the coverage."""
    tables = {}
    for name in names:
        rows = pd.concat(Parallel(jobs)(delayed(_replicate)(name, seed) for seed in range(data_sets)))
        by_state = rows.groupby(["model", "state"], sort=False)
        tables[name] = by_state.mean().rename(columns={"error": "bias", "covered": "coverage"})
    table = pd.concat(tables, names=["scenario"])
    excused = (table.index.get_level_values("model") == "conditional") & (
        table["bias"].abs() > table["sd"] / 2
    )
    margin = 2.5 * np.sqrt(_LEAST_COVERAGE * (1 - _LEAST_COVERAGE) / data_sets)
    return table.assign(fails=~excused & (table["coverage"] < _LEAST_COVERAGE - margin))


CHECKS = {"choices-calibration": calibration, "choices-coverage": coverage}

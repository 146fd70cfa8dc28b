"""How often a model's own 95% intervals hold the truth where that model is true, with default priors."""

import warnings
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hrqlbayes as hb
from hrqlbayes.errors import ConvergenceWarning


class Scenario(NamedTuple):
    """A trial, or a valuation study if the `simulation` names an instrument."""

    simulation: dict[str, Any]
    methods: tuple[str, ...]
    options: dict[str, Any]
    #: A method that is known to be biased here. It is reported, not judged.
    biased: str | None = None


_TRIAL = {
    "people": 150,
    "times": (0, 3, 6, 12),
    "bounds": (-0.594, 1),
    "utility": True,
    "intercept": 1.2,
    "time_effect": (0.1, 0.1, 0),
    "arm_effect": (0.25, 0.35, 0.3),
    "dropout": 0.12,
}
_STUDY = {"instrument": "EQ-5D-3L", "people": 80, "states_per_person": 8, "states": 40}
_CENSORED = {"family": "linear", "bounds": (-1, 3), "censored_below": -1, "sigma": 0.3, "sd_respondent": 0.25}
_CENSORED["coefficients"] = {"MO3": -0.7, "PD3": -0.8}
_ALL = ("MCMC", "ML", "GEE")

SCENARIOS = {
    "dropout-at-random": Scenario(_TRIAL | {"cutpoints": (None, 3.5)}, _ALL, {}),
    "dropout-on-scores": Scenario(_TRIAL | {"dropout": 0.2, "dropout_on_score": -1.2}, _ALL, {}, "GEE"),
    "deaths": Scenario(_TRIAL | {"deaths": (0.2, 0.12)}, _ALL, {}),
    "cluster-trial": Scenario(_TRIAL | {"clusters": 16}, ("MCMC", "GEE"), {}),
    "beta-values": Scenario(
        _STUDY | {"coefficients": {"sex[T.male]": 0.3}}, ("MCMC", "ML"), {"covariates": "sex"}
    ),
    "censored-values": Scenario(_STUDY | _CENSORED, ("MCMC", "ML"), {"censored_below": -1}),
    "misfitting-states": Scenario(_STUDY | {"sd_state": 0.25}, ("MCMC",), {"state_effect": "independent"}),
}


def _fit(study: Any, scenario: Scenario, method: str, seed: int) -> Any:
    if method == "GEE":
        return hb.beta_gee(study, **scenario.options)
    linear = scenario.simulation.get("family") == "linear"
    model = (hb.linear_regression if linear else hb.beta_regression)(study, **scenario.options)
    return model.maximize() if method == "ML" else model.sample(seed=seed, cores=1, progress=False)


def _state_answers(fit: Any, truth: Any) -> Iterator[tuple[str, pd.DataFrame, Any]]:
    table = fit.value_set(robust=False).table.iloc[1:]  # Full health is 1 by definition.
    valued = table.index.isin(fit.data.frame["state"])
    for name, rows in (("valued states", table[valued]), ("unvalued states", table[~valued])):
        yield name, rows, truth.means(rows.index).to_numpy()


def _trial_answers(fit: Any, truth: Any) -> Iterator[tuple[str, pd.DataFrame, Any]]:
    last, difference = fit.data.visits[-1], "treatment - control"
    control, treatment = truth.means()[last]
    yield (
        "last mean, control",
        fit.adjusted_means(by={"time": [last], "arm": ["control"]}, robust=False),
        control,
    )
    yield "last contrast", fit.contrast("arm", by={"time": [last]}, robust=False), treatment - control
    yield (
        "QALY difference",
        fit.qalys(by="arm", robust=False).table.loc[[difference]],
        truth.qalys()[difference],
    )


def _replicate(scenario: Scenario, seed: int) -> list[dict[str, Any]]:
    valuation = "instrument" in scenario.simulation
    simulate: Any = hb.simulate_valuations if valuation else hb.simulate_scores
    study, rows = simulate(**scenario.simulation, seed=seed), []
    for method in scenario.methods:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = _fit(study, scenario, method, seed)
        for answer, table, truth in (_state_answers if valuation else _trial_answers)(fit, study.truth):
            rows.append(
                {
                    "answer": answer,
                    "method": method,
                    "covered": ((table["lower"] <= truth) & (truth <= table["upper"])).mean(),
                    "error": (table["estimate"] - truth).mean(),
                    "sd": table["sd"].mean(),
                    "converged": fit.diagnostics().converged,
                }
            )
    return rows


def replicate(name: str, data_sets: int, jobs: int = 1) -> pd.DataFrame:
    """A row for each data set, method and answer. States are averaged within a data set."""
    seeds = np.random.default_rng(zlib.crc32(name.encode())).integers(2**31, size=data_sets).tolist()
    results = Parallel(jobs)(delayed(_replicate)(SCENARIOS[name], seed) for seed in seeds)
    return pd.DataFrame([row for rows in results for row in rows])


def summarise(name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """By answer and method. It `fails` if the coverage is over three Monte Carlo errors short of 95%."""
    groups = rows.groupby(["answer", "method"], sort=False)
    table = groups.agg(
        data_sets=("covered", "size"),
        coverage=("covered", "mean"),
        coverage_error=("covered", "sem"),
        bias=("error", "mean"),
        bias_error=("error", "sem"),
        mean_sd=("sd", "mean"),
        converged=("converged", "mean"),
    )
    short = ~(table["coverage"] + 3 * table["coverage_error"] >= 0.95)
    return table.assign(fails=short & (table.index.get_level_values("method") != SCENARIOS[name].biased))

"""Default value sets where no model of ours is true: real left-out states, simulated truths, a bootstrap."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hrqlbayes as hb

REFERENCE_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
#: The recommended model for a composite time trade-off of the EQ-5D-5L, with paired choices.
RECOMMENDED: dict[str, Any] = {
    "state_effect": "smooth",
    "shared_levels": True,
    "dispersion": "severity",
    "anchored": True,
    "censored_below": -1,
    "hybrid": True,
}
_LOSSES = np.array([0, 0.15, 0.32, 0.78, 1])
_WEIGHTS = np.array([0.2, 0.2, 0.17, 0.36, 0.42])
_TRUE_STATES = ["11212", "33333", "55555"]


def studies() -> dict[str, hb.Valuations]:
    """The simulated SF-6D example and, where their files are at hand, two real studies."""
    found = {"SF-6D": hb.load_example("sf6d")}
    if (uk := REFERENCE_DATA / "uk-mvh" / "valuations.csv").exists():
        columns = {"respondent": "ID", "state": "healthstate", "value": "tto"}
        found["UK"] = hb.read_valuations(uk, instrument="EQ-5D-3L", bounds=(-1, 1), **columns)
    if (norway := REFERENCE_DATA / "norway-eq5d5l").exists():
        found["Norway"] = hb.read_valuations(
            norway / "valuations.csv", instrument="EQ-5D-5L", bounds=(-1, 1), choices=norway / "choices.csv"
        )
    return found


def left_out_states(data_sets: int, jobs: int) -> pd.DataFrame:
    """Additive models must cover 88% to 99%, with an interval score no worse than their own intervals'."""
    rows = {}
    for name, study in studies().items():
        fits = {
            "linear": hb.linear_regression(study).maximize(),
            "beta": hb.beta_regression(study).maximize(),
            "monotone": hb.linear_regression(study, monotone=True).sample(seed=1, progress=False),
        }
        if study.choices is not None:
            fits["hybrid"] = hb.linear_regression(study, censored_below=-1, hybrid=True).maximize()
        for model, fit in fits.items():
            robust, own = (fit.cross_validate(robust=r, n_jobs=jobs, progress=False) for r in (True, False))
            rows[name, model] = {
                "coverage": robust.coverage,
                "interval_score": robust.interval_score,
                "own_coverage": own.coverage,
                "own_interval_score": own.interval_score,
                "fails": not 0.88 <= robust.coverage <= 0.99 or robust.interval_score > own.interval_score,
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["study", "model"])


def _loss(states: Any) -> Any:
    return _LOSSES[np.array([[int(digit) - 1 for digit in state] for state in states])] @ _WEIGHTS


def unequal_traders(seed: int) -> hb.Valuations:
    """Simulated values in the EQ-5D example's design. People differ in how much they give up."""
    frame, rng = hb.load_example("eq5d").frame[["respondent", "state"]], np.random.default_rng(seed)
    loss, person = _loss(frame["state"]), pd.factorize(frame["respondent"])[0]
    scale = 1 + 0.5 * rng.standard_normal(person.max() + 1)
    values = 1 - loss * scale[person] + rng.standard_normal(len(loss)) * (0.1 + 0.15 * loss)
    return hb.read_valuations(frame.assign(value=values), instrument="EQ-5D-5L", bounds=(-5, 5))


def _replicate(seed: int) -> pd.DataFrame:
    fit = hb.linear_regression(unequal_traders(seed)).maximize()
    truth = 1 - _loss(_TRUE_STATES)
    robust, own = (fit.predict(_TRUE_STATES, robust=robust) for robust in (True, False))
    covered = [(table["lower"] <= truth) & (truth <= table["upper"]) for table in (robust, own)]
    return pd.DataFrame(
        {"error": robust["estimate"] - truth, "sd": robust["sd"], "covered": covered[0], "own": covered[1]}
    )


def true_values(data_sets: int, jobs: int) -> pd.DataFrame:
    """Coverage fails over two Monte Carlo errors below 92%; the SD, above 1.6 times the true one."""
    by_state = pd.concat(Parallel(jobs)(map(delayed(_replicate), range(data_sets)))).groupby("state")
    table = by_state[["covered", "own"]].mean().set_axis(["coverage", "own_coverage"], axis=1)
    table["sd_ratio"] = by_state["sd"].mean() / by_state["error"].std()
    least = 0.92 - 2 * np.sqrt(0.92 * 0.08 / data_sets)
    return table.assign(fails=(table["coverage"] < least) | (table["sd_ratio"] > 1.6))


def _hybrid(study: hb.Valuations) -> Any:
    return hb.linear_regression(study, censored_below=-1, hybrid=True).maximize()


def _resampled(study: hb.Valuations, seed: int) -> pd.Series:
    drawn = np.random.default_rng(seed).choice(np.array(study.people), study.n_people)
    people = pd.DataFrame({"respondent": drawn, "copy": range(len(drawn))})
    values, choices = (
        people.merge(table, on="respondent").drop(columns="respondent").rename(columns={"copy": "respondent"})
        for table in (study.frame[["respondent", "state", "value"]], study.choices)
    )
    fit = _hybrid(hb.read_valuations(values, instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices))
    return pd.concat([fit.summary()["estimate"], fit.predict("55555", robust=False)["estimate"]])


def bootstrap(data_sets: int, jobs: int) -> pd.DataFrame:
    """The sandwich over a bootstrap of respondents: within 15%, or three of the bootstrap's own errors."""
    study = studies().get("Norway", hb.load_example("eq5d"))
    fit = _hybrid(study)
    sandwich = pd.concat([fit.summary(robust=True)["sd"], fit.value_set().sd_parts["sampling"][["55555"]]])
    estimates = pd.DataFrame(Parallel(jobs)(delayed(_resampled)(study, seed) for seed in range(data_sets)))
    table = pd.DataFrame({"sandwich": sandwich, "bootstrap": estimates.std()})
    table["ratio"] = table["sandwich"] / table["bootstrap"]
    return table.assign(fails=(table["ratio"] - 1).abs() > max(0.15, 3 / np.sqrt(2 * data_sets)))


def recommended(data_sets: int, jobs: int) -> pd.DataFrame:
    """The recommended model's mild states, and its reweighted folds against exact refits of a dozen."""
    study = studies().get("Norway", hb.load_example("eq5d"))
    fit = hb.linear_regression(study, **RECOMMENDED).sample(seed=1, progress=False)
    means = study.frame.groupby("state", observed=True)["value"].mean()
    mild = means[[sum(map(int, state)) <= 7 for state in means.index]]
    values = fit.value_set()
    quick = fit.cross_validate(n_jobs=jobs, progress=False).table.query("not refitted").iloc[::-7]
    exact = fit.cross_validate(only=list(quick.index), exact=True, n_jobs=jobs, progress=False).table
    gaps = (quick["estimate"] - exact["estimate"]) / exact["sd_estimate"]
    figures = {
        "RMSE of the mild states": (np.sqrt(np.mean((values.score(list(mild.index)) - mild) ** 2)), 0.022),
        "largest share of draws at the cap": (
            (values.draws(2000, seed=1).iloc[:, 1:] == 1).mean().max(),
            0.05,
        ),
        "reweighted less refitted, in SDs (RMS)": (np.sqrt(np.mean(gaps**2)), 0.15),
        "their SDs' relative difference": (
            abs((quick["sd_estimate"] / exact["sd_estimate"]).mean() - 1),
            0.15,
        ),
    }
    table = pd.DataFrame.from_dict(figures, orient="index", columns=["found", "most"])
    return table.assign(fails=table["found"] > table["most"])


CHECKS = {
    "left-out-states": left_out_states,
    "true-values": true_values,
    "respondent-bootstrap": bootstrap,
    "recommended-value-set": recommended,
}

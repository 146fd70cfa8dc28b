"""Default trial answers where no model of ours is true: coverage, error, and sham allocations."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hrqlbayes as hb
from validation import trials

REFERENCE_DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
#: People, whether they drop out, and the least coverage.
_SIZES = ((200, True, 0.91), (200, False, 0.91), (50, True, 0.89))
_MOST_COVERAGE, _MOST_RMSE = 0.98, 1.15
_METHODS = ("beta ML", "linear ML", "GEE", "beta MCMC", "linear MCMC")


def fit_by(method: str, study: hb.Scores, covariates: str | None = None) -> Any:
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        if method == "GEE":
            return hb.beta_gee(study, covariates=covariates)
        factory = hb.beta_regression if method.startswith("beta") else hb.linear_regression
        model = factory(study, covariates=covariates)
        if method.endswith("ML") and study.cluster is None:
            return model.maximize()
        # A robust answer does not depend on the number of draws.
        return model.sample(draws=20, chains=1, seed=1, progress=False)


def _answers(fit: Any, **options: Any) -> dict[str, pd.Series]:
    last, qalys = {"time": [fit.data.visits[-1]]}, fit.qalys(by="arm", **options).table
    return {
        "last mean": fit.adjusted_means(by=last | {"arm": ["control"]}, **options).iloc[0],
        "last contrast": fit.contrast("arm", by=last, **options).iloc[0],
        "QALYs": qalys.iloc[0],
        "QALY difference": qalys.iloc[2],
    }


def _replicate(name: str, people: int, dropout: bool, seed: int) -> list[dict[str, Any]]:
    """The methods take turns, but for `glmm`, where the beta model's own error is the yardstick."""
    study = trials.study(name, seed, people, dropout)
    method = "beta ML" if name == "glmm" else _METHODS[seed % len(_METHODS)]
    fit = fit_by(method, study, "age + C(time) * arm" if trials.TRUTHS[name].confounded else None)
    own = _answers(fit, robust=False) if name == "glmm" else {}
    return [
        {"answer": answer, **row, "own": own[answer]["estimate"] if own else np.nan}
        for answer, row in _answers(fit).items()
    ]


def judged(rows: pd.DataFrame, least: float, most: float) -> pd.DataFrame:
    """By answer. Coverage fails if it lies over two Monte Carlo errors outside the limits."""
    rows = rows.assign(
        covered=(rows["lower"] <= rows["truth"]) & (rows["truth"] <= rows["upper"]),
        error=rows["estimate"] - rows["truth"],
    )
    table = rows.groupby("answer", sort=False).agg(
        coverage=("covered", "mean"), bias=("error", "mean"), true_sd=("error", "std"), mean_sd=("sd", "mean")
    )
    size = rows.groupby("answer", sort=False).size()
    low, high = (
        limit + sign * 2 * np.sqrt(limit * (1 - limit) / size) for limit, sign in ((least, -1), (most, 1))
    )
    return table.assign(fails=~table["coverage"].between(low, high))


def coverage(name: str, data_sets: int, jobs: int) -> pd.DataFrame:
    tables = {}
    for people, dropout, least in _SIZES:
        runs = Parallel(jobs)(delayed(_replicate)(name, people, dropout, seed) for seed in range(data_sets))
        rows = pd.DataFrame([row for run in runs for row in run])
        rows["truth"] = rows["answer"].map(trials.true_answers(name))
        table = judged(rows, least, _MOST_COVERAGE if people == 200 else 1.0)
        if name == "glmm":
            squares = (
                rows[["estimate", "own"]].sub(rows["truth"], axis=0).pow(2).groupby(rows["answer"]).mean()
            )
            table["rmse_over_own"] = np.sqrt(squares["estimate"] / squares["own"])
            table["fails"] |= table["rmse_over_own"] > _MOST_RMSE
        tables[people, dropout] = table
    return pd.concat(tables, names=["people", "dropout"])


def _real_trial(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    table = pd.read_csv(REFERENCE_DATA / name / "scores.csv")
    if name == "antidepressant":
        return table[["id", "week", "hamd"]], {"time": "week", "score": "hamd", "bounds": (0, 52)}
    rows = table.query("time <= 16 and repeat_row == 0")[["id", "time", "qol"]]
    return rows, {"time": "time", "score": "qol", "bounds": (0, 100)}


def _sham(table: pd.DataFrame, options: dict[str, Any], seed: int) -> list[bool]:
    person, people = pd.factorize(table["id"])
    arm = np.random.default_rng(seed).permutation(len(people))[person] % 2
    study = hb.read_scores(
        table.assign(arm=np.where(arm, "b", "a")), subject="id", arm="arm", reference={"arm": "a"}, **options
    )
    fit = fit_by(_METHODS[seed % 3], study)
    by_visit = fit.contrast("arm", by=options["time"])
    rows = by_visit.iloc[1], by_visit.iloc[-1], fit.contrast("arm").iloc[0]
    return [not row["lower"] <= 0 <= row["upper"] for row in rows]


def sham(name: str, data_sets: int, jobs: int) -> pd.DataFrame:
    """People are put at random into two arms, twice for each data set that is asked for."""
    if not (REFERENCE_DATA / name).is_dir():
        return pd.DataFrame({"skipped": [f"It needs ../shared/data/{name}."], "fails": False})
    table, options = _real_trial(name)
    runs = Parallel(jobs)(delayed(_sham)(table, options, seed) for seed in range(2 * data_sets))
    share = pd.Series(np.mean(runs, axis=0), ["first contrast", "last contrast", "average contrast"])
    slack = 2 * np.sqrt(0.05 * 0.95 / len(runs)) if len(runs) < 1000 else 0.0
    return pd.DataFrame({"significant": share, "fails": ~share.between(0.03 - slack, 0.075 + slack)})


CHECKS = {f"trial-{name}": partial(coverage, name) for name in trials.TRUTHS}
CHECKS |= {f"sham-{name}": partial(sham, name) for name in ("antidepressant", "breast-cancer")}

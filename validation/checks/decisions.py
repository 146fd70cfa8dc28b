"""Coverage of the net benefit, and of reference-based contrasts where their assumption is true."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import hrqlbayes as hb
from hrqlbayes._types import Floats
from validation import trials
from validation.checks.robust_trials import judged

_THRESHOLD, _LIMITS = 30_000, (0.91, 0.98)
_SETTINGS = {
    "people": trials.TRUTHS["humps"],
    "20 clusters": trials.TRUTHS["humps"]._replace(clusters=20),
    "deaths": trials.TRUTHS["deaths"],
}


def _costs(drawn: trials.Simulated, rng: np.random.Generator) -> Floats:
    """Zero four times in ten, else log-normal; higher in poor health, in some sites and if treated."""
    people, visits = drawn.scores.shape
    site = rng.normal(0, 0.25, drawn.cluster.max() + 1)[drawn.cluster] + rng.normal(0, 0.5, people)
    log_cost = 7.5 - 2 * (drawn.scores - 0.6) + site[:, None] + rng.normal(0, 0.9, (people, visits))
    treatment = 600 * drawn.treated[:, None] * (np.arange(visits) == 1)
    alive_before = np.column_stack([drawn.alive[:, 0], drawn.alive[:, :-1]])
    return (np.exp(log_cost) * (rng.random((people, visits)) < 0.6) + treatment) * alive_before


def _true_net_benefit(truth: trials.Truth) -> dict[str, float]:
    totals = []
    for treated in False, True:
        rng = np.random.default_rng(0)
        drawn = trials.complete(truth, 400_000, rng, treated)
        qalys = np.trapezoid((drawn.scores * drawn.alive).mean(axis=0)) / (truth.visits - 1)
        totals.append(np.array([qalys, _costs(drawn, rng)[:, 1:].sum(axis=1).mean()]))
    qalys, cost = totals[1] - totals[0]
    return {"qalys": qalys, "cost": cost, "net_benefit": _THRESHOLD * qalys - cost}


def _net_benefit(truth: trials.Truth, seed: int) -> pd.DataFrame:
    """Costs are missing after drop-out, and a tenth of the others too."""
    rng = np.random.default_rng(seed)
    drawn = trials.complete(truth, 240, rng)
    scores, costs = trials.leave(drawn.scores, rng), _costs(drawn, rng)
    dead_before = np.column_stack([~drawn.alive[:, 0], ~drawn.alive[:, :-1]])
    costs[np.isnan(scores) | dead_before | (rng.random(costs.shape) < 0.1)] = np.nan
    study = trials.read(trials.long_table(drawn, scores).assign(cost=costs.ravel()), truth, cost="cost")
    table = hb.beta_gee(study).cost_effectiveness(_THRESHOLD, thresholds=[_THRESHOLD]).table
    return pd.DataFrame(table).rename_axis("answer").reset_index()


def net_benefit(data_sets: int, jobs: int) -> pd.DataFrame:
    tables = {}
    for name, truth in _SETTINGS.items():
        rows = pd.concat(Parallel(jobs)(delayed(_net_benefit)(truth, seed) for seed in range(data_sets)))
        tables[name] = judged(rows.assign(truth=rows["answer"].map(_true_net_benefit(truth))), *_LIMITS)
    return pd.concat(tables)


def _after_dropout(assumption: str, people: int, rng: np.random.Generator) -> tuple[pd.DataFrame, float]:
    """A trial, and the last difference between its arms in the scores that the leavers truly have."""
    truth = trials.TRUTHS["fan"]
    drawn = trials.complete(truth, people, rng)
    effect = np.array([0, 0.04, 0.07, 0.09])
    scores = (drawn.scores + drawn.treated[:, None] * (effect - 0.03 * (effect > 0))).clip(0, 1)
    seen = trials.leave(scores, rng)
    last = (~np.isnan(seen)).sum(axis=1) - 1
    # The errors are a Markov chain, so that the last score seen carries all of their history.
    sd = 0.06 + 0.08 * np.linspace(0, 1, 4)
    kept = {
        "jump_to_reference": 0.0,
        "copy_increments": effect[last],
        "copy_reference": effect[last] * 0.42 ** (1 - last / 3) * sd[-1] / sd[last],
    }[assumption]
    final = scores[:, -1] + drawn.treated * (last < 3) * (kept - effect[-1])
    return trials.long_table(drawn, seen), final[drawn.treated].mean() - final[~drawn.treated].mean()


def _reference_based(assumption: Any, seed: int) -> dict[str, Any]:
    table = _after_dropout(assumption, 200, np.random.default_rng(seed))[0]
    fit = hb.beta_gee(trials.read(table, trials.TRUTHS["fan"]))
    return {"answer": assumption, **fit.contrast("arm", by={"time": [12]}, after_dropout=assumption).iloc[0]}


def reference_based(data_sets: int, jobs: int) -> pd.DataFrame:
    parts = []
    for assumption in "jump_to_reference", "copy_reference", "copy_increments":
        runs = Parallel(jobs)(map(delayed(partial(_reference_based, assumption)), range(data_sets)))
        truth = _after_dropout(assumption, 1_000_000, np.random.default_rng(0))[1]
        parts.append(pd.DataFrame(runs).assign(truth=truth))
    return judged(pd.concat(parts), *_LIMITS)


CHECKS = {"net-benefit": net_benefit, "reference-based": reference_based}

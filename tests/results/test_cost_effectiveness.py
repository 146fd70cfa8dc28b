"""Costs and QALYs together, against two ANCOVAs with a joint sandwich, hand sums and closed forms."""

import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import hrqlbayes as hb
from hrqlbayes.results.scores.decision import frontier

OPTIONS = {
    "arm": "arm",
    "reference": {"arm": "control"},
    "utility": True,
    "time_unit": "months",
    "cost": "cost",
}


def analyse(frame, reader=(), **options):
    return hb.beta_gee(hb.read_scores(frame, **OPTIONS | dict(reader))).cost_effectiveness(**options)


@pytest.fixture(scope="module")
def frame():
    return hb.simulate_scores(people=300, utility=True, costs=(1000, 1500), seed=1).frame


@pytest.fixture(scope="module")
def result(frame):
    return analyse(frame)


def test_complete_data_give_two_ancovas_with_a_joint_sandwich(frame, result):
    scores, costs = (frame[name].to_numpy().reshape(300, 4) for name in ("score", "cost"))
    people = frame.query("time == 0").assign(
        qalys=np.trapezoid(scores, [0, 0.25, 0.5, 1]), total=costs[:, 1:].sum(axis=1)
    )
    fits = [smf.ols(formula, people).fit() for formula in ("qalys ~ arm + score", "total ~ arm + cost")]
    influence = [np.linalg.pinv(own.model.exog)[1] * own.resid for own in fits]
    estimates = [own.params.iloc[1] for own in fits]
    for values in influence, estimates:
        values.append(30_000 * values[0] - values[1])
    assert_allclose((result.table["estimate"] - estimates) / result.table["sd"], 0, atol=0.02)
    assert_allclose(result.table["sd"], np.linalg.norm(influence, axis=1), rtol=0.03)
    assert result.icer == pytest.approx(estimates[1] / estimates[0], rel=0.01)
    assert result.quadrant == "more effective, more costly"


def test_the_curves_are_those_of_the_net_benefit(frame, result):
    for threshold in 20_000, 30_000:
        mean, sd = analyse(frame, willingness_to_pay=threshold).table.loc["net_benefit", ["estimate", "sd"]]
        z = abs(mean) / sd
        assert result.acceptability[threshold] == pytest.approx(stats.norm.cdf(mean / sd), abs=0.007)
        assert result.evpi[threshold] == pytest.approx(
            sd * (stats.norm.pdf(z) - z * stats.norm.sf(z)), abs=0.01 * sd
        )


def test_draws_and_their_file(result, tmp_path):
    by_arm = result.draws(200, seed=1, by_arm=True)
    assert_allclose(by_arm["cost"].diff(axis=1)["treatment"], result.draws(200, seed=1)["cost"])
    result.to_csv(tmp_path / "draws.csv", 200, seed=1)
    written = pd.read_csv(tmp_path / "draws.csv", index_col="draw")
    assert list(written) == ["qalys_control", "qalys_treatment", "cost_control", "cost_treatment"]
    assert_allclose(written, by_arm)
    assert len(result.plot().axes) == 3 and "per QALY gained" in repr(result)


def test_horizon_discount_and_totals(frame):
    means = frame.query("time > 0").groupby(["arm", "time"])["cost"].mean().unstack()
    cut = analyse(frame, horizon=9, adjust_baseline=False).by_arm.loc["cost", "estimate"]
    assert_allclose(cut, means @ [1, 1, 0.5])
    factors = -np.diff(1.05 ** -np.array([0, 0.25, 0.5, 1])) / np.log(1.05) / [0.25, 0.25, 0.5]
    assert_allclose(
        analyse(frame, discount_costs=0.05, adjust_baseline=False).by_arm.loc["cost", "estimate"],
        means @ factors,
    )
    totals = frame.assign(
        cost=frame["cost"].where(frame["time"] > 0).groupby(frame["subject"]).transform("sum")
    )
    assert_allclose(analyse(totals).by_arm.loc["cost", "estimate"], means.sum(axis=1))
    with pytest.raises(hb.ModelError, match="discount_costs=0"):
        analyse(totals, discount=0.035)


def test_the_dead_cost_nothing(frame):
    dies = (frame["subject"].str[1:].astype(int) % 4 == 0).to_numpy()
    frame = frame.assign(death=np.where(dies, 4.0, np.nan))
    frame.loc[dies & (frame["time"] > 4), "score"] = np.nan
    frame.loc[dies & (frame["time"] == 6), "cost"] *= 3
    frame.loc[dies & (frame["time"] == 12), "cost"] = np.nan
    found = analyse(frame, {"death": "death"}, adjust_baseline=False).by_arm.loc["cost"]
    totals = frame.query("time > 0").groupby(["arm", "subject"])["cost"].sum().groupby("arm")
    assert_allclose(found["estimate"], totals.mean())
    assert_allclose(found["sd"], totals.sem(), rtol=0.05)


def test_drop_out_and_deaths_against_the_truth():
    study = hb.simulate_scores(
        people=6000,
        utility=True,
        costs=(1000, 1500),
        dropout=0.25,
        dropout_on_score=-1.5,
        deaths=(0.3, 0.1),
        seed=1,
    )
    found = hb.beta_gee(study).cost_effectiveness().by_arm.loc["cost"]
    assert (abs(found["estimate"] - study.truth.costs().iloc[:2]) < 3.5 * found["sd"]).all()


def test_three_arms(frame):
    third = frame["subject"].isin(frame["subject"].unique()[::3])
    found = analyse(
        frame.assign(
            arm=frame["arm"].mask(third, "dear"), cost=frame["cost"] + 900 * (third & (frame["time"] > 0))
        )
    )
    assert list(found.icer.index) == ["dear - control", "treatment - control"] and len(found.table) == 6
    assert_allclose(found.acceptability.sum(axis=1), 1)
    assert found.frontier.loc["dear", "status"] == "dominated"
    assert "dear" in repr(found) and len(found.plot().axes[1].lines) == 4


def test_the_frontier_drops_extended_dominance():
    table = frontier(pd.Series([1, 1.1, 2, 1.5], list("abcd")), pd.Series([0, 500, 1000, 2000], list("abcd")))
    assert list(table["status"]) == [
        "on the frontier",
        "extendedly dominated",
        "on the frontier",
        "dominated",
    ]
    assert table.loc["c", "icer"] == 1000


def test_refusals(frame):
    for options, message in ({"willingness_to_pay": -1}, "per QALY"), ({"robust": False}, "no costs"):
        with pytest.raises(hb.ModelError, match=message):
            analyse(frame, **options)
    with pytest.raises(hb.ModelError, match="cost="):
        analyse(frame, {"cost": None})
    with pytest.raises(hb.DataError, match="write 0 there"):
        analyse(frame.assign(cost=frame["cost"].where(frame["time"] != 3)))
    at_six = frame.assign(cost=frame["cost"] * (frame["time"] != 3))
    expected = at_six.query("time > 0").groupby("arm")["cost"].sum() / 150
    assert_allclose(analyse(at_six, adjust_baseline=False).by_arm.loc["cost", "estimate"], expected)


@pytest.mark.parametrize("case", ["complete", "mi", "mi_by_site"])
def test_a_real_trial_against_multiple_imputation(reference_data, case):
    folder = reference_data / "behaviour-support"
    table, expected = (
        pd.read_csv(folder / "scores.csv"),
        json.loads((folder / "reference_costs.json").read_text())[case],
    )
    table = table.rename(columns={"id": "subject", "group": "arm", "eq5d": "score"})
    if case == "complete":
        table = table[table[["score", "cost"]].notna().all(axis=1).groupby(table["subject"]).transform("all")]
    found = analyse(table, {"bounds": (-0.594, 1), "cluster": "site" if case == "mi_by_site" else None})
    errors = np.array([expected["se_dQALY"], expected["se_dCost"], expected["se_INB"][2]])
    assert_allclose(
        (found.table["estimate"] - [expected["dQALY"], expected["dCost"], expected["INB"][2]]) / errors,
        0,
        atol=0.25,
    )
    assert_allclose(found.table["sd"], errors, rtol=0.15)
    assert_allclose(found.acceptability[expected["wtp"]], expected["CEAC"], atol=0.1)

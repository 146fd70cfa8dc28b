"""QALYs and tipping points, against hand computations and the simulator's truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.integrate import quad
from statsmodels.duration.survfunc import SurvfuncRight

import hrqlbayes as hb

DIFFERENCE = "treatment - control"


def read(frame, **options):
    roles = {role: role for role in ("arm", "death", "cluster") if role in frame}
    reference = {"arm": "control"} if "arm" in frame else None
    defaults = {"utility": True, "time_unit": "months", "reference": reference, "death_coding": "time"}
    return hb.read_scores(frame, **(defaults | roles | options))


def exact(people=100, spread=0.05):
    """Mean utilities of 0.6, 0.8 and 0.7 at 0, 3 and 12 months, in any run of an even number of people."""
    subject = np.repeat(np.arange(people), 3)
    score = np.tile([0.6, 0.8, 0.7], people) + spread * (-1) ** subject
    return pd.DataFrame({"subject": subject, "time": np.tile([0, 3, 12], people), "score": score})


def plain(frame, **options):
    return hb.linear_regression(read(frame, **options), random_effects=False)


def dying(frame, people, time):
    """The frame, with these people dead from this time."""
    those = frame["subject"].isin(people)
    frame = frame.assign(death=np.where(those, time, frame.get("death", np.nan)))
    return frame[~(frame["time"] >= frame["death"])]


def test_area_horizon_and_discount():
    fit = plain(exact()).maximize()
    assert fit.qalys().table.loc["all", "estimate"] == pytest.approx(0.7375)
    assert fit.qalys(horizon=7.5).table["estimate"].item() == pytest.approx((3 * 0.7 + 4.5 * 0.775) / 12)
    area = quad(lambda t: np.interp(t, [0, 0.25, 1], [0.6, 0.8, 0.7]) / 1.035**t, 0, 1, points=[0.25])[0]
    assert fit.qalys(discount=0.035).table["estimate"].item() == pytest.approx(area)
    weeks = plain(exact(), time_unit="weeks").maximize()
    assert weeks.qalys().table["estimate"].item() == pytest.approx(0.7375 * 12 * 7 / 365.25)


def test_deaths_follow_kaplan_meier_and_greenwood():
    frame = dying(dying(exact(spread=1e-4), range(10), 2), range(10, 30), 8)
    frame = frame[~(frame["subject"].between(30, 59) & (frame["time"] == 12))]
    people = frame.groupby("subject").last()
    km = SurvfuncRight(people["death"].fillna(people["time"]), people["death"].notna())
    model = plain(frame)
    for fit, error in (model.maximize(), 1e-4), (model.sample(seed=1), 0.05):
        curve = fit.qalys().curve.iloc[1:]
        assert_allclose(curve["alive"], km.surv_prob)
        assert_allclose(curve["estimate"], km.surv_prob * [0.8, 0.7], rtol=error / 5)
        assert_allclose(curve["sd"], km.surv_prob_se * [0.8, 0.7], rtol=error)
    assert_allclose(fit.qalys(deaths_traced=True).curve["alive"], [1, 0.9, 0.7])
    assert "up to their time of death" in " ".join(str(fit.qalys()).split())


@pytest.mark.parametrize("horizon", [None, 5, 9])
def test_the_area_counts_people_up_to_their_time_of_death(horizon):
    study = hb.simulate_scores(people=200, arms=1, utility=True, deaths=0.4, seed=1)
    result = hb.beta_gee(study).qalys(horizon=horizon, discount=0.1)
    edges = np.linspace(0, horizon or 12, 60_001)
    months, living = (edges[1:] + edges[:-1]) / 2, result.curve["estimate"] / result.curve["alive"]
    alive = 1 - np.searchsorted(np.sort(study.death_times), months) / 200
    heights = alive * np.interp(months, study.visit_times, living) * 1.1 ** (-months / 12)
    assert result.table["estimate"].item() == pytest.approx(heights.mean() * edges[-1] / 12, abs=2e-5)


def test_deaths_traced_after_drop_out_are_recognised():
    study = hb.simulate_scores(people=4000, utility=True, dropout=0.3, deaths=(0.3, 0.15), seed=1)
    result = hb.beta_gee(study).qalys()
    assert_allclose(result.curve["alive"], study.truth.alive(), atol=3.5 * np.sqrt(0.21 / 2000))
    assert (abs(result.table["estimate"] - study.truth.qalys()) < 3.5 * result.table["sd"]).all()


@pytest.mark.parametrize("method", ["linear", "beta", "gee"])
def test_the_mean_among_the_living_when_the_sick_die(method):
    frame = hb.simulate_scores(people=2000, arms=1, sd_subject=1.0, seed=2).frame
    start = frame.query("time == 0")
    frame = dying(frame, start.nsmallest(600, "score")["subject"], 3)
    study = read(frame)
    fit = hb.beta_gee(study) if method == "gee" else getattr(hb, f"{method}_regression")(study).maximize()
    heights = frame.groupby("time")["score"].sum() / 2000
    # The model's own mean, which speaks for the dead too, is off by about 0.04.
    assert fit.qalys().table["estimate"].item() == pytest.approx(
        np.trapezoid(heights, heights.index) / 12, abs=0.004
    )


def test_deaths_that_cluster_count_for_less():
    frame = dying(exact(200, 1e-4), range(40), 2).assign(cluster=lambda f: f["subject"] // 10)
    sd = hb.beta_gee(read(frame), correlation="independence").qalys().curve["sd"].iloc[1]
    assert sd == pytest.approx(0.8 * np.sqrt(0.2 * 0.8 / 19), rel=1e-3)


@pytest.fixture(scope="module")
def bayes():
    return hb.beta_regression(hb.load_example("trial")).sample(seed=1)


def test_draws_and_their_file(bayes, tmp_path):
    result = bayes.qalys()
    drawn = result.draws(4000, seed=1)
    assert_allclose(drawn.mean(), result.table["estimate"])
    assert_allclose(drawn["treatment"] - drawn["control"], drawn[DIFFERENCE])
    result.to_csv(tmp_path / "q.csv", 50, seed=2)
    assert_allclose(pd.read_csv(tmp_path / "q.csv", index_col=0), bayes.qalys().draws(50, seed=2))
    assert_allclose(result.plot().axes[0].lines[0].get_ydata(), result.curve["estimate"].iloc[::2])


def test_the_difference_is_the_area_under_the_adjusted_contrasts():
    fit = hb.beta_regression(hb.simulate_scores(utility=True, seed=3)).maximize()
    for adjust in None, False:
        contrasts = fit.contrast("arm", by="time", adjust_baseline=adjust)["estimate"]
        found = fit.qalys(adjust_baseline=adjust).table.loc[DIFFERENCE, "estimate"]
        assert found == pytest.approx(np.trapezoid(contrasts, [0, 3, 6, 12]) / 12)


def test_the_value_set_adds_its_own_variance():
    values = hb.linear_regression(hb.load_example("sf6d")).maximize().value_set()
    frame, rng = exact(200), np.random.default_rng(1)
    frame["arm"] = np.where(frame["subject"] % 2, "treatment", "control")
    share = np.where((frame["arm"] == "treatment") & (frame["time"] > 0), 0.9, 0.3)
    frame["state"] = np.where(rng.random(len(frame)) < share, "211111", "544444")
    frame["score"] = values.score(frame["state"])
    mild = frame.assign(mild=frame["state"] == "211111").groupby(["time", "arm"])["mild"].mean().unstack()
    gained = np.trapezoid(mild["treatment"] - mild["control"], [0, 3, 12]) / 12
    gap = values.draws(20_000, states=["211111", "544444"], seed=1).diff(axis=1).iloc[:, 1]
    fit = hb.linear_regression(read(frame)).maximize()
    options = {"value_set": values, "states": "state"}
    without, within = (fit.qalys(adjust_baseline=False, **o).table.loc[DIFFERENCE] for o in ({}, options))
    assert within["estimate"] == without["estimate"]
    assert np.sqrt(within["sd"] ** 2 - without["sd"] ** 2) == pytest.approx(gained * gap.std(), rel=0.08)
    posterior = hb.linear_regression(read(frame)).sample(seed=1).qalys(**options).table
    assert_allclose(posterior["sd"], fit.qalys(**options).table["sd"], rtol=0.08)
    with pytest.raises(hb.DataError, match="not this value set's"):
        plain(frame.assign(state="211111")).maximize().qalys(**options)


def test_refusals():
    fit = plain(exact()).maximize()
    for options, message in [
        ({"horizon": 13}, "not extrapolated"),
        ({"discount": 3.5}, "0.035"),
        ({"by": "arm"}, "does not contain"),
        ({"by": "time"}, "tells groups apart"),
        ({"states": "state"}, "both"),
    ]:
        with pytest.raises(hb.ModelError, match=message):
            fit.qalys(**options)
    for options, message in ({"utility": False}, "utility=True"), ({"time_unit": None}, "time_unit"):
        with pytest.raises(hb.ModelError, match=message):
            plain(exact(), **options).maximize().qalys()


def test_tipping_shifts_the_missing_scores_of_the_living():
    frame = exact(200).assign(arm=lambda f: np.where(f["subject"] < 100, "treatment", "control"))
    frame["score"] += 0.1 * ((frame["arm"] == "treatment") & (frame["time"] > 0))
    frame = dying(frame, range(20), 8)
    fit = plain(frame[~(frame["subject"].between(20, 39) & (frame["time"] == 12))]).maximize()
    options = {"shifts": [-0.1, 0.5], "deaths_traced": True}
    result = fit.tipping_point(**options)
    assert list(result.points["missing"]) == [0, 20]
    # A quarter of the living are missing, and from 0.8 they can rise by 0.2 at most.
    assert_allclose(result.table.loc[0.0, "estimate"], [0.1 - 0.025, 0.1, 0.1 + 0.05])
    variance = result.table.loc[0.0, "sd"] ** 2
    assert variance[-0.1] - variance[0.0] == pytest.approx(0.1**2 * 0.25 * 0.75 / 80)
    areas = fit.tipping_point("qalys", **options).table.loc[0.0, "estimate"]
    assert areas[-0.1] - areas[0.0] == pytest.approx(-0.1 * 0.2 * 4.5 / 12)


def test_the_interval_meets_the_threshold_at_the_tipping_point(bayes):
    result = bayes.tipping_point("qalys", threshold=0.01)
    assert_allclose(result.table.loc[(0, 0)].iloc[:4].astype(float), bayes.qalys().table.loc[DIFFERENCE])
    point = result.points.loc["treatment", "down"]
    there = bayes.tipping_point("qalys", shifts=[point]).table.iloc[2]
    assert there["lower"] == pytest.approx(0.01, abs=1e-5)
    assert set(result.table["conclusion"]) == {"higher", "inconclusive"}
    assert len(result.plot().axes) == 2
    with pytest.raises(hb.ModelError, match="after baseline"):
        bayes.tipping_point(visit=0)


@pytest.mark.slow
def test_intervals_cover():
    covered, n = [], 300
    for seed in range(n):
        study = hb.simulate_scores(utility=True, dropout=0.1, dropout_on_score=-1, deaths=0.1, seed=seed)
        fit, means = hb.beta_regression(study).maximize(), study.truth.means()[12]
        rows = fit.contrast("arm", by={"time": 12}).iloc[0], fit.qalys().table.loc[DIFFERENCE]
        truths = means["treatment"] - means["control"], study.truth.qalys()[DIFFERENCE]
        covered.append([row["lower"] < x < row["upper"] for row, x in zip(rows, truths, strict=True)])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / n))


def test_a_real_cluster_trial_agrees_with_ancova(reference_data):
    frame = pd.read_csv(reference_data / "behaviour-support" / "scores.csv")
    frame = frame.rename(columns={"id": "subject", "group": "arm", "site": "cluster", "eq5d": "score"})
    frame = frame[frame.groupby("subject")["score"].transform("count") == 3]
    wide = frame.pivot(index=["subject", "arm", "cluster"], columns="time", values="score")
    wide = wide.add_prefix("y").reset_index().eval("area = (y0 + 2 * y6 + y12) / 4")
    ancova = smf.ols("area ~ arm + y0", wide).fit(cov_type="cluster", cov_kwds={"groups": wide["cluster"]})
    fit = hb.beta_gee(read(frame, bounds=(-0.594, 1)))
    adjusted, raw = (fit.qalys(adjust_baseline=adjust).table.iloc[2] for adjust in (None, False))
    # The slope on baseline comes from 23 sites here, and from people there.
    assert adjusted["estimate"] == pytest.approx(ancova.params.iloc[1], abs=0.5 * ancova.bse.iloc[1])
    assert adjusted["sd"] == pytest.approx(ancova.bse.iloc[1], rel=0.2)
    assert raw["estimate"] == pytest.approx(wide.groupby("arm")["area"].mean().diff().iloc[1])


@pytest.mark.parametrize("covariates", ["time + I(time**2)", "time + late"])
def test_many_distinct_times_give_the_area_through_them_all(covariates):
    rng, frame = np.random.default_rng(0), exact(400)
    frame["time"] = frame["time"] * rng.uniform(0.5, 1.5, len(frame))
    frame["late"] = np.where(frame["time"] > 4, "yes", "no")
    fit = hb.linear_regression(read(frame), covariates=covariates).maximize()
    every = frame.drop_duplicates("time").sort_values("time")
    area = np.trapezoid(fit.predict(every[["time", "late"]])["estimate"], every["time"] / 12)
    result = fit.qalys()
    assert len(result.curve) < 210 and "of the 801 times" in repr(result)
    # The trapezoid's error is at most span * step**2 * |f''| / 12, here 1.5 * 0.18**2 * 0.004 / 12.
    assert_allclose(result.table["estimate"], area, atol=2e-5)

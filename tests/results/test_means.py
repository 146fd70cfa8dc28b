"""Predictions, adjusted means, contrasts and changes, against hand computations, ANCOVA and the truth."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import hrqlbayes as hb
from hrqlbayes.results.scores.mean_tables import means_table, plot_means

FORMULA = "age + sex + C(time) * arm"
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def integrated(eta, sd):
    return expit(np.asarray(eta)[..., None] + sd * NODES) @ WEIGHTS / WEIGHTS.sum()


def read(frame, **options):
    return hb.read_scores(frame, **{"arm": "arm", "reference": {"arm": "control"}, **options})


@pytest.fixture(scope="module")
def trial():
    return hb.simulate_scores(
        people=400, age_effect=-0.03, sex_effect=0.3, dropout=0.15, dropout_on_score=-1, seed=1
    )


@pytest.fixture(scope="module")
def ml(trial):
    return hb.beta_regression(trial, covariates=FORMULA).maximize()


@pytest.fixture(scope="module")
def bayes(trial):
    return hb.beta_regression(trial, covariates=FORMULA).sample(seed=1)


def test_means_are_over_everyone_enrolled(trial, ml):
    b, people = ml.summary()["estimate"], trial.frame.drop_duplicates("subject")
    eta = b["Intercept"] + b["C(time)[T.12]"] + b["age"] * people["age"]
    eta += b["sex[T.male]"] * (people["sex"] == "male")
    for mean, sd in ("population", b["sd_subject"]), ("median_person", 0):
        found = ml.adjusted_means(by=["time", "arm"], mean=mean, robust=False).loc[
            (12, "control"), "estimate"
        ]
        assert found == pytest.approx(integrated(eta, sd).mean(), abs=1e-7)


def test_means_agree_with_the_truth_and_across_methods(trial, ml, bayes):
    posterior, estimated = bayes.adjusted_means(robust=False), ml.adjusted_means(robust=False)
    assert (abs(posterior["estimate"] - trial.truth.means()) < 3.5 * posterior["sd"]).all()
    assert (abs(posterior["estimate"] - estimated["estimate"]) < 0.2 * posterior["sd"]).all()
    assert_allclose(posterior["sd"], estimated["sd"], rtol=0.08)


def test_a_missed_visit_takes_the_latest_known_covariates(trial):
    frame = trial.frame.dropna(subset="score")
    frame["x"] = np.random.default_rng(0).normal(size=len(frame)) + frame["time"] / 6
    unscored = pd.DataFrame({"subject": ["new", "unknown"], "time": 0, "arm": "control", "x": [50, np.nan]})
    fit = hb.linear_regression(read(pd.concat([frame, unscored])), covariates="x + C(time)").maximize()
    b, latest = fit.summary()["estimate"], [*frame.query("time <= 6").groupby("subject")["x"].last(), 50]
    table = fit.adjusted_means(by="time", robust=False)
    expected = b["Intercept"] + b["C(time)[T.6]"] + b["x"] * np.mean(latest)
    assert table.loc[6, "estimate"] == pytest.approx(expected)
    assert "401 subjects" in repr(table)
    assert "1 more" in repr(table)


def test_a_recoding_of_time_follows_the_visit(trial):
    frame = trial.frame.dropna(subset="score").eval("after = 1 * (time > 0)")
    fit = hb.linear_regression(read(frame), covariates="after * arm").maximize()
    b = fit.summary()["estimate"]
    for at in "sample", "balanced":
        assert_allclose(fit.changes(at=at, robust=False).xs("control", level="arm")["estimate"], b["after"])
    assert fit.contrast("arm", by="after")["estimate"].iloc[1] == pytest.approx(
        fit.contrast("arm")["estimate"].item()
    )


def test_predictions_keep_the_rows_given(ml):
    new = pd.DataFrame({"time": [12, 0, 12], "arm": ["treatment", "control", "treatment"]}, index=[7, 3, 5])
    table = ml.predict(new)
    assert list(table.index) == [7, 3, 5]
    assert_allclose(table, ml.adjusted_means().loc[list(zip(new["time"], new["arm"], strict=True))])
    assert_allclose(ml.predict(new[["arm"]]), ml.adjusted_means(by="arm").loc[new["arm"]])
    assert ml.predict(new[:0]).empty
    eta = ml.inputs.matrix(slice(None)) @ ml.summary()["estimate"][list(ml.inputs.terms)].to_numpy()
    sd = ml.summary().loc["sd_subject", "estimate"]
    assert_allclose(ml.predict(robust=False)["estimate"], integrated(eta, sd), atol=1e-7)


def test_a_random_slope_acts_without_time_in_the_formula():
    study = hb.simulate_scores(people=300, arms=1, sd_slope=0.1, correlation=0.3, seed=2)
    fit = hb.beta_regression(study, covariates="1", random_effects="slope").maximize()
    b, times = fit.summary()["estimate"], np.array([0, 4.5, 12])
    level, slope = b["sd_subject"], b["sd_slope"] * times
    sds = np.sqrt(level**2 + 2 * b["correlation"] * level * slope + slope**2)
    expected = [integrated(b["Intercept"], sd) for sd in sds]
    assert_allclose(fit.predict(pd.DataFrame({"time": times}), robust=False)["estimate"], expected, atol=1e-7)


def test_chosen_values_and_numeric_time(trial):
    fit = hb.linear_regression(trial, covariates="age + time * arm").maximize()
    b = fit.summary()
    assert list(fit.adjusted_means(by="time").index) == [0, 3, 6, 12]
    assert_allclose(
        fit.contrast({"age": [50, 60]}, robust=False).loc["60 - 50"], 10 * b.loc["age", "estimate":"upper"]
    )
    assert fit.changes(robust=False).loc[(12, "control"), "estimate"] == pytest.approx(
        12 * b.loc["time", "estimate"]
    )


@pytest.mark.parametrize("arms", [2, 3])
def test_baseline_adjustment_agrees_with_ancova(arms):
    frame = hb.simulate_scores(people=600, times=(0, 6), family="linear", seed=3).frame
    if arms == 3:
        frame.loc[frame["subject"].isin(frame["subject"].unique()[::3]), "arm"] = "high"
    frame["score"] += 0.05 * (frame["arm"] != "control")  # An imbalance that the adjustment must act on.
    fit = hb.linear_regression(read(frame, bounds=(-5, 5))).maximize()
    wide = frame.pivot(index=["subject", "arm"], columns="time", values="score").add_prefix("y").reset_index()
    ancova = smf.ols("y6 ~ arm + y0", wide).fit()
    table = fit.contrast("arm", by="time", robust=False)
    assert not table.loc[0].to_numpy().any()
    # The model has one variance for both visits, so its slope differs from ANCOVA's by sampling error.
    assert_allclose(table.loc[6, "estimate"], ancova.params.iloc[1:arms], atol=0.05 * 3 * ancova.bse["y0"])
    assert_allclose(table.loc[6, "sd"], ancova.bse.iloc[1:arms], rtol=0.07)
    assert "Adjusted for baseline" in repr(table)
    raw = wide.groupby("arm")["y6"].mean()
    plain = fit.contrast("arm", by="time", adjust_baseline=False)
    assert_allclose(plain.loc[6, "estimate"], raw.iloc[1:] - raw["control"])
    assert "Not adjusted" in repr(plain)


def test_subgroups_that_share_a_baseline_difference_are_conditioned_once(ml):
    overall, apart = ml.contrast("arm", by="time"), ml.contrast("arm", by=["time", "sex"])
    assert_allclose(apart.loc[12, "sd"], overall.loc[12, "sd"].item(), rtol=0.15)
    assert ml.contrast("arm")["estimate"].item() == pytest.approx(overall["estimate"].iloc[1:].mean())


def test_arms_that_the_model_holds_equal_need_no_adjustment(trial):
    fit = hb.linear_regression(trial, covariates="time + time:arm").maximize()
    assert_allclose(fit.contrast("arm", by="time"), fit.contrast("arm", by="time", adjust_baseline=False))


def test_adjustment_is_refused_where_it_would_remove_the_effect(trial):
    additive = hb.beta_regression(trial, covariates="C(time) + arm").maximize()
    with pytest.raises(hb.ModelError, match=r"C\(time\) \* arm"):
        additive.contrast("arm", by="time")
    assert (additive.contrast("arm", by="time", adjust_baseline=False)["estimate"] > 0).all()
    late = hb.beta_gee(read(trial.frame.query("time > 0")))
    with pytest.raises(hb.ModelError, match="may be after randomisation"):
        late.contrast("arm", by="time")


def test_one_visit_is_not_adjusted(trial):
    frame = trial.frame.query("time == 12")
    fit, raw = hb.linear_regression(read(frame)).maximize(), frame.groupby("arm")["score"].mean()
    assert fit.contrast("arm")["estimate"].item() == pytest.approx(raw["treatment"] - raw["control"])
    with pytest.raises(hb.ModelError, match="One visit"):
        fit.contrast("arm", adjust_baseline=True)


def test_probability_of_exceeding_a_threshold(ml, bayes):
    lower = bayes.contrast("arm")["lower"].item()
    assert bayes.contrast("arm", threshold=lower)["probability"].item() == pytest.approx(0.975, abs=1e-3)
    assert "probability" not in ml.contrast("arm", threshold=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.adjusted_means(by="site"), "does not contain 'site'"),
        (lambda fit: fit.contrast("subject"), "does not contain"),
        (lambda fit: fit.adjusted_means(by="age"), "Choose some"),
        (lambda fit: fit.adjusted_means(by={"time": [5]}), "not among the fitted levels"),
        (lambda fit: fit.adjusted_means(at="mean"), "balanced"),
        (lambda fit: fit.contrast("arm", by="arm"), "not also in by"),
        (lambda fit: fit.contrast("sex", adjust_baseline=True), "randomised"),
        (lambda fit: fit.predict(pd.DataFrame({"group": ["a"]})), "none of the columns"),
    ],
)
def test_refusals(ml, call, message):
    with pytest.raises(hb.HrqlError, match=message):
        call(ml)


def test_fits_side_by_side(ml, bayes):
    fits = {"ML": ml, "Bayesian": bayes}
    assert_allclose(means_table(fits, by="arm")["Bayesian"], bayes.adjusted_means(by="arm"))
    estimate = ml.adjusted_means()["estimate"]
    assert means_table(fits, text=True)["ML"].iloc[0].startswith(f"{estimate.iloc[0]:.3f} (")
    assert_allclose(plot_means(fits).axes[0].lines[0].get_ydata(), estimate.xs("control", level="arm"))

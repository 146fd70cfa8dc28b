import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hrqlbayes as hb


@pytest.fixture(scope="module")
def study():
    return hb.load_example("sf6d")


@pytest.fixture(scope="module")
def stroke():
    return hb.load_example("stroke")


def test_errors_are_those_of_least_squares(study):
    fit, frame = hb.linear_regression(study, random_effects=False).maximize(), study.frame
    x = pd.get_dummies(frame["state"].apply(lambda state: pd.Series(list(state)))).to_numpy(float)
    error = pd.Series(x @ np.linalg.lstsq(x, frame["value"])[0] - frame["value"])
    for row, own in [("observation", error), ("state", error.groupby(frame["state"]).mean())]:
        expected = [own.abs().mean(), np.sqrt(own.pow(2).mean()), own.mean()]
        np.testing.assert_allclose(fit.errors().loc[row, ["MPE", "RMSE", "bias"]], expected, atol=1e-6)


def test_residuals_use_each_persons_own_effect(study):
    model = hb.linear_regression(study)
    ml, bayes, frame = model.maximize(), model.sample(seed=1), study.frame
    sigma, tau = ml.summary()["estimate"][["sigma", "sd_respondent"]]
    marginal = frame["value"] - ml.predict(frame["state"])["estimate"].to_numpy()
    shrunk = marginal.groupby(frame["respondent"]).mean() * tau**2 / (tau**2 + sigma**2 / 8)
    effects = ml.person_effects()
    np.testing.assert_allclose(effects["estimate"], shrunk[effects.index], atol=1e-5)
    np.testing.assert_allclose(effects["sd"], (tau**-2 + 8 / sigma**2) ** -0.5, rtol=1e-4)
    np.testing.assert_allclose(bayes.person_effects()["estimate"], effects["estimate"], atol=0.006)
    expected = marginal - shrunk[frame["respondent"]].to_numpy()
    np.testing.assert_allclose(ml.residuals().table["residual"][study.source_rows], expected, atol=1e-5)
    np.testing.assert_allclose(bayes.residuals().table["residual"][study.source_rows], expected, atol=0.01)


@pytest.mark.parametrize("covariates", [None, "sex"])
def test_a_censored_model_is_held_to_the_censored_mean(study, covariates):
    fit = hb.linear_regression(study, censored_below=0.3, covariates=covariates).maximize()
    spread = np.hypot(*fit.summary()["estimate"][["sigma", "sd_respondent"]])
    people = study.frame.drop_duplicates("respondent")[["sex"]].assign(state="645655")
    latent = fit.predict(people)["estimate"].round(10).value_counts(normalize=True)
    expected = sum(
        w * (0.3 + stats.norm(m, spread).expect(lambda y: y - 0.3, lb=0.3)) for m, w in latent.items()
    )
    row = fit.state_table().table.loc["645655"]
    assert row["estimate"] == pytest.approx(expected, abs=1e-6)
    values = study.frame.query("state == '645655'")["value"].clip(lower=0.3)
    np.testing.assert_allclose(row[["n", "observed", "observed_sd"]], [124, values.mean(), values.std()])


def test_deciles_and_predictions_outside_the_scale(stroke):
    linear, beta = (f(stroke).maximize().residuals() for f in (hb.linear_regression, hb.beta_regression))
    assert linear.outside_scale == (~linear.table["fitted"].between(0, 100)).sum()
    assert beta.outside_scale == 0
    deciles = beta.by_decile
    assert list(deciles.index) == list(range(1, 11)) and deciles["predictor"].is_monotonic_increasing
    lowest = beta.table.nsmallest(deciles["n"][1], "predictor")
    assert deciles["residual"][1] == pytest.approx(lowest["residual"].mean())
    np.testing.assert_allclose(beta.plot().axes[0].lines[1].get_ydata().astype(float), deciles["residual"])


def test_a_gee_has_marginal_residuals_and_no_more(stroke):
    gee = hb.beta_gee(stroke, correlation="independence")
    np.testing.assert_allclose(gee.residuals().table.groupby("day")["residual"].mean(), 0, atol=1e-5)
    assert list(gee.errors().index) == ["observation"]
    for method in (gee.person_effects, gee.predictive_check, lambda: gee.state_table()):
        with pytest.raises(hb.ModelError):
            method()


def test_a_slope_has_effects_of_its_own(stroke):
    fit = hb.linear_regression(hb.load_example("trial"), random_effects="slope").maximize()
    np.testing.assert_array_equal(fit.person_effects().loc["slope", "estimate"], fit.effects[0, 1])


def test_the_predictive_check_sees_who_reproduces_the_ceiling(stroke):
    ordered = hb.beta_regression(stroke).sample(seed=1)
    check = ordered.predictive_check(seed=1)
    scores = pd.Series(ordered.inputs.observed)
    expected = [
        scores.mean(),
        scores.std(),
        stats.skew(scores),
        (scores == 0).mean(),
        (scores == 100).mean(),
        0,
    ]
    np.testing.assert_allclose(check.table["observed"], expected)
    assert 0.025 < check.table["p"]["share_at_upper"] < 0.975
    assert check.histogram["estimate"].sum() + check.table["estimate"].iloc[3:].sum() == pytest.approx(1)
    assert check.table.equals(ordered.predictive_check(seed=1).table)
    assert len(check.plot().axes[0].patches) == 20

    shifted = hb.beta_regression(stroke, boundary=0.005).maximize().predictive_check()
    assert shifted.table["p"]["share_at_upper"] == 0 and "not reproduce" in repr(shifted)


def test_replicates_of_a_linear_model_have_its_spread(study):
    fit = hb.linear_regression(study).maximize()
    sigma, tau = fit.summary()["estimate"][["sigma", "sd_respondent"]]
    table = fit.predictive_check().table
    # The mean varies once through the estimates and once through the new people.
    assert table["sd"]["mean"] == pytest.approx(np.sqrt(2 * (tau**2 / 124 + sigma**2 / 992)), rel=0.1)
    assert table["estimate"]["share_outside"] > 0.05

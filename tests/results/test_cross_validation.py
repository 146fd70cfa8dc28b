import _thread
import threading
import time

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hrqlbayes as hb
from hrqlbayes.results.checks.folds import Folds
from hrqlbayes.results.checks.raters import Raters

STATES = ["111621", "642612", "645655"]


@pytest.fixture(scope="module")
def study():
    return hb.load_example("sf6d")


@pytest.fixture(scope="module")
def fit(study):
    return hb.beta_regression(study, covariates="age + sex").sample(seed=1)


def trial(people=150, visits=4, slope=0.0, between=0.0, **options):
    rng = np.random.default_rng(3)
    who, when = np.repeat(np.arange(people), visits), np.tile(np.arange(visits), people)
    a, b, c = rng.standard_normal((3, people))
    score = (
        50 + when + 6 * a[who] + slope * b[who] * when + between * c[who // 5] + rng.normal(0, 3, len(who))
    )
    frame = {"subject": who, "time": when, "score": score, "site": who // 5, "line": np.arange(len(who))}
    return hb.read_scores(pd.DataFrame(frame), bounds=(0, 100), **options)


def test_a_fold_agrees_with_a_fresh_fit(study):
    row = hb.beta_regression(study).sample(seed=1).cross_validate(only="642,612").table.iloc[0]
    frame = study.frame
    gone = frame["state"] == "642612"
    fresh = hb.beta_regression(hb.read_valuations(frame[~gone], instrument="SF-6D")).sample(seed=2)
    expected = fresh.predict("642612").iloc[0]
    assert row["ess_bulk"] >= 400
    assert row["estimate"] == pytest.approx(expected["estimate"], abs=4.5 * expected["sd"] / 400**0.5)
    assert row["sd_estimate"] == pytest.approx(expected["sd"], rel=0.15)
    assert row["observed"] == pytest.approx(frame["value"][gone].mean())
    assert row["sd_observed"] == pytest.approx(frame["value"][gone].sem())
    assert row["sd"] == pytest.approx(np.hypot(row["sd_estimate"], row["sd_observed"]))
    assert row["standardised_residual"] == pytest.approx((row["observed"] - row["estimate"]) / row["sd"])


@pytest.mark.parametrize("leave_out", ["state", "respondent"])
def test_a_hybrid_fold_loses_the_choices_too(leave_out):
    study = hb.load_example("eq5d")
    frame, choices = study.frame, study.choices
    if leave_out == "state":
        label = choices["state_a"][choices["state_a"].isin(frame["state"])].iloc[0]
        stays = (choices["state_a"] != label) & (choices["state_b"] != label)
    else:
        label = choices["respondent"].iloc[0]
        stays = choices["respondent"] != label
    gone = frame[leave_out] == label
    less = hb.read_valuations(frame[~gone], instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices[stays])
    whole, fresh = (hb.linear_regression(data, hybrid=True).maximize() for data in (study, less))
    found = whole.cross_validate(leave_out=leave_out, only=label).table["estimate"].item()
    assert found == pytest.approx(fresh.predict(frame["state"][gone])["estimate"].mean(), abs=1e-6)


def test_results_depend_on_neither_the_other_folds_nor_the_threads(fit):
    both = fit.cross_validate(only=STATES).table
    pd.testing.assert_frame_equal(fit.cross_validate(only=STATES[:0:-1], n_jobs=1).table, both.iloc[:0:-1])


def test_processes_and_a_dask_cluster_give_the_same(fit):
    distributed = pytest.importorskip("distributed")
    expected = fit.cross_validate(only=STATES).table
    with joblib.parallel_config(backend="loky"):
        pd.testing.assert_frame_equal(
            fit.cross_validate(only=STATES, n_jobs=2).table, expected, check_exact=True
        )
    local = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend="dask"):
            pd.testing.assert_frame_equal(fit.cross_validate(only=STATES).table, expected, check_exact=True)
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_an_interrupt_stops_the_folds(fit, monkeypatch):
    started, run = [], Folds.__call__

    def counted(self, number):
        started.append(number)
        if number == 2:
            threading.Timer(0, _thread.interrupt_main).start()
        return run(self, number)

    monkeypatch.setattr(Folds, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        fit.cross_validate(leave_out="respondent", n_jobs=2)
    time.sleep(0.5)
    assert len(started) < 20


def test_a_fold_that_takes_the_only_state_with_a_level_is_named(study):
    frame = study.frame
    frame = frame[(frame["state"].str[0] != "6") | (frame["state"] == "645655")]
    result = hb.linear_regression(hb.read_valuations(frame, instrument="SF-6D")).maximize().cross_validate()
    lost = result.table.loc["645655"]
    assert np.isnan(lost["estimate"]) and "PF6" in lost["note"]
    rest = result.table.drop("645655")
    assert result.rmse == pytest.approx(np.sqrt(np.mean((rest["observed"] - rest["estimate"]) ** 2)))
    assert result.coverage == rest["observed"].between(rest["lower"], rest["upper"]).mean()
    assert "Not estimable, and left out" in repr(result)


@pytest.mark.parametrize(
    ("leave_out", "variance"), [("subject", 36 + 9 / 4), ("line", 36 + 9), ("site", (36 + 9 / 4) / 5)]
)
def test_small_folds_take_their_sampling_error_from_the_model(leave_out, variance):
    study = trial()
    ml = hb.linear_regression(study).maximize()
    sigma, tau = ml.summary()["estimate"][["sigma", "sd_subject"]]
    rows, people = {"subject": (4, 1), "line": (1, 1), "site": (20, 5)}[leave_out]
    exact = np.sqrt(tau**2 / people + sigma**2 / rows)
    assert exact == pytest.approx(variance**0.5, rel=0.2)
    for one in (ml, hb.beta_gee(study), hb.beta_regression(study).sample(seed=1)):
        found = one.cross_validate(leave_out=leave_out, only=[0, 1, 2]).table["sd_observed"]
        np.testing.assert_allclose(found, exact, rtol=0.08)


def test_slopes_and_clusters_count_in_the_sampling_error():
    fit = hb.linear_regression(trial(slope=2), random_effects="slope").maximize()
    sigma, a, b, rho = fit.summary()["estimate"][["sigma", "sd_subject", "sd_slope", "correlation"]]
    exact = np.sqrt(a**2 + 3 * rho * a * b + 2.25 * b**2 + sigma**2 / 4)
    np.testing.assert_allclose(fit.cross_validate(only=[0, 1]).table["sd_observed"], exact, rtol=0.08)

    fit = hb.linear_regression(trial(between=5, cluster="site")).sample(seed=1)
    sigma, a, c = fit.summary()["estimate"][["sigma", "sd_subject", "sd_cluster"]]
    found = fit.cross_validate(leave_out="site", only=[0, 1]).table["sd_observed"]
    np.testing.assert_allclose(found, np.sqrt(c**2 + a**2 / 5 + sigma**2 / 20), rtol=0.12)


def test_intervals_for_single_people_cover():
    result = hb.linear_regression(trial()).maximize().cross_validate()
    assert result.leave_out == "subject"
    assert stats.binomtest(round(150 * result.coverage), 150, 0.95).pvalue > 0.001
    assert result.table["standardised_residual"].std() == pytest.approx(1, abs=0.06)


def test_the_respondents_effects_solve_the_mixed_model_equations(study):
    frame = study.frame
    y, state, person = (
        frame["value"].to_numpy(),
        *(pd.factorize(frame[c])[0] for c in ("state", "respondent")),
    )
    found = Raters(y, state, person, 124)
    x = np.hstack([np.eye(50)[state], np.eye(124)[person]])
    inverse = np.linalg.inv(x.T @ x + np.diag([0] * 50 + [1 / found.ratio] * 124))
    np.testing.assert_allclose(found.effects, (inverse @ x.T @ y)[50:], atol=2e-4)
    block = person[frame["state"] == "111621"]
    share = np.isin(range(124), block) / len(block) - 1 / 124
    expected = share @ inverse[50:, 50:] @ share - share @ share / (8 + 1 / found.ratio)
    assert found.shared_variance(block) == pytest.approx(found.noise * expected, rel=1e-3)


def test_adjusted_means_are_the_same_for_every_model(study, fit):
    ours, linear, raw = (
        one.cross_validate(only=STATES, observed=observed).table
        for one, observed in [
            (fit, "adjusted"),
            (hb.linear_regression(study).maximize(), "adjusted"),
            (fit, "raw"),
        ]
    )
    np.testing.assert_array_equal(ours["observed"], linear["observed"])
    assert (ours["sd_observed"] < raw["sd_observed"]).all()


def test_the_adjustment_does_not_count_a_covariate_twice(study):
    frame = study.frame
    frame["keen"] = 1.0 * frame["respondent"].isin(frame["respondent"][frame["state"] == "111621"])
    rows = []
    for shift in (0, 1):
        shifted = frame.assign(value=frame["value"] + shift * frame["keen"])
        model = hb.linear_regression(
            hb.read_valuations(shifted, instrument="SF-6D", bounds=(0, 2)), covariates="keen"
        )
        result = model.maximize().cross_validate(only="111621", observed="adjusted", robust=False)
        rows.append(result.table.iloc[0])
    before, after = (row["observed"] - row["estimate"] for row in rows)
    assert after == pytest.approx(
        before, abs=0.02
    )  # The ratio of variances moves too, and with it the noise.


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"only": ["111111"]}, "no fitted row"),
        ({"only": []}, "empty"),
        ({"observed": "true"}, "'adjusted'"),
        ({"leave_out": "town"}, "town"),
        ({"leave_out": STATES}, "only="),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_mistakes_are_named(fit, options, message):
    with pytest.raises(hb.HrqlError, match=message):
        fit.cross_validate(**options)


def test_the_plot_has_a_point_for_each_fold(fit):
    result = fit.cross_validate(leave_out="income")
    scatter, quantiles = result.plot().axes
    np.testing.assert_array_equal(scatter.lines[0].get_ydata(), result.table["estimate"])
    np.testing.assert_array_equal(
        quantiles.lines[0].get_ydata(), np.sort(result.table["standardised_residual"])
    )


def test_a_prediction_short_of_draws_gets_a_second_run_and_is_then_flagged(fit, monkeypatch):
    first = fit.cross_validate(only=STATES[0]).table.iloc[0]
    monkeypatch.setattr("hrqlbayes.results.checks.folds.MIN_ESS", 10**6)
    with pytest.warns(hb.ConvergenceWarning, match=STATES[0]):
        result = fit.cross_validate(only=STATES[0])
    second = result.table.iloc[0]
    assert second["ess_bulk"] > 1.3 * first["ess_bulk"]
    assert second["estimate"] == pytest.approx(first["estimate"], abs=4 * first["sd_estimate"] / 400**0.5)
    assert not second["converged"] and "NOT CONVERGED" in repr(result)


@pytest.mark.slow
@pytest.mark.parametrize(("terms", "rmse"), [((), 0.122), ("N3", 0.073)])
def test_main_effects_miss_the_left_out_states_of_the_uk_study(reference_data, terms, rmse):
    columns = {"respondent": "ID", "state": "healthstate", "value": "tto"}
    study = hb.read_valuations(
        reference_data / "uk-mvh" / "valuations.csv", instrument="EQ-5D-3L", bounds=(-1, 1), **columns
    )
    result = (
        hb.linear_regression(study, state_terms=terms)
        .sample(seed=1)
        .cross_validate(observed="adjusted", robust=False)
    )
    assert result.rmse == pytest.approx(rmse, abs=0.002)
    assert result.coverage < 0.5


def test_respondent_and_subject_both_mean_a_person_unless_a_column_has_the_name(study):
    scores = trial(people=20)
    for data in (study, scores):
        fit = hb.linear_regression(data).maximize()
        first, second = (
            fit.cross_validate(leave_out=name, only=data.frame[data.person].iloc[0]).table["estimate"].item()
            for name in ("respondent", "subject")
        )
        assert first == second
    by_proxy = scores.frame.assign(respondent=np.where(scores.frame["site"] > 1, "carer", "self"))
    fit = hb.linear_regression(hb.read_scores(by_proxy, bounds=(0, 100))).maximize()
    assert list(fit.cross_validate(leave_out="respondent").table.index) == ["carer", "self"]

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats

from hrqlbayes.data.instruments import INSTRUMENTS, Instrument
from hrqlbayes.data.readers import read_valuations
from hrqlbayes.data.simulate import simulate_scores, simulate_valuations
from hrqlbayes.data.study import Study
from hrqlbayes.errors import ModelError


def assert_means(groups, truth):
    found = groups.agg(["mean", "sem"])
    assert (np.abs(found["mean"] - truth[found.index]) < 4.5 * found["sem"] + 1e-12).all()


def level_matrix(study):
    levels = pd.DataFrame(study.instrument.parse(study.frame["state"]), columns=study.instrument.dimensions)
    dummies = pd.get_dummies(levels.astype("category"), prefix_sep="", drop_first=True, dtype=float)
    return dummies.assign(Intercept=1.0)


@pytest.mark.parametrize("simulate", [simulate_valuations, simulate_scores])
def test_a_simulated_study_is_a_study(simulate):
    study = simulate(seed=1)
    assert study.fingerprint == simulate(seed=1).fingerprint != simulate(seed=2).fingerprint
    assert "simulated" in repr(study) and "Intercept" in repr(study.truth)
    assert Study.from_parts(*study.to_parts()).fingerprint == study.fingerprint
    assert study.exclude(ids=study.people[0]).unexcluded().truth is study.truth
    assert pickle.loads(pickle.dumps(study)).truth.means().equals(study.truth.means())


def test_the_reader_makes_the_same_study():
    study = simulate_valuations("EQ-5D-3L", family="linear", choices_per_person=3, seed=1)
    read = read_valuations(study.frame, instrument="EQ-5D-3L", bounds=study.bounds, choices=study.choices)
    assert read.fingerprint == study.fingerprint
    assert read.to_parts()[0].keys() == study.to_parts()[0].keys()


@pytest.mark.parametrize(
    "instrument", [*INSTRUMENTS, Instrument("one", {"a": 4}), Instrument("long", {"a": 12, "b": 2})]
)
def test_the_smallest_design_makes_every_level_estimable(instrument):
    terms = 1 + sum(n - 1 for n in instrument.levels)
    study = simulate_valuations(instrument, people=20, states_per_person=3, states=terms, seed=1)
    assert study.frame["state"].nunique() == terms == np.linalg.matrix_rank(level_matrix(study))
    assert (study.frame.groupby("respondent")["state"].nunique() == 3).all()


@pytest.mark.parametrize(
    "options",
    [
        {"coefficients": {"age": -0.02, "sex[T.male]": 0.5, "N3": -0.4}, "sd_state": 0.3},
        {"bounds": (-1, 1), "cutpoints": (-2, 2.5), "sd_respondent": 1.5},
        {"family": "linear", "sigma": 0.3},
        {"family": "linear", "bounds": (-1, 1), "censored_below": -0.5, "sigma": 0.4},
    ],
)
def test_state_means_are_the_truth(options):
    study = simulate_valuations("EQ-5D-3L", people=10_000, seed=2, **options)
    assert study.frame["value"].between(*study.bounds).all()
    assert_means(study.frame.groupby("state")["value"], study.truth.means(censored=True))


def test_true_means_against_known_values():
    study = simulate_valuations(coefficients={"Intercept": 2}, sd_respondent=1, seed=1)
    expected = integrate.quad(lambda z: special.expit(2 + z) * stats.norm.pdf(z), -10, 10)[0]
    assert study.truth.means("111111").item() == pytest.approx(expected, abs=1e-9)
    assert study.truth.means()["323232"] == pytest.approx(study.truth.means("323232").item(), abs=1e-7)
    truth = simulate_valuations("EQ-5D-3L", family="linear", censored_below=0, seed=1).truth
    latent = truth.parameters[["Intercept", "MO3", "SC3", "UA3", "PD3", "AD3"]].sum()
    assert truth.means("33333").item() == pytest.approx(latent)
    assert truth.means("33333", censored=True).item() > latent


def test_regressions_recover_the_coefficients_and_theta():
    study = simulate_valuations(people=2000, family="linear", sd_respondent=0, choices_per_person=5, seed=3)
    truth, choices = study.truth, study.choices
    fit = sm.OLS(study.frame["value"], level_matrix(study)).fit()
    assert (np.abs(fit.params - truth.parameters[fit.params.index]) < 4.5 * fit.bse).all()
    assert fit.scale**0.5 == pytest.approx(truth.parameters["sigma"], rel=4 / np.sqrt(2 * fit.nobs))
    gap = truth.means(choices["state_a"]).to_numpy() - truth.means(choices["state_b"]).to_numpy()
    logit = sm.Logit((choices["choice"] == "A").to_numpy(dtype=float), gap).fit(disp=0)
    assert logit.params[0] == pytest.approx(5, abs=4 * logit.bse[0])


def test_coefficients_may_rise_with_severity():
    study = simulate_valuations(
        Instrument("one", {"a": 2}), states_per_person=2, coefficients={"Intercept": -2, "a2": 4}, seed=1
    )
    assert study.describe().table["mean"].is_monotonic_increasing


@pytest.mark.parametrize(
    "options",
    [
        {"time_effect": (0.2, -0.3, 0.5), "age_effect": -0.02, "sex_effect": 0.4, "dropout": 0.2},
        {"bounds": (0, 100), "cutpoints": (-2, 2), "sd_slope": 0.15, "correlation": -0.5},
        {"family": "linear", "utility": True, "intercept": 0.9, "deaths": 0.3},
        {"family": "linear", "bounds": (0, 100), "arms": 1, "times": (1, 2.5), "sd_slope": 20},
        {"clusters": 10_000, "sd_cluster": 1.5},
    ],
)
def test_visit_means_are_the_truth(options):
    study = simulate_scores(people=10_000, seed=4, **options)
    truth = study.truth.means()
    assert_means(study.frame.groupby(truth.index.names)["score"], truth)


def test_the_beta_precision():
    scores = simulate_scores(people=10_000, times=[0], intercept=0, sd_subject=0, phi=7, seed=5).frame[
        "score"
    ]
    assert stats.kstest(scores, stats.beta(3.5, 3.5).cdf).pvalue > 1e-4


def test_covariance_of_slopes_and_clusters():
    options = {"sd_subject": 1, "sd_slope": 0.5, "correlation": -0.4, "sd_cluster": 0.8, "sigma": 0.3}
    study = simulate_scores(
        people=10_000, clusters=5000, times=(0, 2), family="linear", arm_effect=0, seed=6, **options
    )
    wide = study.frame.pivot(index=["cluster", "subject"], columns="time", values="score")
    expected = np.array([[1.09, 0.6], [0.6, 1.29]]) + 0.64
    tolerance = 4 * 1.93 * np.sqrt(2 / 5000)
    np.testing.assert_allclose(wide.cov(), expected, atol=tolerance)
    assert np.cov(wide[0].to_numpy().reshape(-1, 2).T)[0, 1] == pytest.approx(0.64, abs=tolerance)
    assert (study.frame.groupby("cluster")["arm"].nunique() == 1).all()


def test_dropout_depends_on_the_earlier_score():
    study = simulate_scores(people=10_000, dropout=0.2, dropout_on_score=-0.8, seed=7)
    wide = study.frame.pivot(index="subject", columns="time", values="score")
    assert (wide.isna().astype(int).diff(axis=1).fillna(0) >= 0).all().all()
    fit = sm.Logit(wide[3].isna().astype(float), sm.add_constant(stats.zscore(wide[0]))).fit(disp=0)
    assert (np.abs(fit.params - [special.logit(0.2), -0.8]) < 4 * fit.bse).all()


def test_qalys():
    known = special.logit([0.6, 0.8, 0.7])
    options = {"intercept": known[0], "time_effect": known[1:] - known[0], "sd_subject": 0}
    truth = simulate_scores(times=(0, 3, 12), utility=True, seed=8, **options).truth
    assert truth.qalys()["control"] == pytest.approx(0.7375)

    study = simulate_scores(people=10_000, utility=True, deaths=(0.4, 0.2), seed=8)
    wide = study.frame.pivot(index=["arm", "subject"], columns="time", values="score")
    assert_means(wide[12].isna().groupby("arm"), pd.Series({"control": 0.4, "treatment": 0.2}))
    areas = pd.Series(np.trapezoid(wide.fillna(0), wide.columns / 12), index=wide.index)
    assert_means(areas.groupby("arm"), study.truth.qalys())
    with pytest.raises(ModelError, match="utility=True"):
        simulate_scores(seed=1).truth.qalys()


@pytest.mark.parametrize(
    ("simulate", "options", "message"),
    [
        (simulate_valuations, {"states": 10}, "from 26 to"),
        (simulate_valuations, {"people": 2}, "at least 26"),
        (simulate_valuations, {"people": 10**9}, "limit"),
        (simulate_valuations, {"coefficients": {"PF9": 1}}, "'PF9'.*'PF2'"),
        (simulate_valuations, {"censored_below": -1}, "linear"),
        (simulate_valuations, {"sigma": 0.1}, "no meaning"),
        (simulate_valuations, {"cutpoints": (2, -2)}, "lower"),
        (simulate_scores, {"family": "normal"}, "'linear'"),
        (simulate_scores, {"people": 10.5}, "whole number"),
        (simulate_scores, {"times": (3, 0)}, "in order"),
        (simulate_scores, {"arm_effect": (1, 2)}, "each visit after the first"),
        (simulate_scores, {"sd_subject": -1}, "0 or more"),
        (simulate_scores, {"deaths": 1.5}, "from 0 to"),
        (simulate_scores, {"dropout_on_score": -1}, "dropout=0.1"),
    ],
)
def test_refusals(simulate, options, message):
    with pytest.raises(ModelError, match=message):
        simulate(**options)

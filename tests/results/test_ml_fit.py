import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import hrqlbayes as hb


@pytest.fixture(scope="module")
def trial():
    return hb.simulate_scores(people=150, sd_slope=0.06, correlation=0.3, dropout=0.1, seed=1)


@pytest.fixture(scope="module")
def fit(trial):
    return hb.beta_regression(trial, random_effects="slope", dispersion="sex").maximize()


def test_a_linear_model_is_least_squares(trial):
    fit = hb.linear_regression(trial, covariates="age + sex", random_effects=False).maximize()
    peer = smf.ols("score ~ age + sex", trial.frame).fit()
    table, errors = fit.tests(), peer.bse * np.sqrt(peer.df_resid / peer.nobs)
    assert_allclose(table["estimate"], peer.params[table.index], atol=1e-6)
    assert_allclose(table["sd"], errors[table.index], rtol=1e-4)
    assert_allclose(table["z"], (peer.params / errors)[table.index], atol=1e-3)
    assert_allclose(table["p"], peer.pvalues[table.index], atol=0.005)
    criteria = fit.likelihood_criteria()
    assert criteria["logLik"] == pytest.approx(peer.llf)
    assert criteria["BIC"] == pytest.approx(-2 * peer.llf + 4 * np.log(150))
    assert fit.effects is None


def test_person_effects_are_those_of_statsmodels(trial):
    fit, frame = hb.linear_regression(trial, covariates="age").maximize(), trial.frame.dropna(subset="score")
    peer = smf.mixedlm("score ~ age", frame, groups="subject").fit(reml=False, method="powell", ftol=1e-12)
    people = fit.definition.design.people
    assert_allclose(fit.effects[0, 0], [peer.random_effects[p].iloc[0] for p in people], atol=1e-4)
    assert_allclose(fit.effect_sd[0] ** 2, [peer.random_effects_cov[p].iloc[0, 0] for p in people], rtol=1e-3)


def test_intervals_respect_each_parameters_range(fit):
    table = fit.summary()
    assert list(table) == ["estimate", "sd", "lower", "upper"]
    for name, link, slope in [
        *((name, np.log, lambda value: 1 / value) for name in ("phi", "sd_subject", "sd_slope")),
        ("correlation", np.arctanh, lambda value: 1 / (1 - value**2)),
        ("Intercept", lambda value: value, lambda value: 1),
    ]:
        estimate, sd, *limits = table.loc[name]
        assert_allclose(
            link(limits), link(estimate) + 1.959964 * sd * slope(estimate) * np.array([-1, 1]), 1e-5
        )
    assert list(fit.tests().index) == [*fit.definition.design.terms, "log_phi:sex[T.male]"]


def test_a_variance_at_zero_is_said_plainly():
    noise = np.random.default_rng(1).uniform(0.05, 0.2, 40)
    scores = np.ravel(np.column_stack([0.5 + noise, 0.5 - noise]))
    frame = pd.DataFrame({"subject": np.repeat(range(40), 2), "time": [0, 1] * 40, "score": scores})
    fit = hb.beta_regression(hb.read_scores(frame), covariates="1").maximize()
    assert fit.diagnostics().converged
    assert "estimated at zero" in repr(fit) and "estimated at zero" in repr(fit.summary())
    estimate, *others = fit.summary().loc["sd_subject"]
    assert estimate == 0 and np.isnan(others).all()


def test_no_maximum_warns_and_gives_no_errors(trial):
    frame = trial.frame.dropna(subset="score")
    frame.loc[frame["sex"] == "male", "score"] = 1.0
    with pytest.warns(hb.ConvergenceWarning, match="no clear maximum"):
        fit = hb.beta_regression(hb.read_scores(frame), covariates="sex", random_effects=False).maximize()
    assert fit.summary()[["sd", "lower", "upper"]].isna().all(axis=None)
    assert "NOT CONVERGED" in repr(fit.tests())
    with pytest.raises(hb.ModelError, match="no standard errors"):
        fit.predictive_check()


@pytest.mark.parametrize("option", [{"monotone": True}, {"state_effect": "independent"}, {"priors": "vague"}])
def test_options_that_need_mcmc_are_refused(option):
    with pytest.raises(hb.ModelError, match=rf"{next(iter(option))}.*sample\(\)"):
        hb.linear_regression(hb.load_example("sf6d"), **option).maximize()


def test_clusters_and_bad_nodes_are_refused(trial):
    with pytest.raises(hb.ModelError, match=r"clusters.*beta_gee"):
        hb.beta_regression(hb.simulate_scores(people=60, clusters=6, seed=1)).maximize()
    with pytest.raises(hb.ModelError, match="nodes=0"):
        hb.beta_regression(trial).maximize(nodes=0)


def test_bic_counts_people_who_only_chose():
    whole = hb.simulate_valuations("EQ-5D-3L", people=60, family="linear", choices_per_person=5, seed=2)
    values = whole.frame[~whole.frame["respondent"].isin(whole.people[:10])]
    study = hb.read_valuations(values, instrument="EQ-5D-3L", bounds=whole.bounds, choices=whole.choices)
    for hybrid, people in ((True, 60), (False, 50)):
        fit = hb.linear_regression(study, hybrid=hybrid).maximize()
        criteria = fit.likelihood_criteria()
        assert criteria["BIC"] - criteria["AIC"] == pytest.approx(len(fit.summary()) * (np.log(people) - 2))
        assert np.isnan(criteria["pseudo_R2"]) == hybrid


def test_point_masses_have_no_pseudo_r2():
    study = hb.simulate_scores(people=80, cutpoints=(None, 2.0), seed=3)
    assert np.isnan(hb.beta_regression(study).maximize().likelihood_criteria()["pseudo_R2"])
    assert np.isfinite(hb.beta_regression(study, boundary=0.005).maximize().likelihood_criteria()).all()


def test_a_fold_equals_a_fit_to_the_other_people(trial):
    fit, gone = hb.beta_regression(trial).maximize(), trial.people[:20]
    kept = ~fit.definition.design.table["subject"].isin(gone).to_numpy()
    fold, converged = pickle.loads(pickle.dumps(fit.refitter()))(kept, None, 0)
    fresh = (
        hb.beta_regression(trial.exclude(ids=gone))
        .maximize()
        .summary()
        .loc[list(fit.definition.design.terms)]
    )
    assert converged
    assert_allclose(fold.summarise(fold.parameters.beta.T), fresh, atol=1e-3)


def test_groups_survive_netcdf(fit, tmp_path):
    fit.idata.to_netcdf(tmp_path / "fit.nc")
    groups = {
        name: node.to_dataset() for name, node in xr.load_datatree(tmp_path / "fit.nc").children.items()
    }
    restored = type(fit).restore(fit.definition, groups)
    assert_frame_equal(restored.summary(), fit.summary())
    assert repr(restored) == repr(fit)
    assert np.array_equal(restored.effects, fit.effects) and np.array_equal(restored.effect_sd, fit.effect_sd)


def test_a_fit_offers_what_applies_and_says_why_not_the_rest():
    valuations = hb.linear_regression(hb.load_example("sf6d")).maximize()
    scores = hb.beta_regression(hb.load_example("trial")).maximize()
    calls = {"value_set", "qalys", "odds_ratios", "tests", "refitter", "with_log_likelihood"}
    assert calls & set(dir(valuations)) == {"value_set", "tests"}
    assert calls & set(dir(scores)) == {"qalys", "odds_ratios", "tests"}
    with pytest.raises(hb.ModelError, match="read_scores"):
        valuations.qalys()
    with pytest.raises(hb.ModelError, match="read_valuations"):
        scores.value_set()
    estimates = scores.idata["estimates"]["estimate"].to_series()
    np.testing.assert_allclose(estimates[scores.summary().index], scores.summary()["estimate"])

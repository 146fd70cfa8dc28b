"""The MMRM against SciPy, statsmodels, closed forms and its own PyMC graph."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import hrqlbayes as hb
from hrqlbayes.native.routines import chain
from validation import trials


@pytest.fixture(scope="module")
def study():
    return trials.study("floor", seed=1, people=120)


@pytest.fixture(scope="module")
def bayes(study):
    return hb.linear_regression(study, covariance="unstructured").sample(seed=1)


def test_the_likelihood_is_the_multivariate_normal(study):
    fit = hb.linear_regression(study, covariates="age + C(time) * arm", covariance="toeplitz").maximize()
    estimates = fit.summary()["estimate"]
    sd, lags = (estimates.filter(like=name).to_numpy() for name in ("sigma", "correlation"))
    covariance = np.outer(sd, sd) * np.append(1, lags)[np.abs(np.subtract.outer(range(4), range(4)))]
    by_person, given_others = [], []
    for _, own in fit.residuals().table.sort_values(["subject", "time"]).groupby("subject"):
        visits, r = (own["time"] // 4).astype(int).to_numpy(), own["residual"].to_numpy()
        block = covariance[np.ix_(visits, visits)]
        by_person.append(stats.multivariate_normal(cov=block).logpdf(r))
        others = stats.multivariate_normal(cov=block[1:, 1:]).logpdf(r[1:]) if len(r) > 1 else 0
        given_others.append(by_person[-1] - others)
    assert fit.log_likelihood == pytest.approx(sum(by_person))
    assert_allclose(np.vstack(list(fit.predictor.by_person()))[:, 0], by_person)
    first = np.flatnonzero(np.diff(fit.inputs.person, prepend=-1))
    assert_allclose(np.vstack(list(fit.predictor.by_observation()))[first, 0], given_others)


def test_complete_data_give_the_exact_t_test():
    study = trials.study("fan", seed=2, people=14, dropout=False)
    fit = hb.linear_regression(study, covariance="unstructured").maximize(reml=True)
    last = study.frame.query("time == 12").groupby("arm")["score"]
    expected = stats.ttest_ind(last.get_group("treated"), last.get_group("control")).confidence_interval()
    found = fit.contrast("arm", by="time", robust=False, adjust_baseline=False).iloc[-1]
    assert_allclose(found[["lower", "upper"]], expected, rtol=1e-4)
    assert_allclose(fit.tests()["df"], 12, rtol=1e-4)


def test_the_sandwich_of_complete_data_is_that_of_the_raw_means():
    study = trials.study("unequal-arms", seed=2, people=400, dropout=False)
    fit = hb.linear_regression(study, covariance="ar1").maximize()
    wide = study.frame.pivot(index=["arm", "subject"], columns="time", values="score")
    expected = np.hypot(*(wide[12] - wide[0]).groupby("arm").sem())
    assert fit.summary(robust=True)["sd"].iloc[7] == pytest.approx(expected, rel=0.02)


def test_reml_of_a_random_intercept(study):
    fit = hb.linear_regression(study, covariates="age + time").maximize(reml=True)
    expected = smf.mixedlm("score ~ age + time", study.frame.dropna(subset="score"), groups="subject").fit(
        reml=True
    )
    assert fit.log_likelihood == pytest.approx(expected.llf, abs=1e-3)
    assert_allclose((fit.summary()["estimate"].iloc[:3] - expected.fe_params) / expected.bse_fe, 0, atol=0.01)


@pytest.mark.parametrize("covariance", ["unstructured", "ar1"])
def test_the_compiled_density_is_the_graphs(study, covariance):
    prior = {"arm[T.treated]": {"dist": "Normal", "mu": 0.1, "sigma": 0.05}}
    model = hb.linear_regression(study, covariance=covariance, priors=prior)
    engine = model.definition.engine("compiled")
    engine.prepare(None, 0)
    work, calls = engine.calls()
    evaluate, graph = (
        chain([*calls.effects, *calls.density]),
        model.to_pymc().compile_logp(mode="FAST_COMPILE"),
    )

    def both(z):
        work.z[:] = z
        evaluate()
        own = engine.parameters(engine.original(work.values[None]))
        log_sd, correlation = np.split(own.theta[0], [4])
        point = {"beta": own.beta[0], "sigma_log__": log_sd, "correlation_interval__": 2 * correlation}
        return work.total[0], float(graph(point)), work.d_z.copy()

    a, b = np.random.default_rng(0).normal(size=(2, engine.size))
    (ours_a, theirs_a, gradient), (ours_b, theirs_b, _) = both(a), both(b)
    assert ours_a - ours_b == pytest.approx(theirs_a - theirs_b, abs=1e-7)
    assert gradient @ b == pytest.approx((both(a + 1e-5 * b)[0] - both(a - 1e-5 * b)[0]) / 2e-5, rel=1e-5)


def test_the_posterior_is_near_reml(study, bayes):
    reml = hb.linear_regression(study, covariance="unstructured").maximize(reml=True).summary().iloc[:8]
    posterior = bayes.summary().iloc[:8]
    assert bayes.diagnostics().converged
    assert_allclose((posterior["estimate"] - reml["estimate"]) / reml["sd"], 0, atol=0.15)
    assert_allclose(posterior["sd"], reml["sd"], rtol=0.1)


@pytest.mark.parametrize("method", ["MCMC", "REML"])
def test_every_answer_and_storage(study, bayes, method, tmp_path):
    fit = bayes if method == "MCMC" else hb.linear_regression(study, covariance="ar1").maximize(reml=True)
    fit.save(tmp_path / "fit.nc")
    loaded = hb.load(tmp_path / "fit.nc")
    assert loaded.title == fit.title
    for robust in True, False:
        assert_allclose(loaded.qalys(robust=robust).table, fit.qalys(robust=robust).table)
    assert_allclose(loaded.criteria(unit="person"), fit.criteria(unit="person"))
    assert fit.tipping_point(robust=False).points["missing"].min() > 0
    assert not fit.predictive_check().by_visit.loc["mean", "misfit"].any()
    assert fit.cross_validate(leave_out="subject", folds=3, n_jobs=1).rmse < study.frame["score"].std()


def test_refusals(study):
    frame = study.frame
    apart = frame[(frame["time"] != 4) | (frame["subject"] < "2")].query("time != 8 or subject >= '2'")
    with pytest.raises(hb.NotEstimableError, match="'4, 8'"):
        hb.linear_regression(hb.read_scores(apart), covariance="unstructured")
    with pytest.raises(hb.ModelError, match="cluster="):
        hb.linear_regression(trials.study("few-clusters", seed=1), covariance="ar1")
    with pytest.raises(hb.ModelError, match="Normal priors"):
        hb.linear_regression(
            study, covariance="ar1", priors={"Intercept": {"dist": "Laplace", "mu": 0, "b": 1}}
        )
    with pytest.raises(hb.ModelError, match="reml=True"):
        hb.beta_regression(study).maximize(reml=True)
    with pytest.warns(hb.ConvergenceWarning):
        hb.linear_regression(
            trials.study("fan", 1, people=4, dropout=False), covariance="unstructured"
        ).maximize()

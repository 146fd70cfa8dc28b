from dataclasses import astuple

import arviz_stats
import numpy as np
import pytest
from arviz_base import from_dict
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp

from hrqlbayes.evaluation.criteria import (
    Pointwise,
    difference,
    information_criteria,
    pareto_limit,
    pointwise,
    tail_length,
)

pytestmark = pytest.mark.filterwarnings("error", "ignore:Estimated shape parameter")


def varied_log_lik(draws):
    """Points whose weights have light to very heavy tails; a tenth of the draws are repeats."""
    rng = np.random.default_rng(draws)
    means = rng.normal(size=(40, draws)) * np.geomspace(0.01, 3, 40)[:, None]
    means[:, 1::10] = means[:, ::10]
    return stats.norm.logpdf(rng.normal(size=(40, 1)), means)


def test_the_tail_is_as_long_as_in_loo():
    # ceiling(pmin(0.2 * S, 3 * sqrt(S / r_eff)))
    found = [tail_length(*given) for given in [(101, 1), (1000, 1), (4000, 1), (4000, 0.3), (4000, 0.01)]]
    assert found == [21, 95, 190, 347, 800]


# ArviZ rounds the tail's length down, so these are sizes at which it is a whole number.
@pytest.mark.parametrize(("draws", "r_eff"), [(100, 1.0), (400, 1.0), (3600, 1.0), (3600, 0.25)])
def test_loo_equals_arviz(draws, r_eff):
    log_lik = varied_log_lik(draws)
    tree = from_dict({"posterior": {"mu": log_lik[:1]}, "log_likelihood": {"y": log_lik.T[None]}})
    expected = arviz_stats.loo(tree, pointwise=True, reff=r_eff)
    found = pointwise(log_lik, r_eff)
    assert_allclose(found.elpd_loo, expected.elpd_i, rtol=1e-9)
    assert_allclose(found.pareto_k, expected.pareto_k, atol=1e-9)
    criteria = information_criteria(found, 0.0)
    assert_allclose([criteria["LOO"], criteria["p_LOO"]], [-2 * expected.elpd, expected.p])
    assert pareto_limit(draws) == pytest.approx(expected.good_k)


@pytest.mark.parametrize("draws", [2, 20, 1000])
def test_moments_and_chunks(draws):
    log_lik = varied_log_lik(draws)
    found = Pointwise.concatenate(pointwise(chunk) for chunk in np.split(log_lik, [0, 1, 17]))
    assert np.array_equal(log_lik, varied_log_lik(draws))
    assert_allclose(astuple(found), astuple(pointwise(np.asfortranarray(log_lik))))
    assert_allclose(found.mean_log_lik, log_lik.mean(axis=1))
    assert_allclose(found.lppd, logsumexp(log_lik, axis=1, b=1 / draws))
    assert_allclose(found.p_waic, log_lik.var(axis=1, ddof=1))


def test_criteria_of_a_normal_mean_match_theory():
    y = np.random.default_rng(0).normal(size=50)
    # Evenly spaced quantiles of the exact posterior leave almost no Monte Carlo error.
    mu = stats.norm.ppf((np.arange(4000) + 0.5) / 4000, y.mean(), 50**-0.5)
    plug_in = stats.norm.logpdf(y, y.mean())
    found = information_criteria(pointwise(stats.norm.logpdf(y[:, None], mu)), plug_in)
    deviance = -2 * plug_in.sum()
    loo = -2 * stats.norm.logpdf(y, (y.sum() - y) / 49, (1 + 1 / 49) ** 0.5).sum()
    lppd = stats.norm.logpdf(y, y.mean(), (1 + 1 / 50) ** 0.5).sum()
    p_waic = y.var() + 1 / 100
    expected = {"DIC": deviance + 2, "pD": 1, "mean_deviance": deviance + 1, "LOO": loo}
    expected |= {"WAIC": 2 * (p_waic - lppd), "p_WAIC": p_waic, "p_LOO": lppd + loo / 2}
    assert found == pytest.approx(expected, abs=0.01)


def test_constant_rows_are_exact_and_not_flagged():
    log_lik = np.full((3, 1000), [[0.0], [-1e4], [0.0]])
    log_lik[2] -= 1e-18 * np.random.default_rng(0).random(1000)
    found = pointwise(log_lik)
    assert_allclose([found.lppd, found.elpd_loo], [[0, -1e4, 0]] * 2, atol=1e-12)
    assert (found.pareto_k == 0).all()


def test_extreme_rows_are_flagged():
    log_lik = np.random.default_rng(0).normal(size=(6, 1000)) * [[300], [1e6], [1], [1], [1], [1]]
    log_lik[2:5, 3] = -1e5, -np.inf, np.nan
    log_lik[5] = -np.inf
    found = pointwise(log_lik)
    assert (found.pareto_k > 1).all()
    assert np.isfinite(found.elpd_loo[:3]).all() and (found.elpd_loo[:3] < found.lppd[:3]).all()
    assert_allclose(found.lppd, logsumexp(log_lik, axis=1, b=1e-3))
    assert_allclose([found.elpd_loo[3:], found.elpd_waic[3:]], [[-np.inf, np.nan, -np.inf]] * 2)


def test_too_few_draws_are_flagged_and_left_unsmoothed():
    log_lik = varied_log_lik(20)
    found = pointwise(log_lik)
    assert np.isposinf(found.pareto_k).all()
    assert_allclose(found.elpd_loo, -logsumexp(-log_lik, axis=1, b=1 / 20))


def test_difference_is_on_the_deviance_scale():
    assert difference(np.array([-2.0, -3, -4]), np.full(3, -1.0)) == pytest.approx((12, 12**0.5))
    with pytest.raises(ValueError, match="same points"):
        difference(np.zeros(3), np.zeros(1))

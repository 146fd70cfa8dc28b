"""The families' means against SciPy's quadrature, and their draws against the means."""

import numpy as np
import pytest
from scipy import integrate, special, stats

from hrqlbayes.families.beta import Beta, OrderedBeta
from hrqlbayes.families.normal import Normal
from hrqlbayes.native.chebyshev import Series

CUTS = {"cut_lower": -1.7, "cut_upper": 2.2}
BETAS = [
    Beta((0.0, 1.0)),
    Beta((-0.594, 1.0)),
    OrderedBeta((0.0, 100.0)),
    OrderedBeta((0.0, 1.0), lower=False),
    OrderedBeta((-0.594, 1.0), upper=False),
]


def cuts_of(family, draws):
    return np.add.outer(0.1 * np.arange(draws), [CUTS[name] for name in family.cut_names])


def mean_by_quad(family, eta, cuts, sd):
    cut = dict(zip(family.cut_names, cuts, strict=True))

    def weighted(z):
        x = eta + sd * z
        low, high = special.expit([cut.get("cut_lower", -np.inf) - x, x - cut.get("cut_upper", np.inf)])
        return (high + (1 - low - high) * special.expit(x)) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    return family.bounds[0] + family.range * integrate.quad(weighted, -9, 9, epsabs=1e-12, epsrel=1e-12)[0]


def test_a_random_effect_pulls_the_mean_toward_the_middle():
    mean = Beta((0.0, 1.0)).mean(np.full((1, 2), 2.0), np.zeros((2, 0)), np.array([1.0, 0.0]))
    np.testing.assert_allclose(mean, [[0.845, 0.881]], atol=5e-4)


@pytest.mark.parametrize("family", BETAS, ids=repr)
@pytest.mark.parametrize("largest", [0.05, 1.0, 5.0])
@pytest.mark.parametrize("points", [5, 100_000], ids=["exact", "series"])
def test_mean_curve_matches_quad(family, largest, points):
    sd, cuts = largest * np.array([0.0, 0.4, 1.0]), cuts_of(family, 3)
    etas = np.array([-6.0, -1.3, 0.2, 2.0, 9.0])
    curve = family.mean_curve(cuts, sd, (-6.0, 9.0), points)
    expected = [[mean_by_quad(family, eta, *draw) for draw in zip(cuts, sd, strict=True)] for eta in etas]
    # The trapezoid rule is at its weakest, 2e-7, for an SD near 1.
    assert isinstance(curve, Series) == (points > 5)
    np.testing.assert_allclose(curve(np.tile(etas[:, None], 3)), expected, atol=3e-8 * family.range, rtol=0)


@pytest.mark.parametrize("family", BETAS, ids=repr)
def test_many_points_and_draws_agree_with_few(family):
    rng = np.random.default_rng(0)
    eta, sd, cuts = rng.normal(1, 2, (300, 300)), rng.random(300), cuts_of(family, 300) / 10
    many, few = family.mean(eta, cuts, sd), family.mean(eta[:3], cuts, sd)
    np.testing.assert_allclose(many[:3], few, atol=1e-8 * family.range, rtol=0)


@pytest.mark.parametrize("eta", [-4.0, -1.0, 0.3, 5.0])
@pytest.mark.parametrize("sd", [0.0, 0.7])
def test_the_censored_normal_has_a_latent_and_an_observable_mean(eta, sd):
    family, latent = Normal((-1.0, 1.0), -1.0), stats.norm(eta, np.hypot(0.5, sd))
    expected = -latent.cdf(-1) + integrate.quad(lambda y: y * latent.pdf(y), -1, 15, epsabs=1e-12)[0]
    point, cuts, sds = np.array([[eta]]), np.zeros((1, 0)), np.array([sd])
    assert family.mean(point, cuts, sds) == eta
    assert family.observable_mean(point, np.log([[0.5]]), cuts, sds)[0, 0] == pytest.approx(
        expected, abs=1e-9
    )


@pytest.mark.parametrize("family", [*BETAS, Normal((0.0, 1.0)), Normal((-1.0, 1.0), -1.0)], ids=repr)
def test_draws_average_to_the_observable_mean(family):
    rng, n = np.random.default_rng(1), 50_000
    eta, sd, cuts = np.array([[-1.5, 0.3, 2.0]]), np.array([0.5, 0.0, 1.0]), cuts_of(family, 3)
    log_dispersion = np.log([[0.8, 3.0, 10.0]])
    y = family.draw(rng, eta + sd * rng.standard_normal((n, 3)), log_dispersion, cuts)
    error = y.mean(axis=0) - family.observable_mean(eta, log_dispersion, cuts, sd)[0]
    np.testing.assert_array_less(np.abs(error), 4.5 * y.std(axis=0) / np.sqrt(n))


@pytest.mark.parametrize("family", BETAS, ids=repr)
def test_draws_have_the_point_masses_and_the_beta_between(family):
    n, cut = 50_000, {name: CUTS[name] for name in family.cut_names}
    y = family.draw(np.random.default_rng(2), np.full((n, 1), 0.4), np.log([[6.0]]), cuts_of(family, 1))
    shares = special.expit([cut.get("cut_lower", -np.inf) - 0.4, 0.4 - cut.get("cut_upper", np.inf)])
    assert np.all(np.abs((y == family.bounds).mean(axis=0) - shares) <= 4.5 * np.sqrt(shares / n))
    beta = stats.beta(6 * special.expit(0.4), 6 * special.expit(-0.4), family.bounds[0], family.range)
    assert stats.kstest(y[(y > family.bounds[0]) & (y < family.bounds[1])], beta.cdf).pvalue > 1e-5

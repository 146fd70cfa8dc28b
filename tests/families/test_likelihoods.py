"""The compiled log-densities against SciPy, and their derivatives against finite differences."""

import numpy as np
import pytest
from scipy import special, stats

from hrqlbayes.families.beta import Beta, OrderedBeta
from hrqlbayes.families.choice import Pairs, choice_log_density, choice_pairs
from hrqlbayes.families.normal import Normal
from hrqlbayes.native.routines import Call

CUTS = {"cut_lower": -1.7, "cut_upper": 2.2}
FAMILIES = pytest.mark.parametrize(
    "family",
    [
        family
        for bounds in [(0.0, 1.0), (0.0, 100.0), (-0.594, 1.0)]
        for family in [
            Normal(bounds),
            Normal(bounds, bounds[0]),
            Beta(bounds),
            OrderedBeta(bounds),
            OrderedBeta(bounds, lower=False),
            OrderedBeta(bounds, upper=False),
        ]
    ],
    ids=repr,
)


def grid(family, etas, dispersions, varying):
    """Arguments of `evaluate` that cross scores with predictors, with one repeat a dispersion."""
    units = [1e-6, 0.03, 0.5, 0.8, 1 - 1e-6]
    y = [family.bounds[0] + family.range * unit for unit in units]
    y += [family.bounds[0]] * (family.link == "identity" or "cut_lower" in family.cut_names)
    y += [family.bounds[1]] * ("cut_upper" in family.cut_names)
    y, eta = (array.ravel() for array in np.meshgrid(y, etas))
    log_dispersion = np.log(dispersions)[:, None] + (np.linspace(-0.1, 0.1, len(y)) if varying else 0)
    cuts = np.add.outer(0.1 * np.arange(len(dispersions)), [CUTS[name] for name in family.cut_names])
    return y, np.tile(eta, (len(dispersions), 1)), log_dispersion, cuts


def by_scipy(family, y, eta, log_dispersion, cuts):
    dispersion, (low, high) = np.exp(log_dispersion), family.bounds
    if family.link == "identity":
        censored = (y <= low) & (family.censored_below is not None)
        return np.where(
            censored, stats.norm.logcdf(low, eta, dispersion), stats.norm.logpdf(y, eta, dispersion)
        )
    shapes = dispersion * special.expit(eta), dispersion * special.expit(-eta)
    # Measured from the nearer bound, or SciPy would lose the digits of a small distance to the upper one.
    from_low, from_high = (y - low) / family.range, (high - y) / family.range
    densities = stats.beta.logpdf(from_low, *shapes), stats.beta.logpdf(from_high, *shapes[::-1])
    inside = np.where(from_low < from_high, *densities) - np.log(family.range)
    cut = dict(zip(family.cut_names, cuts.T[..., None], strict=True))
    lower, upper = cut.get("cut_lower", -np.inf), cut.get("cut_upper", np.inf)
    # The difference of two logistic curves, as a product that keeps its digits in the tails.
    between = (
        special.log_expit(eta - lower) + special.log_expit(upper - eta) + np.log1p(-np.exp(lower - upper))
    )
    ends = special.log_expit(lower - eta), special.log_expit(eta - upper)
    return np.select([y == low, y == high], ends, inside + between)


@FAMILIES
@pytest.mark.parametrize("varying", [False, True])
def test_log_density_matches_scipy(family, varying):
    arguments = grid(family, np.linspace(-30, 30, 41), np.logspace(-1, 6, 15), varying)
    expected = by_scipy(family, *arguments)
    # SciPy and the kernel both subtract terms as large as log Γ(φ), whose last place is 2e-9 at φ = 1e6.
    last_place = np.spacing(np.abs(special.gammaln(np.exp(arguments[2])))) * (family.link == "logit")
    error = np.abs(family.evaluate(*arguments).log_density - expected)
    np.testing.assert_array_less(error, 1e-9 * np.abs(expected) + 4 * last_place + 1e-300)


@FAMILIES
@pytest.mark.parametrize("varying", [False, True])
def test_derivatives_match_finite_differences(family, varying):
    y, *point = grid(family, [-30, -8, -1.5, 0.1, 0.7, 3, 12, 30], [0.1, 2, 15, 1e3, 1e6], varying)
    rows = family.evaluate(y, *point)
    moves = [(1, 0, 0), (0, 1, 0), *((0, 0, shift) for shift in np.eye(rows.n_cuts))]
    for found, move in zip([rows.d_eta, rows.d_dispersion, *rows.d_cuts], moves, strict=False):
        a, b, c, d = (
            by_scipy(family, y, *(value + h * step for value, step in zip(point, move, strict=True)))
            for h in (-2e-3, -1e-3, 1e-3, 2e-3)
        )
        expected = (a - 8 * b + 8 * c - d) / 12e-3
        # The rounding of the largest term, divided by the step.
        noise = 1e-11 * (1 + np.abs(a) + (family.link == "logit") * 10 * np.exp(point[1]))
        np.testing.assert_array_less(np.abs(found - expected), 1e-7 * np.abs(expected) + noise)


@FAMILIES
def test_nothing_overflows_far_out(family):
    rows = family.evaluate(*grid(family, [-1e4, -700, -100, 100, 700, 1e4], [1e-30, 0.1, 1e6, 1e30], True))
    for values in (rows.log_density, rows.d_eta, rows.d_dispersion, rows.d_cuts[: rows.n_cuts]):
        assert np.isfinite(values).all()


def test_a_score_below_the_limit_counts_as_censored():
    rows = Normal((-2.0, 1.0), -1.0).evaluate(np.array([-1.7, -1.0]), *np.zeros((2, 1, 2)), np.zeros((1, 0)))
    np.testing.assert_allclose(rows.log_density, stats.norm.logcdf(-1), rtol=1e-12)


def test_cutpoints_out_of_order_are_impossible():
    rows = OrderedBeta((0.0, 1.0)).evaluate(np.array([0.5]), *np.zeros((2, 1, 1)), np.array([[1.0, -1.0]]))
    assert np.exp(rows.log_density) == 0


def test_choice_log_density_matches_scipy():
    log_odds = np.append(np.linspace(-30, 30, 241), [-1e4, -600, 600]).reshape(4, -1)
    np.testing.assert_allclose(choice_log_density(log_odds), special.log_expit(log_odds), rtol=1e-9)
    assert choice_log_density(np.array([1e4])) == pytest.approx(0, abs=1e-300)


def test_tallied_choices_and_their_derivatives():
    difference, theta = np.append(np.linspace(-10, 10, 21), [-1e4, 1e4]), 3.0
    for_a, for_b = 1.0 * np.random.default_rng(0).integers(0, 9, (2, 23))
    table = Pairs(23, for_a, for_b, difference, np.log([theta]), *np.zeros((2, 23)), *np.zeros((2, 1)))
    Call(choice_pairs, table)()

    def expected(log_odds):
        return for_a * special.log_expit(log_odds) + for_b * special.log_expit(-log_odds)

    slope = (expected(theta * (difference + 1e-4)) - expected(theta * (difference - 1e-4))) / 2e-4
    by_theta = (
        expected(theta * np.exp(1e-5) * difference) - expected(theta * np.exp(-1e-5) * difference)
    ) / 2e-5
    np.testing.assert_allclose(table.log_density, expected(theta * difference), rtol=1e-9, atol=1e-300)
    np.testing.assert_allclose(table.d_difference, slope, rtol=1e-6, atol=1e-9)
    assert table.total[0] == pytest.approx(expected(theta * difference).sum(), rel=1e-9)
    assert table.d_log_theta[0] == pytest.approx(by_theta.sum(), rel=1e-7)

"""Maximum likelihood and quadrature on simulated data, against SciPy, statsmodels and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special, stats

from hrqlbayes.engines.compiled.arrays import IndexedMatrix, ModelArrays, PairedChoices
from hrqlbayes.engines.compiled.marginal import MarginalBlock
from hrqlbayes.engines.compiled.maximize import maximize
from hrqlbayes.engines.compiled.quadrature import blocks, person_log_likelihood
from hrqlbayes.errors import ModelError
from hrqlbayes.families.beta import Beta, OrderedBeta
from hrqlbayes.families.normal import Normal

NORMAL, CENSORED = Normal((0.0, 1.0)), Normal((0.0, 1.0), 0.0)
BETA, ORDERED = Beta((0.0, 1.0)), OrderedBeta((0.0, 1.0))
FAMILIES = pytest.mark.parametrize(
    "family", [NORMAL, CENSORED, BETA, ORDERED], ids=["normal", "censored", "beta", "ordered"]
)


def simulate(
    family, effects=1, people=80, visits=5, sd=0.8, dispersion=None, varying=False, keep=0.85, seed=0
):
    """Simulated scores with an intercept, a covariate of the person and time. Some visits are missed."""
    rng = np.random.default_rng(seed)
    person, time = np.divmod(np.arange(people * visits), visits)
    seen = (time == 0) | (rng.random(len(time)) < keep)
    person, time = person[seen], 1.0 * time[seen]
    design = np.column_stack([np.ones(len(time)), rng.normal(size=people)[person], time])
    b = sd * rng.normal(size=(2, people))
    eta = design @ [0.5, 0.3, -0.1] + (effects > 0) * b[0, person] + (effects > 1) * 0.4 * b[1, person] * time
    dispersion = dispersion or (0.6 if family.link == "identity" else 12.0)
    cuts = np.array([[-2.5, 2.0]])[:, : len(family.cut_names)]
    y = family.draw(rng, eta[:, None], np.log([[dispersion]]), cuts)[:, 0]
    spread = IndexedMatrix.of(design[:, : 1 + varying])
    return ModelArrays(
        family, y, person, (IndexedMatrix.of(design),), spread, effects, time if effects == 2 else None
    )


def by_person(problem, x, nodes=None):
    """`person_log_likelihood` for rows of shared parameters."""
    x, layout = np.atleast_2d(x), problem.layout
    eta = np.array([problem.predictor(row) for row in x[:, layout.coefficients]])
    spread = x[:, layout.dispersion]
    spread = spread @ problem.dispersion.rows().T if problem.dispersion.width > 1 else spread
    return person_log_likelihood(problem, eta, spread, x[:, layout.cuts], x[:, layout.person], nodes)


def log_density(family, y, eta, dispersion, cuts):
    """The rows' log-densities by SciPy."""
    if family.link == "identity":
        censored = y <= (-np.inf if family.censored_below is None else family.censored_below)
        return np.where(
            censored, stats.norm.logcdf(y, eta, dispersion), stats.norm.logpdf(y, eta, dispersion)
        )
    inside = stats.beta.logpdf(y, dispersion * special.expit(eta), dispersion * special.expit(-eta))
    if not len(cuts):
        return inside
    low, high = special.expit(cuts[0] - eta), special.expit(eta - cuts[1])
    return np.where(y == 0, np.log(low), np.where(y == 1, np.log(high), inside + np.log1p(-low - high)))


def check_against_differences(fit, function):
    """The fit is the top of `function`, with its curvature. Steps are taken in standard errors."""
    steps = 0.02 * np.linalg.cholesky(fit.covariance).T
    n = len(steps)
    corners = [fit.x + s * steps[:, None] + t * steps for s in (1, -1) for t in (1, -1)]
    both, first, second, neither = function(np.reshape(corners, (-1, n))).reshape(4, n, n)
    assert fit.converged
    assert function(fit.x[None])[0] == pytest.approx(fit.log_likelihood, abs=1e-3)
    np.testing.assert_allclose(np.diag(both - neither) / 0.08, 0, atol=2e-3)
    np.testing.assert_allclose((first + second - both - neither) / 0.04**2, np.eye(n), atol=4e-3)


@FAMILIES
@pytest.mark.parametrize("effects", [0, 1, 2])
def test_person_log_likelihood_matches_direct_integration(family, effects):
    problem = simulate(family, effects, people=8, varying=True)
    layout, grid = problem.layout, np.linspace(-8, 8, 129)
    x = np.zeros((2, problem.size))
    x[:, layout.dispersion] = [-0.5 if family.link == "identity" else 2.3, 0.2]
    x[:, layout.cuts] = [-2.5, 2.0][: len(family.cut_names)]
    x[:, layout.person] = np.array([[0.9, 0.3, -0.4], [0.3, 0.2, 0.6]])[:, : (0, 1, 3)[effects]]
    x[:, layout.coefficients] = [[0.5, 0.3, -0.1], [0.1, 0.0, 0.1]]
    u, v = grid[:, None, None], grid[None, :, None]
    for row, found in zip(x, by_person(problem, x), strict=True):
        sd, sd_slope, rho = np.pad(row[layout.person], (0, 3))[:3]
        eta = problem.predictor(row[layout.coefficients]) + sd * u
        if effects == 2:
            eta = eta + sd_slope * (rho * u + np.sqrt(1 - rho**2) * v) * problem.time
        dispersion = np.exp(problem.dispersion.rows() @ row[layout.dispersion])
        rows = log_density(family, problem.y, eta, dispersion, row[layout.cuts])
        joint = np.exp(rows @ np.eye(8)[problem.person]) * stats.norm.pdf(u) * stats.norm.pdf(v)
        expected = np.log(integrate.trapezoid(integrate.trapezoid(joint, grid, axis=0), grid, axis=0))
        np.testing.assert_allclose(found, expected, atol=1e-8 if family is NORMAL else 2e-4, rtol=0)


@pytest.mark.parametrize("sd", [0.0, 0.3, 1.0, 3.0])
def test_a_person_whose_scores_are_all_censored(sd):
    ones = IndexedMatrix.of(np.ones((10, 1)))
    problem = ModelArrays(CENSORED, np.zeros(10), np.zeros(10, dtype=np.int64), (ones,), ones, 1)
    expected, _ = integrate.quad(
        lambda u: stats.norm.cdf(0, 0.2 + sd * u, 0.4) ** 10 * stats.norm.pdf(u), -9, 9
    )
    assert by_person(problem, [np.log(0.4), sd, 0.2])[0, 0] == pytest.approx(np.log(expected), abs=2e-4)


def test_many_draws_agree_with_single_ones():
    problem = simulate(ORDERED)
    fit = maximize(problem)
    x = np.random.default_rng(1).multivariate_normal(fit.x, fit.covariance, 400)
    singles = np.vstack([by_person(problem, row, nodes=45) for row in x[::21]])
    np.testing.assert_allclose(by_person(problem, x)[::21], singles, atol=2e-4, rtol=0)


@FAMILIES
@pytest.mark.parametrize("effects", [1, 2])
@pytest.mark.parametrize("nodes", [1, 2, 5])
def test_the_gradient_is_that_of_the_rule(family, effects, nodes):
    problem = simulate(family, effects, people=15, varying=True)
    (block,) = blocks(problem, 1000)
    marginal, x = MarginalBlock(problem, block), np.linspace(0.2, 0.5, problem.size)
    x[problem.layout.cuts] = [-2.0, 2.0][: len(family.cut_names)]
    steps = 1e-4 * np.eye(len(x))
    ahead, behind = ([marginal.derivatives(x + s * h, nodes, False)[0] for h in steps] for s in (1, -1))
    gradient = marginal.derivatives(x, nodes, False)[1]
    np.testing.assert_allclose(gradient, np.subtract(ahead, behind) / 2e-4, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("effects", [1, 2])
def test_the_linear_mixed_model_matches_statsmodels(effects):
    from statsmodels.regression.mixed_linear_model import MixedLM

    problem = simulate(NORMAL, effects, people=50)
    fit, layout = maximize(problem), problem.layout
    model = MixedLM(problem.y, problem.design(), problem.person, problem.loadings(np.zeros(problem.width)).T)
    peer = model.fit(reml=False, method="bfgs", gtol=1e-7)
    sds = np.sqrt(np.diag(peer.cov_re))
    assert fit.converged and fit.nodes == 1 and not fit.at_boundary
    assert fit.log_likelihood == pytest.approx(peer.llf, abs=1e-7)
    np.testing.assert_allclose(fit.x[layout.coefficients], peer.fe_params, atol=1e-5)
    person = np.append(sds, peer.cov_re[0, -1] / sds.prod())[: 2 * effects - 1]
    np.testing.assert_allclose(fit.x[layout.person], person, atol=1e-4)
    np.testing.assert_allclose(fit.effects.T, list(peer.random_effects.values()), atol=1e-4)
    variances = [np.diag(matrix) for matrix in peer.random_effects_cov.values()]
    np.testing.assert_allclose(fit.effect_sd.T**2, variances, rtol=1e-3)

    z, design = problem.loadings(np.zeros(problem.width)).T, problem.design()
    same = problem.person[:, None] == problem.person
    covariance = same * (z @ peer.cov_re @ z.T) + peer.scale * np.eye(len(z))
    expected = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    found = fit.covariance[layout.coefficients, layout.coefficients]
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("family", [CENSORED, BETA, ORDERED], ids=["censored", "beta", "ordered"])
@pytest.mark.parametrize(("effects", "nodes"), [(0, None), (1, None), (1, 1), (1, 3), (2, None), (2, 1)])
def test_estimates_and_covariance_match_finite_differences(family, effects, nodes):
    problem = replace(simulate(family, effects, people=40, varying=True), offset=0.25)
    fit = maximize(problem, nodes)
    check_against_differences(fit, lambda x: by_person(problem, x, nodes or (1, 45, 16)[effects]).sum(axis=1))


@pytest.mark.parametrize("effects", [0, 1])
def test_choices_share_the_coefficients(effects):
    rng = np.random.default_rng(2)
    pairs = (rng.normal(size=(30, 3)) * [0, 1, 2])[rng.integers(30, size=500)]
    chose_a = rng.random(500) < special.expit(4 * pairs @ [0.5, 0.3, -0.1])
    problem = replace(simulate(CENSORED, effects), choices=PairedChoices(IndexedMatrix.of(pairs), chose_a))

    def joint(x):
        log_odds = np.exp(x[:, problem.layout.log_theta]) * (x[:, problem.layout.coefficients] @ pairs.T)
        choices = stats.bernoulli.logpmf(chose_a, special.expit(log_odds))
        return by_person(problem, x, 45).sum(axis=1) + choices.sum(axis=1)

    check_against_differences(maximize(problem), joint)


@FAMILIES
@pytest.mark.parametrize("effects", [1, 2])
def test_a_variance_of_zero_leaves_the_fit_without_effects(family, effects):
    # Everyone has the same scores, so nothing varies between people.
    one = simulate(family, 0, people=6, visits=4, keep=1.0, dispersion=1.5)
    y = np.tile(np.append(one.y, [0.0, 1.0] * (family is ORDERED)), 20)
    time = np.tile(np.arange(len(y) / 20), 20)
    design, ones = IndexedMatrix.of(np.column_stack([time**0, time])), IndexedMatrix.of(np.ones((len(y), 1)))
    plain = ModelArrays(family, y, np.arange(20).repeat(len(y) // 20), (design,), ones)
    problem = replace(plain, effects=effects, time=time if effects == 2 else None)
    fit, expected = maximize(problem), maximize(plain)
    rest = np.delete(np.arange(problem.size), problem.layout.person)
    assert fit.converged
    assert fit.at_boundary == ("sd", "sd_slope", "correlation")[: 2 * effects - 1]
    assert not fit.covariance[problem.layout.person].any() and not fit.effects.any()
    np.testing.assert_allclose(fit.x[rest], expected.x, atol=1e-5)
    np.testing.assert_allclose(fit.covariance[np.ix_(rest, rest)], expected.covariance, rtol=1e-3, atol=1e-8)


def test_a_correlation_on_its_boundary():
    fits = [
        maximize(replace(p := simulate(BETA, seed=seed), effects=2, time=p.design()[:, 2]))
        for seed in range(8)
    ]
    assert all(fit.converged for fit in fits)
    assert any(fit.at_boundary for fit in fits)
    for fit in (fit for fit in fits if fit.at_boundary):
        assert fit.at_boundary == ("correlation",) and abs(fit.x[3]) == 1
        assert not fit.covariance[3].any()
        assert np.all(np.delete(np.diag(fit.covariance), 3) > 0)


@FAMILIES
def test_units_do_not_matter(family):
    problem = simulate(family, 2)
    identity = family.link == "identity"
    design = problem.design() * [1, 5_000, 91] + [0, 40_000, 0]
    wide = replace(family, bounds=(0.0, 100.0))
    other = replace(
        problem, family=wide, y=100 * problem.y, parts=(IndexedMatrix.of(design),), time=91 * problem.time
    )
    fit, scaled = maximize(problem), maximize(other)
    factor, at = 100 if identity else 1, problem.layout.person
    assert scaled.converged
    densities = np.sum(family.side(problem.y) == 0)
    assert scaled.log_likelihood + densities * np.log(100) == pytest.approx(fit.log_likelihood, abs=1e-4)
    np.testing.assert_allclose(scaled.x[-2:] * [5_000, 91] / factor, fit.x[-2:], atol=1e-5)
    np.testing.assert_allclose(scaled.x[at] * [1 / factor, 91 / factor, 1], fit.x[at], atol=1e-4)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        (BETA, {"people": 20, "visits": 2}),
        (BETA, {"dispersion": 2.0}),
        (BETA, {"dispersion": 1000.0}),
        (ORDERED, {"sd": 4.0}),
        (ORDERED, {"dispersion": 1000.0, "visits": 2}),
        (CENSORED, {"sd": 2.0, "dispersion": 0.3}),
    ],
)
def test_hard_data(family, options):
    problem = simulate(family, **options)
    check_against_differences(maximize(problem), lambda x: by_person(problem, x, 151).sum(axis=1))


@pytest.mark.parametrize("family", [CENSORED, ORDERED], ids=["censored", "ordered"])
@pytest.mark.parametrize("effects", [0, 1])
def test_separation_does_not_converge(family, effects):
    problem = simulate(family, effects)
    apart = problem.person < 10
    parts = (*problem.parts, IndexedMatrix.of(1.0 * apart[:, None]))
    assert not maximize(replace(problem, y=np.where(apart, 0.0, problem.y), parts=parts)).converged


@pytest.mark.parametrize("family", [NORMAL, BETA], ids=["normal", "beta"])
@pytest.mark.parametrize("effects", [0, 1])
def test_scores_without_noise_do_not_converge(family, effects):
    problem = simulate(family, effects, people=20)
    y = np.linspace(0.2, 0.8, 20)[problem.person] if effects else np.full(len(problem.y), 0.5)
    assert not maximize(replace(problem, y=y)).converged


def test_variances_that_cannot_be_told_apart_do_not_converge():
    assert not maximize(simulate(NORMAL, visits=1)).converged


def test_a_start_with_no_variance_reaches_the_same_fit():
    problem = simulate(BETA, 2)
    np.testing.assert_allclose(
        maximize(problem, start=np.zeros(problem.size)).x, maximize(problem).x, atol=1e-4
    )


@pytest.mark.parametrize("nodes", [0, 2.5, 10_000])
def test_impossible_node_counts_are_refused(nodes):
    with pytest.raises(ModelError, match="nodes="):
        maximize(simulate(BETA), nodes)

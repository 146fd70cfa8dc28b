import numpy as np
import pytest
from scipy import stats

import hrqlbayes as hb
from hrqlbayes.engines.compiled.prior import Prior
from hrqlbayes.models.distributions import read_prior
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from tests.structures import beta, linear, valuations


def log_prior(prior, x):
    total, gradient = np.zeros(1), np.zeros(len(x))
    for call in prior.calls(np.array(x, dtype=float), gradient, total):
        call()
    return total[0], gradient


@pytest.mark.parametrize(
    ("written", "reference"),
    [
        ({"dist": "Normal", "mu": 1, "sigma": 2}, stats.norm(1, 2)),
        ({"dist": "StudentT", "nu": 3, "mu": 1, "sigma": 2}, stats.t(3, 1, 2)),
        ({"dist": "Cauchy", "alpha": -1, "beta": 2}, stats.cauchy(-1, 2)),
        ({"dist": "Laplace", "mu": 1, "b": 2}, stats.laplace(1, 2)),
        ({"dist": "Logistic", "mu": 1, "s": 2}, stats.logistic(1, 2)),
        ({"dist": "Flat"}, stats.uniform()),
        ({"dist": "HalfFlat"}, stats.uniform()),
        ({"dist": "TruncatedNormal", "mu": 1, "sigma": 2, "lower": 0}, stats.truncnorm(-0.5, np.inf, 1, 2)),
        ({"dist": "Uniform", "lower": 0, "upper": 2}, stats.uniform(0, 2)),
        ({"dist": "Beta", "alpha": 2, "beta": 3}, stats.beta(2, 3)),
        ({"dist": "HalfNormal", "sigma": 2}, stats.halfnorm(0, 2)),
        ({"dist": "HalfStudentT", "nu": 3, "sigma": 2}, stats.t(3, 0, 2)),
        ({"dist": "HalfCauchy", "beta": 2}, stats.halfcauchy(0, 2)),
        ({"dist": "Exponential", "lam": 2}, stats.expon(0, 0.5)),
        ({"dist": "Gamma", "alpha": 3, "beta": 2}, stats.gamma(3, 0, 0.5)),
        ({"dist": "InverseGamma", "alpha": 3, "beta": 2}, stats.invgamma(3, 0, 2)),
        ({"dist": "LogNormal", "mu": 1, "sigma": 2}, stats.lognorm(2, 0, np.e)),
    ],
)
def test_each_density_agrees_with_scipy_up_to_a_constant(written, reference):
    prior = Prior((read_prior("x", written),), np.ones((1, 1)), np.zeros(1), np.zeros(1), np.ones(1))
    (a, slope), (b, _) = log_prior(prior, [0.3]), log_prior(prior, [0.8])
    assert a - b == pytest.approx(reference.logpdf(0.3) - reference.logpdf(0.8), abs=1e-7)
    assert slope[0] == pytest.approx(np.diff(reference.logpdf([0.3 - 1e-6, 0.3 + 1e-6]))[0] / 2e-6, abs=1e-6)


def test_the_default_prior_on_predictions_ignores_units_and_reference_levels():
    frame = valuations().frame
    studies = [
        valuations(),
        hb.read_valuations(
            frame.assign(age=frame["age"] * 365 + 9), instrument="EQ-5D-3L", reference={"sex": "male"}
        ),
    ]
    covariances = []
    for study in studies:
        design = beta(study, covariates="age * sex").definition.design
        prior, at = sampler_prior(prior_blocks(design)), design.problem.layout.coefficients
        used = prior.rows[:, at].any(axis=1)
        sd = np.array([density.parameters["sigma"] for density in prior.densities])[used]
        root = design.problem.design() @ np.linalg.inv(prior.rows[used, at]) * sd
        covariances.append(root @ root.T)
    np.testing.assert_allclose(*covariances, atol=1e-7)


@pytest.mark.parametrize("instrument", ["EQ-5D-3L", "SF-6D"])
def test_the_monotone_prior_on_the_worst_state_ignores_the_number_of_steps(instrument):
    import pymc as pm

    model = linear(hb.simulate_valuations(instrument, seed=1), monotone=True)
    draws = pm.draw(model.to_pymc()["beta"], 2000, random_seed=1, mode="FAST_COMPILE")
    worst = model.definition.design.states.coding.matrix(np.array([model.data.instrument.levels]))[0]
    assert stats.kstest(-draws[:, 1:] @ worst, stats.halfnorm(0, 1.5).cdf).pvalue > 0.001


def test_a_bounded_prior_that_fights_the_data_holds_in_every_draw():
    fit = beta(hb.load_example(), priors={"phi": {"dist": "Uniform", "lower": 0, "upper": 10}}).sample(seed=1)
    assert fit.diagnostics().converged
    assert fit.idata.posterior["phi"].max() <= 10
    # The paper's 9.94 (9.79 to 9.999) looks like this.
    assert 9.6 < fit.summary().loc["phi", "lower"] < 9.9


def test_borrowing_combines_two_studies_as_normal_theory_says():
    earlier, later = (
        hb.simulate_valuations("EQ-5D-3L", people=80, family="linear", seed=seed) for seed in (1, 2)
    )
    old, new = (linear(study).maximize() for study in (earlier, later))
    summary = (
        linear(later, priors=hb.borrow(old, discount=0.5, between_sd=0.01)).sample(seed=1).summary().iloc[:11]
    )
    (mean_old, cov_old), (mean_new, cov_new) = (
        (fit.parameters.beta[0], (d := fit.uncertainty.deviations(fit.parameters.beta.T)) @ d.T)
        for fit in (old, new)
    )
    prior, data = np.linalg.inv(cov_old / 0.5 + 0.01**2 * np.eye(11)), np.linalg.inv(cov_new)
    covariance = np.linalg.inv(prior + data)
    expected, sd = covariance @ (prior @ mean_old + data @ mean_new), np.sqrt(np.diag(covariance))
    # Monte Carlo error is 0.02 SD; the rest allows for the variances, which normal theory takes as known.
    assert (abs(summary["estimate"] - expected) < 0.12 * sd).all()
    np.testing.assert_allclose(summary["sd"], sd, rtol=0.08)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda prior: beta(valuations(), priors=prior), "link"),
        (lambda prior: linear(hb.load_example(), priors=prior), "instrument"),
        (lambda prior: linear(valuations(), state_terms=["N3"], priors=prior), "N3"),
    ],
)
def test_borrowing_across_instruments_links_or_terms_is_refused(make, message):
    with pytest.raises(hb.ModelError, match=message):
        make(hb.borrow(linear(valuations()).maximize()))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("flat", "vague"),
        ({"PF2": {"dist": "Normal", "mu": 0, "sigma": 1}}, "MO2"),
        ({"MO2": {"dist": "sample"}}, "StudentT"),
        ({"MO2": {"dist": "Normal", "mu": 0}}, "sigma"),
        ({"MO2": {"dist": "Normal", "mu": 0, "sigma": -1}}, "positive"),
        ({"phi": {"dist": "Normal", "mu": 9, "sigma": 1}}, "TruncatedNormal"),
        ({"MO2": object()}, "stored"),
    ],
)
def test_a_faulty_prior_is_named_when_the_model_is_built(priors, message):
    with pytest.raises(hb.ModelError, match=message):
        beta(valuations(), priors=priors)

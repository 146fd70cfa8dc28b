import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import hrqlbayes as hb
from hrqlbayes.results.checks.criteria import scored_points

JAGS = json.loads(Path(__file__).with_name("lebanon_jags.json").read_text())["fits"]


@pytest.fixture(scope="module")
def study():
    return hb.load_example("sf6d")


@pytest.fixture(scope="module")
def fits(study):
    def sample(name):
        factory = hb.linear_regression if name.startswith("LR") else hb.beta_regression
        covariates = "age + sex + degree + housing + income + marital" if "COV" in name else None
        return factory(study, random_effects="RE" in name, covariates=covariates, priors="vague").sample(
            seed=1
        )

    return {name: sample(name) for name in JAGS}


@pytest.mark.parametrize("name", JAGS)
def test_fits_agree_with_jags(fits, name):
    jags, found, summary = JAGS[name], fits[name].criteria(), fits[name].summary()
    assert list(found.index) == ["DIC", "pD", "mean_deviance", "WAIC", "p_WAIC", "LOO", "pV"]
    for ours in ("DIC", "pD", "mean_deviance", "WAIC"):
        assert found[ours] == pytest.approx(jags[ours], abs=3)
    assert set(summary.index) == set(jags["mean"])
    for term, sd in jags["sd"].items():
        assert summary.loc[term, "estimate"] == pytest.approx(jags["mean"][term], abs=0.25 * sd)
        assert summary.loc[term, "sd"] == pytest.approx(sd, rel=0.15)


def test_the_linear_model_gives_the_published_column(fits):
    published = hb.load_example("lebanon_coefficients").query("model == 'LR'").set_index("term")["mean"]
    terms = list(fits["LR"].inputs.terms)
    summary = fits["LR"].summary().loc[terms]
    allowed = 0.006 + 4 * summary["sd"] / np.sqrt(summary["ess_bulk"])
    assert ((summary["estimate"] - published[terms]).abs() <= allowed).all()


def test_by_person_the_effects_are_integrated_out(fits):
    fit = fits["LR+RE"]
    p, design = fit.parameters, fit.definition.design
    rows = np.flatnonzero(design.person == 100)
    errors = design.y[rows] - p.beta @ design.additive.design(rows).T
    covariance = np.exp(2 * p.dispersion)[:, None] * np.eye(len(rows)) + p.person[:, None] ** 2
    distance = np.vecdot(errors, np.linalg.solve(covariance, errors[..., None])[..., 0])
    exact = -0.5 * (distance + np.linalg.slogdet(2 * np.pi * covariance)[1])
    points = scored_points(fit, "person")[0]
    assert points.mean_log_lik[100] == pytest.approx(exact.mean())
    assert points.p_waic[100] == pytest.approx(exact.var(ddof=1))
    assert fit.criteria(unit="person")["pD"] == pytest.approx(28, abs=1.5)


def test_arviz_gets_the_same_loo(fits):
    import arviz

    fit = fits["BR"]
    tree, p = fit.with_log_likelihood(), fit.parameters
    assert "log_likelihood" not in fit.idata
    mean, phi = (
        special.expit(p.beta @ fit.definition.design.additive.design(slice(7, 8))[0]),
        np.exp(p.dispersion[:, 0]),
    )
    expected = stats.beta.logpdf(fit.definition.design.y[7], mean * phi, (1 - mean) * phi)
    np.testing.assert_allclose(tree["log_likelihood"]["y"][..., 7].values.ravel(), expected, atol=1e-9)
    assert -2 * arviz.loo(tree).elpd == pytest.approx(fit.criteria()["LOO"], abs=0.05)


def test_a_hybrid_counts_every_choice_and_everyone_who_chose():
    whole = hb.load_example("eq5d")
    people, frame, choices = whole.people[:80], whole.frame, whole.choices
    frame, choices = frame[frame["respondent"].isin(people[10:])], choices[choices["respondent"].isin(people)]
    study = hb.read_valuations(frame, instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices)
    fit = hb.linear_regression(study, hybrid=True, random_effects=False).sample(seed=1)
    rows, persons = (scored_points(fit, unit)[0].mean_log_lik for unit in ("observation", "person"))
    assert (len(rows), len(persons)) == (len(frame) + len(choices), 80)
    assert rows.sum() == pytest.approx(persons.sum())
    last, p = study.choices.iloc[-1], fit.parameters
    a, b = (
        fit.definition.design.states.matrix(study.instrument.parse([last["state_a"], last["state_b"]]))
        @ p.beta.T
    )
    odds = np.exp(p.log_theta[:, 0]) * (a - b) * (1 if last["choice"] == "A" else -1)
    assert rows[-1] == pytest.approx(special.log_expit(odds).mean())


def test_a_high_pareto_k_is_said():
    fit = hb.linear_regression(hb.load_example("stroke")).sample(seed=1)
    assert "Pareto k is above" in repr(fit.criteria())
    assert "Pareto" not in repr(fit.criteria(unit="person"))


def test_other_methods(study):
    ml = hb.linear_regression(study).maximize()
    assert list(ml.criteria().index) == ["logLik", "AIC", "BIC", "pseudo_R2"]
    with pytest.raises(hb.ModelError, match="'person'"):
        ml.criteria(unit="state")
    with pytest.raises(hb.ModelError, match="no draws"):
        ml.with_log_likelihood()
    with pytest.raises(hb.ModelError, match="no likelihood"):
        hb.beta_gee(hb.load_example("stroke")).criteria()


@pytest.mark.parametrize("random_effects", [True, "scale"])
def test_a_censored_persons_likelihood_is_the_integral_over_their_effect(random_effects):
    from scipy import special, stats

    table = hb.load_example("eq5d").frame.iloc[:400]
    table.loc[:9, "value"] = -1.0  # The first respondent gives nothing else.
    study = hb.read_valuations(table, instrument="EQ-5D-5L", bounds=(-1, 1))
    fit = hb.linear_regression(study, censored_below=-0.3, random_effects=random_effects).maximize()
    inputs, estimates = fit.inputs, fit.summary()["estimate"]
    eta = inputs.matrix(slice(None)) @ estimates[list(inputs.terms)].to_numpy()
    loading = eta - estimates["Intercept"] if random_effects == "scale" else np.ones_like(eta)
    z = np.linspace(-12, 12, 4801)
    rows = stats.norm(eta[:, None] + np.outer(loading, estimates["sd_respondent"] * z), estimates["sigma"])
    y = inputs.y[:, None]
    by_row = np.where(y <= -0.3, rows.logcdf(-0.3), rows.logpdf(y))
    by_person = pd.DataFrame(by_row).groupby(inputs.person).sum().to_numpy() + stats.norm.logpdf(z)
    expected = special.logsumexp(by_person, axis=1) + np.log(z[1] - z[0])
    np.testing.assert_allclose(np.vstack(list(fit.predictor.by_person()))[:, 0], expected, atol=1e-3)


def test_pv_is_half_the_variance_of_the_deviance(fits):
    fit = fits["LR+RE"]
    deviance = -2 * fit.with_log_likelihood()["log_likelihood"]["y"].sum("row").to_numpy()
    assert fit.criteria()["pV"] == pytest.approx(deviance.var(ddof=1) / 2)


def test_a_large_loss_of_rows_is_said_beside_the_criteria(study):
    table = study.frame
    table.loc[table["respondent"].isin(study.people[:30]), "age"] = np.nan
    fit = hb.linear_regression(hb.read_valuations(table, instrument="SF-6D"), covariates="age").maximize()
    assert "for want of a covariate" in repr(fit.criteria())

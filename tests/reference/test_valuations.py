"""The UK and Norwegian valuation studies against lme4, survival, GLMMadaptive and the published UK tariff."""

import json

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hrqlbayes as hb

NORWAY = {
    "linear_random_intercept": {},
    "censored": {"censored_below": -1, "random_effects": False},
    "censored_random_intercept": {"censored_below": -1},
    "hybrid": {"censored_below": -1, "random_effects": False, "anchored": True, "hybrid": True},
}


@pytest.fixture(scope="module")
def uk(reference_data):
    folder, columns = reference_data / "uk-mvh", {"respondent": "ID", "state": "healthstate", "value": "tto"}
    study = hb.read_valuations(folder / "valuations.csv", instrument="EQ-5D-3L", bounds=(-1, 1), **columns)
    return study, json.loads((folder / "reference.json").read_text())


@pytest.fixture(scope="module")
def norway(reference_data):
    folder = reference_data / "norway-eq5d5l"
    study = hb.read_valuations(
        folder / "valuations.csv", instrument="EQ-5D-5L", bounds=(-1, 1), choices=folder / "choices.csv"
    )
    return study, json.loads((folder / "reference.json").read_text())


def estimates(expected):
    others = {name: expected[name] for name in ("sigma", "theta", "sd_respondent") if name in expected}
    return pd.Series(expected["coef"] | others)


def assert_matches(fit, expected):
    table, values = fit.summary(), estimates(expected)
    assert fit.diagnostics().converged
    assert set(table.index) == set(values.index)
    assert_allclose(table.loc[values.index, "estimate"], values, rtol=0, atol=1e-3)
    assert_allclose(table.loc[list(expected["se"]), "sd"], list(expected["se"].values()), rtol=0.01)
    assert fit.criteria()["logLik"] == pytest.approx(expected["logLik"], abs=1e-3)


def test_uk_by_maximum_likelihood(uk):
    study, reference = uk
    fit = hb.linear_regression(study, state_terms=["N3"]).maximize()
    assert_matches(fit, reference["linear_random_intercept"])


def test_uk_posterior_gives_the_published_tariff(uk):
    study, reference = uk
    fit, tariff = (
        hb.linear_regression(study, state_terms=["N3"]).sample(seed=1),
        reference["published_dolan_1997"],
    )
    assert fit.diagnostics().converged
    assert_allclose(fit.summary().loc[list(tariff), "estimate"], list(tariff.values()), rtol=0, atol=0.003)


def test_uk_beta_converges(uk):
    model = hb.beta_regression(uk[0], state_terms=["N3"])
    bayes, ml = model.sample(seed=1), model.maximize()
    assert bayes.diagnostics().converged and ml.diagnostics().converged
    table = bayes.summary()
    assert ((table["estimate"] - ml.summary()["estimate"]).abs() / table["sd"]).max() < 0.25


@pytest.mark.parametrize("name", NORWAY)
def test_norway_by_maximum_likelihood(norway, name):
    study, reference = norway
    assert_matches(hb.linear_regression(study, **NORWAY[name]).maximize(), reference[name])


def distances(norway, name):
    """How many posterior SDs lie between each posterior mean and the maximum-likelihood estimate."""
    study, reference = norway
    fit, values = hb.linear_regression(study, **NORWAY[name]).sample(seed=1), estimates(reference[name])
    assert fit.diagnostics().converged
    table = fit.summary().loc[values.index]
    return (table["estimate"] - values).abs() / table["sd"]


@pytest.mark.parametrize("name", NORWAY)
def test_norway_posterior_means(norway, name):
    assert distances(norway, name).max() < 0.25

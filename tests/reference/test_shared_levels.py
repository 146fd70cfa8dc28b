"""Shared levels, a random scale and survey weights on the Norwegian data, against separately written code."""

import functools
import json

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb

FITS = [
    "cale_random_intercept",
    "additive_random_intercept",
    "cale_censored_random_intercept",
    "additive_censored_random_intercept",
    "cale_censored",
    "cale_censored_random_intercept_no_constant",
    "cale_hybrid_censored_no_constant",
    "additive_hybrid_censored_no_constant",
    "cale_hybrid_censored_random_intercept",
    "cale_random_scale",
    "cale_censored_random_scale",
    "additive_censored_random_scale",
]
OFFICIAL = {
    "shared_levels": True,
    "hybrid": True,
    "anchored": True,
    "censored_below": -1,
    "dispersion": "severity",
}


@functools.cache
def norway(folder, weights=None):
    options = {"instrument": "EQ-5D-5L", "bounds": (-1, 1), "choices": folder / "choices.csv"}
    return hb.read_valuations(folder / "valuations.csv", weights=weights, **options)


@pytest.fixture
def folder(reference_data):
    return reference_data / "norway-eq5d5l"


def reference(folder, name):
    return json.loads((folder / "reference_shared_levels.json").read_text())[name]


def as_disutilities(summary):
    """Under the reference's names."""
    table = summary[["estimate", "sd"]].rename(index=lambda name: name.removeprefix("weight_"))
    table.loc[table.index.str.fullmatch("[A-Z]{2}[2-5]"), "estimate"] *= -1
    if "Intercept" in table.index:
        table.loc["a"] = 1 - table.loc["Intercept", "estimate"], table.loc["Intercept", "sd"]
    return table


@pytest.mark.parametrize("name", FITS)
def test_maximum_likelihood_matches_the_reference(folder, name):
    expected = reference(folder, name)
    fit = hb.linear_regression(
        norway(folder),
        shared_levels=name.startswith("cale"),
        random_effects="scale" if "random_scale" in name else "random_intercept" in name,
        censored_below=-1 if "censored" in name else None,
        hybrid="hybrid" in name,
        anchored="no_constant" in name,
    ).maximize()
    table, terms = as_disutilities(fit.summary()), list(expected["coef"])
    np.testing.assert_allclose(table.loc[terms, "estimate"], list(expected["coef"].values()), atol=1e-4)
    np.testing.assert_allclose(table.loc[terms, "sd"], [expected["se"][term] for term in terms], rtol=0.002)
    for term in {"sigma", "sd_respondent", "theta"} & set(expected):
        assert table.loc[term, "estimate"] == pytest.approx(expected[term], abs=1e-3)
    assert fit.log_likelihood == pytest.approx(expected["logLik"], abs=0.01)


def test_the_weighted_hybrid_is_near_the_official_value_set(folder):
    fit = hb.linear_regression(norway(folder, "weight"), **OFFICIAL).maximize()
    expected, table = reference(folder, "cale_weighted_hybrid"), as_disutilities(fit.summary(robust=True))
    for term in ("MO", "SC", "UA", "PD", "AD", "L2", "L3", "L4"):
        assert table.loc[term, "estimate"] == pytest.approx(expected["coef"][term], abs=1e-3)
        assert table.loc[term, "sd"] == pytest.approx(expected["se_sandwich"][term], rel=0.05)
    official = pd.read_csv(folder / "official.csv", dtype={"state": str}, index_col="state")
    values = fit.value_set()
    assert (values.table["estimate"] - official["value"]).abs().mean() < 0.012
    assert values.sd_parts.loc["55555", "sampling"] == pytest.approx(official.loc["55555", "se"], rel=0.2)
    # A sum over a dense grid gives this at the reference's own estimates, where the reference has -10737.62.
    assert fit.log_likelihood == pytest.approx(-10737.335, abs=0.01)


def test_the_weighted_posterior_lies_about_the_weighted_maximum(folder):
    model = hb.linear_regression(norway(folder, "weight"), **OFFICIAL)
    draws, maximum = model.sample(seed=1, draws=400).summary(), model.maximize().summary()
    # The weights move the estimates by up to an SE, and the Monte Carlo error is about 0.03 SE.
    assert ((draws["estimate"] - maximum["estimate"]) / maximum["sd"]).abs().max() < 0.15

"""Three real trials against lme4, GLMMadaptive, geepack, betareg and emmeans.

The references are on the 0-1 scale. The studies are read on their own, so the Jacobian is tested too.
"""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hrqlbayes as hb

STUDIES = ["acupuncture", "behaviour-support", "breast-cancer"]
GEES = [f"beta_gee_{name}" for name in ("independence", "exchangeable", "ar1", "unstructured")]
MIXED = [
    *((s, f) for s in STUDIES for f in ("lmm_null", "lmm", "lmm_bounds_not_moved", "beta_glmm_agq")),
    ("breast-cancer", "lmm_slope"),
    ("breast-cancer", "beta_glmm_slope_agq"),
]
MARGINAL = [(s, f) for s in STUDIES for f in GEES]


@cache
def load(folder):
    reference = json.loads((folder / "reference.json").read_text())
    frame = pd.read_csv(folder / "scores.csv")
    frame = frame if reference["rows"] == "none" else frame.query(reference["rows"])
    options = {
        "subject": "id",
        "score": reference["score"],
        "bounds": tuple(reference["bounds"]),
        "reference": {"group": reference["reference_levels"]["group"]},
    }
    return reference, hb.read_scores(frame, **options), frame, options


@cache
def fitted(folder, name):
    reference, study, *_ = load(folder)
    options = {
        "covariates": "1" if name == "lmm_null" else reference["covariates"],
        "boundary": None if name == "lmm_bounds_not_moved" else 0.005,
    }
    if name in GEES:
        return hb.beta_gee(study, correlation=name.removeprefix("beta_gee_"), **options)
    factory = hb.linear_regression if name.startswith("lmm") else hb.beta_regression
    return factory(study, random_effects="slope" if "slope" in name else True, **options).maximize()


def coefficients(fit, terms):
    """Estimates and standard errors, as they would be for scores from 0 to 1."""
    table, (low, high) = fit.summary().loc[list(terms), ["estimate", "sd"]], fit.data.bounds
    if fit.spec.family == "linear":
        table.loc["Intercept", "estimate"] -= low
        table = table / (high - low)
    return table


@pytest.mark.parametrize("study", STUDIES)
def test_every_reference_fit_is_covered(reference_data, study):
    names = {name for name in load(reference_data / study)[0]["fits"] if "laplace" not in name}
    assert names == {name for own, name in MIXED + MARGINAL if own == study}


@pytest.mark.parametrize(("study", "name"), MIXED)
def test_mixed_models(reference_data, study, name):
    reference, fit = load(reference_data / study)[0], fitted(reference_data / study, name)
    expected, linear, width = reference["fits"][name], name.startswith("lmm"), np.ptp(reference["bounds"])
    on_coefficients, on_errors, on_likelihood = (1e-5, 0.01, 1e-5) if linear else (3e-4, 0.002, 1e-3)
    assert fit.diagnostics().converged
    table = coefficients(fit, expected["coef"])
    assert_allclose(table["estimate"], list(expected["coef"].values()), rtol=0, atol=on_coefficients)
    assert_allclose(table["sd"], list(expected["se"].values()), rtol=on_errors)

    estimate, unit = fit.summary()["estimate"], width if linear else 1
    sds = np.sqrt(np.diag(expected["G"]))
    assert_allclose(estimate[["sd_subject", "sd_slope"][: len(sds)]] / unit, sds, rtol=2e-3)
    if len(sds) == 2:
        assert estimate["correlation"] == pytest.approx(expected["G"][0][1] / sds.prod(), abs=2e-3)
    spread = (estimate["sigma"] / unit) ** 2 if linear else estimate["phi"]
    assert spread == pytest.approx(expected["residual_variance" if linear else "phi"], rel=1e-3)

    criteria, jacobian = fit.criteria(), reference["n_observations"] * np.log(width)
    assert criteria["logLik"] + jacobian == pytest.approx(expected["logLik"], abs=on_likelihood)
    assert criteria["AIC"] - 2 * jacobian == pytest.approx(expected["AIC"], abs=2 * on_likelihood)
    assert criteria["BIC"] - 2 * jacobian == pytest.approx(expected["BIC_n_subjects"], abs=2 * on_likelihood)
    if "pseudo_R2" in expected:
        assert criteria["pseudo_R2"] == pytest.approx(expected["pseudo_R2"], abs=1e-6)
    if linear:
        own, (low, high) = fit.predictor.linear_predictor(slice(None))[:, 0], reference["bounds"]
        assert np.sum((own < low) | (own > high)) == expected["n_fitted_outside_0_1"]


@pytest.mark.parametrize(("study", "name"), MARGINAL)
def test_gee(reference_data, study, name):
    expected, fit = load(reference_data / study)[0]["fits"][name], fitted(reference_data / study, name)
    table, close = coefficients(fit, expected["coef"]), {"rtol": 0, "atol": 1e-6}
    assert_allclose(table["estimate"], list(expected["coef"].values()), **close)
    assert_allclose(table["sd"], list(expected["se"].values()), **close)
    assert_allclose(fit.model_based_se[table.index], list(expected["se_model_based"].values()), **close)
    assert_allclose(fit.summary().loc["scale", "estimate"], expected["phi"], **close)
    assert_allclose(fit.working_correlation, expected["working_correlation"], **close)


@pytest.mark.parametrize(("study", "name"), [case for case in MIXED + MARGINAL if case[1] != "lmm_null"])
def test_adjusted_means(reference_data, study, name):
    reference, fit = load(reference_data / study)[0], fitted(reference_data / study, name)
    own, (low, high) = reference["fits"][name], reference["bounds"]
    expected = pd.DataFrame(own.get("adjusted_means") or own["adjusted_means_at_b0"])
    expected = expected.set_index(["time", "group"])
    means = fit.adjusted_means(by=["time", "group"], at="balanced", mean="median_person")
    means = (means.loc[expected.index, ["estimate", "lower", "upper"]] - low) / (high - low)
    tolerance = 1e-6 if name in GEES else 1e-5 if name.startswith("lmm") else 3e-4
    assert_allclose(means, expected[["mean", "lower", "upper"]], rtol=0, atol=tolerance)


@pytest.mark.parametrize(("name", "dispersion"), [("constant", None), ("modelled", "age + sex")])
def test_baseline_only(reference_data, name, dispersion):
    reference, _, frame, options = load(reference_data / "acupuncture")
    expected, study = reference["baseline_only"][name], hb.read_scores(frame.query("time == 0"), **options)
    fit = hb.beta_regression(
        study, covariates="age + sex + group", dispersion=dispersion, boundary=0.005
    ).maximize()
    table = fit.summary()[["estimate", "sd"]]
    if dispersion:
        phi, sd = table.loc["phi"]
        table.loc["phi"] = np.log(phi), sd / phi
    assert_allclose(table["estimate"], list(expected["coef"].values()), rtol=0, atol=1e-4)
    assert_allclose(table["sd"], list(expected["se"].values()), rtol=0, atol=1e-4)
    jacobian = study.frame[study.score].count() * np.log(100)
    assert fit.criteria()["logLik"] + jacobian == pytest.approx(expected["logLik"], abs=1e-4)


@pytest.mark.parametrize("factory", ["linear_regression", "beta_regression"])
@pytest.mark.parametrize(("study", "effects"), [*((s, True) for s in STUDIES), ("breast-cancer", "slope")])
def test_default_mcmc_agrees_with_maximum_likelihood(reference_data, study, effects, factory):
    reference, data, *_ = load(reference_data / study)
    model = getattr(hb, factory)(data, covariates=reference["covariates"], random_effects=effects)
    bayes, ml = model.sample(seed=1, progress=False), model.maximize().summary()
    assert bayes.diagnostics().converged
    posterior, terms = bayes.summary(), list(bayes.inputs.terms)
    distance = (posterior["estimate"] - ml["estimate"]).abs() / posterior["sd"]
    assert distance[terms].max() < 0.25
    # The posterior of a spread is skewed, and its maximum-likelihood estimate is biased low.
    assert distance.max() < 0.6
    assert_allclose(posterior.loc[terms, "sd"], ml.loc[terms, "sd"], rtol=0.1)

"""A custom model against the R package aldvmm, on hip replacements in the NHS."""

import json

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.custom.graphs import limited_mixture

NAMES = {
    "Comp1_beta_(Intercept)": "b[Intercept, wide]",
    "Comp1_beta_hr": "b[hip, wide]",
    "Comp2_beta_(Intercept)": "b[Intercept, narrow]",
    "Comp2_beta_hr": "b[hip, narrow]",
    "Comp1_delta_(Intercept)": "delta[Intercept]",
    "Comp1_delta_hr": "delta[hip]",
    "Comp1_lnsigma": "minus_log_sigma[wide]",
    "Comp2_lnsigma": "minus_log_sigma[narrow]",
}


@pytest.mark.slow
def test_the_limited_mixture_agrees_with_aldvmm(reference_data):
    folder = reference_data / "nhs-proms"
    reference = json.loads((folder / "reference_mapping.json").read_text())
    table = pd.read_csv(folder / "mapping.csv").assign(hip=lambda own: own["ohs"] / 10)
    study = hb.read_scores(table, subject="id", time=None, score="eq5d", bounds=(-0.594, 1))
    fit = hb.custom_model(study, limited_mixture, covariates="hip").sample(seed=1, draws=500, chains=2)
    summary = fit.summary()
    for theirs, ours in NAMES.items():
        estimate = summary.loc[ours, "estimate"] * (-1 if "sigma" in ours else 1)
        assert estimate == pytest.approx(reference["coef"][theirs], abs=0.5 * reference["se"][theirs])
    np.testing.assert_allclose(
        summary.loc[NAMES.values(), "sd"], [reference["se"][n] for n in NAMES], rtol=0.15
    )
    errors = fit.errors().loc["observation"]
    assert (errors["RMSE"], errors["MPE"]) == pytest.approx((reference["rmse"], reference["mae"]), abs=2e-4)
    # At the posterior means the log-likelihood is just below its maximum.
    criteria = fit.criteria()
    assert (criteria["pD"] - criteria["mean_deviance"]) / 2 == pytest.approx(reference["logLik"], abs=0.5)

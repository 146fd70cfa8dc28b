"""The MMRM against R's mmrm and emmeans, and reference-based drop-out against rbmi."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hrqlbayes as hb

#: The columns of the visit, the arm and the score; the bounds, the reference arm and the rows.
STUDIES = {
    "acupuncture": ("time", "group", "sf36_pf", (0, 100), "control", "time >= 0"),
    "antidepressant": ("week", "arm", "hamd", (0, 52), "placebo", "week >= 0"),
    "behaviour-support": ("time", "group", "eq5d", (-0.594, 1), "control", "time >= 0"),
    "breast-cancer": ("time", "group", "qol", (0, 100), "arm1", "time <= 8 and repeat_row == 0"),
}
CONSTRAINED = {
    "clda_us_ml": {"covariance": "unstructured"},
    "clda_us_reml": {"covariance": "unstructured"},
    "clda_cs_ml": {"covariance": "exchangeable", "dispersion": "1"},
    "clda_csh_ml": {"covariance": "exchangeable"},
    "clda_ar1_ml": {"covariance": "ar1", "dispersion": "1"},
    "clda_ar1h_ml": {"covariance": "ar1"},
    "clda_toeph_ml": {"covariance": "toeplitz"},
}


def load(reference_data, name, file="reference_mmrm.json"):
    time, arm, score, bounds, control, rows = STUDIES[name]
    table = pd.read_csv(reference_data / name / "scores.csv").query(rows)
    table = table[["id", time, arm, score]].set_axis(["subject", "time", "arm", "score"], axis=1)
    table["base"] = table["subject"].map(table.query("time == 0").set_index("subject")["score"])
    options = {"bounds": bounds, "arm": "arm", "reference": {"arm": control}}
    return table, options, json.loads((reference_data / name / file).read_text())


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.parametrize("case", CONSTRAINED)
def test_one_baseline_for_all_arms(reference_data, name, case):
    table, options, reference = load(reference_data, name)
    treated = (table["arm"] != options["reference"]["arm"]) & (table["time"] > 0)
    table["cell"] = np.where(treated, table["arm"] + "_" + table["time"].astype(str), "a")
    model = hb.linear_regression(
        hb.read_scores(table, **options), covariates="C(time) + cell", **CONSTRAINED[case]
    )
    fit, expected = model.maximize(reml=case.endswith("reml")), reference[case]
    assert fit.log_likelihood == pytest.approx(expected["logLik"], abs=0.01)
    contrasts = fit.contrast("arm", by="time", robust=False)
    for cell, estimate in expected["estimate"].items():
        arm, time = cell.removeprefix("cell").split("_")
        row, se = fit.summary().loc[f"cell[T.{arm}_{time}]"], expected["se"][cell]
        assert row["estimate"] == pytest.approx(estimate, abs=0.002 * se)
        assert fit.model_based_se[row.name] == pytest.approx(se, rel=0.002)
        assert_allclose(contrasts.loc[(int(time), f"{arm} - {options['reference']['arm']}")], row)
    sds = fit.summary().filter(like="sigma", axis=0)["estimate"].to_numpy()
    assert_allclose(np.diag(expected["Sigma"])[: len(sds)], sds**2, rtol=0.002)


@pytest.mark.parametrize("name", STUDIES)
@pytest.mark.parametrize("layout", ["follow-ups", "all visits"])
def test_the_baseline_as_a_covariate(reference_data, name, layout):
    table, options, reference = load(reference_data, name)
    if layout == "follow-ups":
        table, options = table.query("time > 0"), options | {"baseline_score": "base"}
    study, expected = hb.read_scores(table, **options), reference["ancova_us_kr"]
    model = hb.linear_regression(
        study, covariates="base * C(time) + C(time) * arm", covariance="unstructured"
    )
    fit = model.maximize(reml=True)
    assert fit.log_likelihood == pytest.approx(expected["logLik"], abs=0.01)
    means = fit.adjusted_means(at="balanced", robust=False)
    for row in expected["lsmeans"]:
        found = means.loc[(int(row["v"]), row["arm"])]
        assert found["estimate"] == pytest.approx(row["emmean"], abs=0.002 * row["SE"])
        assert_allclose(found[["lower", "upper"]], [row["lower.CL"], row["upper.CL"]], atol=0.004 * row["SE"])
    contrasts = fit.contrast("arm", by="time", robust=False)
    for row in expected["contrasts"]:
        found = contrasts.loc[(int(row["v"]), row["contrast"])]
        assert_allclose(found[["estimate", "sd"]], [row["estimate"], row["SE"]], atol=0.002 * row["SE"])
    first = expected["contrasts"][0]
    term = f"arm[T.{first['contrast'].split(' - ')[0]}]"
    assert_allclose(fit.tests().loc[term, ["df", "p"]], [first["df"], first["p.value"]], rtol=0.005)


@pytest.mark.parametrize(
    ("key", "assumption"),
    [("MAR", "at_random"), ("JR", "jump_to_reference"), ("CR", "copy_reference"), ("CIR", "copy_increments")],
)
@pytest.mark.parametrize("covariates", [None, "base * C(time) + C(time) * arm"])
def test_reference_based_dropout(reference_data, key, assumption, covariates):
    table, options, reference = load(reference_data, "antidepressant", "reference_dropout.json")
    expected = pd.DataFrame(reference[key]["results"]).set_index("parameter")
    factory = hb.linear_regression if covariates else hb.beta_regression
    fit = factory(hb.read_scores(table, **options), covariates=covariates).maximize()
    contrasts, changes = (
        fit.contrast("arm", by="time", after_dropout=assumption),
        fit.changes(after_dropout=assumption),
    )
    found = {"trt": contrasts.iloc[1:], "lsm_ref": changes.iloc[::2], "lsm_alt": changes.iloc[1::2]}
    for prefix, rows in found.items():
        own = expected.filter(like=prefix, axis=0)
        assert_allclose((rows["estimate"].to_numpy() - own["est"]) / own["se"], 0, atol=0.1)
        assert_allclose(rows["sd"], own["se"], rtol=0.1)

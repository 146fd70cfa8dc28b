"""Choice models against R's glm and sandwich, PyMC with nutpie, and least squares on the state means."""

import json

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from hrqlbayes.errors import NotEstimableError

FILES = {
    "latent": ("simulated-choices/latent.csv", "simulated-choices/reference_latent.json", "EQ-5D-Y-3L"),
    "duration": ("simulated-choices/duration.csv", "simulated-choices/reference_duration.json", "EQ-5D-5L"),
    "norway": ("norway-eq5d5l/choices.csv", "norway-eq5d5l/reference_choices.json", "EQ-5D-5L"),
}


def load(folder, name):
    choices, reference, instrument = FILES[name]
    return hb.read_choices(folder / choices, instrument=instrument), json.loads(
        (folder / reference).read_text()
    )


def assert_close(ours, theirs, atol=1e-4):
    theirs = pd.Series(theirs).drop("years", errors="ignore")
    np.testing.assert_allclose(ours[theirs.index], theirs, atol=atol, rtol=0)


@pytest.mark.parametrize("name", ["latent", "norway"])
def test_conditional_logit(reference_data, name):
    study, reference = load(reference_data, name)
    fit, expected = hb.choice_model(study, random_effects=False).maximize(), reference["conditional_logit"]
    assert_close(fit.summary()["estimate"], expected["coef"])
    assert_close(fit.summary()["sd"], expected["se"])
    assert_close(fit.summary(robust=True)["sd"], expected["se_clustered"])
    assert_close(fit.criteria(), {"logLik": expected["logLik"]})
    left = hb.choice_model(study, random_effects=False, left_constant=True).maximize().summary()
    constant = expected["with_constant_for_A"]
    assert_close(left.loc["left_constant"], {"estimate": constant["constant"], "sd": constant["se"]})


@pytest.mark.parametrize(
    ("time", "name"), [("linear", None), ("exponential", "discount_rate"), ("power", "power")]
)
def test_durations(reference_data, time, name):
    study, reference = load(reference_data, "duration")
    fit, expected = (
        hb.choice_model(study, random_effects=False, time_preference=time).maximize(),
        reference[time],
    )
    summary = fit.summary()
    assert_close(summary["estimate"], {"scale": expected["coef"]["years"]})
    assert_close(fit.criteria(), {"logLik": expected["logLik"]})
    if name is None:
        assert_close(summary["estimate"], expected["qaly_scale"]["coef"])
        assert_close(fit.summary(robust=True)["sd"], expected["qaly_scale"]["se_delta_clustered"])
    else:
        assert_close(summary["estimate"], expected["qaly_scale"] | {name: expected["r"]})
        assert_close(summary["sd"], expected["se_qaly_scale"] | {name: expected["se_r"]})
        assert fit.value_set().score("55555") == pytest.approx(expected["value_55555"], abs=1e-4)


def test_anchors(reference_data):
    choices, reference = load(reference_data, "norway")
    path = reference_data / "norway-eq5d5l/valuations.csv"
    study = hb.read_valuations(path, instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices)
    for limit, means in ((None, "mean"), (-1, "tobit_mean")):
        for anchor, line in ((None, "no_constant"), ("worst_state", "worst_state")):
            fit = hb.choice_model(study, random_effects=False, anchor=anchor, censored_below=limit).maximize()
            expected = reference["anchoring"][means][line]["value_55555"]
            assert fit.value_set().score("55555") == pytest.approx(expected, abs=1e-3)


def test_norway_cannot_identify_correlations(reference_data):
    with pytest.raises(NotEstimableError, match="cannot identify"):
        hb.choice_model(load(reference_data, "norway")[0], random_effects="correlated")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kind"), [("latent", "independent"), ("latent", "correlated"), ("norway", "independent")]
)
def test_mixed_logit(reference_data, name, kind):
    study, reference = load(reference_data, name)
    fit = hb.choice_model(study, random_effects=kind == "independent" or kind).sample(seed=1)
    assert fit.diagnostics().converged
    summary, expected = fit.summary(), reference[f"mixed_{kind}_pymc"]
    for prefix, key in (("", "mean"), ("sd_", "sd")):
        ours = summary.loc[[prefix + term for term in expected[key]]]
        error = np.hypot(ours["sd"] / np.sqrt(ours["ess_bulk"]), list(expected[f"{key}_mcse"].values()))
        assert ((ours["estimate"] - list(expected[key].values())).abs() < 3 * error).all()
    beta = fit.idata["posterior"]["beta"]
    worst = beta.sel(term=[term for term in expected["mean"] if term[-1] == study.instrument.worst[0]])
    assert_close(
        (beta / worst.sum("term")).mean(["chain", "draw"]).to_series(), expected["share_of_worst"], 0.002
    )

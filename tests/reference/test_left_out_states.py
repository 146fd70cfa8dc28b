"""Each state is left out in turn, in two real studies and a simulated one, and predicted from the rest."""

import numpy as np
import pytest

import hrqlbayes as hb

pytestmark = pytest.mark.slow

NAMED_TERM = {"uk-mvh": "N3", "norway": "N45", "sf6d": "MOST"}
#: The RMSE of a plainer Gaussian process: squared-exponential kernels on the levels and on their mean.
PLAIN_PROCESS = {"uk-mvh": 0.063, "norway": 0.058, "sf6d": 0.076}


@pytest.fixture(scope="module")
def left_out(reference_data):
    """The cross-validation, by model and study."""
    studies = {
        "uk-mvh": hb.read_valuations(
            reference_data / "uk-mvh" / "valuations.csv",
            instrument="EQ-5D-3L",
            respondent="ID",
            state="healthstate",
            value="tto",
            bounds=(-1, 1),
        ),
        "norway": hb.read_valuations(
            reference_data / "norway-eq5d5l" / "valuations.csv", instrument="EQ-5D-5L", bounds=(-1, 1)
        ),
        "sf6d": hb.read_valuations(reference_data / "lebanon-sf6d" / "simulated.csv", instrument="SF-6D"),
    }
    results = {}
    for name, study in studies.items():
        models = {
            "main effects": {},
            "named term": {"state_terms": [NAMED_TERM[name]]},
            "independent": {"state_effect": "independent"},
            "smooth": {"state_effect": "smooth"},
        }
        for model, options in models.items():
            fit = hb.linear_regression(study, **options).sample(seed=1)
            results[model, name] = fit.cross_validate(leave_out="state", observed="adjusted")
    return results


@pytest.mark.parametrize("study", NAMED_TERM)
def test_the_smooth_model_predicts_best(left_out, study):
    rivals = [left_out[model, study].rmse for model in ("main effects", "named term", "independent")]
    assert left_out["smooth", study].rmse < min(*rivals, PLAIN_PROCESS[study])


@pytest.mark.parametrize("effect", ["independent", "smooth"])
def test_a_state_effect_gives_intervals_that_hold(left_out, effect):
    results = [left_out[effect, study] for study in NAMED_TERM]
    coverage, states = [r.coverage for r in results], [len(r.table) for r in results]
    assert 0.90 <= np.average(coverage, weights=states) <= 0.99
    assert min(coverage) >= 0.85


@pytest.mark.parametrize("study", NAMED_TERM)
def test_the_smooth_model_improves_the_interval_score(left_out, study):
    assert left_out["smooth", study].interval_score < left_out["main effects", study].interval_score


@pytest.mark.parametrize("study", NAMED_TERM)
@pytest.mark.parametrize("model", ["main effects", "named term"])
def test_additive_models_have_intervals_that_hold(left_out, model, study):
    assert 0.88 <= left_out[model, study].coverage <= 0.99


def test_every_state_is_scored(left_out):
    for (_, study), result in left_out.items():
        assert result.table["estimate"].count() == {"uk-mvh": 42, "norway": 86, "sf6d": 50}[study]

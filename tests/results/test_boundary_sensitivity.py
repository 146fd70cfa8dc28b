import pytest
from numpy.testing import assert_allclose

import hrqlbayes as hb


@pytest.fixture(scope="module")
def trial():
    return hb.simulate_scores(people=80, cutpoints=(None, 2.0), seed=1)


def test_a_column_is_the_fit_to_scores_moved_by_hand(trial):
    table = hb.beta_regression(trial, covariates="arm", boundary=0.02).boundary_sensitivity(shifts=[0.005])
    assert list(table["estimate"]) == list(table["sd"]) == ["ordered", "0.005", "0.02", "compress"]
    frame = trial.frame
    scores, n = frame["score"], len(frame)
    for label, moved in {"0.02": scores.replace(1.0, 0.98), "compress": (scores * (n - 1) + 0.5) / n}.items():
        fit = hb.beta_regression(hb.read_scores(frame.assign(score=moved)), covariates="arm").maximize()
        expected, column = fit.summary()[["estimate", "sd"]], table.xs(label, axis=1, level="boundary")
        assert_allclose(column.loc[expected.index], expected, rtol=1e-6)
        assert column.loc["logLik", "estimate"] == pytest.approx(fit.log_likelihood)


def test_mcmc_serves_where_maximum_likelihood_does_not(trial):
    model = hb.linear_regression(trial, covariates="arm", priors="vague")
    table = model.boundary_sensitivity(shifts=0.005, seed=1)
    assert "logLik" not in table.index
    assert_allclose(table["estimate", "none"], model.sample(seed=1).summary()["estimate"])


def test_bad_requests_are_refused(trial):
    for shifts in ([0.7], "compress"):
        with pytest.raises(hb.ModelError, match="range"):
            hb.beta_regression(trial).boundary_sensitivity(shifts=shifts)
    with pytest.raises(hb.ModelError, match="censored_below"):
        hb.linear_regression(trial, censored_below=0.3).boundary_sensitivity()

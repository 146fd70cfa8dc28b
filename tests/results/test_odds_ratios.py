import numpy as np
import pytest
from numpy.testing import assert_allclose

import hrqlbayes as hb


@pytest.fixture(scope="module")
def trial():
    return hb.simulate_scores(people=100, cutpoints=(None, 2.5), seed=1)


def test_a_gee_gives_the_ratio_of_the_observed_odds(trial):
    table = hb.beta_gee(trial, covariates="arm", correlation="independence").odds_ratios()
    means = trial.frame.groupby("arm")["score"].mean()
    odds = means / (1 - means)
    assert table["estimate"].to_dict() == {
        "arm[T.treatment]": pytest.approx(odds["treatment"] / odds["control"])
    }
    assert table.columns.name == "population-averaged"


def test_a_mixed_model_is_subject_specific(trial):
    fit = hb.beta_regression(trial, boundary=0.005).sample(seed=1)
    table = fit.odds_ratios()
    assert table.columns.name == "subject-specific"
    assert_allclose(np.log(table), fit.summary().loc[table.index, list(table)])
    assert "no odds ratio" not in repr(table)


def test_the_ordered_beta_says_what_its_ratios_are(trial):
    assert "no odds ratio of the mean" in repr(hb.beta_regression(trial).maximize().odds_ratios())


def test_a_linear_model_has_none(trial):
    with pytest.raises(hb.ModelError, match="no odds ratios"):
        hb.linear_regression(trial).maximize().odds_ratios()

import numpy as np
import pytest
from scipy.optimize import minimize

import hrqlbayes as hb


@pytest.fixture(scope="module")
def study():
    return hb.load_example("eq5d")


def agreement(study, choices):
    both = hb.read_valuations(study.frame, instrument="EQ-5D-5L", bounds=(-1, 1), choices=choices)
    return hb.linear_regression(both, hybrid=True, censored_below=-1).maximize().task_agreement()


def dummies(states):
    levels = np.array([list(state) for state in states], dtype=int)
    return (levels[:, :, None] == [2, 3, 4, 5]).reshape(len(levels), -1).astype(float)


def test_against_a_separate_logit(study):
    choices = study.choices
    found, chose_a = agreement(study, choices), (choices["choice"] == "A").to_numpy()
    x = (dummies(choices["state_a"]) - dummies(choices["state_b"])) * np.where(chose_a, 1, -1)[:, None]
    beta = minimize(lambda b: np.logaddexp(0, -x @ b).sum(), np.zeros(20)).x
    means = study.frame.groupby("state")["value"].mean()
    correlation = np.corrcoef(dummies(means.index) @ beta, means)[0, 1]
    assert found.correlation == pytest.approx(correlation, abs=1e-5)
    assert found.rmse == pytest.approx(means.std(ddof=0) * np.sqrt(1 - correlation**2), abs=1e-5)
    n, predicted, observed = found.calibration.to_numpy().T
    assert (n.sum(), n @ observed) == pytest.approx((len(choices), chose_a.sum()))
    assert (abs(observed - predicted) < 4 * np.sqrt(predicted * (1 - predicted) / n)).all()
    assert len(found.plot().axes) == 2


def test_choices_about_other_dimensions_disagree(study):
    choices = study.choices
    turned = choices.assign(**{side: choices[side].str[::-1] for side in ("state_a", "state_b")})
    assert agreement(study, turned).rmse > 1.3 * agreement(study, choices).rmse


def test_refusals(study):
    with pytest.raises(hb.NotEstimableError, match="choices alone"):
        agreement(study, study.choices[:15])
    with pytest.raises(hb.ModelError, match="hybrid=True"):
        hb.linear_regression(study).maximize().task_agreement()

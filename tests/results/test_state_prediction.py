"""Means of states against Gauss-Hermite quadrature, person by person."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hrqlbayes as hb

STATES = ["645655", "111111", "323644"]


@pytest.fixture(scope="module")
def frame():
    frame = hb.load_example("sf6d").frame
    # Strong covariates, values of 1, and people with unequal numbers of answers.
    shift = 0.04 * (frame["age"] - 35) + 0.8 * (frame["sex"] == "male")
    value = expit(np.log(frame["value"] / (1 - frame["value"])) + shift)
    frame = frame.assign(value=np.where(value > 0.98, 1, value), w=frame["age"] / 10)
    return frame[(frame["age"] < 40) | (frame.index % 2 == 0)]


@pytest.fixture(scope="module")
def fit(frame):
    study = hb.read_valuations(frame, instrument="SF-6D")
    return hb.beta_regression(study, covariates="age + sex", state_terms=["MOST"]).sample(seed=1)


@pytest.fixture(scope="module")
def people(frame):
    return frame.drop_duplicates("respondent").set_index("respondent")


def by_quadrature(fit, state, people, weights=None, spread=1):
    """The mean of a state in every draw."""
    p = fit.parameters
    beta, levels = (
        dict(zip(fit.inputs.terms, p.beta.T, strict=True)),
        np.array(list(state), dtype=int),
    )
    names = ["PF", "RL", "SF", "PAIN", "MH", "VIT"]
    eta = beta["Intercept"] + sum(beta.get(f"{d}{k}", 0) for d, k in zip(names, levels, strict=True))
    eta = eta + beta["MOST"] * (levels >= [4, 3, 4, 5, 4, 4]).any()
    eta = eta + np.outer(people["age"], beta["age"]) + np.outer(people["sex"] == "male", beta["sex[T.male]"])
    total = 0
    for z, w in zip(*np.polynomial.hermite_e.hermegauss(15), strict=True):
        own = eta + spread * z * p.person[:, 0]
        top = expit(own - p.cuts[:, 0])
        total += w / np.sqrt(2 * np.pi) * (top + (1 - top) * expit(own))
    return np.average(total, axis=0, weights=weights)


def summary(draws):
    return pytest.approx([draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975])], abs=3e-7)


@pytest.mark.parametrize(("mean", "spread"), [("population", 1), ("median_person", 0)])
def test_means_average_over_people_and_their_effects(fit, people, mean, spread):
    predicted, values = (
        fit.predict(STATES, mean=mean, robust=False),
        fit.value_set(mean=mean, robust=False).table,
    )
    assert list(predicted.index) == STATES
    for state in STATES:
        expected = summary(by_quadrature(fit, state, people, spread=spread))
        assert list(predicted.loc[state]) == expected
        assert list(values.loc[state]) == ([1, 0, 1, 1] if state == "111111" else expected)


@pytest.mark.parametrize("columns", [["sex"], ["age"], ["sex", "age"]])
def test_given_covariates_replace_the_peoples_own(fit, people, columns):
    new = pd.DataFrame({"state": STATES, "sex": ["male", "female", "male"], "age": [30, 61.5, 30]}, [7, 7, 2])
    predicted = fit.predict(new[["state", *columns]], robust=False)
    assert list(predicted.index) == [7, 7, 2]
    for k, state in enumerate(STATES):
        those = people.assign(**new[columns].iloc[k])
        assert list(predicted.iloc[k]) == summary(by_quadrature(fit, state, those))


def test_forms_of_states(fit):
    levels = pd.DataFrame([[6, 4, 5, 6, 5, 5]], ["a"], ["PF", "RL", "SF", "PAIN", "MH", "VIT"])
    assert list(fit.predict(levels.iloc[:, ::-1]).loc["a"]) == pytest.approx(
        list(fit.predict(645655).iloc[0])
    )
    assert list(fit.predict().index) == sorted(set(fit.data.frame["state"]))
    assert fit.predict([]).empty
    assert fit.predict(pd.DataFrame({"state": [], "sex": []})).empty


def test_faults_in_new_rows(fit):
    with pytest.raises(hb.DataError, match=r"'sex', row 'b'.*'other' is not among"):
        fit.predict(pd.DataFrame({"state": 111111, "sex": ["male", "other"]}, ["a", "b"]))
    with pytest.raises(hb.DataError, match=r"'age', row 1.*missing"):
        fit.predict(pd.DataFrame({"state": 111111, "age": [30, None]}))
    with pytest.raises(hb.DataError, match="711111"):
        fit.predict("711111")
    with pytest.raises(hb.ModelError, match="median_person"):
        fit.predict(mean="median")


def test_respondent_weights(fit, people):
    expected = by_quadrature(fit, "323644", people, people["w"]).mean()
    assert abs(expected - fit.value_set().score("323644")) > 0.01
    for weights in ("w", 3 * people["w"].iloc[::-1], people["w"].set_axis(people.index.astype(int))):
        assert fit.value_set(weights=weights).score("323644") == pytest.approx(expected, abs=1e-7)


def test_population_table(fit, people):
    cells = pd.DataFrame({"age": [25, 70, 70], "sex": ["male", "male", "female"], "weight": [100, 50, 250]})
    expected = by_quadrature(fit, "323644", cells, cells["weight"]).mean()
    assert fit.value_set(weights=cells).score("323644") == pytest.approx(expected, abs=1e-7)
    men, women = (by_quadrature(fit, "323644", people.assign(sex=sex)).mean() for sex in ("male", "female"))
    by_sex = fit.value_set(weights=cells[["sex", "weight"]])
    assert by_sex.score("323644") == pytest.approx(0.375 * men + 0.625 * women, abs=1e-7)


def test_faults_in_weights(fit, people):
    faults = {
        "missing or unusable": people["w"].iloc[1:],
        r"unusable \(-": -people["w"],
        "above 0": 0 * people["w"],
        "several weights": "value",
        "no column 'weight'": pd.DataFrame({"sex": ["male"], "n": [1]}),
        "none of the covariates": pd.DataFrame({"region": ["north"], "weight": [1]}),
        "not as a list": [1, 2],
    }
    for message, weights in faults.items():
        with pytest.raises(hb.HrqlError, match=message):
            fit.value_set(weights=weights)
    with pytest.raises(hb.ModelError, match="this model has none"):
        hb.linear_regression(fit.data).maximize().value_set(weights="w")


def test_censored_model_gives_the_uncensored_mean():
    fit = hb.linear_regression(hb.load_example("eq5d"), censored_below=-1, anchored=True).maximize()
    expected = 1 + fit.summary()["estimate"][["MO5", "SC5", "UA5", "PD5", "AD5"]].sum()
    assert fit.predict("55555")["estimate"].item() == pytest.approx(expected)
    assert fit.value_set().score("55555") == pytest.approx(expected)

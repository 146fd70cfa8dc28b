import functools

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.optimize import nnls
from scipy.stats import norm

import hrqlbayes as hb

MODELS = {
    "linear": (hb.linear_regression, {"state_terms": ["N3"]}),
    "beta": (hb.beta_regression, {"covariates": "age + sex"}),
    "independent": (hb.linear_regression, {"state_effect": "independent", "anchored": True}),
    "smooth": (hb.beta_regression, {"state_effect": "smooth", "merge_levels": {"MO": [2, 3]}}),
    "ordered smooth": (hb.linear_regression, {"state_effect": "smooth", "monotone": True}),
}


@functools.cache
def study():
    frame = hb.simulate_valuations("EQ-5D-3L", people=60, states=40, sd_state=0.3, seed=3).frame
    person = pd.factorize(frame["respondent"])[0]
    age, sex = 20.25 + person, np.where(person % 2, "male", "female")
    frame = frame.assign(respondent="secret" + frame["respondent"], age=age, sex=sex)
    return hb.read_valuations(frame.assign(value=frame["value"] ** (30 / age)), instrument="EQ-5D-3L")


@functools.cache
def fitted(name):
    factory, options = MODELS[name.removeprefix("ml_")]
    model = factory(study(), **options)
    return model.maximize() if name.startswith("ml_") else model.sample(seed=1)


def published(model):
    table = hb.load_example("lebanon_coefficients").query("model == @model and term != 'phi'")
    return table.set_index("term")["mean"]


def adjacent(instrument):
    """The positions of the better and the worse state of every adjacent pair."""
    labels = list(instrument.labels(instrument.levels_at(np.arange(instrument.n_states))))
    place = {label: k for k, label in enumerate(labels)}
    worse = [(s, s[:d] + str(int(s[d]) + 1) + s[d + 1 :]) for s in labels for d in range(len(s))]
    return np.array([(place[a], place[b]) for a, b in worse if b in place]).T


@pytest.mark.parametrize(
    ("model", "link", "column", "violations"),
    [("LR+RE", "identity", "lr_re_mean", 20_699), ("BR+RE", "logit", "br_re_mean", 14_099)],
)
def test_the_lebanese_tables(model, link, column, violations):
    values = hb.ValueSet.from_coefficients(published(model), instrument="SF-6D", link=link)
    states = hb.load_example("lebanon_states")
    # Seven coefficients and the prediction are each rounded to three places.
    assert list(values.score(states["state"])) == pytest.approx(list(states[column]), abs=0.0025)
    order, sampled = values.monotonicity(), values.monotonicity(sample=10_000, seed=1)
    assert (order.pairs, order.violations, order.share) == (86_700, violations, violations / 86_700)
    assert sampled.pairs == 10_000
    assert sampled.share == pytest.approx(order.share, abs=0.025)
    assert list(sampled.table["violations"] > 0) == list(order.table["violations"] > 0)
    assert values.table[["sd", "lower", "upper"]].isna().all(axis=None)


def test_a_tariff_with_a_named_term():
    levels = {f"{d}{k}": -0.1 * (k - 1) for d in ("MO", "SC", "UA", "PD", "AD") for k in (2, 3)}
    values = hb.ValueSet.from_coefficients({"Intercept": 0.9, "N3": -0.25, **levels}, instrument="EQ-5D-3L")
    assert list(values.score([11111, 21112, 13111, 33333])) == pytest.approx([1, 0.7, 0.45, -0.35])
    assert values.range == pytest.approx((-0.35, 1))
    assert list(values.decrements["estimate"][:3]) == pytest.approx([0.1, 0.1, 0.45])
    assert values.share_below_zero == pytest.approx((30 + 15 + 5 + 1) / 243)  # Seven steps or more.
    with pytest.raises(hb.ModelError, match="no uncertainty"):
        values.draws(5)


def test_faults_in_coefficients():
    good = published("LR")
    faults = {
        "Unknown: 'PF7'": {**good, "PF7": 0},
        "Missing: 'PF3'": good.drop("PF3"),
        "twice: 'Intercept'": pd.concat([good, good[:1]]),
        "finite number: 'PF2'": {**good, "PF2": np.nan},
    }
    for message, coefficients in faults.items():
        with pytest.raises(hb.DataError, match=message):
            hb.ValueSet.from_coefficients(coefficients, instrument="SF-6D")


@pytest.mark.parametrize("name", [*MODELS, "ml_linear", "ml_beta"])
def test_table_predictions_draws_and_file_agree(name, tmp_path):
    fit = fitted(name)
    values, some = fit.value_set(), ["33333", "11111", "12321"]
    early, table = values.score(some, column="estimate"), values.table
    assert list(early) == pytest.approx(list(table["estimate"][some]), abs=1e-14)
    predicted, moved = fit.predict(table.index[1:]), (table[values.column] - table["estimate"]).abs()
    np.testing.assert_allclose(table.iloc[1:, :2], predicted.iloc[:, :2], atol=1e-6)
    assert (table.iloc[1:, 2:4] - predicted.iloc[:, 2:]).abs().le(moved[1:] + 1e-6, axis=0).all(axis=None)
    assert table[values.column].between(table["lower"], table["upper"]).all()

    draws = values.draws(4000, seed=2)
    np.testing.assert_allclose(values.draws(4000, states=some, seed=2), draws[some], atol=1e-12)
    assert (draws["11111"] == 1).all()
    assert draws.max(axis=None) == table["upper"].max() == 1
    inside = (draws.min() > 0) if "beta" in fit.title.lower() else slice(None)  # Its draws end at 0.
    np.testing.assert_allclose(draws.mean()[inside], table[values.column][inside], atol=1e-9)
    free = (draws == 1).mean() < 0.005
    assert free.mean() > 0.5
    np.testing.assert_allclose(draws.std()[free], table["sd"][free], rtol=5 / np.sqrt(8000))
    covariance = fit.predict(some[::2]).covariance()
    np.testing.assert_allclose(np.diag(covariance), table["sd"][some[::2]] ** 2, rtol=1e-4)
    np.testing.assert_allclose(draws[some[::2]].cov(), covariance, atol=0.1 * covariance.max(axis=None))

    values.save(tmp_path / "values.nc")
    loaded = hb.load(tmp_path / "values.nc")
    pd.testing.assert_frame_equal(loaded.table, table)
    pd.testing.assert_frame_equal(loaded.draws(4000, seed=2), draws)
    pd.testing.assert_frame_equal(loaded.monotonicity().table, values.monotonicity().table)
    assert repr(loaded) == repr(values)
    with xr.open_datatree(tmp_path / "values.nc") as tree:
        for node in tree.subtree:
            assert "secret" not in str(node.to_dataset().to_dict())
            assert not {study().n_people, len(study().frame)} & set(node.sizes.values())


@pytest.mark.parametrize("name", ["linear", "independent"])
def test_steps_against_every_pair_in_every_draw(name):
    values = fitted(name).value_set(robust=False)
    better, worse = adjacent(values.instrument)
    table = values.monotonicity(column="estimate").table
    estimates, draws = values.table["estimate"].to_numpy(), values.draws(4000, seed=1).to_numpy()
    levels = values.instrument.levels_at(better)
    for d, dimension in enumerate(values.instrument.dimensions):
        own = (values.instrument.levels_at(worse)[:, d] == 3) & (levels[:, d] == 2)
        rise = estimates[worse[own]] - estimates[better[own]]
        chance = np.mean(draws[:, worse[own]] > draws[:, better[own]])
        expected = [81, np.sum(rise > 0), max(rise.max(), 0), chance]
        assert list(table.loc[f"{dimension}2 to {dimension}3"]) == pytest.approx(expected)


def test_maximum_likelihood_uses_the_delta_method():
    fit = fitted("ml_linear")
    terms, values = fit.summary().loc[["MO2", "SC2", "AD2"]], fit.value_set(robust=False)
    np.testing.assert_allclose(values.decrements.loc[terms.index, "estimate"], -terms["estimate"])
    np.testing.assert_allclose(values.decrements.loc[terms.index, "sd"], terms["sd"], rtol=1e-6)
    chances = values.monotonicity().table["probability"][["MO1 to MO2", "SC1 to SC2", "AD1 to AD2"]]
    np.testing.assert_allclose(chances, norm.cdf(terms["estimate"] / terms["sd"]), atol=0.02)


def test_the_tariff_is_the_nearest_ordered_set(tmp_path):
    values = fitted("independent").value_set()
    table, (better, worse) = values.table, adjacent(values.instrument)
    assert values.monotonicity().violations == 0 < values.monotonicity(column="estimate").violations
    # The projection's dual is non-negative least squares. Full health is held at 1.
    rises = (np.eye(243)[worse] - np.eye(243)[better]).T
    target = np.r_[10, table["estimate"][1:]]
    expected = np.minimum(target - rises @ nnls(rises, target, maxiter=100_000)[0], 1)
    np.testing.assert_allclose(table["tariff"], expected, atol=1e-6)
    assert list(values.score(table.index)) == list(table["tariff"])
    values.to_csv(tmp_path / "tariff.csv")
    written = pd.read_csv(tmp_path / "tariff.csv", dtype={"state": str})
    assert list(written.columns) == ["state", "value"]
    assert list(written["state"]) == list(table.index)
    np.testing.assert_allclose(written["value"], table["tariff"])


@pytest.mark.parametrize("factory", [hb.linear_regression, hb.beta_regression])
def test_monotone_fits_are_ordered_in_every_draw(factory):
    fit = factory(study(), monotone=True, state_terms=["N3"], covariates="age + sex").sample(seed=1)
    better, worse = adjacent(study().instrument)
    for weights in (None, pd.DataFrame({"age": [120], "weight": [1]})):
        values = fit.value_set(weights=weights, robust=False)
        draws = values.draws(4000, seed=1).to_numpy()
        assert draws.max() == 1
        assert (draws[:, worse] <= draws[:, better]).all()
        assert not values.monotonicity().table[["violations", "probability"]].any(axis=None)
    assert factory is hb.beta_regression or (draws[:, 1] == 1).any()  # The cap was needed.


def test_scoring_patients():
    values = fitted("beta").value_set()
    first = values.score(["33333", None, 21111.0])
    expected = [values.range[0], np.nan, values.table["estimate"]["21111"]]
    np.testing.assert_array_equal(first, expected)
    levels = pd.DataFrame(
        [[3] * 5, [1, None, 1, 1, 1], [2, 1, 1, 1, 1]], [5, 5, 2], ["mo", "sc", "ua", "pd", "ad"]
    )
    for states in (levels.iloc[:, ::-1], pd.Series([33333, np.nan, 21111], [5, 5, 2])):
        pd.testing.assert_series_equal(values.score(states), pd.Series(expected, [5, 5, 2], name="utility"))
    np.testing.assert_array_equal(values.score(levels.to_numpy()), expected)
    visits = pd.DataFrame({"subject": [1, 1, 2], "time": [0, 1, 0], "score": first})
    assert hb.read_scores(visits, bounds=values.range, utility=True).frame["score"].count() == 2
    with pytest.raises(hb.DataError, match="position 1: '41111'"):
        values.score([None, "41111"])


def test_refusals(tmp_path):
    values = fitted("linear").value_set()
    faults = {
        "whole number": lambda: values.draws(0),
        "exceed the limit": lambda: values.draws(10**9),
        "Cannot sample": lambda: values.monotonicity(sample=10_000),
        "monotone=True": lambda: values.score(11111, column="tariff"),
        "Cannot write": lambda: values.to_csv(tmp_path / "absent" / "values.csv"),
        "another value set": lambda: values.plot(fitted("beta")),
        "valuation stud": lambda: hb.linear_regression(hb.load_example("stroke")).maximize().value_set(),
    }
    for message, call in faults.items():
        with pytest.raises(hb.HrqlError, match=message):
            call()


def test_plot_of_two_sets():
    first, second = fitted("linear").value_set(), fitted("smooth").value_set()
    points = first.plot(second).axes[2].lines[0].get_xydata()
    assert set(map(tuple, points)) == set(zip(first.table["estimate"], second.table["tariff"], strict=True))

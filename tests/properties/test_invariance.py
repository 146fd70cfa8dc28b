"""How a study happens to be coded changes no answer."""

import functools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.properties import studies

STATES = ["11112", "21232", "33333"]
OF_PEOPLE = {"covariates": "age + sex + region"}
OVER_TIME = {"covariates": "age + sex + region + C(time) * arm", "death": "death"}
slow = pytest.mark.slow

#: By name: the tables, the method and the options.
MODELS = {
    "values, beta ML": (studies.valuations, "maximize", {**OF_PEOPLE, "dispersion": "age + sex"}),
    "values, anchored hybrid ML": (
        studies.valuations,
        "maximize",
        {"family": "linear", **OF_PEOPLE, "anchored": True, "hybrid": True, "censored_below": -1},
    ),
    "values, beta MCMC": (studies.valuations, "sample", {**OF_PEOPLE, "dispersion": "age + region"}),
    "values, monotone anchored MCMC": (
        studies.valuations,
        "sample",
        {"family": "linear", **OF_PEOPLE, "monotone": True, "anchored": True, "dispersion": "severity"},
    ),
    "values, monotone beta MCMC": (studies.valuations, "sample", {**OF_PEOPLE, "monotone": True}),
    "values, smooth hybrid MCMC": (
        studies.valuations,
        "sample",
        {"family": "linear", **OF_PEOPLE, "state_effect": "smooth", "hybrid": True, "censored_below": -1},
    ),
    "scores, beta ML": (studies.trial, "maximize", {**OVER_TIME, "dispersion": "age + sex"}),
    "scores, linear slope ML": (
        studies.trial,
        "maximize",
        {"family": "linear", **OVER_TIME, "random_effects": "slope"},
    ),
    "scores, beta slope ML": (
        studies.trial,
        "maximize",
        {**OVER_TIME, "random_effects": "slope", "boundary": 0.02},
    ),
    "scores, GEE": (studies.trial, "gee", {**OVER_TIME, "correlation": "ar1"}),
    "scores, clustered GEE": (studies.trial, "gee", {**OVER_TIME, "cluster": "cluster"}),
    "scores, beta slope MCMC": (
        studies.trial,
        "sample",
        {**OVER_TIME, "random_effects": "slope", "dispersion": "age + region"},
    ),
    "scores, clustered linear MCMC": (
        studies.trial,
        "sample",
        {"family": "linear", **OVER_TIME, "cluster": "cluster"},
    ),
}
SLOW = {
    "values, monotone beta MCMC",
    "values, smooth hybrid MCMC",
    "scores, beta slope ML",
    "scores, clustered linear MCMC",
}


def answers(tables, name, seed):
    """Tables of answers by question, on the unit scale and under the first ids."""
    _, method, options = MODELS[name]
    fit = studies.fit(tables, method, seed=seed, **options)
    assert fit.diagnostics().converged
    people = pd.DataFrame({"age": tables.ages, "sex": ["male", "female"], "region": ["south", "west"]})
    first = studies.valuations() if tables.choices is not None else studies.trial()
    person = first.rows[first.person].iloc[0]
    person = (tables.ids or {}).get(person, person)
    if tables.choices is not None:
        found = {
            "states": fit.predict(STATES),
            "people": fit.predict(people.assign(state=STATES[:2]), mean="median_person"),
            "value set": fit.value_set().table,
            "decrements": fit.value_set().decrements,
            "left-out state": fit.cross_validate(only=first.rows["state"][1], observed="adjusted").table,
        }
    else:
        found = {
            "people": fit.predict(people.assign(time=[3, 12], arm="treatment")),
            "means": fit.adjusted_means(),
            "balanced means": fit.adjusted_means(at="balanced"),
            "contrasts": fit.contrast("arm", by="time"),
            "age contrast": fit.contrast({"age": list(tables.ages)}).reset_index(drop=True),
            "changes": fit.changes(),
            "left-out cluster": fit.cross_validate(leave_out="cluster", only="C03").table,
        }
        if tables.scale == 1:
            found["QALYs"] = fit.qalys().table
    left_out = fit.cross_validate(leave_out=tables.person, only=person).table
    found["left-out person"] = left_out.reset_index(drop=True)
    for question, table in found.items():
        if question.startswith("left-out"):
            table = table.assign(sd=table["sd_estimate"])
        found[question] = table[["estimate", "sd"]] / tables.scale
    return found, fit.errors() / tables.scale


@functools.cache
def as_coded(name):
    return answers(MODELS[name][0](), name, seed=1)


def all_at_once(tables):
    return functools.reduce(lambda so_far, recode: recode(so_far), studies.RECODINGS, tables)


def cases():
    for name in MODELS:
        yield pytest.param(name, all_at_once, marks=[slow] * (name in SLOW))
        for recode in studies.RECODINGS:  # These say which recoding is to blame.
            quick = name in ("values, anchored hybrid ML", "scores, GEE")
            yield pytest.param(name, recode, marks=[slow] * (not quick))


@pytest.mark.parametrize(("name", "recode"), list(cases()))
def test_recoding_changes_no_answer(name, recode):
    tables, method, _ = MODELS[name]
    (expected, expected_errors), (found, errors) = as_coded(name), answers(recode(tables()), name, seed=2)
    for question, table in found.items():
        before = expected[question]
        assert table.index.equals(before.index), question
        assert np.isfinite(table).all(axis=None), question
        # With an ESS of 400 or more in each of two runs, a difference of means has an error of at most
        # sd * sqrt(2 / 400), and one of SDs sd * sqrt(1 / 400). A search stops within 0.001 standard errors.
        mean, spread = (4 * (2 / 400) ** 0.5, 4 / 400**0.5) if method == "sample" else (1e-3, 1e-3)
        if method == "sample" and question.startswith("left-out"):
            # A fold's 400 is its bulk ESS. Its draws alternate, so they count about half as much for an SD.
            spread = 4 / 200**0.5
        gaps = (table - before).abs().div(before["sd"] + 1e-9, axis=0).max()
        assert gaps["estimate"] < mean, question
        assert gaps["sd"] < spread, question
    np.testing.assert_allclose(errors, expected_errors, atol=0.005 if method == "sample" else 1e-5)


@pytest.mark.parametrize("tables", [studies.valuations, studies.trial])
def test_the_order_of_rows_changes_no_draw(tables):
    fits = [studies.fit(own, "sample", **OF_PEOPLE) for own in (tables(), studies.shuffled(tables()))]
    pd.testing.assert_frame_equal(*(fit.summary() for fit in fits), check_exact=True)


@pytest.mark.parametrize("family", ["linear", "beta"])
def test_the_unit_of_time_changes_no_answer(family):
    months = studies.trial()
    days = months.rows.assign(**{name: months.rows[name] * 365.25 / 12 for name in ("time", "death")})
    found = []
    for study in (
        months.read(death="death"),
        replace(months, rows=days).read(death="death", time_unit="days"),
    ):
        model = getattr(hb, f"{family}_regression")(study, covariates="time * arm", random_effects="slope")
        fit = model.maximize()
        found.append(np.vstack([fit.adjusted_means(), fit.contrast("arm", by="time"), fit.qalys().table]))
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize("method", ["maximize", "gee"])
def test_the_other_reference_arm_changes_only_the_sign(method):
    tables = studies.trial(), replace(studies.trial(), reference={"arm": "treatment"})
    fits = [studies.fit(own, method, **OVER_TIME) for own in tables]
    for question in (lambda fit: fit.contrast("arm", by="time"), lambda fit: fit.qalys().table.iloc[2:]):
        first, second = map(question, fits)
        np.testing.assert_allclose(
            first, second[["estimate", "sd", "upper", "lower"]] * [-1, 1, -1, -1], atol=1e-5
        )


def with_age(change):
    return replace(studies.trial(), rows=studies.trial().rows.assign(age=lambda rows: change(rows["age"])))


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_an_extreme_unit_in_the_dispersion_changes_no_answer(unit):
    options = {"covariates": "age + C(time) * arm", "dispersion": "age"}
    fits = [
        studies.fit(own, "sample", "linear", **options)
        for own in (with_age(lambda age: age * unit), studies.trial())
    ]
    assert fits[0].diagnostics().converged
    found, expected = (fit.adjusted_means() for fit in fits)
    assert ((found - expected)["estimate"].abs() < 4 * (2 / 400) ** 0.5 * expected["sd"]).all()


@pytest.mark.parametrize("method", ["maximize", "gee"])
def test_a_far_origin_changes_no_interval_or_is_refused(method):
    def means(origin, term="age", robust=False):
        tables = with_age(lambda age: age + origin)
        return studies.fit(tables, method, "linear", covariates=f"{term} + C(time) * arm").adjusted_means(
            robust=robust
        )

    expected = means(0)
    np.testing.assert_allclose(means(20_000_000), expected, rtol=0.01)
    np.testing.assert_allclose(means(20_000_000, robust=True), means(0, robust=True), rtol=0.01)
    with pytest.raises(hb.NotEstimableError, match=r"'age'.*center"):
        means(1_700_000_000)
    np.testing.assert_allclose(means(1_700_000_000, "center(age)"), expected, rtol=1e-5)

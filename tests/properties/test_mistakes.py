"""Mistakes that other tools let through, each from the table to the answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.properties import studies

both_kinds = pytest.mark.parametrize("tables", [studies.valuations, studies.trial])
each_method = pytest.mark.parametrize(
    ("tables", "method"),
    [
        (studies.valuations, "sample"),
        (studies.valuations, "maximize"),
        (studies.trial, "sample"),
        (studies.trial, "maximize"),
        (studies.trial, "gee"),
    ],
)


def with_columns(tables, **columns):
    return replace(tables(), rows=tables().rows.assign(**columns))


def some_people(tables):
    people = pd.DataFrame({"age": [30.0, 55.0, 80.0], "region": ["west", "north", "south"]})
    if tables is studies.valuations:
        return people.assign(state=["11112", "21232", "33333"])
    return people.assign(time=[12, 0, 3], arm=["treatment", "control", "treatment"])


def formula(tables, terms):
    return terms if tables is studies.valuations else f"{terms} + C(time) * arm"


def test_scores_of_35_to_90_are_scaled_by_the_declared_bounds_in_every_fold():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"subject": np.repeat(range(30), 2), "time": [0, 1] * 30})
    rows["score"] = np.r_[35, 90, rng.uniform(45, 80, 58)]
    study = hb.read_scores(rows, bounds=(0, 100))
    gee = hb.beta_gee(study, covariates="1", correlation="independence")
    share = rows["score"].mean() / 100
    assert gee.summary().loc["Intercept", "estimate"] == pytest.approx(np.log(share / (1 - share)))

    from scipy import stats

    # The first subject holds both extremes, so a fold that scaled by its own range would differ.
    def mean(scores):
        a, b, *_ = stats.beta.fit(scores, floc=0, fscale=100)
        return 100 * a / (a + b)

    ml = hb.beta_regression(study, covariates="1", random_effects=False).maximize()
    assert "cut_lower" not in ml.summary().index
    assert ml.predict(robust=False)["estimate"].iloc[0] == pytest.approx(mean(rows["score"]), abs=1e-3)
    assert ml.cross_validate(only=0, robust=False).table["estimate"].item() == pytest.approx(
        mean(rows["score"][2:]), abs=1e-3
    )


@each_method
def test_prediction_uses_the_stored_coding(tables, method):
    fit = studies.fit(tables(), method, covariates=formula(tables, "scale(age) + region"))
    new = some_people(tables)
    expected = fit.predict(new)
    for row in range(len(new)):
        np.testing.assert_allclose(fit.predict(new.iloc[[row]]), expected.iloc[[row]], rtol=1e-6)
    reordered = pd.Categorical(new["region"], ["west", "south", "unused", "north"], ordered=True)
    found = fit.predict(new.assign(region=reordered).iloc[::-1, ::-1])
    pd.testing.assert_frame_equal(found, expected.iloc[::-1], rtol=1e-6)

    misspelt = repr(fit.predict(new.rename(columns={"age": "agee"})))
    assert "Averaged over age " in misspelt
    assert "without effect: 'agee'." in misspelt

    for column, values, message in [
        ("region", ["west", "east", "south"], "east"),
        ("region", ["west", None, "south"], "region"),
        ("age", [30, np.nan, 80], "age"),
        ("age", [30, "old", 80], "old"),
        ("age", [30, np.inf, 80], "age"),
    ]:
        with pytest.raises(hb.HrqlError, match=message):
            fit.predict(new.assign(**{column: values}))


@each_method
@pytest.mark.parametrize(
    ("columns", "terms", "names"),
    [
        ({"dose": 5.0}, "age + dose", ["dose"]),
        ({"site": "Leeds"}, "age + site", ["site"]),
        (
            {"coast": lambda t: np.where(t["region"] == "west", "yes", "no")},
            "region + coast",
            ["coast", "west"],
        ),
        ({"months": lambda t: 12 * t["age"] + 6}, "age + months", ["months", "age"]),
    ],
)
def test_a_constant_or_aliased_covariate_is_named_as_not_estimable(tables, method, columns, terms, names):
    with pytest.raises(hb.NotEstimableError) as refusal:
        studies.fit(with_columns(tables, **columns), method, covariates=terms)
    assert all(name in str(refusal.value) for name in names)


def test_levels_of_a_state_that_always_occur_together_are_named():
    state = studies.valuations().rows["state"]
    tables = with_columns(studies.valuations, state=state.str[0] * 2 + state.str[2:])
    with pytest.raises(hb.NotEstimableError, match=r"SC2.*MO2|MO2.*SC2"):
        studies.fit(tables, "sample")


@pytest.mark.parametrize("method", ["sample", "maximize", "gee"])
def test_an_empty_cell_of_group_by_visit_is_named(method):
    tables = with_columns(
        studies.trial, score=lambda t: t["score"].mask((t["time"] == 6) & (t["arm"] != "control"))
    )
    with pytest.raises(hb.NotEstimableError, match=r"6.*treatment"):
        studies.fit(tables, method)


@both_kinds
@pytest.mark.parametrize("method", ["sample", "maximize"])
def test_compare_says_when_a_missing_covariate_changes_the_rows(tables, method):
    people = tables().rows[tables().person]
    two = people.isin(people.unique()[:2])
    gaps = with_columns(tables, age=lambda t: t["age"].mask(two))
    fits = {
        name: studies.fit(gaps, method, "linear", covariates=formula(tables, name)) for name in ("sex", "age")
    }
    table = hb.compare(fits)
    assert table["note"].str.contains("different rows").all()
    assert table["DIC" if method == "sample" else "AIC"].isna().all()
    assert table["RMSE"].notna().all()
    dropped = fits["age"].dropped.query("reason == 'no age'")
    assert set(dropped["person"]) == set(people[two])
    assert len(dropped) == table.loc["sex", "n"] - table.loc["age", "n"]
    assert "missing covariate" in repr(fits["age"])


@both_kinds
@pytest.mark.parametrize("option", ["covariates", "dispersion"])
@pytest.mark.parametrize(
    ("column", "stray"),
    [("age", "unknown"), ("age", "4O"), ("sex", "Male"), ("sex", "MALE "), ("sex", "fe male")],
)
def test_a_stray_word_or_spelling_is_named_with_its_row(tables, option, column, stray, tmp_path):
    rows = tables().rows.astype({column: object})
    rows.loc[8, column] = stray
    rows.to_csv(tmp_path / "study.csv", index=False)
    with pytest.raises(hb.DataError, match=rf"(?s)study.csv.*{column}.*row 10\b.*{stray.strip()}"):
        studies.fit(replace(tables(), rows=tmp_path / "study.csv"), "maximize", **{option: column})


@both_kinds
def test_a_trailing_blank_makes_no_further_group(tables):
    padded = with_columns(tables, sex=lambda t: t["sex"].where(t.index % 3 > 0, t["sex"] + " "))
    found, expected = (studies.fit(own, "maximize", "linear", covariates="sex") for own in (padded, tables()))
    pd.testing.assert_frame_equal(found.summary(), expected.summary())


def test_a_repeated_person_and_visit_is_reported():
    rows = studies.trial().rows
    twice = pd.concat([rows, rows.iloc[[5]].assign(score=0.5)], ignore_index=True)
    with pytest.raises(hb.DataError, match=rf"(?s)5.*{len(rows)}") as refusal:
        replace(studies.trial(), rows=twice).read()
    assert rows["subject"][5] in str(refusal.value)


@each_method
def test_awkward_column_names_fit_save_and_load(tables, method, tmp_path):
    names = {"age": "âge (ans)", "region": "pain/discomfort"}
    awkward = replace(tables(), rows=tables().rows.rename(columns=names))
    options = {} if method == "gee" else {"dispersion": ["âge (ans)"]}
    fit = studies.fit(awkward, method, covariates=list(names.values()), **options)
    plain = studies.fit(tables(), method, covariates=list(names), **dict.fromkeys(options, "age"))
    fit.save(tmp_path / "étude (1).nc")
    loaded = hb.load(tmp_path / "étude (1).nc")
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert sum("pain/discomfort" in term for term in loaded.summary().index) == 2
    new = some_people(tables).drop(columns=["time", "arm"], errors="ignore")
    pd.testing.assert_frame_equal(loaded.predict(new.rename(columns=names)), plain.predict(new))


@pytest.mark.parametrize("method", ["sample", "gee"])
def test_every_role_in_a_trial_may_have_an_awkward_name(method, tmp_path):
    roles = {
        "subject": "n° patient",
        "time": "mois (visite)",
        "score": "EQ-5D/index",
        "arm": "bras: A/B",
        "cluster": "site/ward",
        "death": "décès",
    }
    rows = studies.trial().rows.rename(columns=roles)
    study = hb.read_scores(
        rows, **roles, reference={"bras: A/B": "control"}, time_unit="months", utility=True
    )
    fit = hb.beta_gee(study) if method == "gee" else hb.beta_regression(study).sample(seed=1)
    fit.save(tmp_path / "fit.nc")
    fit = hb.load(tmp_path / "fit.nc")
    plain = studies.fit(studies.trial(), method, cluster="cluster", death="death")
    np.testing.assert_allclose(
        fit.contrast("bras: A/B", by="mois (visite)"), plain.contrast("arm", by="time")
    )
    np.testing.assert_allclose(fit.qalys().table, plain.qalys().table)
    left_out = fit.cross_validate(leave_out="site/ward", only="C03").rmse
    assert left_out == pytest.approx(plain.cross_validate(leave_out="cluster", only="C03").rmse)


@pytest.mark.parametrize(
    ("tables", "argument", "value"),
    [
        (studies.valuations, "respondent", None),
        (studies.valuations, "value", None),
        (studies.trial, "subject", None),
        (studies.trial, "score", None),
        (studies.trial, "utility", "no"),
    ],
)
def test_a_meaningless_argument_of_a_reader_is_named(tables, argument, value):
    with pytest.raises(hb.DataError, match=f"{argument}="):
        tables().read(**{argument: value})


def test_a_repeated_respondent_and_state_is_kept_and_reported():
    rows = studies.valuations().rows
    study = replace(studies.valuations(), rows=pd.concat([rows, rows[:2]], ignore_index=True)).read()
    assert len(study.frame) == len(rows) + 2
    assert "which are all kept: 2 values" in repr(study)
    assert "Repeats" not in repr(studies.valuations().read())


def test_a_column_may_be_called_contrast():
    tables = with_columns(studies.trial, contrast=lambda t: t["sex"])
    found, expected = (
        studies.fit(tables, "gee", covariates=f"{name} + C(time) * arm").contrast("arm", by=name)
        for name in ("contrast", "sex")
    )
    np.testing.assert_allclose(found, expected)

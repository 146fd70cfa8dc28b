"""Whom each rule excludes, and what `quality` counts, on studies small enough to check by hand."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.properties import studies

ANSWERS = {
    "001": ("Ana", "no", {"11112": 0.9, "22222": 0.5, "33333": -1}),
    "002": ("Ana", "no", {"11112": 0.0, "22222": 0.5, "33333": 1}),  # Reversed.
    "003": ("Ana", "Yes", {"11112": 0.3, "22222": 0.3, "33333": 0.3}),  # Level, so not reversed.
    "004": ("Ben", "no", {"11112": 0.6, "22222": 0.7, "33333": 0}),  # One slip.
    "005": ("Ben", "no", {"11112": 0.8, "21111": 0.4}),  # Too few, and neither dominates.
    "006": ("Ben", None, {"11112": 0.8, "22222": 0.4, "33333": None}),  # Too few that count.
}


@pytest.fixture(scope="module")
def study():
    rows = [(who, *about, *answer) for who, (*about, own) in ANSWERS.items() for answer in own.items()]
    table = pd.DataFrame(rows, columns=["respondent", "interviewer", "rushed", "state", "value"])
    return hb.read_valuations(table, instrument="EQ-5D-3L", bounds=(-1, 1))


@pytest.fixture(scope="module")
def cohort():
    rows = [
        (1, 0, 0.5),
        (1, 6, 0.6),
        (2, 0, None),
        (2, 6, 0.4),
        (3, 6, 0.7),
        (4, 0, None),
        (4, 6, None),
        (5, 0, 0),
    ]
    return hb.read_scores(pd.DataFrame(rows, columns=["subject", "time", "score"]))


@pytest.mark.parametrize(
    ("kind", "how", "gone", "reason"),
    [
        ("study", {"rule": "same_value"}, ["003"], "same value"),
        ("study", {"rule": "reversed"}, ["002"], "worse states higher"),
        ("study", {"rule": "too_few"}, ["005", "006"], "fewer than three"),
        ("study", {"ids": "004"}, ["004"], "listed by id"),
        ("study", {"ids": pd.Series(["004", "001"]), "reason": "withdrew"}, ["001", "004"], "withdrew"),
        ("study", {"flag": "Rushed"}, ["003"], "flagged in"),
        ("cohort", {"rule": "no_scores"}, ["4"], "no score at any"),
        ("cohort", {"rule": "no_baseline"}, ["2", "3", "4"], "baseline"),
        ("cohort", {"ids": [1.0, np.int64(5)]}, ["1", "5"], "listed by id"),
    ],
)
def test_a_rule_excludes_just_those_people(kind, how, gone, reason, request):
    everyone = request.getfixturevalue(kind)
    kept = everyone.exclude(**how)
    assert kept.exclusions["person"].tolist() == gone
    assert kept.exclusions["reason"].str.contains(reason).all()
    assert set(kept.frame[kept.person]) == set(kept.people) == set(everyone.people) - set(gone)
    assert reason in repr(kept)
    assert everyone.exclusions.empty
    assert kept.unexcluded().fingerprint == everyone.fingerprint != kept.fingerprint


def test_a_person_is_logged_once_under_the_first_reason(study):
    log = study.exclude("same_value").exclude("reversed", flag="rushed", ids=["002", "003"]).exclusions
    assert log["person"].tolist() == ["003", "002"]
    assert not log["reason"].str.contains("listed|flagged").any()


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({}, "Say whom"),
        ({"rule": "no_baseline"}, "same_value"),
        ({"ids": 4}, "written like '001'"),
        ({"ids": list(ANSWERS)}, "every respondent"),
        ({"flag": "interviewer"}, "Ana"),
        ({"flag": "hurried"}, "hurried"),
    ],
)
def test_a_mistaken_exclusion_is_refused(study, how, message):
    with pytest.raises(hb.DataError, match=message):
        study.exclude(**how)


@pytest.mark.parametrize(
    ("tables", "options"),
    [(studies.valuations, {"hybrid": True}), (studies.trial, {"random_effects": "slope"})],
)
def test_excluding_people_is_like_deleting_their_rows(tables, options, tmp_path):
    own = tables()
    gone = own.rows[own.person].unique()[::7]
    rows, choices = (None if t is None else t[~t[own.person].isin(gone)] for t in (own.rows, own.choices))
    deleted, excluded = replace(own, rows=rows, choices=choices).read(), own.read().exclude(ids=gone)
    options = {**options, "covariates": "age + region"}
    expected = hb.linear_regression(deleted, **options).maximize()
    hb.linear_regression(excluded, **options).maximize().save(tmp_path / "fit.nc")
    found = hb.load(tmp_path / "fit.nc")
    assert found.data.exclusions["person"].tolist() == sorted(gone)
    for question in (lambda fit: fit.summary(), lambda fit: fit.predict(), lambda fit: fit.criteria()):
        np.testing.assert_allclose(question(found), question(expected))


def test_too_few_keeps_those_who_only_made_choices():
    tables = studies.valuations()
    study = replace(tables, rows=tables.rows.query("respondent != 'R01'")).read()
    assert "R01" in study.exclude("too_few").people


def test_quality_by_respondent(study):
    table = study.quality()
    assert table.index.tolist() == list(ANSWERS)
    assert table["answers"].tolist() == [3, 3, 3, 3, 2, 2]
    assert table.index[table["same_value"]].tolist() == ["003"]
    assert table.index[table["reversed"]].tolist() == ["002"]
    assert table["dominated_pairs"].tolist() == [3, 3, 3, 3, 0, 1]
    np.testing.assert_allclose(table["inconsistent_share"], [0, 1, 0, 1 / 3, np.nan, 0])
    np.testing.assert_allclose(
        table.loc["002", ["mean", "at_minus_one", "at_zero", "at_one"]].tolist(), [0.5, 0, 1 / 3, 1 / 3]
    )


def test_quality_by_interviewer(study):
    table = study.quality(by="interviewer")
    expected = {
        "respondents": [3, 3],
        "answers": [9, 7],
        "same_value": [1 / 3, 0],
        "reversed": [1 / 3, 0],
        "at_minus_one": [1 / 9, 0],
        "inconsistent_share": [3 / 9, 1 / 4],
    }
    np.testing.assert_allclose(table[list(expected)], pd.DataFrame(expected))
    assert study.quality(by="rushed")["answers"].sum() == 16  # Those without an entry are a group too.


def test_quality_counts_the_pairs_that_a_loop_finds():
    study = studies.valuations().read()
    for respondent, row in study.quality().iterrows():
        own = study.frame.loc[study.frame["respondent"] == respondent, ["state", "value"]].to_numpy()
        slips = [
            worse[1] > better[1]
            for better, worse in itertools.permutations(own, 2)
            if better[0] != worse[0] and all(a <= b for a, b in zip(better[0], worse[0], strict=True))
        ]
        assert (row["dominated_pairs"], row["inconsistent_pairs"]) == (len(slips), sum(slips))


def test_quality_is_the_same_from_0_to_100():
    unit, percent = (
        studies.valuations().read().quality(),
        studies.percent(studies.valuations()).read().quality(),
    )
    pd.testing.assert_frame_equal(percent.assign(mean=percent["mean"] / 100), unit)

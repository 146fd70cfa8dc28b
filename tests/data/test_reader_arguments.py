"""The baseline, costs, weights, where= and the exclusion of single answers."""

import json

import numpy as np
import pandas as pd
import pytest

from hrqlbayes.data import Study, read_scores, read_valuations
from hrqlbayes.errors import DataError

SCORES = pd.DataFrame(
    {
        "subject": [1, 1, 1, 2, 2, 2],
        "time": [0, 3, 12] * 2,
        "score": [0.6, 0.8, 0.7, 0.5, 0.4, 0.3],
        "age": [40, 40, 40, 61, 61, 61],
    }
)
VALUES = pd.DataFrame(
    {
        "respondent": [1, 1, 2, 2],
        "state": [11121, 33333] * 2,
        "value": [0.8, 0.1, 0.7, 0.2],
        "w": [1, 1, 2, 2],
    }
)


def stored(study):
    meta, tables = study.to_parts()
    return Study.from_parts(json.loads(json.dumps(meta)), tables)


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        ([0, 3, 12], {}, 0),
        ([-2, 0, 12], {}, 0),
        ([1, 2, 3], {}, None),
        ([1, 2, 3], {"baseline": "2"}, 2),
        ([0, 3, 12], {"baseline": False}, None),
        (["Screening", "Baseline", "Follow-up"], {}, "Baseline"),
        (["Screening", "Follow-up 1", "Follow-up 2"], {}, None),
        (["Screening", "A", "B"], {"visits": {"Screening": 0, "A": 1, "B": 2}}, None),
        (["T1", "T2", "T3"], {"baseline": "t1"}, "T1"),
    ],
)
def test_a_baseline_needs_evidence(names, options, expected):
    study = stored(read_scores(SCORES.assign(time=names * 2), **options))
    assert study.baseline == expected
    assert study.follow_ups_only == (options.get("baseline") is False)


def test_a_baseline_that_is_no_visit():
    with pytest.raises(DataError, match="baseline=5 is not among the visits"):
        read_scores(SCORES, baseline=5)


@pytest.mark.parametrize("dropped", [[0, 3], [0], []])
def test_baseline_scores_in_a_column(dropped):
    whole = SCORES.assign(base=[0.6] * 3 + [0.5] * 3)
    study = read_scores(whole.drop(dropped), baseline_score="base")
    pd.testing.assert_frame_equal(study.frame, read_scores(whole).frame)
    assert (study.baseline, study.baseline_score, list(study.visit_times)) == (0, "base", [0, 3, 12])


def test_baseline_scores_beside_named_visits():
    rows = SCORES.query("time > 0").assign(time=["Month 3", "Month 12"] * 2, base=[0.6, None, 0.5, 0.5])
    study = read_scores(rows.assign(dose=[1, 2, 1, 1]), baseline_score="base")
    assert dict(zip(study.visits, study.visit_times, strict=True)) == {
        "Baseline": 0,
        "Month 3": 3,
        "Month 12": 12,
    }
    assert study.frame["score"].tolist() == SCORES["score"].tolist()
    assert study.frame["dose"].isna().tolist() == [True, False, False] * 2
    for base, fault in (([0.6, 0.7, 0.5, 0.5], "must be the same"), ([6, 6, 5, 5], "outside bounds")):
        with pytest.raises(DataError, match=fault):
            read_scores(rows.assign(base=base), baseline_score="base")
    with pytest.raises(DataError, match="differs from the score"):
        read_scores(SCORES.assign(base=0.6), baseline_score="base")


@pytest.mark.parametrize(
    ("cells", "total", "expected"),
    [
        ([5, 0, 20, 7, None, 1], False, [5, 0, 20, 7, np.nan, 1]),
        ([25, 25, 25, 8, 8, 8], True, [25, 25, 25, 8, 8, 8]),
        ([None, None, 25, None, None, 8], True, [25, 25, 25, 8, 8, 8]),
    ],
)
def test_costs_by_visit_or_in_total(cells, total, expected):
    study = read_scores(SCORES.assign(c=cells), cost="c")
    assert study.cost_is_total == total
    np.testing.assert_array_equal(study.frame[study.cost], expected)


def test_costs_that_cannot_be():
    dying = SCORES.assign(score=[0.6, 0.8, 0.7, 0.5, None, None], died=[None] * 3 + [2] * 3)
    kept = read_scores(dying.assign(c=[1, 2, 3, 4, 900, 0]), cost="c", death="died")
    assert kept.frame["c"].tolist() == [1, 2, 3, 4, 900, 0]
    with pytest.raises(DataError, match="row 5: 6 is a cost after death"):
        read_scores(dying.assign(c=[1, 2, 3, 4, 5, 6]), cost="c", death="died")
    with pytest.raises(DataError, match="row 1: -2 is a negative cost"):
        read_scores(SCORES.assign(c=[1, -2, 3, 4, 5, 6]), cost="c")


def test_costs_that_could_be_read_two_ways():
    rows = pd.DataFrame({"subject": np.repeat(range(30), 3), "time": [0, 3, 12] * 30, "score": 0.5})
    for cells in (rows["subject"] + rows["time"], rows["subject"].mask(rows.index == 4, 99), 100):
        with pytest.raises(DataError, match="cost_coding="):
            read_scores(rows.assign(c=cells), cost="c")
        assert not read_scores(rows.assign(c=cells), cost="c", cost_coding="visit").cost_is_total


def test_weights_have_a_mean_of_one_over_the_people_kept():
    choices = pd.DataFrame({"respondent": [1, 3], "state_a": 11121, "state_b": 33333, "choice": "A"})
    options = {"instrument": "EQ-5D-3L", "weights": "w"}
    study = stored(read_valuations(VALUES, choices=choices.assign(w=[1, 9]), **options))
    assert study.weights.to_dict() == {"1": 0.25, "2": 0.5, "3": 2.25}
    assert study.exclude(ids=2).weights.to_dict() == {"1": 0.2, "3": 1.8}
    assert read_scores(SCORES.assign(w=[3, None, None, 1, 1, 1]), weights="w").weights.tolist() == [1.5, 0.5]
    assert read_scores(SCORES).weights is None
    with pytest.raises(DataError, match="only made choices"):
        read_valuations(VALUES, choices=choices, **options)
    for cells, fault in (([1, 2, 1, 1], "same"), ([0, 0, 1, 1], "positive"), ([None, None, 1, 1], "blank")):
        with pytest.raises(DataError, match=fault):
            read_valuations(VALUES.assign(w=cells), **options)


def test_where_keeps_one_analysis():
    index = SCORES.assign(PARAMCD="INDEX", DTYPE=None)
    stacked = pd.concat([index, index.assign(PARAMCD="VAS", score=70), index.assign(DTYPE="LOCF")])
    study = read_scores(stacked, where={"paramcd": "INDEX", "DTYPE": None})
    assert study.fingerprint == read_scores(index).fingerprint
    assert "Kept the 6 of 18 rows in which PARAMCD is INDEX and DTYPE is blank" in repr(study)
    assert read_scores(SCORES, where={"time": [0, "12"]}).visits == (0, 12)
    with pytest.raises(DataError, match=r"no row has 'IDX' in 'PARAMCD'.*'INDEX', 'VAS'"):
        read_scores(stacked, where={"PARAMCD": ["INDEX", "IDX"]})


def test_a_mask_is_refused_where_the_reader_has_sorted_the_rows():
    table = VALUES.assign(bad=[False, True, False, False])[::-1].reset_index(drop=True)
    with pytest.raises(DataError, match="has sorted its rows"):
        read_valuations(table, instrument="EQ-5D-3L").exclude(rows=table["bad"])


def test_an_excluded_answer_leaves_the_person():
    everyone = read_valuations(VALUES.assign(bad=[0, 1, 0, 0]), instrument="EQ-5D-3L")
    study = stored(everyone.exclude(rows="bad"))
    assert study.frame["value"].tolist() == [0.8, 0.7, 0.2]
    assert study.source_rows.tolist() == [0, 2, 3]
    assert study.dropped.to_numpy().tolist() == [[1, "1", "answer flagged in bad"]]
    assert study.unexcluded().fingerprint == everyone.fingerprint != study.fingerprint
    assert study.exclude(rows=study.frame["value"] == 0.2).excluded_rows["row"].tolist() == [1, 3]
    trial = read_scores(SCORES.assign(bad=[0, 1, 0, 0, 0, 0])).exclude(rows="bad")
    assert trial.missingness().table["missing"].tolist() == [0, 1, 0]
    with pytest.raises(DataError, match="rows= takes"):
        everyone.exclude(rows=[1, 2])

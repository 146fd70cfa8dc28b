"""Values that look like times, deaths or quantities, and are not. All data are made up."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import hrqlbayes as hb
from hrqlbayes.errors import DataError

ROWS = pd.DataFrame(
    {"subject": np.repeat(range(40), 3), "time": [0, 3, 12] * 40, "score": np.arange(120) / 120}
)
DIES = ROWS["subject"] % 4 == 0
SURVIVING = ROWS[~DIES | (ROWS["time"] < 12)]


def one_person(times, **options):
    return hb.read_scores(pd.DataFrame({"subject": 1, "time": times, "score": 0.5}), **options)


def covariate(cells, **options):
    study = hb.read_scores(ROWS.assign(x=np.resize(cells, len(ROWS))), **options)
    hb.linear_regression(study, covariates="x")
    return study.frame["x"]


def test_a_fraction_without_its_zero():
    assert one_person(["Baseline", "Month .5", "Month 2"]).visit_times.tolist() == [0, 0.5, 2]
    assert one_person(["month.0", "month.5"]).visit_times.tolist() == [0, 5]


@pytest.mark.parametrize("visits", [[0, 1, 2, 777], [0, 3, 6, 97], ["Baseline", "Week 4", "Week 999"]])
def test_codes_of_visits_are_no_times(visits):
    with pytest.raises(DataError, match="looks like a code"):
        one_person(visits)
    assert len(one_person(visits, visits=visits).visits) == len(visits)


def test_study_days_are_sent_to_window_once():
    with pytest.raises(DataError, match="give window=") as refusal:
        one_person([1, 92], visits=[0, 90])
    assert str(refusal.value).count("is not among") == 1


def test_a_score_weeks_into_treatment_is_no_baseline():
    start = pd.Timestamp("2024-01-01")
    days = ROWS["time"] * 30 + (ROWS["time"] == 0) * np.where(DIES, 40, 10)
    rows = ROWS.assign(start=start, time=start + pd.to_timedelta(days, unit="D"))
    study = hb.read_scores(rows, start="start", visits=[0, 90, 360])
    assert study.frame.query("time == 0")["score"].count() == 30
    assert study.dropped["reason"].tolist() == ["far from every visit"] * 10
    assert hb.read_scores(rows, start="start", visits=[0, 90, 360], window=45).dropped.empty


@pytest.mark.parametrize(
    ("dead", "living", "cause"), [(4.5, 99, "everyone"), (4.5, 12, "everyone"), (137, np.nan, "another unit")]
)
def test_times_that_may_be_no_deaths(dead, living, cause):
    rows = SURVIVING.assign(death=DIES.map({True: dead, False: living}))
    with pytest.raises(DataError, match=cause):
        hb.read_scores(rows, death="death", time_unit="months")
    confirmed = hb.read_scores(rows, death="death", time_unit="months", death_coding="time")
    assert confirmed.frame["death"].iloc[0] == dead


def test_deaths_after_a_finished_study_are_read():
    study = hb.read_scores(ROWS.assign(death=np.where(DIES, 30, np.nan)), death="death", time_unit="months")
    assert study.frame["death"].count() == 30


def test_stata_weeks_are_dates(tmp_path):
    rows = pd.DataFrame({"subject": 1, "time": [3120.0, 3133, 3172], "score": 0.5})  # 2020w1, 2020w14, 2021w1
    pyreadstat.write_dta(rows, str(tmp_path / "a.dta"), variable_format={"time": "%tw"})
    assert hb.read_scores(tmp_path / "a.dta").visit_times.tolist() == [0, 91, 366]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["45%", "0.5", "60%"], "fractions"),
        (["1.200 €", "300 €"], "decimal="),
        (["#VALUE!", "north", "south"], "error cell"),
        (["#VALUE!", "#REF!", "1"], "error cell"),
    ],
)
def test_cells_that_would_be_misread(cells, cause):
    with pytest.raises(DataError, match=cause):
        covariate(cells)


def test_money_with_a_declared_mark():
    assert covariate(["1.200 €", "300 €"], decimal=",")[:2].tolist() == [1200, 300]


@pytest.mark.parametrize("label", ["Can't remember", "Not sure", "Not filled in"])
def test_a_labelled_lack_of_answer_is_no_quantity(tmp_path, label):
    rows = ROWS.assign(x=np.resize([0.0, 1, 2, 3, 4, 8], len(ROWS)))
    pyreadstat.write_sav(rows, str(tmp_path / "a.sav"), variable_value_labels={"x": {8: label}})
    assert hb.read_scores(tmp_path / "a.sav").frame["x"].max() == 4


def test_a_row_of_means_is_no_person():
    rows = pd.DataFrame({"subject": ["a", "b", "Mean"], "score": [0.2, 0.4, 0.3]})
    with pytest.raises(DataError, match="row 2: 'Mean' is a row of summaries"):
        hb.read_scores(rows, time=None)


def test_changes_have_no_baseline_score():
    rows = ROWS.query("time > 0").assign(BASE=0.5, CHG=lambda rows: rows["score"] - 0.5)
    with pytest.raises(DataError, match="AVAL"):
        hb.read_scores(rows, score="CHG", baseline_score="BASE", bounds=(-1, 1))


@pytest.mark.parametrize(("task", "value"), [("DCE", 1), ("VAS", 0.45)])
def test_a_few_rows_of_another_task(task, value):
    tto = hb.load_example("eq5d").frame[["respondent", "state", "value"]].head(200).assign(method="cTTO")
    rows = pd.concat([tto, tto.head(3).assign(method=task, state="12345", value=value)], ignore_index=True)
    options = {"instrument": "EQ-5D-5L", "bounds": (-1, 1)}
    with pytest.raises(DataError, match=r"where={'method': 'cTTO'}"):
        hb.read_valuations(rows, **options)
    first_task = np.where(pd.factorize(tto["respondent"])[0] % 2, "TTO", task)
    assert len(hb.read_valuations(tto.assign(first_task=first_task), **options).frame) == 200

"""Visits from names, codes and dates, and deaths beside them. All data are made up."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hrqlbayes.data import read_scores
from hrqlbayes.errors import DataError

PLAN = {"time": "day", "visits": [0, 3, 6, 12], "time_unit": "months"}


def one_person(names, **options):
    return read_scores(pd.DataFrame({"subject": 1, "time": names, "score": 0.5}), **options)


def dated(n=6):
    rows = pd.DataFrame({"subject": np.repeat(range(n), 4), "month": [0, 3, 6, 12] * n})
    rows["entry"] = pd.Timestamp("2021-01-13") + pd.to_timedelta(rows["subject"], unit="D")
    rows["day"] = rows["entry"] + pd.to_timedelta((30.44 * rows["month"]).round(), unit="D")
    return rows.assign(score=0.3 + rows["month"] / 20)


def assert_at_their_months(study):
    scored = study.frame.dropna(subset="score")
    assert study.visit_times[study.visit_index[scored.index]].tolist() == scored["month"].tolist()


@pytest.mark.parametrize(
    ("names", "times"),
    [
        (["Day -7", "Day 0", "Day 28"], [-7, 0, 28]),
        (["Week −2", "Baseline", "Week 4"], [-2, 0, 4]),
        (["Week-0", "Week-4", "Week-12"], [0, 4, 12]),
        (["BL", "M3", "1 year"], [0, 3, 12]),
        (["Baseline", "six months", "1,5 years"], [0, 6, 18]),
        (["Baseline", "3-month follow-up", "12-month follow-up"], [0, 3, 12]),
        (["baseline_arm_1", "month_3_arm_1", "12_months_arm_1"], [0, 3, 12]),
        (["Baseline (Arm 1: Drug)", "Week 2 (Arm 1: Drug)"], [0, 2]),
        ([20200115, 20200415, 20210115], [0, 91, 366]),
        (["15JAN2020:09:30:00", "15APR2020:14:00:00"], [0, 91]),
        (["Screening", "Baseline", "Week 2", "Month 3"], None),
        (["Pre-op", "2 weeks post-op", "10 weeks post-op"], None),
        (["Baseline", "1st year", "2nd year"], None),
        (["T1", "T2", "T10"], None),
    ],
)
def test_names_that_are_understood(names, times):
    study = one_person(names[::-1])
    assert study.source_rows.tolist() == list(range(len(names)))[::-1]
    assert (None if study.visit_times is None else study.visit_times.tolist()) == times


@pytest.mark.parametrize(
    "names",
    [
        ["Day-7", "Day0", "Day28"],
        ["Baseline", "six months", "twenty-four months"],
        ["Week 12", "Week 24", "Follow-up Week 4"],
        ["Week 12", "Week 24", "Week 4 follow-up"],
        ["Week 4", "Week 12", "30 days after last dose"],
        ["Cycle 1 Day 1", "Cycle 2 Day 1"],
        ["Baseline", "3-6 months", "6-12 months"],
        ["Baseline", "6 months", "half a year"],
        ["Baseline", "3 months", ">12 months"],
        [0, 4, 8, 99],
    ],
)
def test_names_that_are_asked_about(names):
    with pytest.raises(DataError, match="visits="):
        one_person(names)
    assert list(one_person(names, visits=names).visits) == names


def test_a_declared_order_is_never_overruled():
    order = ["Baseline", "Week 12", "Follow-up Week 4"]
    study = one_person(pd.Categorical(order, order, ordered=True))
    assert (list(study.visits), study.visit_times) == (order, None)
    for order in (["Week 12", "Week 4"], ["Post", "Pre"]):
        with pytest.raises(DataError, match="visits="):
            one_person(pd.Categorical(order, order, ordered=True))
        assert list(one_person(order, visits=order).visits) == order


def test_two_names_for_one_visit():
    rows = pd.DataFrame({"subject": [1, 1, 2, 2], "time": ["BL", "Week 12", "BL", "End"], "score": 0.5})
    study = read_scores(rows, visits={"BL": 0, "Week 12": 12, "End": 12})
    assert study.frame["time"].tolist() == ["BL", "Week 12"] * 2
    assert "BL = 0, Week 12 = 12" in repr(study)
    with pytest.raises(DataError, match="'Week 12' at 12 months"):
        read_scores(rows, visits={"BL": 0, "Week 12": 12, "End": 12}, time_unit="months")


def test_an_event_without_scores_needs_no_time():
    events = ["enrolment_arm_1", "baseline_arm_1", "month_6_arm_1"]
    rows = pd.DataFrame(
        {
            "subject": [1, 1, 1, 2, 2, 3],
            "time": [*events, *events[:2], events[0]],
            "score": [None, 0.5, 0.6, None, 0.4, None],
            "age": [40, None, None, 50, None, 60],
        }
    )
    study = read_scores(rows)
    assert study.visit_times.tolist() == [0, 6]
    assert study.frame[["subject", "age"]].to_numpy().tolist() == [["1", 40], ["1", 40], ["2", 50], ["3", 60]]


@pytest.mark.parametrize(
    ("codes", "labels", "times"),
    [
        ([1, 2, 3], {1: "Baseline", 2: "3 months", 3: "1 year", 4: "Extra"}, [0, 3, 12]),
        ([3, 2, 1], {1: "12 months", 2: "3 months", 3: "Baseline"}, [0, 3, 12]),
        ([0, 3, 12], {0: "Baseline"}, [0, 3, 12]),
        ([1, 2, 3], {1: "Baseline"}, None),
        ([1, 2, 7], {1: "Baseline", 2: "3 months"}, None),
    ],
)
def test_labelled_visits(codes, labels, times, tmp_path):
    rows = pd.DataFrame({"subject": 1, "time": [*codes, 99], "score": [0.1, 0.2, 0.3, None]})
    rows = rows[:3] if codes[0] == 0 else rows
    pyreadstat.write_sav(rows, str(tmp_path / "a.sav"), variable_value_labels={"time": labels})
    options = {}
    if times is None:
        with pytest.raises(DataError, match=f"{codes[-1]} has no label"):
            read_scores(tmp_path / "a.sav")
        options = {"visits": dict(zip(codes, [0, 3, 12], strict=True))}
    study = read_scores(tmp_path / "a.sav", **options)
    assert (study.visit_times.tolist(), study.frame["score"].tolist()) == ([0, 3, 12], [0.1, 0.2, 0.3])


@pytest.mark.parametrize("visits", [[0, 3, 6, 12], [0, 6, 12]])
@pytest.mark.parametrize(
    "miss", [lambda rows: rows[1:], lambda rows: rows.assign(day=rows["day"][1:], score=rows["score"][1:])]
)
def test_a_missed_baseline_shifts_nothing(visits, miss):
    rows, plan = miss(dated().query("month in @visits")), PLAN | {"visits": visits}
    with pytest.raises(DataError, match=r"first date of '0'.*start="):
        read_scores(rows, **plan)
    assert_at_their_months(read_scores(rows, start="entry", **plan))


def test_first_dates_that_must_be_baselines():
    assert_at_their_months(read_scores(dated().drop([1, 6]), **PLAN))
    assert_at_their_months(read_scores(dated().drop([2, 3]), start="first", **PLAN))
    with pytest.raises(DataError, match="start= must name"):
        read_scores(dated().query("month > 0"), **PLAN | {"visits": [3, 6, 12]})


def test_a_date_far_from_every_visit_is_left_out_and_counted():
    rows = dated()
    rows.loc[3, "day"] += pd.Timedelta(days=200)
    rows.loc[6, "day"] += pd.Timedelta(days=40)
    for window, gone in ((None, [3]), (1, [3, 6]), ({0: 0, 3: 1, 6: 2, 12: 7}, [])):
        study = read_scores(rows, start="entry", window=window, **PLAN)
        assert study.dropped.query("reason == 'far from every visit'")["row"].tolist() == gone
        assert_at_their_months(study)
    assert "left out in reading" in read_scores(rows, start="entry", window=0.001, **PLAN).caveats[0]
    with pytest.raises(DataError, match="time_unit="):
        read_scores(rows, time="day", visits=[0, 3, 6, 12])


def test_study_days_in_windows_and_the_nearest_of_two():
    rows = pd.DataFrame(
        {"subject": 1, "time": [101, 124, 130, 160], "score": [0.1, 0.2, 0.3, 0.4], "entry": 100}
    )
    plan = {"visits": {"Baseline": 0, "Week 4": 28}, "window": 7, "start": "entry"}
    assert read_scores(rows, repeats="nearest", **plan).frame["score"].tolist() == [0.1, 0.3]
    assert read_scores(rows[::-1], repeats="first", **plan).frame["score"].tolist() == [0.1, 0.2]


@pytest.mark.parametrize(
    ("suffix", "shown", "per_day"),
    [
        ("dta", "%tdDD/NN/CCYY", 1),
        ("dta", "%dM_d,_CY", 1),
        ("dta", "%tcCCYY.NN.DD_HH:MM", 86_400_000),
        ("xpt", "DDMMYYP10.", 1),
        ("xpt", "WORDDATX18.", 1),
        ("xpt", "DTDATE9.", 86_400),
    ],
)
def test_stata_and_sas_dates_in_any_display_format(suffix, shown, per_day, tmp_path):
    rows = pd.DataFrame(
        {"subject": [1, 1, 2], "time": [22000, 22090, 22010], "score": 0.5, "died": [None, None, 22050]}
    )
    rows[["time", "died"]] *= float(per_day)
    write = pyreadstat.write_dta if suffix == "dta" else pyreadstat.write_xport
    write(rows, str(tmp_path / f"a.{suffix}"), variable_format={"time": shown, "died": shown})
    study = read_scores(tmp_path / f"a.{suffix}", death="died")
    assert (study.visits, study.death_times.tolist()) == ((0, 90), [np.inf, 40])


@pytest.mark.parametrize("kind", ["sav", "dta", "xport"])
def test_dates_come_back_as_the_same_calendar_days(kind, tmp_path):
    rows = pd.DataFrame({"subject": [1, 2], "score": 0.5, "code": [1.0, 2.0]})
    rows["born"] = [date(1941, 3, 5), None]
    rows["seen"] = pd.to_datetime(["2021-01-31 23:30", "1959-12-31 00:30"])
    path = str(tmp_path / f"a.{kind.replace('xport', 'xpt')}")
    getattr(pyreadstat, f"write_{kind}")(
        rows, path, variable_format={"code": "DTHFL."} if kind == "xport" else None
    )
    frame = read_scores(path, time=None).frame
    assert frame["born"].dropna().tolist() == ["1941-03-05"]
    assert frame[["seen", "code"]].to_numpy().tolist() == [["2021-01-31", 1], ["1959-12-31", 2]]


def test_a_date_of_death_beside_named_visits():
    rows = dated(2).assign(
        time=lambda d: "Month " + d["month"].astype(str), died=[None] * 4 + ["2021-08-14"] * 4
    )[:7]
    assert read_scores(rows, death="died", start="entry").death_times.tolist() == [np.inf, 7]
    with pytest.raises(DataError, match="start="):
        read_scores(rows, death="died")


DYING = pd.DataFrame(
    {"subject": [1] * 3 + [2] * 3, "time": [0, 9, 12] * 2, "score": [0.5, 9, 0.5, 0.5, 0.5, None]}
)


@pytest.mark.parametrize(("died", "unit"), [(22120, None), (999, "months"), (40, "years")])
def test_a_death_decades_later_is_refused(died, unit):
    with pytest.raises(DataError, match="long after the study"):
        read_scores(DYING.assign(died=died), death="died", time_unit=unit, missing=[9])


def test_a_death_in_a_unit_of_its_own_is_not_read_in_the_visits_unit():
    with pytest.raises(DataError, match="'100 days' is not a number"):
        read_scores(DYING.assign(died=[None] * 3 + ["100 days"] * 3), death="died", missing=[9])


def test_a_list_of_codes_never_blanks_times_or_deaths_in_silence():
    study = read_scores(DYING.assign(died=[999] * 3 + [10] * 3), death="died", missing=[9, 999])
    assert (study.visits, study.death_times.tolist()) == ((0, 9, 12), [np.inf, 10])
    assert "9 in score (1); 999 in died (3)" in repr(study)
    with pytest.raises(DataError, match=r"'died'.*by column"):
        read_scores(DYING.assign(died=[None] * 3 + [9] * 3), death="died", missing=[9])
    with pytest.raises(DataError, match=r"'time'.*by column"):
        read_scores(DYING.query("time < 12"), missing=[9])


@pytest.mark.parametrize(("alive", "dead"), [(1, 2), (1, 0), (0, 1)])
def test_alive_and_dead_labels_are_used(alive, dead, tmp_path):
    rows = DYING.assign(status=[alive, 7, alive, alive, alive, dead])
    labels = {"status": {alive: "Alive", dead: "Dead", 7: "Unknown"}, "score": {9: "Not completed"}}
    pyreadstat.write_sav(rows, str(tmp_path / "a.sav"), variable_value_labels=labels)
    assert read_scores(tmp_path / "a.sav", death="status").death_times.tolist() == [np.inf, 12]

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from hrqlbayes.data import Study, read_scores, read_valuations
from hrqlbayes.data.schemas import schema_files
from hrqlbayes.errors import DataError

VALUES = pd.DataFrame(
    {
        "respondent": ["007", "007", "12", "12"],
        "state": [11121, 33333, 11121, 22222],
        "value": [0.8, -0.25, 0.5, 0.5],
        "âge": [40, 40, 61, 61],
    }
)
SCORES = pd.DataFrame(
    {"subject": [1, 1, 1, 2, 2], "time": [0, 3, 12, 0, 3], "score": [0.6, 0.8, 0.7, 0.5, 0]}
)


def read(source, **options):
    return read_valuations(source, **{"instrument": "EQ-5D-3L", "bounds": (-1, 1), **options})


WRITERS = {
    "european.csv": lambda p: VALUES.to_csv(p, index=False, sep=";", decimal=",", encoding="cp1252"),
    "wide.tsv": lambda p: VALUES[::-1].to_csv(p, index=False, sep="\t", encoding="utf-16"),
    "title.csv": lambda p: p.write_text("Study,,,\n\n" + VALUES.to_csv(index=False) + ",,,\n", "utf-8-sig"),
    "book.xlsx": lambda p: VALUES.to_excel(p, index=False, startrow=2, startcol=1),
    "spss.sav": lambda p: pyreadstat.write_sav(VALUES, str(p)),
    "stata.dta": lambda p: VALUES.astype({"value": "float32"}).to_stata(p, write_index=False, version=118),
    "table.parquet": VALUES.to_parquet,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_study(name, tmp_path):
    WRITERS[name](tmp_path / name)
    study = read(tmp_path / name)
    assert study.frame.to_dict("list") == VALUES.astype({"state": str}).to_dict("list")
    assert study.fingerprint == read(VALUES).fingerprint


def test_codings():
    for coding, raw in (("disutility", [0.2, 1.25, 0.5, 0.5]), ("eqvt", [18, 7.5, 15, 15])):
        assert read(VALUES.assign(value=raw), coding=coding).fingerprint == read(VALUES).fingerprint
        with pytest.raises(DataError, match=f"coding='{coding}'"):
            read(VALUES.assign(value=raw))


def test_problems_come_together_with_the_users_rows(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Title\nRespondent,state,value\n1,11141,0.5\n\n1,11111,oops\n2,11112,999\n"
    )
    with pytest.raises(DataError, match=r"(?s)row 3.*11141.*row 5.*oops.*row 6.*999"):
        read(tmp_path / "a.csv")


@pytest.mark.parametrize("cells", [["1", "2", "3", "old"], ["Male", "male", "f", "f"], [1, 2, 3, np.inf]])
def test_a_messy_column_fails_only_when_used(cells):
    study = read(VALUES.assign(x=cells))
    with pytest.raises(DataError, match="column 'x', row"):
        study.column("x")


def test_exclusions_survive_storage_and_can_be_undone():
    study = read(VALUES)
    meta, tables = study.exclude("same_value").to_parts()
    stored = Study.from_parts(json.loads(json.dumps(meta)), tables)
    assert stored.people == ("007",)
    assert stored.exclusions["person"].tolist() == ["12"]
    assert stored.unexcluded().fingerprint == study.fingerprint != stored.fingerprint


def test_visits_in_words_dates_and_columns():
    words = SCORES["time"].map({0: "baseline", 3: "month 3", 12: "1 year"})
    dates = ["15/01/2020", "15/04/2020", "15/01/2021", "20/02/2020", "20/05/2020"]
    wide = pd.DataFrame({"subject": [1, 2], "a": [0.6, 0.5], "b": [0.8, 0], "c": [0.7, None]})
    for study in (
        read_scores(SCORES.assign(time=words)[::-1]),
        read_scores(SCORES.assign(time=dates), time_unit="months"),
        read_scores(wide, wide={0: "a", 3: "b", 12: "c"}),
    ):
        assert study.visit_times.tolist() == [0, 3, 12]
        assert study.frame["score"].dropna().tolist() == SCORES["score"].tolist()
    with pytest.raises(DataError, match="wide="):
        read_scores(wide, score=["a", "b", "c"])
    with pytest.raises(DataError, match="visits="):
        read_scores(SCORES.assign(time=list("xyzxy")))
    with pytest.raises(DataError, match="repeated"):
        read_scores(SCORES.assign(time=[0, 0, 12, 0, 3]))
    assert read_scores(SCORES[SCORES["time"] == 0], time=None).visits == (0,)


@pytest.mark.parametrize(("cells", "time"), [([None] * 3 + [2, 2], 2), ([0, 0, 0, 0, 1], 3)])
def test_deaths(cells, time):
    study = read_scores(SCORES.assign(died=cells), death="died", utility=True)
    assert study.death_times.tolist() == [np.inf, time]
    assert study.dropped["reason"].tolist() == ["dead"]
    assert study.missingness().table["dead"].tolist() == [0, 1, 1]
    with pytest.raises(DataError, match="after death"):
        read_scores(SCORES.assign(died=cells, score=0.5), death="died", utility=True)


def test_labelled_codes_keep_their_order(tmp_path):
    labels = {"group": {1: "usual", 2: "new"}, "time": {0: "Baseline", 3: "3 months", 12: "12 months"}}
    pyreadstat.write_sav(
        SCORES.assign(group=[1, 1, 1, 2, 2]), str(tmp_path / "a.sav"), variable_value_labels=labels
    )
    study = read_scores(tmp_path / "a.sav")
    assert study.column("group").cat.categories.tolist() == ["usual", "new"]
    assert study.visits == (0, 3, 12)


def test_users_text_stays_text():
    name = r"<b>$\oops$"
    study = read_scores(SCORES.rename(columns={"score": name}), score=name)
    assert "<b>" not in study.describe()._repr_html_()
    assert study.plot()._repr_png_().startswith(b"\x89PNG")


def test_schema_files_are_current_and_readable():
    folder = Path(__file__).parents[2] / "data_schemas"
    assert {name: (folder / name).read_text() for name in schema_files()} == schema_files()
    study = read(
        folder / "valuations.example.csv", instrument="EQ-5D-5L", choices=folder / "choices.example.csv"
    )
    assert len(study.choices) == 4
    trial = read_scores(folder / "scores.example.csv", death="death", arm="arm", reference={"arm": "control"})
    assert trial.death_times.tolist() == [np.inf, 7.5]


def test_the_uk_study(reference_data):
    study = read(reference_data / "uk-mvh/valuations.csv", respondent="ID", state="healthstate", value="tto")
    assert study.describe().counts[["respondents", "values", "states"]].tolist() == [2997, 35964, 42]


def test_a_spreadsheets_day_numbers_are_not_taken_for_times():
    serial = SCORES.assign(time=[43845, 43936, 44211, 43881, 43971])
    with pytest.raises(DataError, match="date_format='excel'"):
        read_scores(serial)
    assert read_scores(serial, date_format="excel", time_unit="months").visits == (0, 3, 12)


@pytest.mark.parametrize("variant", ["male.", "ｍａｌｅ"])
def test_near_spellings_are_not_two_groups(variant):
    with pytest.raises(DataError, match="misspelt"):
        read(VALUES.assign(sex=["male", "male", variant, "female"])).column("sex")


def test_a_wide_table_is_pointed_to_wide():
    with pytest.raises(DataError, match="give wide="):
        read_scores(pd.DataFrame({"subject": [1, 2], "qol0": [0.5, 0.6], "qol3": [0.7, 0.8]}))


@pytest.mark.parametrize("label", ["≥65", "€", "thérapie", "−"])
def test_utf8_with_few_signs_is_not_taken_for_windows_1252(label, tmp_path):
    table = pd.DataFrame({"respondent": range(30), "state": 33333, "value": "0.5", "interviewer": "27"})
    table.loc[25, ["value", "interviewer"]] = "−1.0", label
    table.to_csv(tmp_path / "a.csv", index=False)
    assert read(tmp_path / "a.csv").frame.query("value == -1")["interviewer"].tolist() == [label]

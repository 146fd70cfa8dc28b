"""Tables as registries, trial systems and survey tools write them. All data are made up."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import hrqlbayes as hb
from hrqlbayes.data import archives, read_choices, read_scores, read_valuations
from hrqlbayes.errors import DataError

TRIAL = pd.DataFrame({"subject": np.repeat(range(10), 2), "time": [0, 6] * 10, "score": np.arange(20) / 20})
AGES = np.arange(40.0, 60.0)


def labelled(tmp_path, cells, labels, measure="unknown", **options):
    path = str(tmp_path / "a.sav")
    pyreadstat.write_sav(
        TRIAL.assign(x=cells),
        path,
        variable_value_labels={"x": labels} if labels else None,
        variable_measure={"x": measure},
    )
    return read_scores(path, **options)


# Rows of several analyses


@pytest.mark.parametrize("repeats", ["error", "last"])
@pytest.mark.parametrize("column", ["PARAMCD", "questionnaire"])
def test_repeats_that_go_with_a_column_name_it(column, repeats):
    rows = pd.concat([TRIAL.assign(**{column: "INDEX"}), TRIAL[:12].assign(**{column: "VAS"}, score=0.4)])
    with pytest.raises(DataError, match=f"where={{'{column}': 'INDEX'}}") as refusal:
        read_scores(rows, repeats=repeats)
    assert "repeats=" not in str(refusal.value)
    assert read_scores(rows, where={column: "INDEX"}).frame["score"].tolist() == TRIAL["score"].tolist()


def test_imputed_rows_are_not_taken_for_answers():
    rows = TRIAL.assign(DTYPE=[None] * 19 + ["LOCF"])
    with pytest.raises(DataError, match=r"where={'DTYPE': None}"):
        read_scores(rows)
    assert len(read_scores(rows, where={"DTYPE": None}).frame) == 19
    assert len(read_scores(rows, where={"DTYPE": [None, "LOCF"]}).frame) == 20


@pytest.mark.parametrize("repeats", ["first", "last"])
def test_a_blank_row_never_wins(repeats):
    rows = pd.concat([TRIAL[:2].assign(score=None), TRIAL, TRIAL[2:4].assign(score=None)], ignore_index=True)
    assert read_scores(rows, repeats=repeats).frame["score"].tolist() == TRIAL["score"].tolist()


def test_a_few_second_attempts_are_for_repeats():
    rows = pd.concat([TRIAL, TRIAL.assign(subject=TRIAL["subject"] + 10)], ignore_index=True).assign(
        attempt=1
    )
    rows = pd.concat([rows, rows[:3].assign(attempt=2, score=1.0)], ignore_index=True)
    assert read_scores(rows, repeats="last").frame["score"].tolist()[:4] == [1, 1, 1, 0.15]


@pytest.mark.parametrize("codes", [{"A": 1, "B": 0}, {"A": 1, "B": 2}, {"A": "A", "B": "B"}])
def test_choices_stacked_under_valuations(codes, tmp_path):
    options = {"instrument": "EQ-5D-5L", "bounds": (-1, 1)}
    values = hb.load_example("eq5d").frame[["respondent", "state", "value"]][:300]
    pairs = pd.read_csv(hb.example_path("eq5d_choices"))[:200]
    tasks = pairs.assign(value=pairs["choice"].map(codes), method="DCE").rename(columns={"state_b": "state"})
    pd.concat([values.assign(method="TTO"), tasks.drop(columns="choice")]).to_csv(
        tmp_path / "a.csv", index=False
    )
    with pytest.raises(DataError, match=r"where={'method': 'TTO'}"):
        read_valuations(tmp_path / "a.csv", **options)
    how = {"where": {"method": "DCE"}, "state_b": "state", "choice": "value", "choice_codes": codes}
    expected = read_valuations(values, choices=pairs, **options)
    for choices in (how, read_choices(tmp_path / "a.csv", instrument="EQ-5D-5L", **how)):
        study = read_valuations(tmp_path / "a.csv", where={"method": "TTO"}, choices=choices, **options)
        pd.testing.assert_frame_equal(study.choices, expected.choices)
        pd.testing.assert_frame_equal(study.frame[list(values)], expected.frame)


def test_two_methods_of_valuation():
    values = hb.load_example("sf6d").frame[["respondent", "state", "value"]]
    with pytest.raises(DataError, match="'task', which has 'SG', 'VAS'"):
        read_valuations(pd.concat([values.assign(task="SG"), values.assign(task="VAS")]), instrument="SF-6D")


# Labels and codes


@pytest.mark.parametrize(
    ("labels", "measure", "levels"),
    [
        ({1: "North", 2: "South", 3: "East"}, "scale", ["North", "South", "East", "4", "5"]),
        ({1: "North", 2: "South"}, "unknown", ["North", "South", "3", "4", "5"]),
        ({1: "North"}, "nominal", ["North", "2", "3", "4", "5"]),
        ({}, "nominal", [1, 2, 3, 4, 5]),
        (
            {1: "a", 2: "b", 3: "c", 4: "Unknown primary", 5: "Don't know/refused"},
            "scale",
            ["a", "b", "c", "Unknown primary"],
        ),
        ({1: "No pain", 5: "Worst pain"}, "unknown", None),
    ],
)
def test_labels_count_where_only_some_codes_have_one(labels, measure, levels, tmp_path):
    column = labelled(tmp_path, [1, 2, 3, 4, 5] * 4, labels, measure).column("x")
    assert (column.cat.categories.tolist() if column.dtype == "category" else None) == levels


@pytest.mark.parametrize(
    ("code", "label"), [(999, "Unknown"), (-9, "Missing: form lost"), (45, "not recorded")]
)
def test_a_code_for_no_answer_is_no_measurement(code, label, tmp_path):
    cells = np.where(AGES == 45, code, AGES)
    study = labelled(tmp_path, cells, {code: label, 59: "59 or older"})
    np.testing.assert_array_equal(study.column("x"), np.where(AGES == 45, np.nan, AGES))
    assert f"Taken as missing: {code} in x (1)" in repr(study)


def test_a_far_code_with_another_label_is_asked_about(tmp_path):
    cells, labels = np.where(AGES == 45, 998, AGES), {998: "Proxy interview"}
    with pytest.raises(DataError, match="998 is labelled 'Proxy interview'"):
        labelled(tmp_path, cells, labels).column("x")
    assert labelled(tmp_path, cells, labels, missing={"x": [998]}).column("x").max() == 59


# Types


@pytest.mark.parametrize(
    "form", ["{:.0f}%", "{:.1f} kg", "£{:.2f}", "{:.0f}cm", "{:.0f} years old", "{}mmol/L", "{}% predicted"]
)
def test_numbers_with_a_unit_are_numbers(form):
    assert read_scores(TRIAL.assign(x=[form.format(age) for age in AGES])).column("x").tolist() == list(AGES)


def test_mixed_units_are_refused_and_bands_stay_factors():
    with pytest.raises(DataError, match="several units, 'kg', 'lb'"):
        read_scores(TRIAL.assign(x=[f"{age} {'kg' if age < 50 else 'lb'}" for age in AGES])).column("x")
    for levels in (["60 to 69", "70 to 79"], ["18-24", "65+"], ["2a", "2b"]):
        assert read_scores(TRIAL.assign(x=levels * 10)).column("x").cat.categories.tolist() == levels


def test_doses_are_a_factor_where_they_are_declared_one():
    rows = TRIAL.assign(x=["10 mg", "20 mg"] * 10)
    assert read_scores(rows).column("x").tolist() == [10, 20] * 10
    for study in (read_scores(rows, reference={"x": "10 mg"}), read_scores(rows.astype({"x": "category"}))):
        assert study.column("x").tolist() == rows["x"].tolist()


def test_codes_with_leading_zeros_are_no_quantities():
    column = read_scores(TRIAL.assign(site=["006", "013", "120", "999"] * 5)).column("site")
    assert column.cat.categories.tolist() == ["006", "013", "120", "999"]


def test_one_columns_commas_never_rescale_anothers():
    rows = TRIAL[:2].assign(
        score=["0,5", "0,25"], x=["1.234", "950"], y=["1,234", "950"], z=["1.234,5", "2.000"]
    )
    study = read_scores(rows)
    assert (study.frame["score"].tolist(), study.column("z").tolist()) == ([0.5, 0.25], [1234.5, 2000])
    for name in "xy":
        with pytest.raises(DataError, match="decimal="):
            study.column(name)
    settled = read_scores(rows, decimal=",")
    assert (settled.column("x")[0], settled.column("y")[0]) == (1234, 1.234)


def test_excels_errors_are_reported_as_in_a_csv(tmp_path):
    rows = TRIAL[:3].assign(score=[0.5, "#DIV/0!", "#N/A"])
    rows.to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(DataError, match="row 3: '#DIV/0!' is not a number"):
        read_scores(tmp_path / "a.xlsx")
    assert read_scores(tmp_path / "a.xlsx", missing=["#DIV/0!"]).frame["score"].count() == 1


def test_na_can_be_a_level():
    rows = TRIAL.assign(region=["EU", "EU", "NA", "NA"] * 5)
    assert "'NA' in region (10)" in repr(read_scores(rows))
    for study in (
        read_scores(rows, missing={"region": []}),
        read_scores(rows, reference={"region": "NA"}),
        read_scores(rows.astype({"region": "category"})),
    ):
        assert study.column("region").tolist() == rows["region"].tolist()
    assert "region[T.NA]" in hb.linear_regression(study, covariates="region").maximize().summary().index


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_code_page_is_named(encoding, tmp_path):
    TRIAL.assign(site="Tromsø").to_csv(tmp_path / "a.csv", index=False, encoding=encoding)
    assert ("Windows-1252" in repr(read_scores(tmp_path / "a.csv"))) == (encoding == "cp1252")


def test_a_study_prints_each_columns_type():
    printed = repr(read_scores(TRIAL.assign(age=AGES, sex=["f", "m"] * 10, bmi=[*AGES[1:], "high"])))
    assert "age (number), sex (factor, 2 levels), bmi (unclear" in printed


# Covariates


def test_what_is_recorded_once_is_carried_and_nothing_else():
    first = TRIAL["time"] == 0
    rows = TRIAL.assign(
        age=TRIAL["subject"].where(first), ABLFL=np.where(first, "Y", None), dose=[None, *AGES[1:]]
    )
    study = read_scores(rows)
    assert study.column("age").tolist() == TRIAL["subject"].tolist()
    assert (study.column("ABLFL").count(), study.column("dose").count()) == (10, 19)


def test_a_large_loss_of_rows_is_in_a_fits_caveats():
    values = hb.load_example("sf6d").frame[["respondent", "state", "value"]]
    study = read_valuations(
        values.assign(state=values["state"].mask(values.index % 4 == 0)), instrument="SF-6D"
    )
    assert "25% of the rows" in " ".join(hb.linear_regression(study).maximize().caveats)
    assert "50% of the rows" in read_scores(TRIAL.assign(score=[0.5, 9] * 10), missing=[9]).caveats[0]


# Layouts


def test_archives(tmp_path, monkeypatch):
    content = TRIAL.to_csv(index=False).encode()
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "mac.zip", "w") as archive:
        archive.writestr("study/a.csv", content)
        archive.writestr("study/README.txt", "Made up.")
        archive.writestr("__MACOSX/study/._a.csv", b"\0\5\26\7")
    for name in ("a.csv.gz", "mac.zip"):
        assert read_scores(tmp_path / name).fingerprint == read_scores(TRIAL).fingerprint
    with zipfile.ZipFile(tmp_path / "mac.zip", "a") as archive:
        archive.writestr("b.parquet", TRIAL[:4].to_parquet())
    with pytest.raises(DataError, match="sheet="):
        read_scores(tmp_path / "mac.zip")
    assert read_scores(tmp_path / "mac.zip", sheet="b.parquet").n_people == 2
    monkeypatch.setattr(archives, "MAX_UNPACKED", 100)
    for name in ("a.csv.gz", "mac.zip"):
        with pytest.raises(DataError, match="unpacks to more than"):
            read_scores(tmp_path / name, sheet="a.csv")


@pytest.mark.parametrize("extra", [1, 2])
def test_the_header_rows_of_qualtrics(extra, tmp_path):
    headers = [["Response ID", "Which wave,\nif any?", "Your health today"], ['{"ImportId":"QID1"}'] * 3]
    rows = pd.concat([pd.DataFrame(headers[:extra], columns=TRIAL.columns), TRIAL.astype(object)])
    rows.to_csv(tmp_path / "a.csv", index=False)
    rows.to_excel(tmp_path / "a.xlsx", index=False)
    for name in ("a.csv", "a.xlsx"):
        study = read_scores(tmp_path / name)
        assert study.fingerprint == read_scores(TRIAL).fingerprint
        assert study.source_rows[0] == 2 + extra


def test_no_ids(tmp_path):
    (tmp_path / "a.csv").write_text("utility\n0,5\n0,25\n")
    study = read_scores(tmp_path / "a.csv", subject=None, time=None, score="utility")
    assert study.frame.to_numpy().tolist() == [["1", 0.5], ["2", 0.25]]
    wide = pd.DataFrame({"q0": [0.1, 0.2], "q6": [0.3, 0.4], "c6": [10, 20], "c0": [1, 2]})
    study = read_scores(wide, subject=None, wide={0: "q0", 6: "q6"}, cost={0: "c0", 6: "c6"})
    assert study.frame[["score", "cost"]].to_numpy().tolist() == [[0.1, 1], [0.3, 10], [0.2, 2], [0.4, 20]]


def test_64_bit_ids(tmp_path):
    for ids, kind in (([2**62, 2**62 + 1], pa.int64()), ([2**63, 2**63 + 1], pa.uint64())):
        table = pa.table({"subject": pa.array([*ids, None], kind), "score": [0.1, 0.2, None]})
        pq.write_table(table, tmp_path / "a.parquet")
        assert read_scores(tmp_path / "a.parquet", time=None).people == tuple(map(str, ids))
    for ids in ([2.0**62, 2.0**61], ["4.61169E+18", "2.30584E+18"], np.float32([123456789, 2])):
        with pytest.raises(DataError, match="lost its last digits"):
            read_scores(pd.DataFrame({"subject": ids, "score": 0.5}), time=None)


def test_too_many_bins_are_refused():
    with pytest.raises(hb.HrqlError, match="bins=1000000"):
        read_scores(TRIAL).plot(bins=10**6)

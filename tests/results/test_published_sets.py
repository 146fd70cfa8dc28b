"""Value sets from papers, and tariffs for other programs."""

import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb

# Dolan (1997), Medical Care 35:1095.
LISTS = {
    "MO": [0.069, 0.314],
    "SC": [0.104, 0.214],
    "UA": [0.036, 0.094],
    "PD": [0.123, 0.386],
    "AD": [0.071, 0.236],
}
LOSSES = {f"{code}{k}": loss for code, own in LISTS.items() for k, loss in enumerate(own, 2)} | {"N3": 0.269}
CHANGES = {term: -loss for term, loss in LOSSES.items()}
KNOWN = {"11111": 1, "11112": 0.848, "11223": 0.255, "33333": -0.594}


def uk(figures, **options):
    return hb.ValueSet.from_coefficients(figures, instrument="EQ-5D-3L", **options)


@pytest.mark.parametrize(
    "figures",
    [
        LOSSES | {"Constant": 0.081},
        LOSSES | {"Intercept": 0.081},
        CHANGES | {"constant": -0.081},
        CHANGES | {"Intercept": 0.919},
        LISTS | {"N3": 0.269, "constant": 0.081},
        {code: [0, *own] for code, own in LISTS.items()} | {"n3": "0.269", "constant": 0.081},
        {re.sub("^(..)(.)$", r"\1 level \2", term): loss for term, loss in LOSSES.items()} | {"_cons": 0.081},
    ],
)
def test_a_tariff_as_papers_print_it(figures):
    assert list(uk(figures).score(list(KNOWN))) == pytest.approx(list(KNOWN.values()))


def test_steps_and_a_set_without_a_constant():
    steps = {code: [own[0], own[1] - own[0]] for code, own in LISTS.items()} | {"N3": 0.269}
    assert uk(steps, incremental=True).score("33333") == pytest.approx(-0.594 + 0.081)


@pytest.mark.parametrize(
    ("figures", "options", "message"),
    [
        (LOSSES | {"Intercept": 1}, {}, "leave out Intercept"),
        (CHANGES | {"constant": 0.081}, {}, "their sign"),
        ({term: 100 * loss for term, loss in LOSSES.items()}, {}, "33333 at -150"),
        (CHANGES | {"Intercept": 91.9}, {}, "cannot be a value set"),
        (LOSSES | {"Intercept": 2}, {"link": "logit"}, "the worst state"),
        (CHANGES, {"link": "logit"}, "Missing: 'Intercept'"),
    ],
)
def test_what_cannot_be_a_value_set_is_refused(figures, options, message):
    with pytest.raises(hb.DataError, match=message):
        uk(figures, **options)


@pytest.fixture
def dolan():
    return uk(LOSSES | {"constant": 0.081}, source="=Dolan (1997) /* \nstop('ran') `x' $y.\n\nerase")


@pytest.mark.parametrize(("writer", "name"), [("to_csv", "t.csv"), ("to_excel", "t.xlsx")])
def test_a_table_goes_out_and_comes_back(dolan, tmp_path, writer, name):
    getattr(dolan, writer)(tmp_path / name, digits=2)
    back = hb.ValueSet.from_table(tmp_path / name, instrument="EQ-5D-3L")
    assert list(back.score(list(KNOWN))) == [1, 0.85, 0.26, -0.59]
    assert back.source == name
    back.with_source("A paper").save(tmp_path / "t.nc")
    loaded = hb.load(tmp_path / "t.nc")
    pd.testing.assert_frame_equal(loaded.table, back.table)
    assert "Source: A paper" in repr(loaded)
    assert loaded.monotonicity().violations == 0


def test_faults_in_a_table(dolan):
    table = dolan.table["estimate"].rename("value").reset_index()
    faults = {
        "Missing: '11112'": table.drop(1),
        "different values: '11112'": pd.concat([table, table[1:2].assign(value=0.5)]),
        "Without a number: '11113'": table.assign(value=table["value"].mask(table.index == 2)),
        "full health at 0": table.assign(value=1 - table["value"]),
        "full health at 100": table.assign(value=100 * table["value"]),
    }
    for message, faulty in faults.items():
        with pytest.raises(hb.DataError, match=message):
            hb.ValueSet.from_table(faulty, instrument="EQ-5D-3L")
    assert hb.ValueSet.from_table(table[:0:-1], instrument="EQ-5D-3L").range == dolan.range


@pytest.mark.parametrize(
    ("name", "pair", "comment"), [("t.do", r"^(\d{5}) (\S+)$", "*"), ("t.sps", r"\((\d{5})=(\S+)\)", "*")]
)
def test_syntax_holds_every_value_and_keeps_the_source_in_comments(dolan, tmp_path, name, pair, comment):
    dolan.to_syntax(tmp_path / name, digits=3)
    text = (tmp_path / name).read_text()
    found = {state: float(value) for state, value in re.findall(pair, text, re.MULTILINE)}
    assert found == pytest.approx(dolan.table["estimate"].to_dict())
    assert "10000 * MO + 1000 * SC + 100 * UA + 10 * PD + 1 * AD" in text
    assert all(line.startswith(comment) for line in text.splitlines() if "erase" in line or "stop" in line)
    assert "/*" not in text and "$" not in text


def test_r_scores_as_we_do(dolan, tmp_path):
    if not (rscript := shutil.which(os.environ.get("RSCRIPT", "Rscript"))):
        pytest.skip("needs Rscript")
    dolan.to_syntax(tmp_path / "t.R")
    data = "data.frame(AD = c(3, 2, 1, 1), PD = c(2, 1, 1, 9), UA = c(2, 1, NA, 1), SC = 1, MO = 1)"
    ran = subprocess.run(
        [rscript, "-e", f"source('t.R'); cat(utility({data}))"], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.stdout == "0.255 0.848 NA NA"


@pytest.mark.parametrize(
    ("writer", "name"),
    [("to_csv", "t.xlsx"), ("to_excel", "t.csv"), ("save", "t.csv"), ("to_syntax", "t.py")],
)
def test_a_wrong_extension_is_named(dolan, tmp_path, writer, name):
    with pytest.raises(hb.StorageError, match="End it in"):
        getattr(dolan, writer)(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_three_level_answers_in_a_five_level_set_are_noticed():
    values = hb.ValueSet.from_coefficients(
        {code: [0.05, 0.1, 0.2, 0.3] for code in LISTS}, instrument="EQ-5D-5L"
    )
    levels = np.random.default_rng(0).integers(1, 4, (200, 5))
    with pytest.warns(hb.HrqlWarning, match="three-level"):
        values.score(levels)
    levels[0] = 4
    assert values.score(levels)[0] == pytest.approx(0)


@pytest.mark.parametrize("slip", [{"constant": -0.081}, {"N3": -0.269}, {"MO3": -0.314}])
def test_a_sign_against_the_rest_is_named(slip):
    with pytest.warns(hb.HrqlWarning, match=next(iter(slip))):
        uk(LOSSES | {"constant": 0.081} | slip)

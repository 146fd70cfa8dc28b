"""Output that is redirected on Windows has the code page cp1252: no minus sign, and no Greek."""

import ast
import io
import sys
from pathlib import Path

import pandas as pd
import pytest

import hrqlbayes as hb
from hrqlbayes.data.examples import example_path
from hrqlbayes.display import printable
from hrqlbayes.reporting.cli import main


@pytest.fixture
def redirected(monkeypatch):
    """Call it to redirect the output. It gives a function that reads what has been written."""

    def start():
        stream = io.TextIOWrapper(io.BytesIO(), encoding="cp1252", write_through=True)
        monkeypatch.setattr(sys, "stdout", stream)
        return lambda: stream.buffer.getvalue().decode("cp1252")

    return start


def test_results_print(redirected):
    fit = hb.beta_regression(hb.load_example("trial")).maximize()
    written = redirected()
    for result in (fit, fit.data, fit.odds_ratios(), fit.summary(), fit.qalys(), fit.criteria()):
        print(result)
    assert "mu / (1 - mu)" in written()
    assert not {"?", "\\"} & set(written())


def test_users_words_are_kept_or_escaped(redirected):
    assert printable("5 μg, σ ≥ −1") == "5 μg, sigma >= -1"
    redirected()
    assert printable("Tromsø, Łódź") == "Tromsø, \\u0141ód\\u017a"


def test_the_command_keeps_its_minus_signs(redirected, tmp_path):
    pd.read_csv(example_path("trial")).to_csv(tmp_path / "trial.csv", index=False)
    (tmp_path / "a.toml").write_text("""
[data]
kind = "scores"
file = "trial.csv"
time = "month"
score = "utility"
bounds = [-0.594, 1]
arm = "arm"
reference = { arm = "treatment" }
[models.a]
family = "linear"
method = "ml"
[models.b]
family = "linear"
method = "ml"
random_effects = false
""")
    written = redirected()
    assert main(["run", str(tmp_path / "a.toml")]) == 0
    assert "was -0.0" in written()
    assert "dAIC" in written()
    assert not {"?", "\\"} & set(written().rpartition("The report is")[0])


def test_every_error_warning_and_caveat_can_be_printed():
    unprintable = []
    for path in Path(hb.__file__).parent.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(call, ast.Call) and ast.unparse(call.func).endswith(("Error", "warn", "Caveat")):
                text = ast.unparse(call)
                if text.encode("cp1252", "ignore").decode("cp1252") != text:
                    unprintable.append(f"{path.name}:{call.lineno}")
    assert unprintable == []

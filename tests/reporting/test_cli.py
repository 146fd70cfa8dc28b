import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Literal

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from hrqlbayes.data.examples import example_path
from hrqlbayes.reporting import keys
from hrqlbayes.reporting.analysis import _faults, read_analysis
from hrqlbayes.reporting.cli import BUNDLED, main
from hrqlbayes.reporting.folder import LOCK, RECORD, Folder, locked
from hrqlbayes.reporting.kinds import arguments_of, as_arguments, faults
from hrqlbayes.reporting.run import file_stems

DATA = """
[data]
kind = "valuations"
file = "values.csv"
instrument = { name = "mine", dimensions = { pain = 3, mood = 3 } }
"""
ANALYSIS = f"""seed = 5
{DATA}
[models.beta]
family = "beta"
[models.linear]
family = "linear"
method = "ml"
[validation]
only = [22, 31]
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A study in a folder that is not the current one."""
    rng, home = np.random.default_rng(0), tmp_path / "study"
    rows = [(i, 10 * a + b, 0.95 - 0.1 * (a + b)) for i in range(30) for a in (1, 2, 3) for b in (1, 2, 3)]
    table = pd.DataFrame(rows, columns=["respondent", "state", "value"])
    table["value"] += rng.uniform(-0.1, 0.1, len(table)) + rng.uniform(-0.1, 0.1, 30).repeat(9)
    home.mkdir()
    table.to_csv(home / "values.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return home


@pytest.fixture
def command(home, capsys):
    def run(text, name="run"):
        (home / "a.toml").write_text(text, encoding="utf-8")
        status = main([name, "study/a.toml"])
        return status, *capsys.readouterr()

    return run


def steps(out):
    return re.findall(r"(?:Fitting|Reusing|Cross-validating) .*", out)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "hrqlbayes"]
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    assert "demo" in done.stdout
    assert not re.search("numpy|pandas|jinja2", done.stderr)
    assert hb.__version__ in subprocess.run([*command, "--version"], capture_output=True, text=True).stdout


def test_a_rerun_reuses_only_what_is_unchanged(command, home):
    out = home / "a-results"
    assert command(ANALYSIS)[0] == 0
    study = hb.read_valuations(home / "values.csv", instrument=hb.Instrument("mine", {"pain": 3, "mood": 3}))
    direct = hb.beta_regression(study).sample(seed=5)
    np.testing.assert_array_equal(hb.load(out / "fits/beta.nc").parameters.beta, direct.parameters.beta)
    tables = {path: path.read_bytes() for path in out.glob("tables/*") if path.stem != "provenance"}

    assert all(step.startswith("Reusing") for step in steps(command(ANALYSIS)[1]))
    assert tables == {path: path.read_bytes() for path in tables}

    (out / "tables/mine.txt").write_text("mine")
    (out / "tables.xlsx").write_text("edited")
    changed = ANALYSIS.replace('[models.beta]\nfamily = "beta"\n', "").replace("only", "leave_out = false\n#")
    assert steps(command(changed)[1]) == ["Reusing linear"]
    assert os.listdir(out / "fits") == ["linear.nc"]
    assert not (out / "tables/validation.csv").exists()
    assert not (out / "value-sets/beta.csv").exists()
    assert (out / "tables/mine.txt").read_text() == "mine"
    assert (out / "edited/tables-1.xlsx").read_text() == "edited"


def test_whatever_a_fit_depends_on_changes_its_key(home):
    from hrqlbayes.reporting.run import _key

    def key(text):
        (home / "a.toml").write_text(text)
        analysis = read_analysis(home / "a.toml")
        return _key(analysis.models["beta"], analysis.seed)

    first = key(ANALYSIS)
    assert key('title = "New"\n' + ANALYSIS.replace('method = "ml"', "")) == first
    others = [
        key(ANALYSIS.replace("seed = 5", "seed = 6")),
        key(ANALYSIS + "[sampling]\ndraws = 500"),
        key(ANALYSIS + "[[exclude]]\nids = 3"),
        key(ANALYSIS.replace('family = "beta"', 'family = "beta"\npriors = "vague"')),
        key(ANALYSIS.replace("[data]", "[data]\nbounds = [-1, 1]")),
    ]
    with (home / "values.csv").open("a") as file:
        file.write("99,22,0.5\n")
    assert len({first, *others, key(ANALYSIS)}) == 7


def test_a_seed_is_drawn_recorded_and_kept_and_a_failure_to_converge_is_said(command, home):
    text = DATA + '[models.short]\nfamily = "beta"\ndraws = 10\n[validation]\nleave_out = false'
    status, out, err = command(text)
    assert (status, "short: NOT CONVERGED" in err) == (3, True)
    seed = hb.load(home / "a-results/fits/short.nc").seed
    assert f"Seed {seed}." in out
    assert "NOT CONVERGED" in (home / "a-results/report.html").read_text(encoding="utf-8")
    status, out, _ = command(text)
    assert (status, steps(out)) == (3, ["Reusing short"])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed", "sead", "Did you mean 'seed'"),
        ("seed = 5", 'seed = "5"', "must be a whole number"),
        ("seed = 5", "seed = ", "not valid TOML.*line 1"),
        ('kind = "valuations"', "", "kind is missing"),
        ("values.csv", "none.csv", "none.csv"),
        ("[data]", '[data]\nvalue = "tto"', "tto"),
        ("[data]", "[data]\nbounds = 1", "two numbers"),
        ('method = "ml"', 'covariate = "age"', r"\[models.linear\].*Did you mean 'covariates'"),
        ('method = "ml"', 'method = "ml"\nmonotone = true', r"\[models.linear\].*monotone"),
        ('method = "ml"', 'method = "ml"\ndraws = 100', "no key 'draws'"),
        ('method = "ml"', "monotone = 1", "true or false"),
        ('method = "ml"', "covariates = \"I(open('ran', 'w'))\"", r"\[models.linear\]"),
        ('"linear"\nmethod = "ml"', '"gee"', "scores over time"),
        ("[22, 31]", "[44]", r"\[validation\]"),
        ("only = [22, 31]", 'models = ["betta"]', "Did you mean 'beta'"),
        ("only = [22, 31]", '[report]\nmain = "best"', r"\[report\].*no model 'best'"),
        ("only = [22, 31]", '[[exclude]]\nrule = "odd"', "must be .*same_value"),
    ],
)
def test_a_mistake_gives_one_message_before_anything_is_fitted(command, home, old, new, message):
    status, out, err = command(ANALYSIS.replace(old, new))
    assert (status, out, err.count("hrqlbayes: error:")) == (1, "", 1)
    assert re.search(message, err)
    assert sorted(os.listdir(home)) == ["a.toml", "values.csv"]
    assert os.listdir() == ["study"]


def test_the_keys_are_the_arguments_of_the_library():
    def arguments(function):
        return set(list(signature(function).parameters)[1:])

    for kind, reader in keys.READERS.items():
        assert set(keys.data_keys(kind)) - {"kind", "file"} == arguments(reader)
    for family, factory in keys.FACTORIES.items():
        assert arguments(factory) <= set(keys.model_keys(family, "gee" if family == "gee" else "ml"))
    assert set(keys.EXCLUDE) == arguments(hb.Scores.exclude)


def test_an_annotation_decides_what_a_key_takes():
    def function(data, *, a: Literal["x"] | None = "x", b: Mapping[str, Sequence[int]], c: pd.Series): ...

    kinds = arguments_of(function)
    assert as_arguments({"a": False, "other": 1}, kinds) == {"a": None}
    assert faults({"a": "x", "b": {"k": [1]}}, kinds) == []
    assert [fault.split()[0] for fault in faults({"a": "y", "b": {"k": [0.5]}, "c": 1}, kinds)] == [
        "a",
        "b",
        "there",
    ]
    assert faults({}, kinds)[0].startswith("b is missing")


def test_a_model_borrows_from_a_file_beside_the_analysis(home):
    (home / "a.toml").write_text(ANALYSIS)
    earlier = read_analysis(home / "a.toml").models["linear"].fit(seed=1)
    earlier.save(home / "earlier.nc")
    borrowing = 'borrow = { fit = "earlier.nc", discount = 0.5 }'
    (home / "a.toml").write_text(ANALYSIS.replace('method = "ml"', borrowing))
    priors = read_analysis(home / "a.toml").models["linear"].model.spec.priors
    assert priors == hb.borrow(earlier, discount=0.5)


def test_files_of_others_are_never_overwritten(command, home):
    (home / "a-results").mkdir()
    (home / "a-results/report.html").write_text("mine")
    status, out, err = command(ANALYSIS)
    assert (status, out, "was not written by hrqlbayes" in err) == (1, "", True)
    assert main(["init", "study/values.csv"]) == 1
    assert (home / "a-results/report.html").read_text() == "mine"
    assert (home / "values.csv").read_text().startswith("respondent")


def test_names_and_records_stay_within_the_folder(home):
    stems = file_stems(["../../x", "/x", "X", "..", "", "con", "BR + RE", "long" * 100])
    assert stems["BR + RE"] == "br-re"
    assert len(set(stems.values())) == 8
    assert all(re.fullmatch(r"[\w-]{1,60}", stem) and stem != "con" for stem in stems.values())
    (home / "out").mkdir()
    record = {"seed": 1, "files": {"../values.csv": {"key": None, "sha256": None}}}
    (home / "out" / RECORD).write_text(json.dumps(record))
    Folder(home / "out").keep_only({})
    assert (home / "values.csv").exists()


@pytest.mark.parametrize(("kind", "main_model"), [("valuations", "smooth state effects"), ("scores", "Beta")])
def test_the_starting_files_pass_the_check(kind, main_model, capsys):
    if kind == "valuations":
        shutil.copy(example_path("sf6d"), "valuations.csv")
    else:
        table = pd.read_csv(example_path("cohort")).rename(columns={"year": "time", "sf6d": "score"})
        table.to_csv("scores.csv", index=False)
    assert main(["init", "--kind", kind]) == 0
    assert main(["check"]) == 0
    assert main_model.lower() in capsys.readouterr().out.lower()
    assert not os.path.exists("analysis-results")


@pytest.mark.parametrize("kind", ["valuations", "scores", "choices"])
def test_every_key_that_a_starting_file_suggests_exists(kind):
    text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", (BUNDLED / f"{kind}.toml").read_text(encoding="utf-8"))
    assert list(_faults(tomllib.loads(text), need_models=True)) == []


def test_a_trial_in_wide_form(command, home):
    table = pd.read_csv(example_path("trial")).dropna(subset="utility")
    table.pivot(index=["subject", "arm"], columns="month", values="utility").add_prefix("u").to_csv(
        home / "t.csv"
    )
    status, out, err = command("""
[data]
kind = "scores"
file = "t.csv"
wide = { 0 = "u0", 3 = "u3", 6 = "u6", 12 = "u12" }
bounds = [-0.594, 1]
utility = true
time_unit = "months"
arm = "arm"
reference = { arm = "control" }
[models.marginal]
family = "gee"
correlation = "ar1"
correction = false
[validation]
only = ["S001", "S002"]
""")
    assert status == 0, err
    fit = hb.load(home / "a-results/fits/marginal.nc")
    assert (fit.correlation, fit.data.visits) == ("ar1", (0, 3, 6, 12))
    assert "QALY" in out
    assert pd.read_csv(home / "a-results/tables/folds.csv")["subject"].tolist() == ["S001", "S002"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_exits_cleanly_and_the_run_resumes(command, home):
    slow = '[models.slow]\nfamily = "beta"\ntune = 1_000_000\n'
    text = DATA + '[validation]\nleave_out = false\n[models.quick]\nfamily = "linear"\nmethod = "ml"\n'
    (home / "a.toml").write_text(text + slow)
    arguments = [sys.executable, "-m", "hrqlbayes", "run", "study/a.toml"]
    with subprocess.Popen(
        arguments,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stdout if "Fitting slow" in line)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.send_signal(signal.SIGINT)
        err = process.communicate(timeout=120)[1]
    assert (process.returncode, "Traceback" in err) == (130, False)
    assert not (home / "a-results/report.html").exists()
    assert steps(command(text)[1]) == ["Reusing quick"]


def test_the_demo_has_the_recommended_model_and_the_papers_six():
    recommended, *plans = read_analysis(BUNDLED / "demo.toml").models.values()
    assert recommended.model.spec.state_effect == "smooth"
    found = {
        (p.model.spec.family, p.model.spec.random_effects, len(p.model.definition.inputs.variables))
        for p in plans
    }
    assert found == {(family, *rest) for family in ("linear", "beta") for rest in ((0, 0), (1, 0), (1, 6))}


@pytest.mark.slow
def test_the_demo(capsys):
    assert main(["demo"]) == 0
    assert re.search(r"DIC.*WAIC(.|\n)*86,700", capsys.readouterr().out)
    compared = pd.read_csv("hrqlbayes-demo/tables/comparison.csv", index_col="model")
    assert compared["DIC"].idxmin().startswith("BR + RE")
    assert len(pd.read_csv("hrqlbayes-demo/value-sets/br-re.csv")) == 18_000
    assert {"states.png", "left_out.png"} <= set(os.listdir("hrqlbayes-demo/figures"))


def test_a_second_run_into_a_folder_is_refused_and_changes_nothing(command, home):
    with locked(home / "a-results"):
        status, out, err = command(ANALYSIS)
    assert (status, out, "Another run is writing" in err) == (1, "", True)
    assert set(os.listdir(home / "a-results")) <= {LOCK}


def test_a_blank_in_where_and_rows_to_exclude(home):
    table = pd.read_csv(home / "values.csv").assign(derived=None, withdrawn=lambda t: t.index == 3)
    pd.concat([table, table.assign(derived="LOCF")]).to_csv(home / "values.csv", index=False)
    (home / "a.toml").write_text(DATA + 'where = { derived = "" }\n[[exclude]]\nrows = "withdrawn"')
    study = read_analysis(home / "a.toml", need_models=False).study
    assert (len(study.frame), study.n_people) == (len(table) - 1, 30)


def test_a_choice_study(command, home):
    pd.read_csv(example_path("dce_duration")).head(2400).to_csv(home / "choices.csv", index=False)
    text = '[data]\nkind = "choices"\nfile = "choices.csv"\ninstrument = "SF-6Dv2"\n'
    text += '[models.logit]\nfamily = "choice"\nrandom_effects = false\nmethod = "ml"\n'
    status, _, err = command(text + "[validation]\nonly = [1]")
    assert (status, "only is not for a choice model" in err) == (1, True)
    status, out, err = command(text + "[validation]\nfolds = 2")
    assert status == 0, err
    values = hb.load(home / "a-results/fits/logit.nc").value_set()
    assert f"a value of {values.range[0]:.3f}" in " ".join(out.split())
    assert len(pd.read_csv(home / "a-results/value-sets/logit.csv")) == values.instrument.n_states


def test_run_gives_the_robust_answer_on_a_real_trial(command, home, reference_data):
    source = reference_data / "antidepressant" / "scores.csv"
    status, out, err = command(f"""
[data]
kind = "scores"
file = '{source}'
subject = "id"
time = "week"
score = "hamd"
bounds = [0, 52]
arm = "arm"
reference = {{ arm = "placebo" }}
[models.beta]
family = "beta"
method = "ml"
[models.MMRM]
family = "linear"
covariance = "unstructured"
method = "ml"
reml = true
""")
    assert status == 0, err
    last = pd.read_csv(home / "a-results/tables/contrasts.csv").query("week == 6")
    # R's mmrm gives a difference of -2.8, with a standard error of 1.1.
    np.testing.assert_allclose(last[["estimate", "sd"]], [[-2.8, 1.1]] * 2, atol=0.1)
    assert "was -2.8 (95% interval" in " ".join(out.split())

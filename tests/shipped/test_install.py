"""A wheel and a git URL each give a package that works away from the checkout."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.shipped

ROOT = Path(__file__).resolve().parents[2]


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A fresh virtual environment. The first install brings the dependencies, and the second reuses them."""
    folder = tmp_path_factory.mktemp("environment").resolve()
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    return folder


@pytest.fixture(params=["wheel", "git"])
def requirement(request, tmp_path):
    if request.param == "git":
        return f"git+{ROOT.as_uri()}"
    # This builds the wheel from the source distribution, and so checks both.
    run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", ROOT, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dist/*.whl")
    return wheel


def test_an_installed_package_runs_the_demo(environment, requirement, tmp_path):
    programs = environment / ("Scripts" if os.name == "nt" else "bin")
    python = programs / "python"
    run(python, "-m", "pip", "uninstall", "--yes", "hrqlbayes", cwd=tmp_path)
    run(python, "-m", "pip", "install", "--no-compile", requirement, cwd=tmp_path)

    where = run(python, "-c", "import hrqlbayes; print(hrqlbayes.__file__)", cwd=tmp_path)
    package = Path(where.strip()).parent
    assert package.is_relative_to(environment)
    committed = run("git", "ls-tree", "-r", "--name-only", "HEAD", cwd=ROOT / "hrqlbayes").splitlines()
    assert {"__init__.pyi", "reporting/templates/report.html", "data/examples/sf6d_simulated.csv"} <= {
        *committed
    }
    assert [name for name in committed if not (package / name).is_file()] == []

    assert "DIC" in run(programs / "hrqlbayes", "demo", cwd=tmp_path)
    out = tmp_path / "hrqlbayes-demo"
    assert "simulated" in (out / "report.html").read_text(encoding="utf-8")
    assert len((out / "tables/comparison.csv").read_text(encoding="utf-8").splitlines()) == 1 + 7
    for figure in ["states.png", "left_out.png"]:
        assert (out / "figures" / figure).read_bytes().startswith(b"\x89PNG")
    reload = "import hrqlbayes as hb; print(len(hb.load('fits/br-re.nc').value_set().table))"
    assert int(run(python, "-c", reload, cwd=out)) == 18_000

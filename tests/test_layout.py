import ast
import subprocess
import sys
from pathlib import Path

import pytest

import hrqlbayes as hb

PACKAGE = Path(hb.__file__).parent
LAYERS = [
    ["errors", "_types", "_version", "display", "_figure", "_table", "arguments", "caveats"],
    ["native"],
    ["data", "families"],
    ["evaluation"],
    ["gls"],
    ["engines"],
    ["models"],
    ["results"],
    ["model"],
    ["regression", "custom", "choice"],
    ["reporting"],
    ["__init__", "__main__"],
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}


def imported(path):
    """Our modules that a file imports, without the package's name."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.removeprefix("hrqlbayes.") for name in modules if name.startswith("hrqlbayes."))


def test_imports_point_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {module}"
        for path in PACKAGE.rglob("*.py")
        for module in imported(path)
        if RANK[module.split(".")[0]] > RANK[path.relative_to(PACKAGE).with_suffix("").parts[0]]
    ]
    assert upward == []


@pytest.mark.parametrize("folder", ["results/checks", "results/scores", "results/valuations"])
def test_answers_know_neither_a_design_nor_an_engine(folder):
    closed = ("engines.", "models.design.", "models.score_design.", "models.valuation_design.")
    closed += ("models.build.", "models.regression.", "models.custom.")
    paths = list((PACKAGE / folder).rglob("*.py"))
    found = [f"{path.name}: {name}" for path in paths for name in imported(path) if name.startswith(closed)]
    assert paths and found == []


def test_importing_the_package_loads_no_other_library():
    program = "import sys, hrqlbayes; print(*{'numpy', 'pandas', 'pymc', 'matplotlib'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )


@pytest.mark.parametrize("name", sorted(set(hb.__all__) - {"__version__"}))
def test_every_public_name_has_a_docstring(name):
    assert getattr(hb, name).__doc__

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


def test_imports_point_one_way():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                modules = [node.module]
            else:
                modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for package, layer, *_ in (f"{module}.__init__".split(".") for module in modules):
                if package == "hrqlbayes" and RANK[layer] > RANK[own]:
                    upward.append(f"{path.relative_to(PACKAGE)} imports {layer}")
    assert upward == []


def test_importing_the_package_loads_no_other_library():
    program = "import sys, hrqlbayes; print(*{'numpy', 'pandas', 'pymc', 'matplotlib'} & set(sys.modules))"
    assert (
        subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout.strip() == b""
    )


@pytest.mark.parametrize("name", sorted(set(hb.__all__) - {"__version__"}))
def test_every_public_name_has_a_docstring(name):
    assert getattr(hb, name).__doc__

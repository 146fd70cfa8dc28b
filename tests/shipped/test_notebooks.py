import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.shipped

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


@pytest.fixture(params=NOTEBOOKS, ids=lambda path: path.stem)
def notebook(request):
    # Imported here, since the default tests are collected without the development tools.
    import nbformat

    return nbformat.read(request.param, as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def kinds_of_output(notebook):
    """For each cell, the formats of what it shows: text, HTML or a picture."""
    return [[sorted(out.data) for out in cell.outputs if "data" in out] for cell in code_cells(notebook)]


def test_there_are_notebooks():
    assert NOTEBOOKS


def test_the_stored_outputs_are_from_one_clean_run(notebook):
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    # Warnings and progress bars arrive as streams.
    assert [out for cell in cells for out in cell.outputs if out.output_type in ("stream", "error")] == []


def test_the_notebook_runs(notebook, tmp_path):
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    manager = AsyncKernelManager()
    manager.kernel_spec.argv[0] = sys.executable
    stored = kinds_of_output(notebook)
    client = NotebookClient(notebook, km=manager, timeout=1200, resources={"metadata": {"path": tmp_path}})
    client.execute(cleanup_kc=True)

    outputs = [out for cell in code_cells(notebook) for out in cell.outputs]
    assert [out.text for out in outputs if "Warning" in out.get("text", "")] == []
    assert kinds_of_output(notebook) == stored

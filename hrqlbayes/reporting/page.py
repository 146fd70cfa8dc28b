"""A report as one HTML page, which needs no other file and holds no script."""

import base64
import math
import textwrap
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes.reporting.document import Document, Figure, ReportTable

MODELS_ABREAST, MAX_ROWS = 6, 250
_HEADINGS = {
    "n": "n",
    "sd": "SD",
    "r_hat": "R-hat",
    "ess_bulk": "Bulk ESS",
    "ess_tail": "Tail ESS",
    "pD": "pD",
    "logLik": "Log-likelihood",
    "pseudo_R2": "Pseudo-R²",
    "p_WAIC": "pWAIC",
    **{f"d_{name}": f"Δ{name}" for name in ("WAIC", "LOO", "AIC", "BIC")},
    **{f"se_d_{name}": f"SE of Δ{name}" for name in ("WAIC", "LOO")},
    "high_pareto_k": "High Pareto k",
    "observed_sd": "Observed SD",
}
_SHARES = ("share", "coverage")


class Cell(NamedTuple):
    text: str
    #: An interval, or what else goes with the number.
    aside: str = ""
    numeric: bool = True


class Grid(NamedTuple):
    """A table as the page shows it. The first `keys` columns label the rows."""

    headings: list[Cell]
    rows: list[list[Cell]]
    keys: int
    stacked: bool


def _label(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.10g}" if isinstance(value, float) else str(value)


def _heading(name: Any) -> str:
    words = _HEADINGS.get(name) or _label(name).replace("_", " ")
    return words if name in _HEADINGS or not words.split(" ")[0].islower() else words[0].upper() + words[1:]


def _decimals(values: Any) -> int:
    """Three for utilities, and fewer for larger numbers."""
    sizes = np.abs(np.asarray(values, dtype=float))
    largest = sizes[np.isfinite(sizes)].max(initial=0)
    return 3 if largest < 10 else 2 if largest < 30 else 1


def number(value: Any, decimals: int = 3) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not isinstance(value, Real) or pd.isna(value):
        return _label(value)
    return f"{value:z,.{0 if isinstance(value, Integral) else decimals}f}".replace("-", "−")


def _interval(row: pd.Series, decimals: int | None) -> Cell:
    if decimals is None:
        # The coefficient of a covariate in small units would otherwise read 0.000.
        size = np.nanmax([0, *(abs(row[key]) for key in ("estimate", "lower", "upper"))])
        decimals = min(10, 1 - math.floor(math.log10(size))) if 0 < size < 0.01 else _decimals([size])
    estimate, lower, upper = (number(row[key], decimals) for key in ("estimate", "lower", "upper"))
    return Cell(estimate, f"({lower}, {upper})" if lower else "")


def _cells(frame: pd.DataFrame, shared: int | None) -> dict[str, list[Cell]]:
    """By heading. An estimate and its limits share a cell, with `shared` decimals or else their own."""
    columns = {}
    joined = {"estimate", "lower", "upper"} <= set(frame.columns)
    for name, values in frame.items():
        if joined and name in ("lower", "upper"):
            continue
        if joined and name == "estimate":
            columns["Estimate (95% interval)"] = [_interval(row, shared) for _, row in frame.iterrows()]
        elif values.dtype.kind == "f" and any(word in str(name) for word in _SHARES):
            columns[_heading(name)] = [Cell(f"{v:.1%}" if np.isfinite(v) else "") for v in values]
        elif values.dtype.kind in "iuf":
            decimals = 0 if str(name).startswith("ess") else _decimals(values.astype(float))
            columns[_heading(name)] = [Cell(number(value, decimals)) for value in values]
        else:
            columns[_heading(name)] = [Cell(number(value), numeric=False) for value in values]
    return columns


def _grid(index: pd.Index, columns: dict[str, list[Cell]], stacked: bool = False) -> Grid:
    names = [] if index.names == [None] else list(index.names)
    headings = [Cell(_heading(name), numeric=False) for name in names]
    headings += [Cell(name, numeric=all(cell.numeric for cell in cells)) for name, cells in columns.items()]
    rows, previous = [], ()
    for place, key in enumerate(index):
        key = key if isinstance(key, tuple) else (key,)
        # An outer label is written once for its run of rows.
        labels = [
            Cell("" if k < len(key) - 1 and key[: k + 1] == previous[: k + 1] else _label(key[k]), "", False)
            for k in range(len(names))
        ]
        rows.append([*labels, *(cells[place] for cells in columns.values())])
        previous = key
    return Grid(headings, rows, len(names), stacked)


def _grids(table: ReportTable) -> Iterator[Grid]:
    frame = table.frame
    if not table.across:
        yield _grid(
            frame.index[:MAX_ROWS], _cells(frame.iloc[:MAX_ROWS], _decimals(frame.get("estimate", ())))
        )
        return
    models, index = frame.index.unique(0), frame.index.droplevel(0).unique()[:MAX_ROWS]
    decimals = None if table.name == "coefficients" else _decimals(frame["estimate"])
    for start in range(0, len(models), MODELS_ABREAST):
        some, columns = models[start : start + MODELS_ABREAST], {}
        for model in some:
            own = frame.xs(model).reindex(index)
            (columns[model],) = _cells(own[["estimate", "lower", "upper"]], decimals).values()
            if "probability" in own and own["probability"].count():
                columns[f"{model}: probability"] = [Cell(number(value)) for value in own["probability"]]
        yield _grid(index, columns, len(columns) > 3)


def as_text(table: ReportTable) -> str:
    """The table for a terminal."""
    lines = [table.caption]
    for grid in _grids(table):
        rows = [[f"{cell.text} {cell.aside}".strip() for cell in row] for row in (grid.headings, *grid.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{'>' if top.numeric else '<'}{n}" for top, n in zip(grid.headings, widths, strict=True)]
        lines += ["  ".join(map(format, row, forms)).rstrip() for row in rows]
    return "\n".join([*lines, *(textwrap.fill(note, 110) for note in table.notes)])


def _omitted(table: ReportTable) -> int:
    index = table.frame.index
    return max(0, (index.droplevel(0).nunique() if table.across else len(index)) - MAX_ROWS)


def _source(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(figure.image[0]).decode()


def as_html(document: Document) -> bytes:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    loader = PackageLoader("hrqlbayes.reporting")
    environment = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"grids": _grids, "omitted": _omitted, "source": _source}
    environment.tests["table"] = lambda item: isinstance(item, ReportTable)
    environment.tests["figure"] = lambda item: isinstance(item, Figure)
    return environment.get_template("report.html").render(document=document).encode()

"""A report as one HTML page, which needs no other file and holds no script."""

import base64
import re
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes.display import capitalised
from hrqlbayes.reporting.document import Document, Figure, ReportTable
from hrqlbayes.reporting.formats import BLANK, LIMITS, decimals_for, label, limits, number

MODELS_ABREAST, MAX_ROWS = 7, 250
#: Of text in a terminal.
WIDTH = 110
_HEADINGS = {
    "n": "n",
    "sd": "SD",
    "p": "p",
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
    "icer": "ICER",
    "qalys": "QALYs",
    "min": "Lowest",
    "max": "Highest",
}
_SHARES = re.compile(r"share(_.+)?|.+_share|coverage")
_CRITERIA = ("DIC", "pD", "pV", "WAIC", "LOO", "logLik", "AIC", "BIC")
_ON_SCALE = ("mean", "sd", "median", "min", "max", "observed", "observed mean")
_ESTIMATE = "Estimate (95% interval)"
#: An estimate and limits within this of zero are zero by construction, as a contrast is at baseline.
_ZERO = 1e-12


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


def _heading(name: Any) -> str:
    return _HEADINGS.get(name) or capitalised(label(name).replace("_", " "))


def _interval(row: Any, decimals: int | None) -> Cell:
    if np.isnan(row["estimate"]):
        return Cell("not estimable")
    if max(abs(row[key]) for key in LIMITS) < _ZERO:
        return Cell("0", "(fixed)")
    estimate, lower, upper = limits(row, decimals)
    return Cell(estimate, "" if lower == BLANK else f"({lower}, {upper})")


def _column(name: Any, values: pd.Series, decimals: int | None = None) -> list[Cell]:
    if values.dtype.kind == "f" and _SHARES.fullmatch(str(name)):
        return [Cell(BLANK if pd.isna(value) else f"{value:.1%}") for value in values]
    if values.dtype.kind in "iuf":
        if str(name).startswith("ess"):
            decimals = 0
        elif str(name).endswith(_CRITERIA):
            decimals = 1
        elif decimals is None:
            decimals = decimals_for(values.astype(float))
        return [Cell(number(value, decimals)) for value in values]
    return [Cell(number(value), numeric=False) for value in values]


def _cells(frame: pd.DataFrame, decimals: int | None) -> list[tuple[str, list[Cell]]]:
    """Each heading with its cells. An estimate and its limits share a cell."""
    columns = []
    joined = set(LIMITS) <= set(frame.columns)
    for name, values in frame.items():
        if joined and name == "estimate":
            rows = frame[LIMITS].astype(float).to_dict("records")
            columns.append((_ESTIMATE, [_interval(row, decimals) for row in rows]))
        elif not (joined and name in LIMITS):
            # Columns that have a name between them are the user's own labels, such as arms.
            heading = label(name) if frame.columns.name else _heading(name)
            columns.append((heading, _column(name, values, decimals if name in _ON_SCALE else None)))
    return columns


def _grid(index: pd.Index, columns: list[tuple[str, list[Cell]]], stacked: bool = False) -> Grid:
    names = [] if index.names == [None] else list(index.names)
    headings = [Cell(_heading(name), numeric=False) for name in names]
    headings += [Cell(name, numeric=all(cell.numeric for cell in cells)) for name, cells in columns]
    rows, previous = [], ()
    for place, key in enumerate(index):
        key = key if isinstance(key, tuple) else (key,)
        # An outer label is written once for its run of rows.
        repeated = [k < len(key) - 1 and key[: k + 1] == previous[: k + 1] for k in range(len(names))]
        labels = [Cell("" if again else label(key[k]), numeric=False) for k, again in enumerate(repeated)]
        rows.append([*labels, *(cells[place] for _, cells in columns)])
        previous = key
    return Grid(headings, rows, len(names), stacked)


def _informative(table: ReportTable) -> pd.DataFrame:
    """The table for the page, without the rows that are zero by construction."""
    frame = table.for_page
    if not set(LIMITS) <= set(frame.columns):
        return frame
    zero = (frame[LIMITS].astype(float).abs() < _ZERO).all(axis=1)
    if table.across:
        zero = zero.groupby(level=list(range(1, frame.index.nlevels)), dropna=False).transform("all")
    return frame[~zero.to_numpy()]


def _grids(table: ReportTable) -> Iterator[Grid]:
    frame = _informative(table)
    decimals = table.decimals
    if decimals is None and "estimate" in frame and not table.mixed_units:
        decimals = decimals_for(frame["estimate"])
    if not table.across:
        yield _grid(frame.index[:MAX_ROWS], _cells(frame.iloc[:MAX_ROWS], decimals))
        return
    models = [model for model in table.models if model in frame.index] or list(frame.index.unique(0))
    index = frame.index.droplevel(0).unique()[:MAX_ROWS]
    for start in range(0, len(models), MODELS_ABREAST):
        columns = [] if table.beside is None else _cells(table.beside.reindex(index), decimals)
        for model in models[start : start + MODELS_ABREAST]:
            own = frame.xs(model)
            present, own = index.isin(own.index), own.reindex(index)
            ((_, cells),) = _cells(own[LIMITS], decimals)
            columns.append(
                (model, [c if here else Cell(BLANK) for c, here in zip(cells, present, strict=True)])
            )
            if "probability" in own and own["probability"].count():
                columns.append((f"{model}: probability", _column("probability", own["probability"])))
        yield _grid(index, columns, stacked=min(len(models), MODELS_ABREAST) > 3)


def as_text(table: ReportTable) -> str:
    """The table for a terminal."""
    lines = [table.caption]
    for grid in _grids(table):
        headings = [cell._replace(text=cell.text.replace("Δ", "d")) for cell in grid.headings]
        rows = [[f"{cell.text} {cell.aside}".strip() for cell in row] for row in (headings, *grid.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        forms = [f"{'>' if top.numeric else '<'}{n}" for top, n in zip(headings, widths, strict=True)]
        lines += ["  ".join(map(format, row, forms)).rstrip() for row in rows]
    if omitted := _omitted(table):
        lines.append(f"The exported table has {omitted:,} more rows.")
    return "\n".join(
        [
            *lines,
            *(
                textwrap.fill(note.replace("Δ is", "A column that starts with d is"), WIDTH)
                for note in table.notes
            ),
        ]
    )


def _omitted(table: ReportTable) -> int:
    index = _informative(table).index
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

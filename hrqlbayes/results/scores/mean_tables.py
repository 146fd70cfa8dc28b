"""The adjusted means of one fit or several, as a table and as curves over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes.errors import ModelError
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.compare import named
from hrqlbayes.results.panels import side_by_side
from hrqlbayes.results.scores.levels import By, label
from hrqlbayes.results.scores.means import adjusted_means

_MAX_BARS = 12


def means_table(
    fits: Mapping[str, BaseFit],
    by: By = None,
    *,
    at: str = "sample",
    mean: str = "population",
    text: bool = False,
) -> pd.DataFrame:
    """The adjusted means of several fits side by side.

    Parameters
    ----------
    fits
        A mapping from names to fits.
    by, at, mean
        As for `fit.adjusted_means`.
    text
        Give each model one column of text, "0.764 (0.716, 0.812)", in place of its four numeric columns.
    """
    tables = {name: adjusted_means(fit, by, at=at, mean=mean) for name, fit in named(fits).items()}
    if len({tuple(table.index.names) for table in tables.values()}) > 1:
        raise ModelError("The fits differ in their visits or arms. Give by= variables that all of them have.")
    notes = {name: table.attrs.get("notes", []) for name, table in tables.items()}
    shared = [note for note in next(iter(notes.values())) if all(note in own for own in notes.values())]
    apart = [f"{name}: {note}" for name, own in notes.items() for note in own if note not in shared]
    if text:
        cells = {
            name: _text(tables[name], 1 if fit.design.family.range > 10 else 3) for name, fit in fits.items()
        }
        return with_notes(pd.concat(cells, axis=1, names=["model"]), shared + apart)
    plain = {name: pd.DataFrame(table) for name, table in tables.items()}
    return with_notes(pd.concat(plain, axis=1, names=["model", None]), shared + apart)


def _text(table: pd.DataFrame, digits: int) -> pd.Series:
    rows = table[["estimate", "lower", "upper"]].to_numpy()
    return pd.Series(
        [f"{x:.{digits}f} ({low:.{digits}f}, {high:.{digits}f})" for x, low, high in rows], table.index
    )


def plot_means(
    fits: BaseFit | Mapping[str, BaseFit], by: By = None, *, at: str = "sample", mean: str = "population"
) -> Any:
    """Adjusted means with their 95% intervals, a panel for each fit.

    Parameters
    ----------
    fits
        A fit, or a mapping from names to fits.
    by, at, mean
        As for `fit.adjusted_means`. The first variable, by default the visit, runs along the horizontal axis,
        and there is a line for each combination of the others.
    """

    def draw(panel: Any, fit: BaseFit) -> None:
        draw_curves(panel, adjusted_means(fit, by, at=at, mean=mean))
        panel.set_ylabel(f"Mean {fit.data.outcome}, with 95% interval")

    return side_by_side({fits.title: fits} if isinstance(fits, BaseFit) else named(fits), draw)


def draw_curves(panel: Any, table: pd.DataFrame) -> None:
    """Estimates and intervals against the index's first level, with a line for each value of the others."""
    first = table.index.get_level_values(0)
    ticks = first.unique()
    numeric = first.dtype.kind in "if"
    x = first.to_numpy(float) if numeric else ticks.get_indexer(first).astype(float)
    keys = [", ".join(map(label, key[1:])) if table.index.nlevels > 1 else "" for key in table.index]
    line, names = pd.factorize(pd.Series(keys))
    handles = []
    for number in range(len(names)):
        rows = np.flatnonzero(line == number)[np.argsort(x[line == number])]
        own, few = table.iloc[rows], len(ticks) <= _MAX_BARS
        at = x[rows] + few * (number - (len(names) - 1) / 2) * 0.015 * np.ptp(x)
        handles += panel.plot(at, own["estimate"], marker="o" * few, markersize=4)
        band = panel.vlines if few else panel.fill_between
        band(at, own["lower"], own["upper"], color=handles[-1].get_color(), alpha=0.8 if few else 0.2)
    if len(ticks) <= _MAX_BARS or not numeric:
        panel.set_xticks(pd.unique(x), [label(tick) for tick in ticks])
    panel.set_xlabel(first.name)
    if len(names) > 1:
        panel.legend(handles, list(names), frameon=False, fontsize=9)

"""Rows of a table of scores that repeat a person and a visit."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data import stacked
from hrqlbayes.data.table import Table
from hrqlbayes.data.timing import Timing
from hrqlbayes.errors import DataError

_FINDING = "people's visits are repeated, and the repeats go with the column"


def repeated_rows(
    table: Table,
    columns: Mapping[str, str],
    people: pd.Series,
    when: Timing,
    *,
    scores: Floats,
    needed: Bools,
    keep: str,
) -> Bools:
    """The rows to drop, unless repeats are faults. A scored row wins, and then one that is ``needed``."""
    keys = pd.DataFrame({"person": people, "visit": when.index})[
        people.notna().to_numpy() & (when.index >= 0)
    ]
    dropped = np.zeros(len(people), dtype=bool)
    if not keys.duplicated().any():
        return dropped
    direction = -1 if keep == "last" else 1
    ranks: list[np.ndarray] = [direction * np.arange(len(people))]
    if when.exact is not None:
        ranks.append(np.abs(when.exact - when.planned) if keep == "nearest" else direction * when.exact)
    elif keep == "nearest":
        raise DataError("repeats='nearest' is for dates, or for times with a window=.")
    order = np.lexsort([rank[keys.index] for rank in (*ranks, ~needed, np.isnan(scores))])
    dropped[keys.index[order]] = keys.iloc[order].duplicated()

    answers = keys if keep == "error" else keys[needed[keys.index]]
    column = stacked.column_behind_repeats(table, columns.values(), answers)
    if keep == "error":
        if column is not None:
            raise stacked.refusal(table, column, when.index >= 0, _FINDING)
        _report(table, columns["subject"], answers, when)
    elif column is not None:
        mixed = table.frame[column][needed & ~dropped].nunique(dropna=False) > 1
        # A number that marks a few second attempts is what repeats= is for.
        if mixed and (stacked.is_in_words(table, column) or answers.duplicated().mean() > 0.1):
            raise stacked.refusal(table, column, needed, _FINDING)
    return dropped


def _report(table: Table, subject: str, keys: pd.DataFrame, when: Timing) -> None:
    groups = keys[keys.duplicated(keep=False)].groupby(["person", "visit"], sort=False)
    choices = "'first' or repeats='last'" if when.exact is None else "'nearest', 'first' or 'last'"
    advice = f" Remove the repeats, or say which row to keep with repeats={choices}."
    for i, ((person, visit), group) in enumerate(groups):
        if i == 8:
            rest = groups.ngroup()
            table.problems.add(
                f"{groups.ngroups - 8:,} more are repeated.", subject, table.rows[rest.index[rest >= 8]]
            )
            break
        at = f" at visit {when.visits[visit]!r}" if len(when.visits) > 1 else ""
        table.problems.add(f"{person!r} is repeated{at}.{advice}", subject, table.rows[group.index])
        advice = ""

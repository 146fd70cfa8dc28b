"""Finds rows of several analyses in one table, such as two questionnaires, or choices under valuations."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Ints
from hrqlbayes.data.cells import fold, listing, numbers
from hrqlbayes.data.covariates import compact
from hrqlbayes.data.table import Table
from hrqlbayes.errors import DataError

#: The columns by which CDISC tables tell one measure from another, and observed rows from imputed ones.
_CDISC = ("paramcd", "param", "paramn", "qstestcd", "qstest", "dtype", "basetype")
_MAX_KINDS = 30
#: The names of tasks that give a utility, and of those that give something else.
_VALUING = "c?tto|time ?trade ?off|sg|standard ?gamble"
_NOT_VALUING = "dce?|(?:discrete|paired) ?(?:choice|comparison)|choice|bws|rank(?:ing)?|vas"


def _candidates(table: Table, roles: Collection[str]) -> Iterator[tuple[str, Ints]]:
    """The columns that the user has not spoken for, with a number for each value, blank included."""
    for name in table.frame.columns.difference([*roles, *table.selected], sort=False):
        codes = pd.factorize(table.frame[name], use_na_sentinel=False)[0]
        if codes.max() > 0:
            yield name, codes


def refusal(table: Table, column: str, rows: Bools, finding: str) -> DataError:
    """The error for a column that tells apart the rows of several analyses."""
    cells = table.labelled(column)[rows]
    counts = compact(cells.dropna()).value_counts(sort=False).to_dict()
    if cells.hasnans:
        counts[None] = cells.isna().sum()
    values = sorted(counts, key=lambda value: -counts[value])
    return DataError(
        f"{table.source}: {finding} {column!r}, which has {listing(values, 8)}. Keep the rows of one "
        f"analysis, as with where={{{column!r}: {values[0]!r}}}; a list keeps several values."
    )


def check_one_measure(table: Table, roles: Collection[str], answered: Bools) -> None:
    """Refuse a CDISC table that still holds several parameters, or imputed rows beside observed ones."""
    chosen = {fold(name)[:5] for name in table.selected}
    for name in table.frame.columns.difference(list(roles), sort=False):
        mixed = fold(name) in _CDISC and table.frame[name][answered].nunique(dropna=False) > 1
        if mixed and fold(name)[:5] not in chosen:
            raise refusal(table, name, answered, "the rows are of several kinds, told apart by the column")


def column_behind_repeats(table: Table, roles: Collection[str], keys: pd.DataFrame) -> str | None:
    """The column that tells apart the rows with the same ``keys``, if there is one. Words come first."""
    repeated = keys[keys.duplicated(keep=False)]
    group = repeated.groupby(list(keys.columns)).ngroup().to_numpy()
    if len(repeated) == 0 or group.max() < 2:
        return None
    found = []
    for name, codes in _candidates(table, roles):
        own = pd.Series(codes[repeated.index])
        few = own.nunique() <= min(2 * np.bincount(group).max(), len(own) / 2)
        if few and (own.groupby(group).nunique() > 1).mean() >= 0.9:
            found.append(name)
    return max(found, key=lambda name: is_in_words(table, name), default=None)


def check_one_method(table: Table, roles: Collection[str], keys: pd.DataFrame) -> None:
    """Refuse valuations in which many states were valued again under another word, such as TTO and VAS.

    A column that names such tasks within one person is refused even where the states differ.
    """
    for name, codes in _candidates(table, roles):
        if codes.max() < _MAX_KINDS and _names_both_tasks(table.labelled(name)[keys.index], keys.iloc[:, 0]):
            finding = "the rows are of several tasks, told apart by the column"
            raise refusal(table, name, table.frame.index.isin(keys.index), finding)
    column = column_behind_repeats(table, roles, keys) if keys.duplicated().mean() > 0.1 else None
    if column is not None and is_in_words(table, column):
        finding = "people valued the same states again, and the repeats go with the column"
        raise refusal(table, column, table.frame.index.isin(keys.index), finding)


def _names_both_tasks(cells: pd.Series, people: pd.Series) -> bool:
    if cells.dtype != "str":
        return False
    words = cells.str.casefold().str.replace("[-_]", " ", regex=True)
    valuing, other = (people[words.str.fullmatch(task)] for task in (_VALUING, _NOT_VALUING))
    return bool(valuing.isin(other).any())


def is_in_words(table: Table, column: str) -> bool:
    return bool(numbers(table.labelled(column))[1].any())


def check_no_choices(table: Table, roles: Collection[str], column: str) -> None:
    """Refuse valuations of which a block holds only the two codes of a choice."""
    cells = table.coded(column)
    values, words = numbers(cells)
    answered = cells.notna().to_numpy()
    letters = cells.str.casefold().to_numpy() if words.any() else values
    for codes, first, second in ((values, 0, 1), (values, 1, 2), (values, -1, 1), (letters, "a", "b")):
        if isinstance(first, str) and not words.any():
            continue
        marks = pd.DataFrame({"first": codes == first, "second": codes == second})[answered]
        if marks.sum().min() < 3:
            continue
        if marks.any(axis=1).all() and len(marks) >= 50:
            raise DataError(
                f"{table.source}: column {column!r} holds only {first!r} and {second!r}, as choices do. "
                "Read choices with read_choices."
            )
        for name, kinds in _candidates(table, roles):
            kinds = kinds if kinds.max() < _MAX_KINDS else table.frame[name].isna().to_numpy()
            blocks = marks.groupby(kinds[answered])
            shares, sizes = blocks.mean(), blocks.size()
            only = np.isclose(shares.sum(axis=1), 1) & (shares.min(axis=1) >= 0.1)
            if not only.all() and sizes[only].sum() >= max(10, 0.1 * len(marks)):
                finding = (
                    f"some rows hold only {first!r} and {second!r}, as choices do. They go with the column"
                )
                raise refusal(table, name, answered, finding)

"""What a header or a cell means: names, text, numbers and blanks."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.errors import DataError

#: Cells that are missing in any column. "None" is not one: it is a level of many factors.
BLANKS = ("", ".", "NA", "N/A", "n/a", "#N/A", "#NULL!", "NaN", "nan", "NULL", "null", "<NA>")
NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?|[+-]?(?:[Ii]nf|Infinity)"


def fold(name: Any) -> str:
    """A name without the case, blanks, hyphens and underscores in which its spellings differ."""
    return re.sub(r"[\s_\-\ufeff\u200b]+", "", unicodedata.normalize("NFKC", str(name)).casefold())


def matching_columns(columns: Iterable[Any], name: Any) -> list[Any]:
    """The columns of exactly this name or, without any, those that differ in case or spacing."""
    columns = list(columns)
    return [c for c in columns if c == name] or [c for c in columns if fold(c) == fold(name)]


def find_column(columns: Iterable[Any], name: Any, purpose: str = "") -> Any:
    """The one column that a name refers to."""
    columns = list(columns)
    found = matching_columns(columns, name)
    if len(found) == 1:
        return found[0]
    wanted = f"{name!r} ({purpose})" if purpose else repr(name)
    if found:
        raise DataError(f"{len(found)} columns could be {wanted}: {listing(found)}. Rename all but one.")
    folded = {fold(column): column for column in columns}
    near = [folded[match] for match in difflib.get_close_matches(fold(name), folded)]
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    raise DataError(f"There is no column {wanted}.{hint} The columns are {listing(columns, 30)}.")


def listing(values: Iterable[Any], limit: int = 6) -> str:
    """Values for a message: "'a', 'b' and 7 more"."""
    items = [value.item() if isinstance(value, np.generic) else value for value in values]
    shown = ", ".join(repr(item[:60] if isinstance(item, str) else item) for item in items[:limit])
    return shown + (f" and {len(items) - limit:,} more" if len(items) > limit else "")


def text(cells: pd.Series, blanks: Sequence[str] = BLANKS) -> pd.Series:
    """Cells as stripped text, NaN where blank. A whole number has no decimals, whatever its type."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object)
    if cells.dtype.kind in "iu":
        whole = cells.astype("uint64[pyarrow]" if cells.dtype.kind == "u" else "int64[pyarrow]")
        return whole.astype("string[pyarrow]").astype("str")
    if cells.dtype.kind == "f" and ((cells % 1 == 0) & (cells.abs() < 1e18)).all():
        return text(cells.astype("Int64"))
    if not isinstance(cells.dtype, pd.StringDtype):
        codes, distinct = pd.factorize(cells.map(_hashable) if cells.dtype == object else cells)
        written = pd.array([*map(_written, distinct.tolist()), None], dtype="str")
        cells = pd.Series(written.take(codes), index=cells.index, name=cells.name)
    stripped = cells.astype("str").str.strip()
    if not stripped.dropna().str.isascii().all():
        stripped = stripped.str.normalize("NFC")
    return stripped.mask(stripped.isin(blanks))


def _hashable(cell: Any) -> Any:
    # True would also be counted as the same cell as 1.
    return str(cell) if isinstance(cell, list | dict | set | np.ndarray | bool) else cell


def _written(cell: Any) -> str:
    whole = isinstance(cell, float | np.floating) and float(cell).is_integer() and abs(float(cell)) < 1e18
    return str(int(cell)) if whole else str(cell)


def numbers(cells: pd.Series) -> tuple[Floats, Bools]:
    """Cells as numbers, NaN where blank or a word; and which of them are words."""
    if cells.dtype.kind in "iufb":
        return cells.to_numpy(dtype=float, na_value=np.nan, copy=True), np.zeros(len(cells), dtype=bool)
    codes, distinct = pd.factorize(text(cells))
    written = pd.Series(distinct, dtype="str").str.replace("−", "-")
    numeric = written.str.fullmatch(NUMBER)
    values = written.where(numeric).astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)
    return np.append(values, np.nan)[codes], np.append(~numeric.to_numpy(dtype=bool), False)[codes]


def flags(cells: pd.Series) -> tuple[Bools, Bools]:
    """Cells as yes or no, with a blank as no; and which of them are neither."""
    written = text(cells).str.casefold().str.replace(r"\.0+$", "", regex=True)
    yes = written.isin(["1", "true", "yes", "y", "t"]).to_numpy()
    no = (written.isna() | written.isin(["0", "false", "no", "n", "f"])).to_numpy()
    return yes, ~(yes | no)

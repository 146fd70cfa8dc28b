"""Columns of dates, and the time from one date to another."""

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.data.cells import numbers, text
from hrqlbayes.data.table import Table
from hrqlbayes.data.visits import DAYS
from hrqlbayes.errors import DataError

#: By program, the date of day number 0.
EPOCHS = {"excel": "1899-12-30", "sas": "1960-01-01", "stata": "1960-01-01"}
_DATE = (
    r"\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}([ T].*)?|\d{1,2}[A-Za-z]{3}\d{2,4}([ :].*)?"
    r"|[A-Za-z]{3,9} \d{1,2},? \d{4}|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
)
_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y%m%d"),
    *("%d %b %Y", "%d %B %Y", "%d %b %y", "%d%b%Y", "%d%b%y", "%b %d %Y", "%B %d %Y"),
)


def _written_as_dates(cells: pd.Series) -> bool:
    if cells.dtype != "str" and not cells.median() > 19_000_000:
        return False
    return bool(text(cells).dropna().str.fullmatch(_DATE).mean() > 0.5)


def holds_dates(cells: pd.Series, date_format: str | None) -> bool:
    """Whether most cells of a column are dates: by their form, or as day numbers that were declared."""
    if date_format in EPOCHS and pd.Series(numbers(cells)[0]).median() > 3_650:
        return True
    return _written_as_dates(cells)


def read_dates(table: Table, column: str, date_format: str | None) -> pd.Series:
    """A column as calendar days. Cells that are no date are noted in ``table.problems``."""
    cells = text(table.frame[column])
    if date_format in EPOCHS and not _written_as_dates(cells):
        days = np.floor(table.numbers(column))
        impossible = np.abs(days) > 100_000
        table.report(column, impossible, f"{{}} is not a day number of date_format={date_format!r}.")
        days = np.where(impossible, np.nan, days)
        return pd.Series(pd.to_datetime(days, unit="D", origin=EPOCHS[str(date_format)]))
    # Dates from a DataFrame or a spreadsheet are in ISO form by now, whatever another column's format.
    iso = cells.dropna().str.match(r"\d{4}-\d\d-\d\d").all()
    dates = _parse(cells, None if iso or date_format in EPOCHS else date_format)
    table.report(
        column,
        cells.notna() & dates.isna(),
        "{} is not a date like the others. Correct it, or give date_format=.",
    )
    return dates


def _parse(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Text as calendar days, in the format that fits the most cells; NaT where it does not."""
    codes, distinct = pd.factorize(cells)
    written = pd.Series(distinct, dtype="str")
    if date_format is None:
        written = written.str.replace(r"[ T:]\d{1,2}:\d\d.*$", "", regex=True)
        written = written.str.replace("[-/., ]+", " ", regex=True)
    try:
        readings = [
            pd.to_datetime(written, format=form, errors="coerce").dt.normalize()
            for form in ([date_format] if date_format else _FORMATS)
        ]
    except ValueError as error:
        raise DataError(f"date_format={date_format!r} is not a format such as '%d/%m/%Y': {error}") from None
    best = max(readings, key=lambda dates: dates.count())
    # One mistyped date must not decide between day first and month first.
    enough = best.count() - 1 if best.count() > 20 else best.count()
    for other in readings:
        if other.count() >= enough and (differ := other.notna() & best.notna() & (other != best)).any():
            raise DataError(
                f"column {cells.name!r}: {distinct[differ.argmax()]!r} may have the day or the month first. "
                "Say which with date_format='%d/%m/%Y' or '%m/%d/%Y', written with the file's separators."
            )
    return pd.Series(best.array.take(codes, allow_fill=True), index=cells.index, name=cells.name)


def elapsed(dates: pd.Series, origins: pd.Series, unit: str) -> Floats:
    """Time from each origin to its date. The same day of a later month is a whole number of months."""
    if unit in ("days", "weeks"):
        return np.asarray((dates - origins).dt.days / DAYS[unit], dtype=float)
    months = 12 * (dates.dt.year - origins.dt.year) + dates.dt.month - origins.dt.month
    months = months + (dates.dt.day - origins.dt.day) / DAYS["months"]
    return np.asarray(months / (12 if unit == "years" else 1), dtype=float)

"""Numbers as people write them: with decimal commas, thousands separators and units."""

import re
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from hrqlbayes.data.cells import listing, numbers

_SPACE = "[ '’\u00a0\u202f]"
#: By decimal mark, the numbers that can be written with it.
_FORMS = {
    mark: rf"[+−-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{other}]|{_SPACE})[0-9]{{3}})+)"
    rf"(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?"
    for mark, other in (".,", ",.")
}
#: A number in either convention.
LOOKS_NUMERIC = r"[+−-]?[0-9][0-9.,]*"
_CURRENCY = "[$£€¥]|US[$]|GBP|EUR|USD|CHF|kr[.]?"
_WITH_UNIT = (
    rf"^(?P<sign>[+−-]?)(?P<before>{_CURRENCY})?\s?(?P<number>[+−-]?[0-9](?:[0-9.,]|{_SPACE}[0-9])*)"
    r"\s?(?P<after>(?:[%‰°$£€¥/]|[^\W\d])(?:\S|\s\D)*)?$"
)
#: Up to this many values with different endings are names, such as the stages 2a and 2b.
_MAX_NAMES = 12


class Reading(NamedTuple):
    """The columns that were rewritten, what to say of them, and why some could be read in two ways."""

    columns: dict[str, pd.Series]
    notes: list[str]
    doubts: dict[str, str]


def read_numbers(frame: pd.DataFrame, *, decimal: str | None, keep_units: Collection[str]) -> Reading:
    """Rewrite the numbers of text columns as Python writes them. Each column is judged by its own cells."""
    read = Reading({}, [], {})
    marks: dict[str, set[str]] = {}
    for name in frame.columns:
        cells = frame[name]
        if decimal != "," and not numbers(cells)[1].any():
            continue
        if name not in keep_units:
            cells, units = _without_units(cells)
            if len(units) > 1:
                read.doubts[name] = f"it holds numbers in several units, {listing(units)}. Give one unit."
            elif units:
                read.notes.append(f"{name} is in {units[0]}.")
                if doubt := _doubt_of_scale(frame[name], cells, units[0], decimal):
                    read.doubts[name] = doubt
        if decimal == "," or _has_separators(cells):
            marks[name] = {decimal} if decimal else _decimal_marks(cells)
            cells = _with_decimal_points(cells, marks[name])
        read.columns[name] = cells
    if decimal is None and {","} in marks.values():
        for name in frame.columns.difference([name for name in marks if marks[name]]):
            if example := _point_or_thousands(read.columns.get(name, frame[name])):
                read.doubts[name] = (
                    f"in {example!r} the point may mark decimals or thousands, since other columns have "
                    "decimal commas. Give decimal=',' or decimal='.'."
                )
    return read


def _without_units(cells: pd.Series) -> tuple[pd.Series, list[str]]:
    """A column of quantities such as "45%" or "£1,200" as its numbers, and the units that were written.

    Any other column comes back as it is, with no units.
    """
    distinct = cells.dropna().drop_duplicates()
    if distinct.str.fullmatch(LOOKS_NUMERIC).all() or distinct.head(200).str.match(_WITH_UNIT).mean() <= 0.5:
        return cells, []
    parts = distinct.str.extract(_WITH_UNIT).set_axis(distinct).dropna(subset="number").fillna("")
    units = (parts["before"] + parts["after"]).str.strip()
    # "1 year" and "2 years" have one unit.
    kinds = units[units != ""].str.casefold().str.removesuffix("s").drop_duplicates()
    if (units != "").mean() <= 0.5 or (len(kinds) > 1 and len(parts) <= max(_MAX_NAMES, 2 * len(kinds))):
        return cells, []
    bare = cells.map(parts["sign"] + parts["number"]).astype("str").fillna(cells)
    return bare if len(kinds) == 1 else cells, units[kinds.index].tolist()


def _doubt_of_scale(written: pd.Series, bare: pd.Series, unit: str, decimal: str | None) -> str | None:
    """Why some quantities of a column may be a hundred or a thousand times too small."""
    if unit == "%":
        plain = numbers(written.str.replace(",", "."))[0]
        if ((plain > 0) & (plain < 1)).any():
            return "it holds percentages, and fractions without a percent sign. Write them all one way."
    elif decimal is None and re.fullmatch(_CURRENCY, unit) and (example := _point_or_thousands(bare)):
        return f"in {example!r} the point may mark decimals or thousands. Give decimal=',' or decimal='.'."
    return None


def _decimal_marks(cells: pd.Series) -> set[str]:
    """The decimal marks without which some cell of a mostly numeric column makes no sense."""
    distinct = cells.dropna().drop_duplicates()
    point, comma = (distinct.str.fullmatch(_FORMS[mark]) for mark in ".,")
    if (point | comma).mean() < 0.5:
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def _has_separators(cells: pd.Series) -> bool:
    """Whether any cell may be a number that Python would not read."""
    return bool(cells.str.contains(f"[0-9](?:,|{_SPACE})[0-9]|^[+−-]?,[0-9]|[0-9][.][0-9]{{3}}[.]").any())


def _with_decimal_points(cells: pd.Series, marks: set[str]) -> pd.Series:
    """The numbers of a text column as Python writes them. ``1,234`` stays unless there is just one mark."""
    fits = {mark: cells.str.fullmatch(form) for mark, form in _FORMS.items()}
    if (fits["."] | fits[","]).sum() < 0.5 * cells.count():
        return cells
    result = cells
    for mark, other in (".,", ",."):
        sure = fits[mark] & (~fits[other] | ~cells.str.contains("[.,]") | (marks == {mark}))
        plain = cells.str.replace(f"[{other}]|{_SPACE}", "", regex=True).str.replace(",", ".")
        result = result.mask(sure, plain)
    return result


def _point_or_thousands(cells: pd.Series) -> str | None:
    """A cell such as ``1.234``, if no other cell of the column tells what its point means."""
    doubtful = cells[cells.str.fullmatch(r"[+−-]?[1-9][0-9]{0,2}\.[0-9]{3}")]
    return None if doubtful.empty or _decimal_marks(cells) else str(doubtful.iloc[0])


def lost_digits(cells: pd.Series, single: bool) -> pd.Series:
    """The ids that a spreadsheet, or a float of four (``single``) or eight bytes, has rounded."""
    if cells.dtype == "str":
        return cells.str.fullmatch(r"[0-9]([.,][0-9]+)?[eE]\+[0-9]+")
    # A spreadsheet keeps 15 digits, and fills up with zeros.
    limit = 2**24 if single else 1e15 if (cells.dropna() % 10 == 0).all() else 2**53
    return (cells.abs() >= limit) & (cells.dtype.kind == "f")

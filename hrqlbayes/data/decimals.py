"""Decimal commas and thousands separators."""

import pandas as pd

_SPACE = "[ '’\u00a0\u202f]"
#: By decimal mark, the numbers that can be written with it.
_FORMS = {
    mark: rf"[+−-]?(?:[0-9]*|[1-9][0-9]{{0,2}}(?:(?:[{other}]|{_SPACE})[0-9]{{3}})+)"
    rf"(?:[{mark}][0-9]+)?(?:[eE][+-]?[0-9]+)?"
    for mark, other in (".,", ",.")
}
#: A number in either convention.
LOOKS_NUMERIC = r"[+−-]?[0-9][0-9.,]*"


def _marks(cells: pd.Series) -> set[str]:
    """The decimal marks without which some cell of a mostly numeric column makes no sense."""
    distinct = cells.dropna().drop_duplicates()
    point, comma = (distinct.str.fullmatch(_FORMS[mark]) for mark in ".,")
    if (point | comma).mean() < 0.5:
        return set()
    return {mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()}


def with_decimal_points(columns: dict[str, pd.Series], decimal: str | None) -> dict[str, pd.Series]:
    """Rewrite the numbers in text columns as Python writes them.

    ``1,234`` takes the convention that its column shows or, failing that, the other columns. Where
    nothing settles it, it stays as it is, and is reported if it is used.
    """
    grouped = f"[0-9](?:,|{_SPACE})[0-9]|^[+−-]?,[0-9]|[0-9][.][0-9]{{3}}[.]"
    if decimal != "," and not any(cells.str.contains(grouped).any() for cells in columns.values()):
        return columns
    shown = {name: _marks(cells) for name, cells in columns.items()}
    everywhere = set().union(*shown.values())
    rewritten = {}
    for name, cells in columns.items():
        marks = {decimal} if decimal else shown[name] or everywhere
        fits = {mark: cells.str.fullmatch(form) for mark, form in _FORMS.items()}
        result = cells
        if (fits["."] | fits[","]).sum() >= 0.5 * cells.count():
            for mark, other in (".,", ",."):
                sure = fits[mark] if marks == {mark} else fits[mark] & ~fits[other]
                plain = cells.str.replace(f"[{other}]|{_SPACE}", "", regex=True).str.replace(",", ".")
                result = result.mask(sure, plain)
        rewritten[name] = result
    return rewritten

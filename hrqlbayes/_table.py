"""Tables that print with notes beneath them."""

from collections.abc import Sequence
from html import escape
from typing import Any

import pandas as pd


class NotedTable(pd.DataFrame):
    """Only its display differs. The notes are in `attrs["notes"]`; any operation gives a plain DataFrame."""

    def __repr__(self) -> str:
        return "\n".join([super().__repr__(), *self.attrs.get("notes", ())])

    def _repr_html_(self) -> Any:
        table = super()._repr_html_()
        return table and table + "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))


class NotedSeries(pd.Series):
    """As `NotedTable`."""

    def __repr__(self) -> str:
        return "\n".join([self.to_string(), *self.attrs.get("notes", ())])


def with_notes(table: pd.DataFrame | pd.Series, notes: Sequence[str]) -> Any:
    """The table with these notes after any that it has."""
    if not notes:
        return table
    noted = NotedTable(table) if table.ndim == 2 else NotedSeries(table)
    noted.attrs = {**table.attrs, "notes": list(dict.fromkeys([*table.attrs.get("notes", ()), *notes]))}
    return noted

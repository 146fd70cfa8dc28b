"""A DataFrame that prints with notes beneath it."""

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


def with_notes(table: pd.DataFrame, notes: Sequence[str]) -> pd.DataFrame:
    if not notes:
        return table
    noted = NotedTable(table)
    noted.attrs = {**table.attrs, "notes": list(notes)}
    return noted

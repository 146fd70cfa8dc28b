"""A Series that prints with notes beneath it."""

from collections.abc import Sequence

import pandas as pd


class NotedSeries(pd.Series):
    """Only its display differs. The notes are in `attrs["notes"]`; any operation gives a plain Series."""

    def __repr__(self) -> str:
        return "\n".join([self.to_string(), *self.attrs.get("notes", ())])


def noted(series: pd.Series, notes: Sequence[str]) -> pd.Series:
    if not notes:
        return series
    result = NotedSeries(series)
    result.attrs = {"notes": list(dict.fromkeys([*series.attrs.get("notes", ()), *notes]))}
    return result

"""Collects everything that is wrong with a table, to report it in one error."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hrqlbayes.data.cells import listing
from hrqlbayes.display import count
from hrqlbayes.errors import DataError

MAX_SHOWN = 25


def at_rows(rows: Any) -> str:
    """'row 7' or 'rows 7, 9'."""
    distinct = np.unique(np.asarray(rows))
    return f"{'rows' if len(distinct) > 1 else 'row'} {listing(distinct, 8)}"


class Problems:
    """The faults found so far in one source."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.found: list[str] = []

    def add(self, message: str, column: str | None = None, rows: Any = None) -> None:
        """Note a fault, unless ``rows`` is given and empty."""
        if rows is not None and not len(rows):
            return
        place = [] if column is None else [f"column {column!r}"]
        if rows is not None:
            place.append(at_rows(rows))
        fault = f"{', '.join(place)}: {message}" if place else message
        if fault not in self.found:
            self.found.append(fault)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Note a DataError raised in the block, and go on after it."""
        try:
            yield
        except DataError as error:
            self.add(str(error))

    def check(self) -> None:
        """Raise a DataError if there is any fault."""
        if len(self.found) == 1:
            raise DataError(f"{self.source}: {self.found[0]}") from None
        if self.found:
            lines = [f"- {message}" for message in self.found[:MAX_SHOWN]]
            if len(self.found) > MAX_SHOWN:
                lines.append(f"- and {len(self.found) - MAX_SHOWN:,} more")
            title = f"{self.source} has {count(len(self.found), 'problem')}:"
            raise DataError("\n".join([title, *lines])) from None

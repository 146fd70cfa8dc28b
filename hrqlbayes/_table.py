"""Tables that print with notes beneath them, and tables of estimates that give joint draws."""

from collections.abc import Sequence
from html import escape
from typing import Any, Protocol

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_int
from hrqlbayes.display import printable
from hrqlbayes.errors import ModelError

MAX_DRAWS, MAX_NUMBERS = 1_000_000, 200_000_000


class NotedTable(pd.DataFrame):
    """Only its display differs. The notes are in `attrs["notes"]`; any operation gives a plain DataFrame."""

    def __repr__(self) -> str:
        return printable("\n".join([super().__repr__(), *self.attrs.get("notes", ())]))

    def _repr_html_(self) -> Any:
        table = super()._repr_html_()
        return table and table + "".join(f"<p>{escape(note)}</p>" for note in self.attrs.get("notes", ()))


class NotedSeries(pd.Series):
    """As `NotedTable`."""

    def __repr__(self) -> str:
        return printable("\n".join([self.to_string(), *self.attrs.get("notes", ())]))


class Joint(Protocol):
    """The joint distribution of a table's estimates."""

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """Shape (rows, n)."""

    def covariance(self) -> Floats: ...


class Estimates(NotedTable):
    """A DataFrame with the columns `estimate`, `sd`, `lower` and `upper` (95%), which also gives joint draws.

    A slice or a copy is a plain DataFrame. Take the draws first, and then choose among their columns.
    """

    _source: tuple[Joint, pd.DataFrame] | None = None

    def draws(self, n: int = 1000, *, seed: int | None = None) -> pd.DataFrame:
        """Joint draws of the estimates, for an economic model.

        Parameters
        ----------
        n : int
            How many. Draws from a posterior repeat only if it has fewer.
        seed : int, optional
            With the same `n` and seed, the draws of one fit's tables are joint with each other too.

        Returns
        -------
        DataFrame
            A row for each draw, and a column for each row of the table.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.beta_regression(hb.load_example("trial")).maximize()
        >>> fit.adjusted_means(by="arm").draws(500, seed=1).shape
        (500, 2)
        """
        check_int("n", n, 1, MAX_DRAWS)
        if seed is not None:
            check_int("seed", seed, 0)
        drawn = self._joint(n).draws(n, np.random.default_rng(seed))
        table = pd.DataFrame(drawn.T, index=pd.RangeIndex(n, name="draw"), columns=self.index)
        return with_notes(table, self.attrs.get("notes", ()))

    def covariance(self) -> pd.DataFrame:
        """The covariance of the estimates, for an economic model that takes a mean and a covariance.

        Returns
        -------
        DataFrame
            A row and a column for each row of the table.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.beta_regression(hb.load_example("trial")).maximize()
        >>> fit.adjusted_means(by="arm").covariance().shape
        (2, 2)
        """
        return pd.DataFrame(self._joint(len(self)).covariance(), index=self.index, columns=self.index)

    def _joint(self, per_row: int) -> Joint:
        joint, made = self._source or (None, None)
        if joint is None or made is None or not made.equals(self.filter(made.columns, axis=1)):
            raise ModelError(
                "This table has been changed or stored since it was made, so its rows may no longer be those "
                "of its draws. Ask the fit for the table again, take the draws, and change those."
            )
        if (size := len(self) * per_row) > MAX_NUMBERS:
            raise ModelError(
                f"That makes {size:,} numbers; the limit is {MAX_NUMBERS:,}. Ask for fewer rows."
            )
        return joint


def with_draws(table: pd.DataFrame, joint: Joint) -> Estimates:
    """The table, with `.draws` and `.covariance` from this distribution of its rows."""
    estimates = Estimates(table)
    estimates.attrs = dict(table.attrs)
    # pandas would take an ordinary assignment for a new column.
    object.__setattr__(estimates, "_source", (joint, table.filter(["estimate", "sd"], axis=1).copy()))
    return estimates


def with_notes(table: pd.DataFrame | pd.Series, notes: Sequence[str]) -> Any:
    """The table with these notes after any that it has."""
    if not notes:
        return table
    if isinstance(table, Estimates) and table._source is not None:
        noted: Any = Estimates(table)
        object.__setattr__(noted, "_source", table._source)
    else:
        noted = NotedTable(table) if table.ndim == 2 else NotedSeries(table)
    noted.attrs = {**table.attrs, "notes": list(dict.fromkeys([*table.attrs.get("notes", ()), *notes]))}
    return noted

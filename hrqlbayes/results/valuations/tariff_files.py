"""The methods by which a value set is written for other programs."""

from abc import ABC, abstractmethod
from typing import Literal

import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.results.netcdf import PathLike
from hrqlbayes.results.valuations import exports

type Column = Literal["estimate", "tariff"] | None


class TariffFiles(ABC):
    instrument: Instrument

    @abstractmethod
    def _all(self, column: Column = None) -> Floats:
        """The value of every state."""

    @property
    @abstractmethod
    def _index(self) -> pd.Index: ...

    @abstractmethod
    def _about(self) -> list[str]:
        """Sentences on what the set is and where it comes from."""

    def _series(self, column: Column, digits: int | None) -> pd.Series:
        return pd.Series(exports.rounded(self._all(column), digits), self._index, name="value")

    def to_csv(self, path: PathLike, *, column: Column = None, digits: int | None = None) -> None:
        """Write the columns `state` and `value`, which `ValueSet.from_table` reads back.

        Parameters
        ----------
        path : str or Path
            The file, by custom ending in ".csv".
        column : {"tariff", "estimate"}, optional
            With a state effect: the ordered tariff (the default) or the posterior means.
        digits : int, optional
            Round to so many decimals, as a published tariff is. By default nothing is rounded.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> values = hb.linear_regression(hb.load_example("eq5d")).maximize().value_set()
        >>> values.to_csv("tariff.csv", digits=3)
        """
        exports.write_csv(path, self._series(column, digits), digits)

    def to_excel(self, path: PathLike, *, column: Column = None, digits: int | None = None) -> None:
        """Write a workbook: `state` and `value` on the sheet `values`, and the source on the sheet `about`.

        Parameters
        ----------
        path : str or Path
            The file, ending in ".xlsx".
        column : {"tariff", "estimate"}, optional
            As for `to_csv`.
        digits : int, optional
            Round to so many decimals.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> values = hb.linear_regression(hb.load_example("eq5d")).maximize().value_set()
        >>> values.to_excel("tariff.xlsx", digits=3)
        """
        exports.check_size(self.instrument, syntax=False)
        exports.write_excel(path, self._series(column, digits).to_frame(), self._about(), digits)

    def to_syntax(self, path: PathLike, *, column: Column = None, digits: int | None = None) -> None:
        """Write a script that scores patients' answers in R, Stata or SPSS.

        It reads a variable for each dimension, under the dimension's code, and gives `utility`.

        Parameters
        ----------
        path : str or Path
            Its ending gives the language: ".R", ".do" (Stata) or ".sps" (SPSS).
        column : {"tariff", "estimate"}, optional
            As for `to_csv`.
        digits : int, optional
            Round to so many decimals.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> values = hb.linear_regression(hb.load_example("eq5d")).maximize().value_set()
        >>> values.to_syntax("tariff.R", digits=3)
        """
        exports.check_size(self.instrument, syntax=True)
        values = exports.rounded(self._all(column), digits)
        exports.write_syntax(path, self.instrument, values, about=self._about(), digits=digits)

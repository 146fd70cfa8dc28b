"""The methods by which a value set is made from what a paper prints."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from hrqlbayes.data.instruments import Instrument, get_instrument
from hrqlbayes.results.netcdf import PathLike
from hrqlbayes.results.valuations.published import values_from_coefficients, values_from_table
from hrqlbayes.results.valuations.state_values import StateValues


class PublishedSets(ABC):
    @abstractmethod
    def __init__(
        self, values: StateValues, *, notes: Sequence[str] = (), source: str | None = None
    ) -> None: ...

    @classmethod
    def from_coefficients(
        cls,
        coefficients: Mapping[str, Any] | pd.Series,
        *,
        instrument: str | Instrument,
        link: Literal["identity", "logit"] = "identity",
        bounds: tuple[float, float] = (0, 1),
        incremental: bool = False,
        source: str | None = None,
    ) -> Self:
        """A published value set, from its decrements or coefficients as the paper prints them.

        Parameters
        ----------
        coefficients : mapping or Series
            A figure for every level (`MO2` ...) or a list for each dimension, and any named terms such as
            `N3`. Positive figures are losses, and negative ones changes. An `Intercept` or `constant` is
            either the value from which they are taken, or a loss for any problem, with their sign.
        instrument : str or Instrument
            A built-in instrument's name, or an `Instrument`.
        link : {"identity", "logit"}
            "logit" is for a beta regression's coefficients, which need their `Intercept`.
        bounds : (float, float)
            The ends of the scale, to which a logit link maps.
        incremental : bool
            Each figure is the step from the level before, and not the change from level 1.
        source : str, optional
            The citation.

        Returns
        -------
        ValueSet
            It carries no uncertainty, so its SDs and intervals are empty.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> losses = {code: [0.05, 0.2] for code in ("MO", "SC", "UA", "PD", "AD")}
        >>> values = hb.ValueSet.from_coefficients(losses | {"constant": 0.1}, instrument="EQ-5D-3L")
        >>> round(values.score("21113"), 3)
        0.65
        """
        values, read = values_from_coefficients(
            coefficients, get_instrument(instrument), link=link, bounds=bounds, incremental=incremental
        )
        return cls(values, notes=[read], source=source)

    @classmethod
    def from_table(
        cls,
        table: PathLike | pd.DataFrame | pd.Series | Mapping[Any, float],
        *,
        instrument: str | Instrument,
        value: str | None = None,
        bounds: tuple[float, float] = (0, 1),
        source: str | None = None,
    ) -> Self:
        """A published value set, from the value of every state.

        Parameters
        ----------
        table : path, DataFrame, Series or mapping
            A file or table with a column `state`, or one for each dimension; or values by state.
        instrument : str or Instrument
            A built-in instrument's name, or an `Instrument`.
        value : str, optional
            The column of the values, unless it is the only one called `value`, `tariff` or `utility`.
        bounds : (float, float)
            The ends of the scale, such as (0, 100), where full health is not 1.
        source : str, optional
            The citation. By default the file's name.

        Returns
        -------
        ValueSet
            It carries no uncertainty, so its SDs and intervals are empty.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> mine = hb.Instrument("mine", {"pain": 2, "mood": 2})
        >>> hb.ValueSet.from_table({"11": 1, "12": 0.8, "21": 0.7, "22": 0.4}, instrument=mine).score("21")
        0.7
        """
        values = values_from_table(table, get_instrument(instrument), value=value, bounds=bounds)
        if source is None and isinstance(table, str | Path):
            source = Path(table).name
        return cls(values, notes=["From a table of states and values."], source=source)

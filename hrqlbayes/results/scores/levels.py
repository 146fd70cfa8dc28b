"""The variables by which means are asked for, and the values that they take."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.data.cells import listing
from hrqlbayes.data.covariates import match_level
from hrqlbayes.errors import ModelError
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.valuations.population import given_covariates

#: A variable, several, or a mapping from each to its chosen values (None for all of them).
type By = str | Sequence[str] | Mapping[str, Any] | None
type Levels = dict[str, list[Any]]

MAX_MEANS = 20_000
_MAX_NUMERIC_LEVELS = 12


def chosen_levels(enrolled: Enrolled, by: By) -> Levels:
    """The values of each variable, under the formula's spelling of it and with the reference first."""
    if by is not None and not np.iterable(by):
        raise ModelError(f"Name a variable, list several, or map each to its values; got {by!r}.")
    asked = (
        by
        if isinstance(by, Mapping)
        else dict.fromkeys([by] if isinstance(by, str) else by if by is not None else ())
    )
    levels = {}
    for written, values in asked.items():
        if (name := enrolled.spelling(written)) is None:
            raise ModelError(
                f"The model of the mean does not contain {written!r}, so it cannot tell its values apart. "
                f"Add it to covariates=, or choose from {listing(enrolled.variables, 30) or 'none'}."
            )
        levels[name] = _all(enrolled, name) if values is None else _checked(enrolled, name, values)
    return levels


def _all(enrolled: Enrolled, name: str) -> list[Any]:
    design = enrolled.design
    if name == enrolled.time:
        return [enrolled.labels[visit] for visit in enrolled.visits]
    if name in design.covariates.factors:
        return list(design.covariates.factors[name])
    values = np.unique(design.frame[name]).tolist()
    if len(values) > _MAX_NUMERIC_LEVELS:
        raise ModelError(
            f"{name!r} is a number with {len(values):,} values. "
            f"Choose some, as in {{{name!r}: [{values[0]:g}, {values[-1]:g}]}}."
        )
    return [int(value) if value.is_integer() else value for value in values]


def _checked(enrolled: Enrolled, name: str, values: Any) -> list[Any]:
    values = list(dict.fromkeys([values] if isinstance(values, str) or not np.iterable(values) else values))
    if not values:
        raise ModelError(f"No values are listed for {name!r}. Give some, or None for all.")
    given_covariates(enrolled.design, pd.DataFrame({name: values}))
    if known := enrolled.design.covariates.factors.get(name):
        return list(dict.fromkeys(own if own in known else match_level(own, known, name) for own in values))
    return values


def grid(levels: Levels) -> pd.DataFrame:
    """Every combination, with the last variable changing fastest; one empty row if there is no variable."""
    if (size := math.prod(map(len, levels.values()))) > MAX_MEANS:
        raise ModelError(f"That makes {size:,} means; the limit is {MAX_MEANS:,}. Choose fewer values.")
    return index_of(levels).to_frame(index=False) if levels else pd.DataFrame(index=[0])


def index_of(levels: Levels) -> pd.Index:
    if len(levels) > 1:
        return pd.MultiIndex.from_product(list(levels.values()), names=list(levels))
    name, values = next(iter(levels.items()), (None, ["all"]))
    return pd.Index(values, name=name)


def label(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def difference_labels(values: Sequence[Any]) -> list[str]:
    return [f"{label(value)} - {label(values[0])}" for value in values[1:]]

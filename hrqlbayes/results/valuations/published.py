"""The values that follow from a published table: of coefficients, of decrements or of states."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.data.bounds import full_health_on
from hrqlbayes.data.cells import find_column, fold, listing, matching_columns, numbers
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import DataError, ModelError, warn
from hrqlbayes.families.beta import Beta
from hrqlbayes.families.normal import Normal
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_model import StateModel
from hrqlbayes.results.valuations.model_values import ModelValues
from hrqlbayes.results.valuations.state_prediction import state_cells
from hrqlbayes.results.valuations.state_values import StateValues, TabulatedValues

# As multiples of full health. A linear model may put its mildest states somewhat above it, and sets from
# choices with duration reach about -2.
_HIGHEST, _LOWEST = 1.25, -4.0


def _check_bounds(bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not all(map(is_number, bounds)) or bounds[0] >= bounds[1]:
        raise ModelError(f"bounds={bounds!r} must be the two ends of the scale, such as (0, 1) or (-1, 1).")
    return float(bounds[0]), float(bounds[1])


def _by_term(coefficients: Any, instrument: Instrument) -> pd.Series:
    """The figures under our names for the terms. A term that is not known keeps its own."""
    if not isinstance(coefficients, Mapping | pd.Series):
        raise ModelError(
            f"Give the coefficients as a mapping or a Series by term, not a {type(coefficients).__name__}."
        )
    sizes = dict(zip(instrument.dimensions, instrument.levels, strict=True))
    names = {
        fold(f"{code}{word}{level}"): f"{code}{level}"
        for word in ("l", "level", "")
        for code, size in sizes.items()
        for level in range(1, size + 1)
    }
    names |= {fold(name): name for name in (*instrument.terms, *sizes, "Intercept", "constant")}
    names |= {"(intercept)": "Intercept", "cons": "constant"}
    terms, figures = [], []
    for written, figure in coefficients.items():
        name = names.get(fold(written), str(written))
        if name in sizes and np.ndim(figure) == 1 and sizes[name] - len(figure) in (0, 1):
            terms += [f"{name}{level}" for level in range(sizes[name] - len(figure) + 1, sizes[name] + 1)]
            figures += list(figure)
        else:
            terms.append(name)
            figures.append(figure)
    given = pd.Series(numbers(pd.Series(figures, dtype=object))[0], terms)
    return given[~(given.index.isin([f"{code}1" for code in sizes]) & (given == 0))]


def _check_terms(given: pd.Series, needed: list[str], instrument: Instrument) -> None:
    starts = [name for name in ("Intercept", "constant") if name in given.index]
    faults = {
        "Unknown": [term for term in given.index if term not in (*needed, *starts, *instrument.terms)],
        "Missing": [term for term in needed if term not in given.index],
        "Given twice": [*given.index[given.index.duplicated()].unique(), *starts[1:]],
        "Not a finite number": list(given.index[~np.isfinite(given)]),
    }
    if found := [f"{fault}: {listing(terms)}." for fault, terms in faults.items() if terms]:
        optional = ", ".join(["an Intercept or a constant", *instrument.terms])
        raise DataError(
            f"These coefficients do not fit {instrument.name}. {' '.join(found)} It needs "
            f"{', '.join(needed)}, and may have {optional}. Give 0 for a level without a decrement."
        )


def _start(given: pd.Series, *, losses: bool, full_health: float) -> float:
    """The value from which the levels' terms are taken, on a linear scale."""
    name = next((name for name in ("Intercept", "constant") if name in given.index), None)
    if name is None:
        return full_health
    figure = float(given[name])
    large = figure > full_health / 2
    if losses and large:
        raise DataError(
            f"With {name} = {figure:g}, the levels' terms are added to it, and as they are positive the "
            f"worst state would be the best. If they are decrements, leave out {name}, or give the loss for "
            f"any problem as 'constant' (here {full_health - figure:.4g})."
        )
    if losses:
        return full_health - figure
    if figure <= 0:
        return full_health + figure
    if name == "constant" and not large:
        raise DataError(
            f"The levels' terms are negative but the constant is {figure:g}. If it is a loss too, give it "
            "their sign. If it is the value to which they are added, call it 'Intercept'."
        )
    return figure


def _warn_of_mixed_signs(model: StateModel, changes: Floats, *, start: float, full_health: float) -> None:
    """Some published sets do have a term against the rest, so this is no error. A slip is more likely."""
    against = [
        name
        for name, change in zip(model.coding.names, changes, strict=True)
        if change > 0 and (name in model.coding.state_terms or start + change > full_health)
    ]
    if start + changes.max() > full_health and changes.max() <= 0:
        against.append("constant")
    if against:
        warn(f"{listing(against)} raises the value of states, against the other terms. Check its sign.")


def _check_possible(values: StateValues, advice: str) -> None:
    instrument, full_health = values.instrument, values.full_health
    estimates = values.estimates(np.arange(instrument.n_states))

    def state(position: Any) -> str:
        return f"{instrument.labels(instrument.levels_at(position))[0]} at {estimates[position]:.4g}"

    if estimates[-1] >= min(full_health, np.median(estimates)):
        fault = f"the worst state, {state(instrument.n_states - 1)}, among the best"
    elif estimates.max() > _HIGHEST * full_health:
        fault = f"{state(estimates.argmax())}, far above full health ({full_health:g})"
    elif estimates.min() < _LOWEST * full_health:
        fault = f"{state(estimates.argmin())}, where full health is {full_health:g}"
    else:
        return
    raise DataError(f"This cannot be a value set of {instrument.name}: it puts {fault}. {advice}")


def values_from_coefficients(
    coefficients: Any, instrument: Instrument, *, link: str, bounds: Any, incremental: bool
) -> tuple[StateValues, str]:
    """The values, and a sentence on how the figures were read."""
    check_choice("link", link, "identity", "logit")
    check_choice("incremental", incremental, True, False)
    bounds, given = _check_bounds(bounds), _by_term(coefficients, instrument)
    spec = Specification("linear", state_terms=[term for term in instrument.terms if term in given.index])
    model = StateModel(instrument, spec, np.empty(0, dtype=np.int64), None)
    levels = [term for term in model.coding.names if term not in instrument.terms]
    _check_terms(given, levels if link == "identity" else ["Intercept", *levels], instrument)
    terms: Floats = given[list(model.coding.names)].to_numpy()
    if incremental:
        terms = model.coding.accumulation() @ terms
    full_health = full_health_on(bounds)
    if link == "logit":
        start, read = given["Intercept"], "From given coefficients, with the logit link."
    else:
        losses = bool(model.coding.matrix(np.array([instrument.levels]))[0] @ terms > 0)
        start = _start(given, losses=losses, full_health=full_health)
        terms = -terms if losses else terms
        how = "decrements, subtracted from" if losses else "coefficients, added to"
        read = f"From given {how} {start:.6g}."
    family = Normal(bounds) if link == "identity" else Beta(bounds)
    values = ModelValues.of_terms(model, np.r_[start, terms][None], family=family, full_health=full_health)
    _check_possible(values, "Check the signs, and give bounds= if the scale is not 0 to 1.")
    if link == "identity":
        _warn_of_mixed_signs(model, terms, start=start, full_health=full_health)
    return values, read


def values_from_table(table: Any, instrument: Instrument, *, value: str | None, bounds: Any) -> StateValues:
    full_health = full_health_on(_check_bounds(bounds))
    frame = _as_frame(table, value)
    if value is None:
        named = [name for name in ("value", "tariff", "utility") if matching_columns(frame.columns, name)]
        value = named[0] if len(named) == 1 else "value"
    cells = frame[find_column(frame.columns, value, "the states' values, which value= names")]
    levels = instrument.parse(state_cells(frame))
    positions, labels, figures = instrument.index(levels), instrument.labels(levels), numbers(cells)[0]
    estimates = np.full(instrument.n_states, np.nan)
    estimates[0] = full_health
    estimates[positions] = figures
    absent = np.setdiff1d(np.arange(1, instrument.n_states), positions)
    faults = {
        "Without a number": labels[~np.isfinite(figures)],
        "Given twice, with different values": labels[
            np.isfinite(figures) & (estimates[positions] != figures)
        ],
        "Missing": instrument.labels(instrument.levels_at(absent)),
    }
    if found := [f"{fault}: {listing(states)}." for fault, states in faults.items() if len(states)]:
        raise DataError(f"The table must value every state of {instrument.name} once. {' '.join(found)}")
    advice = "Give values, not losses, and give bounds= if the scale is not 0 to 1."
    if not np.isclose(estimates[0], full_health):
        raise DataError(f"The table puts full health at {estimates[0]:g}, not {full_health:g}. {advice}")
    departures = np.zeros((len(estimates), 1), np.float32)
    values = TabulatedValues(instrument, estimates, departures, full_health=full_health)
    _check_possible(values, advice)
    return values


def _as_frame(table: Any, value: str | None) -> pd.DataFrame:
    if isinstance(table, Mapping | pd.Series):
        series = pd.Series(table)
        return pd.DataFrame({"state": series.index, value or "value": series.to_numpy()})
    from hrqlbayes.data.files import FileOptions, load

    return load(table, ["state", value or "value"], FileOptions()).cells

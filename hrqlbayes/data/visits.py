"""The order and the times of visits, from numbers, words or dates."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.data.cells import listing
from hrqlbayes.errors import DataError

DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}
_SPELLINGS = {
    "days": "d day days",
    "weeks": "w wk wks week weeks",
    "months": "m mo mos mon mth mths month months",
    "years": "y yr yrs year years",
}
_UNITS = {spelling: unit for unit, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_BASELINE = {"baseline", "base line", "bl", "base", "randomisation", "randomization"}
_CARDINALS = "zero one two three four five six seven eight nine ten eleven twelve"
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth"
_NUMBERS = {word: str(i) for words in (_CARDINALS, _ORDINALS) for i, word in enumerate(words.split())}
#: Words whose order is beyond doubt, though their times are unknown.
_STAGES = (
    "screening",
    "|".join(sorted(_BASELINE)) + "|before|admission|pre ?(test|treatment|intervention|op)?",
    "mid ?(test|treatment)?|during",
    "after|discharge|end of treatment|post ?(test|treatment|intervention|op)?",
    "follow ?up|fu",
)
_DATE = r"\d{1,4}[-/. ]\w{1,9}[-/., ]+\d{1,4}([ T].*)?|\d{1,2}[A-Za-z]{3}\d{4}|[A-Za-z]{3,9} \d{1,2},? \d{4}"
_DATE_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"),
    *("%d %b %Y", "%d %B %Y", "%d %b %y", "%d%b%Y", "%b %d %Y", "%B %d %Y"),
)


def normal_unit(time_unit: str | None) -> str | None:
    """ "days", "weeks", "months" or "years", from any of their spellings."""
    if time_unit is None:
        return None
    if (unit := _UNITS.get(str(time_unit).strip().lower())) is None:
        raise DataError(f"time_unit={time_unit!r} is unknown. Choose from {listing(DAYS)}.")
    return unit


def evident_baseline(visits: Sequence[Any], times: Sequence[float] | None) -> Any:
    """The visit that is named as the baseline or, without one, the visit at time 0; otherwise None."""
    named = [v for v in visits if isinstance(v, str) and re.fullmatch(_STAGES[1], " ".join(_words(v)))]
    at_zero = [visit for visit, time in zip(visits, times or (), strict=False) if time == 0]
    if len(named) == 1:
        return named[0]
    return next((visit for visit in at_zero if "screen" not in str(visit).casefold()), None)


def looks_like_dates(cells: pd.Series) -> bool:
    """Whether most cells of a column have the form of a date."""
    return cells.dtype == "str" and cells.dropna().str.fullmatch(_DATE).mean() > 0.5


def parse_dates(cells: pd.Series, date_format: str | None) -> pd.Series:
    """Text as calendar days, in the format that fits the most cells; NaT where it does not."""
    codes, distinct = pd.factorize(cells)
    written = pd.Series(distinct, dtype="str")
    if date_format is None:
        written = written.str.replace(r"[ T]\d{1,2}:\d\d.*$", "", regex=True).str.replace(
            "[-/., ]+", " ", regex=True
        )
    try:
        readings = [
            pd.to_datetime(written, format=form, errors="coerce").dt.normalize()
            for form in ([date_format] if date_format else _DATE_FORMATS)
        ]
    except ValueError as error:
        raise DataError(f"date_format={date_format!r} is not a format such as '%d/%m/%Y': {error}") from None
    best = max(readings, key=lambda dates: dates.count())
    for other in readings:
        # One mistyped date must not decide between day first and month first.
        if (
            other.count() >= best.count() - (best.count() > 20)
            and (differ := other.notna() & best.notna() & (other != best)).any()
        ):
            raise DataError(
                f"column {cells.name!r}: {distinct[differ.argmax()]!r} may have the day or the month first. "
                "Say which with date_format='%d/%m/%Y' or '%m/%d/%Y', written with the file's separators."
            )
    return pd.Series(best.array.take(codes, allow_fill=True), index=cells.index)


def elapsed(dates: pd.Series, origins: pd.Series, unit: str) -> Floats:
    """Time from each origin to its date. The same day of a later month is a whole number of months."""
    if unit in ("days", "weeks"):
        return np.asarray((dates - origins).dt.days / DAYS[unit], dtype=float)
    months = 12 * (dates.dt.year - origins.dt.year) + dates.dt.month - origins.dt.month
    months = months + (dates.dt.day - origins.dt.day) / DAYS["months"]
    return np.asarray(months / (12 if unit == "years" else 1), dtype=float)


def _words(label: str) -> list[str]:
    tokens = re.findall(r"(?:(?<![^\s(])-)?\d+(?:[.,]\d+)?|[^\W\d_]+", label.casefold())
    return [_NUMBERS.get(token, token.replace(",", ".")) for token in tokens]


def _dissect(label: str) -> tuple[float | None, tuple[str, ...]]:
    """A label's number, if it has exactly one, and its other words."""
    words = _words(label)
    found = [word for word in words if word[-1].isdecimal()]
    rest = tuple(word for word in words if word not in found and word not in ("st", "nd", "rd", "th"))
    return (float(found[0]), rest) if len(found) == 1 else (None, tuple(words))


def _times_in_words(labels: Sequence[str], unit: str | None) -> tuple[list[float], str | None] | None:
    amounts: list[tuple[float, str | None]] = []
    for label in labels:
        number, words = _dissect(label)
        named = [word for word in words if word in _UNITS]
        if " ".join(words) in _BASELINE and not number:
            amounts.append((0.0, "any"))
        elif number is not None and not words:
            amounts.append((number, None))
        elif number is not None and len(named) == 1 and not {"before", "pre", "prior"} & set(words):
            amounts.append((number, named[0]))
        else:
            return None
    spellings = {spelling for number, spelling in amounts if number}
    # W1 and W2 are as often waves as weeks, and a bare 6 beside "3 months" has no known unit.
    if (spellings == {"w"} and unit != "weeks") or (None in spellings and len(spellings) > 1):
        return None
    unit = unit or min((_UNITS[s] for s in spellings if s), key=DAYS.__getitem__, default=None)
    scale = {s: DAYS[_UNITS[s]] / DAYS[unit] for s in spellings if s and unit}
    return [round(number * scale.get(spelling or "", 1), 10) for number, spelling in amounts], unit


def _ranks_in_words(labels: Sequence[str]) -> list[tuple[int, float]] | None:
    ranks, stems = [], set()
    for label in labels:
        number, words = _dissect(label)
        stage = next((i for i, form in enumerate(_STAGES) if re.fullmatch(form, " ".join(words))), None)
        if stage is None and number is None:
            return None
        if stage is None:
            stems.add(words)
        ranks.append((len(_STAGES) if stage is None else stage, number or 0.0))
    # "visit 2" has no known place beside "discharge", and "2 days before" comes ahead of "1 day before".
    late = any(2 <= stage < len(_STAGES) for stage, _ in ranks)
    backward = any({"before", "pre", "prior"} & set(stem) for stem in stems)
    return None if len(stems) > 1 or (stems and late) or backward else ranks


def schedule(
    labels: Sequence[Any],
    given: Sequence[Any] | Mapping[Any, float] | None,
    order: Sequence[Any] | None,
    unit: str | None,
) -> tuple[list[Any], list[float] | None, str | None]:
    """The visits in order, their times if these can be known, and the unit of the times.

    Parameters
    ----------
    labels
        The distinct values of the time column.
    given
        The ``visits`` argument, with its visits written as in ``labels``.
    order
        The order that the column came with, if any.
    unit
        The declared unit.
    """
    keys: Sequence[Any] | None
    times: list[float] | None = None
    if isinstance(given, Mapping):
        times = [float(given[label]) for label in labels]
    elif not any(isinstance(label, str) for label in labels):
        times = [float(label) for label in labels]
    elif found := _times_in_words(labels, unit):
        times, unit = found
    if given is not None and not isinstance(given, Mapping):
        keys = [list(given).index(label) for label in labels]
        if times is not None and not (np.diff(np.array(times)[np.argsort(keys)]) > 0).all():
            times = None
    elif times is not None:
        keys = times
    elif order is not None and set(labels) <= set(order):
        keys = [order.index(label) for label in labels]
    else:
        keys = [0] if len(labels) == 1 else _ranks_in_words(labels)
    if keys is None:
        raise DataError(
            f"the order of the visits {listing(sorted(labels), 12)} cannot be told from their names. "
            "List them in order with visits=[...], or give their times with visits={name: time, ...}."
        )
    if (same := pd.Series(keys).duplicated(keep=False)).any():
        raise DataError(
            f"the visits {listing(pd.Series(labels)[same])} fall at the same time. "
            "Write each visit one way, or give their times with visits={name: time, ...}."
        )
    ranked = sorted(range(len(labels)), key=keys.__getitem__)
    return [labels[i] for i in ranked], None if times is None else [times[i] for i in ranked], unit

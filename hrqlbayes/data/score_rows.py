"""Checks the parts of a table of scores: the scale, the visits, repeats and deaths."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.bounds import within
from hrqlbayes.data.cells import flags, listing, matching_columns, numbers, text
from hrqlbayes.data.covariates import compact, per_person
from hrqlbayes.data.table import Table
from hrqlbayes.data.visits import elapsed, looks_like_dates, parse_dates, schedule
from hrqlbayes.errors import DataError

type Visits = Sequence[Any] | Mapping[Any, float]


@dataclass(frozen=True)
class Timing:
    """The time column as the study will hold it, and what it means."""

    cells: pd.Series
    visits: list[Any]
    times: list[float] | None
    unit: str | None
    #: For dates: each row's first date of the person, and its exact time since then.
    origins: pd.Series | None = None
    exact: Floats | None = None

    @property
    def index(self) -> np.ndarray:
        """Each row's position in ``visits``, or -1."""
        return pd.Index(self.visits).get_indexer(self.cells)


def checked_scores(table: Table, column: str, bounds: tuple[float, float], tolerated: Bools | bool) -> Floats:
    """A column of scores. A 0 in a ``tolerated`` row may lie off the scale: it stands for dead."""
    values, outside = within(table.numbers(column), bounds)
    declared = f"bounds=({bounds[0]:g}, {bounds[1]:g})"
    table.report(
        column,
        outside & ~(tolerated & (values == 0)),
        f"{{}} lies outside {declared}. Give the scale's ends as bounds=, such as (0, 100) or (-0.594, 1); "
        "or correct it; or declare a code for no answer with missing=.",
    )
    known = values[~np.isnan(values)]
    if bounds[1] >= 10 and len(known) >= 10 and known.max() <= 1 and (known % 1 != 0).any():
        table.problems.add(
            f"no score is above 1, which does not suit {declared}. Is it bounds=(0, 1)?", column
        )
    return values


def lengthen(table: Table, wide: Mapping[Any, str], time: str, score: str, scores: Sequence[Floats]) -> None:
    """Turn a table with a column for each visit into one with a row for each."""
    rest = table.frame.drop(columns=list(wide.values()))
    for argument, name in (("time", time), ("score", score)):
        if matching_columns(rest.columns, name):
            raise DataError(
                f"{table.source} already has a column {name!r}. Give another name as {argument}=."
            )
    visits = text(pd.Series(list(wide), dtype=object))
    table.frame = pd.concat(
        [rest.assign(**{time: visit, score: values}) for visit, values in zip(visits, scores, strict=True)],
        ignore_index=True,
    )
    table.rows = np.tile(table.rows, len(wide))


def _dates(table: Table, column: str, date_format: str | None) -> pd.Series:
    cells = text(table.frame[column])
    if date_format == "excel":
        if not looks_like_dates(cells):
            return pd.Series(pd.to_datetime(np.floor(table.numbers(column)), unit="D", origin="1899-12-30"))
        date_format = None
    # Dates from a DataFrame or a spreadsheet are in ISO form by now, whatever the other column's format.
    iso = cells.dropna().str.match(r"\d{4}-\d\d-\d\d").all()
    dates = parse_dates(cells, None if iso else date_format)
    table.report(
        column,
        cells.notna() & dates.isna(),
        "{} is not a date like the others. Correct it, or give date_format=.",
    )
    return dates


def timing(
    table: Table,
    column: str,
    people: pd.Series,
    unit: str | None,
    visits: Visits | None,
    date_format: str | None,
) -> Timing:
    """Work out the visits from numbers, words or dates."""
    if visits is not None and (isinstance(visits, str) or not np.iterable(visits) or not len(visits)):
        raise DataError(f"visits= lists the visits in order, or maps each to its time; got {visits!r}.")
    planned = list(visits.values() if isinstance(visits, Mapping) else () if visits is None else visits)
    times = numbers(pd.Series(planned, dtype=object))[0]
    cells, origins, exact = table.labelled(column), None, None
    named = isinstance(visits, Mapping) or not np.isfinite(times).all()
    if isinstance(visits, Mapping) and not np.isfinite(times).all():
        raise DataError(f"visits= must map each visit to a number; got {listing(planned)}.")
    if not named and (date_format is not None or looks_like_dates(cells)):
        dates, unit = _dates(table, column, date_format), unit or "days"
        origins = dates.groupby(people).transform("min")
        exact = elapsed(dates, origins, unit)
        nearest = exact
        if visits is not None:
            times = np.sort(times)
            nearest = np.where(
                np.isnan(exact), np.nan, times[np.searchsorted((times[1:] + times[:-1]) / 2, exact)]
            )
        cells, visits = pd.Series(nearest), None
    elif (
        column in table.labels and (cells.dtype == "str") and _keep_codes(table, column, cells, visits, unit)
    ):
        cells = table.frame[column]
    values, words = numbers(cells)
    table.report(column, np.isinf(values), "{} is not a time.")
    # As days since 1900, these are the years 1954 to 2064.
    if visits is None and 20_000 < pd.Series(values).min() <= pd.Series(values).max() < 60_000:
        raise DataError(
            f"column {column!r} seems to hold a spreadsheet's day numbers. Give date_format='excel', "
            "or count time from the first visit."
        )
    if not words.any():
        cells = pd.Series(np.where(np.isinf(values), np.nan, values))
    labels = compact(cells.dropna().drop_duplicates()).tolist()
    given = None if visits is None else _as_labels(table, column, cells, visits)
    try:
        return Timing(cells, *schedule(labels, given, table.orders.get(column), unit), origins, exact)
    except DataError as error:
        # Among numbers, the words are the likely mistake.
        suspects = words if words.sum() < (~np.isnan(values)).sum() else None
        table.problems.add(str(error), column, None if suspects is None else table.rows[suspects])
        return Timing(cells, labels, None, unit)


def _keep_codes(
    table: Table, column: str, labelled: pd.Series, visits: Visits | None, unit: str | None
) -> bool:
    """Whether labelled codes are themselves the times, as 3 is under "3 months", or ``visits`` lists them."""
    codes = table.frame[column]
    if visits is not None:
        return set(codes.dropna()) <= set(visits)
    order = table.orders.get(column)
    return order is not None and schedule(order, order, None, unit)[1] == sorted(codes.dropna().unique())


def _as_labels(table: Table, column: str, cells: pd.Series, visits: Visits) -> Visits | None:
    """The ``visits`` argument with each visit written as in the column."""
    keys = text(pd.Series(list(visits), dtype=object))
    spelling = (
        {label.casefold(): label for label in cells.dropna().unique()} if cells.dtype == "str" else None
    )
    labels = (
        numbers(keys)[0].tolist() if spelling is None else [spelling.get(str(k).casefold(), k) for k in keys]
    )
    unknown = cells.notna() & ~cells.isin(labels)
    table.report(column, unknown, "{} is not among visits=. Add it there, or correct it.")
    if unknown.any():
        table.problems.check()
    return dict(zip(labels, visits.values(), strict=True)) if isinstance(visits, Mapping) else labels


def repeated_rows(table: Table, subject: str, people: pd.Series, when: Timing, repeats: str) -> Bools:
    """The rows to drop because they repeat a person and visit; by default these are faults."""
    index = when.index
    keys = pd.DataFrame({"person": people, "visit": index})[people.notna().to_numpy() & (index >= 0)]
    found = np.zeros(len(people), dtype=bool)
    if repeats != "error":
        found[keys.index] = keys.duplicated(keep="first" if repeats == "first" else "last")
        return found
    groups = keys[keys.duplicated(keep=False)].groupby(["person", "visit"], sort=False)
    advice = "Remove the repeats, or say which row to keep with repeats='first' or repeats='last'."
    for i, ((person, visit), group) in enumerate(groups):
        if i == 8:
            rest = groups.ngroup()
            table.problems.add(
                f"{groups.ngroups - 8:,} more are repeated.", subject, table.rows[rest.index[rest >= 8]]
            )
            break
        at = f" at visit {when.visits[visit]!r}" if len(when.visits) > 1 else ""
        table.problems.add(
            f"{person!r} is repeated{at}. {advice * (i == 0)}".strip(), subject, table.rows[group.index]
        )
    return found


def deaths(
    table: Table,
    column: str,
    people: pd.Series,
    when: Timing,
    scores: Floats,
    utility: bool,
    coding: str | None,
    date_format: str | None,
) -> tuple[pd.Series, Bools]:
    """For each row, the person's time of death (NaN if none), and whether they were dead at the visit."""
    if when.times is None:
        raise DataError("death= needs the times of the visits. Give them with visits={name: time, ...}.")
    now = np.append(when.times, np.nan)[when.index] if when.exact is None else when.exact
    cells = table.frame[column]
    status = text(cells).str.casefold().replace({"dead": "yes", "died": "yes", "alive": "no"})
    yes, neither = flags(status)
    if coding is None and not neither.any() and cells.notna().any():
        if not numbers(cells)[1].any() and (yes == cells.notna()).all():
            raise DataError(
                f"column {column!r} holds only 1 and blanks, which may be a time or mean dead at this "
                "visit. Say which with death_coding='time' or death_coding='flag'."
            )
        coding = "flag"
    if coding == "flag":
        table.report(column, neither, "{} is not yes/no, true/false, dead/alive or 1/0.")
        died = pd.Series(np.where(yes, now, np.nan)).groupby(people).transform("min")
        table.report(
            column, (now > died) & ~yes & cells.notna(), "alive after a visit at which the person was dead."
        )
    else:
        if looks_like_dates(cells) or date_format == "excel":
            if when.origins is None:
                raise DataError(
                    f"column {column!r} holds dates, but the visits do not. Give deaths in the unit of time."
                )
            times = elapsed(_dates(table, column, date_format), when.origins, str(when.unit))
        else:
            times = table.numbers(column)
        table.report(column, times < when.times[0], "{} is before the first visit. Leave the living blank.")
        died = per_person(pd.Series(times, name=column), people, table.rows, table.problems)
    scored = ~np.isnan(scores) & ~(utility & (scores == 0))
    after = (now >= died if coding == "flag" else now > died).to_numpy()
    table.problems.add(
        "a score after death. Correct the score or the death. The column holds the time of death, blank for "
        "the living, or says whether the person was dead at that visit. A 0 after death needs utility=True.",
        column,
        table.rows[after & scored],
    )
    return died.astype(float), (now >= died).to_numpy() & ~scored

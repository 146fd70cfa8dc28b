"""Each person's time of death, from times, dates or a flag at each visit."""

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.cells import flags, numbers, text
from hrqlbayes.data.covariates import per_person
from hrqlbayes.data.dates import elapsed, holds_dates, read_dates
from hrqlbayes.data.table import Table
from hrqlbayes.data.timing import Timing
from hrqlbayes.data.visits import DAYS
from hrqlbayes.errors import DataError

_STATUS = dict.fromkeys(("dead", "died", "death", "deceased"), "yes")
_STATUS |= dict.fromkeys(("alive", "living", "still alive", "survived", "censored", "not dead"), "no")
#: A death more than this many years after the last visit is a mistake. Without a unit, a study lasts a year.
MAX_YEARS_LATER = 20
#: From this many people on, it is doubted that all of them died.
_MIN_PEOPLE = 20
#: Late deaths are doubted if their lack of last scores has less than this probability.
_CHANCE = 1e-5


def _status(table: Table, column: str) -> pd.Series:
    """The column as text, with labels for its codes, and with yes and no for dead and alive."""
    cells = table.frame[column]
    labels = text(cells.map(table.labels.get(column, {})))
    return labels.fillna(text(cells)).str.casefold().replace(_STATUS)


def flagged_dead(table: Table, column: str) -> Bools:
    """The rows that may say that the person was dead at that visit."""
    yes, neither = flags(_status(table, column))
    return yes & ~neither.any()


def deaths(
    table: Table,
    column: str,
    people: pd.Series,
    when: Timing,
    *,
    scored: Bools,
    coding: str | None,
    date_format: str | None,
) -> tuple[pd.Series, Bools]:
    """For each row, the person's time of death (NaN if none), and whether they were dead at the visit."""
    if when.times is None:
        raise DataError("death= needs the times of the visits. Give them with visits={name: time, ...}.")
    now = when.planned if when.exact is None else when.exact
    values = numbers(table.frame[column])[0]
    within_study = (values >= min(when.times[0], 0)) & (values <= max(when.times[-1], 1))
    table.apply_missing_list(column, possible=within_study)
    status = _status(table, column)
    yes, neither = flags(status)
    if coding is None and not neither.any() and status.notna().any():
        if (status.dropna() == "1").all():
            raise DataError(
                f"column {column!r} holds only 1 and blanks, which may be a time or mean dead at this "
                "visit. Say which with death_coding='time' or death_coding='flag'."
            )
        coding = "flag"
    if coding == "flag":
        table.report(column, neither, "{} is not yes/no, true/false, dead/alive or 1/0.")
        table.report(column, yes & np.isnan(now), "a death without a visit. Fill in the visit.")
        died = pd.Series(np.where(yes, now, np.nan)).groupby(people).transform("min")
        table.report(
            column, (now > died) & ~yes & status.notna(), "alive after a visit at which the person was dead."
        )
        after = (now >= died).to_numpy()
    else:
        table.frame[column] = table.frame[column].mask(status == "no")
        times = pd.Series(_times(table, column, status, when, date_format), name=column)
        died = per_person(times, people, table.rows, table.problems)
        after = (now > died).to_numpy()
        if coding is None:
            _check_are_deaths(
                table, column, people, died, scored & (when.index == len(when.visits) - 1), when
            )
    table.problems.add(
        "a score after death. Correct the score or the death. The column holds the time of death, blank for "
        "the living, or says whether the person was dead at that visit. A 0 after death needs utility=True.",
        column,
        table.rows[after & scored],
    )
    return died.astype(float), (now >= died).to_numpy() & ~scored


def _check_are_deaths(
    table: Table, column: str, people: pd.Series, died: pd.Series, finished: Bools, when: Timing
) -> None:
    """Ask about a column that also gives the living a time, or that is in another unit than the visits."""
    assert when.times is not None
    own = pd.DataFrame({"died": died, "finished": finished}).groupby(people).max()
    later, living = own["finished"][own["died"] > when.times[-1]], own["finished"][own["died"].isna()]
    finishing = living.sum() / (len(living) + 2)  # Never quite 1, so that one late death proves nothing.
    confirm = "If they are right, give death_coding='time'."
    if living.empty and len(own) >= _MIN_PEOPLE:
        table.problems.add(
            "everyone has a time of death, as if the living had a code or their time of follow-up. Leave "
            f"the living blank, or declare their code with missing=. {confirm}",
            column,
        )
    elif not later.any() and (1 - finishing) ** len(later) < _CHANCE:
        table.problems.add(
            f"{len(later):,} people die after the last visit, yet none of them has a score there, as if the "
            f"deaths were in another unit. Give them as dates or in the visits' unit. {confirm}",
            column,
        )


def _times(table: Table, column: str, status: pd.Series, when: Timing, date_format: str | None) -> Floats:
    assert when.times is not None
    cells = table.frame[column]
    if column in table.labels:
        table.report(
            column,
            cells.notna() & numbers(status)[1] & ~numbers(cells)[1],
            "the code {} has a label, so it is no time. Label the codes Alive and Dead, or give times.",
        )
    dated = when.origins is not None and when.origins.dtype.kind == "M"
    if holds_dates(cells, date_format):
        if when.origins is None or not dated or when.unit is None:
            raise DataError(
                f"column {column!r} holds dates, but the visits do not. Give each person's date of time 0 "
                "as start=, with time_unit=; or give deaths in the unit of time."
            )
        times = elapsed(read_dates(table, column, date_format), when.origins, when.unit)
    elif when.origins is None or dated:
        times = table.numbers(column)
    else:
        times = table.numbers(column) - when.origins.to_numpy()
    if when.origins is not None:
        table.report(
            column, cells.notna() & when.origins.isna(), "{} is the death of someone without a time 0."
        )
    first, last = min(when.times[0], 0), when.times[-1]
    year = max(last - first, 1) if when.unit is None else DAYS["years"] / DAYS[when.unit]
    table.report(column, times < first, "{} is before the first visit. Leave the living blank.")
    table.report(
        column,
        times > last + MAX_YEARS_LATER * year,
        "{} is a death long after the study. Give deaths as dates or in the visits' unit, and leave the "
        "living blank or declare their code with missing=.",
    )
    return times

"""`read_valuations` and `read_scores`: from a file or a DataFrame to a checked study."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.data import costs, score_rows, valuation_rows
from hrqlbayes.data.baseline import add_baseline_rows, declared_baseline, with_baseline_visit
from hrqlbayes.data.bounds import checked_bounds
from hrqlbayes.data.cells import listing, matching_columns
from hrqlbayes.data.covariates import check_spellings, compact, per_person
from hrqlbayes.data.files import FileOptions, Source, load
from hrqlbayes.data.instruments import Instrument, get_instrument
from hrqlbayes.data.schemas import CHOICES, SCORES, VALUATIONS
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.study import canonical_order, log_of_dropped
from hrqlbayes.data.table import Missing, Table, Where
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.data.visits import normal_unit
from hrqlbayes.data.weights import person_weights
from hrqlbayes.errors import DataError


def _check_choice(argument: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in list(choices):
        raise DataError(f"{argument}={value!r} is unknown. Choose from {listing(choices)}.")


def _needed(pairs: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """The argument that asks for each column."""
    needed: dict[str, str] = {}
    for argument, column in pairs:
        if not isinstance(column, str):
            raise DataError(f"{argument}= takes the name of a column; got {column!r}.")
        if column in needed:
            raise DataError(f"{argument}= and {needed[column]}= both name the column {column!r}.")
        needed[column] = argument
    return needed


def read_valuations(
    source: Source,
    *,
    instrument: str | Instrument,
    respondent: str = "respondent",
    state: str | Mapping[str, str] = "state",
    value: str = "value",
    bounds: tuple[float, float] = (0, 1),
    coding: str = "utility",
    choices: Source | None = None,
    weights: str | None = None,
    where: Where | None = None,
    reference: Mapping[str, Any] | None = None,
    missing: Missing = (),
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Valuations:
    """Read and check a valuation study, with one row for each state that a respondent valued.

    Parameters
    ----------
    source
        A DataFrame, or the path of a CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file.
    instrument
        A built-in instrument's name, such as "SF-6D" or "EQ-5D-5L", or an `Instrument`.
    respondent, value
        Their columns. Case and spacing may differ from the file's.
    state
        The column of states, or a mapping from each dimension to its column. Columns named after the
        dimensions are used if there is no column "state".
    bounds
        The lowest and highest possible utility, whatever the ``coding``.
    coding
        "utility", "disutility" (1 − utility) or "eqvt" (the response from 0 to 20).
    choices
        Paired choices: a source with ``respondent``, ``state_a``, ``state_b`` and ``choice`` (A or B).
    reference
        The reference level by column; otherwise the first in sorted order. It makes a column a factor.
    missing
        Codes for no answer, such as ``[999]``, in all columns but ids; or a mapping from column to codes.
    sep, decimal, encoding, header, sheet
        Needed only where a file is ambiguous. ``header`` is the header's row number, counting from 1.

    Raises
    ------
    DataError
        With all the problems found, and their rows.
    """
    instrument, bounds = get_instrument(instrument), checked_bounds(bounds)
    _check_choice("coding", coding, valuation_rows.CODINGS)
    _needed([("respondent", respondent), ("value", value)])
    states = valuation_rows.state_columns(state, instrument)
    columns = VALUATIONS.columns(respondent=respondent, value=value, state=None)
    if weights is not None:
        columns["weights"] = weights
    grid = load(source, [*columns.values(), *states], FileOptions(sep, encoding, header, sheet))
    headers = grid.cells.columns
    by_dimension = all(matching_columns(headers, code) for code in instrument.dimensions)
    if state == "state" and by_dimension and not matching_columns(headers, state):
        states = list(instrument.dimensions)
    needed = _needed([*columns.items(), *(("state", column) for column in states)])
    table = Table(
        grid, needed, ids=[respondent], states=states, missing=missing, decimal=decimal, where=where
    )
    tables = valuation_rows.value_tables(table, columns, states, instrument, coding, bounds)
    references = table.reference(reference, tables["rows"])
    if weights is not None:
        tables["weights"] = person_weights(table, weights, table.identifiers(respondent))
    if choices is not None:
        with table.problems.collect():
            general = () if isinstance(missing, Mapping) else missing
            pairs, person = _choices_table(choices, respondent, general, FileOptions(encoding=encoding))
            valuers = tables["rows"]["respondent"]
            tables["choices"], dropped = valuation_rows.choice_tables(pairs, person, instrument, valuers)
            tables["dropped"] = pd.concat([tables["dropped"], dropped], ignore_index=True)
            if weights is not None:
                others = ~pairs.identifiers(person).isin(tables["weights"]["person"])
                if others.any():
                    column = pairs.find(weights, "set by weights=, for those who only made choices")
                    theirs = person_weights(pairs, column, pairs.identifiers(person).where(others))
                    tables["weights"] = pd.concat([tables["weights"], theirs], ignore_index=True)
            pairs.problems.source = f"choices= ({pairs.source})"
            pairs.problems.check()
    table.problems.check()
    meta = {
        "source": table.source,
        "person": "respondent",
        "outcome": "value",
        "state": "state",
        "bounds": list(bounds),
        "reference": references,
        "orders": {name: order for name, order in table.orders.items() if name not in needed},
        "instrument": instrument.to_dict(),
        "notes": table.notes,
    }
    if weights is not None:
        meta["weights"] = weights
    return Valuations(meta, tables)


def _choices_table(
    source: Source, respondent: str, missing: Missing, options: FileOptions
) -> tuple[Table, str]:
    """The table, and its column of ids: named as among the values, or "respondent"."""
    grid = load(source, list(CHOICES.columns(respondent=None).values()), options)
    person = respondent if matching_columns(grid.cells.columns, respondent) else "respondent"
    needed = dict.fromkeys(CHOICES.columns(respondent=person).values(), "choices")
    return Table(grid, needed, ids=[person], states=["state_a", "state_b", "choice"], missing=missing), person


def read_scores(
    source: Source,
    *,
    subject: str = "subject",
    time: str | None = "time",
    score: str = "score",
    bounds: tuple[float, float] = (0, 1),
    time_unit: str | None = None,
    utility: bool = False,
    death: str | None = None,
    cluster: str | None = None,
    arm: str | None = None,
    baseline: Any = None,
    baseline_score: str | None = None,
    cost: str | None = None,
    cost_coding: str | None = None,
    weights: str | None = None,
    where: Where | None = None,
    reference: Mapping[str, Any] | None = None,
    missing: Missing = (),
    visits: score_rows.Visits | None = None,
    wide: Mapping[Any, str] | None = None,
    repeats: str = "error",
    date_format: str | None = None,
    death_coding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    sheet: str | int | None = None,
) -> Scores:
    """Read and check the scores of a trial or cohort, with one row for each person and visit.

    Parameters
    ----------
    source
        A DataFrame, or the path of a CSV, TSV, Excel, SPSS, Stata, SAS or Parquet file.
    subject, score
        Their columns. Case and spacing may differ from the file's.
    time
        The column of visits: numbers, names such as "baseline" and "month 3", or dates, which become the
        time since the person's first date. None for cross-sectional data.
    bounds
        The ends of the scale, not the range of the sample.
    time_unit
        "days", "weeks", "months" or "years". QALYs need it.
    utility
        Whether the scores are utilities (dead is 0, full health 1). QALYs need it.
    death
        A column with each person's time or date of death, blank if not known to have died; or one that
        says in each row whether the person was dead at that visit.
    cluster, arm
        The columns of the cluster and of the randomised allocation. ``arm`` needs an entry in ``reference``.
    reference
        The reference level by column; otherwise the first in sorted order. It makes a column a factor.
    missing
        Codes for no answer, such as ``[999]``, in all columns but ids; or a mapping from column to codes.
    visits
        The visits in order, or a mapping from each to its time. For dates, the planned times: each date
        goes to the nearest.
    wide
        For a table with one row a person: a mapping from each visit to the column of its scores. ``time``
        and ``score`` then name the two new columns.
    repeats
        What a repeated person and visit is: an "error", or a row to drop, keeping the "first" or "last".
    date_format, death_coding
        Needed only where ambiguous: a format such as "%d/%m/%Y", or "excel" for day numbers;
        and "time" or "flag".
    sep, decimal, encoding, header, sheet
        Needed only where a file is ambiguous. ``header`` is the header's row number, counting from 1.

    Raises
    ------
    DataError
        With all the problems found, and their rows.
    """
    bounds, unit = checked_bounds(bounds), normal_unit(time_unit)
    _check_choice("repeats", repeats, ("error", "first", "last"))
    _check_choice("death_coding", death_coding, (None, "time", "flag"))
    _check_choice("utility", utility, (True, False))
    if pd.api.types.is_list_like(score):
        raise DataError("score= takes one column. For a column a visit, give wide={0: 'qol_0', 3: 'qol_3'}.")
    _needed([("subject", subject), ("score", score)])
    if utility and bounds[1] > 1:
        raise DataError(
            f"utility=True does not suit bounds={bounds}: a utility is at most 1, "
            "and a rescaled score is not one."
        )
    if wide is not None and not (isinstance(wide, Mapping) and wide and time):
        raise DataError(
            "wide= maps each visit to its column, as in {0: 'qol_0', 3: 'qol_3'}, and needs a name as time=."
        )
    columns = SCORES.columns(subject=subject, time=time, score=score, arm=arm, cluster=cluster, death=death)
    _check_choice("cost_coding", cost_coding, (None, "visit", "total"))
    optional = {"baseline_score": baseline_score, "cost": cost, "weights": weights}
    optional = {role: column for role, column in optional.items() if column is not None}
    columns |= {role: str(column) for role, column in optional.items()}
    if time is None and (baseline_score is not None or baseline not in (None, False)):
        raise DataError("A baseline needs visits. Give time=, or wide={0: 'before', 6: 'after'}.")
    if baseline_score is not None and baseline is False:
        raise DataError("baseline_score= gives a baseline, and baseline=False says that there is none.")
    asked = [(a, c) for a, c in columns.items() if not (wide and a in ("time", "score"))]
    needed = _needed([*asked, *(("wide", column) for column in (wide or {}).values())])
    grid = load(source, list(needed), FileOptions(sep, encoding, header, sheet))
    if time and not wide and not any(matching_columns(grid.cells.columns, name) for name in (time, score)):
        advice = f"For a column a visit, give wide={{0: 'qol_0', 3: 'qol_3'}}. {grid.advice}"
        grid = replace(grid, advice=advice.strip())
    ids = [subject, *([cluster] if cluster else [])]
    table = Table(grid, needed, ids=ids, missing=missing, decimal=decimal, where=where)

    zero_is_dead = utility and death is not None
    parts = [score_rows.checked_scores(table, c, bounds, zero_is_dead) for c in (wide or {0: score}).values()]
    if wide:
        score_rows.lengthen(table, wide, str(time), score, parts)
        table.orders[str(time)] = [str(visit) for visit in wide]
    scores, people = np.concatenate(parts), table.identifiers(subject)
    when = score_rows.Timing(pd.Series(np.zeros(len(people))), [0], [0.0], unit)
    if time is not None:
        try:
            when = score_rows.timing(table, time, people, unit, visits, date_format)
        except DataError as error:
            table.problems.add(str(error))
            table.problems.check()
        table.report(
            time, table.frame[time].isna() & ~np.isnan(scores), "the visit is blank. Fill it in on every row."
        )
    table.report(subject, people.isna() & ~np.isnan(scores), "the id is blank. Fill it in on every row.")
    placed = people.notna().to_numpy() & (when.index >= 0)
    repeated = score_rows.repeated_rows(table, subject, people, when, repeats)

    frame = pd.DataFrame({subject: people, **table.others([subject])})
    dead = np.zeros(len(frame), dtype=bool)
    if death is not None and when.visits:
        with table.problems.collect():
            frame[death], dead = score_rows.deaths(
                table, death, people, when, scores, utility, death_coding, date_format
            )
        table.report(
            score,
            (scores == 0) & ~dead & (bounds[0] > 0),
            "{} lies outside bounds=, and the person is alive.",
        )
    frame[score] = np.where(dead, np.nan, scores)
    if time is not None:
        frame[time] = when.cells
    for column in filter(None, (arm, cluster)):
        frame[column] = _allocation(
            table, table.identifiers(column) if column != arm else frame[column], people, placed
        )
    declared: dict[str, Any] = dict(optional)
    if cost is not None:
        frame[cost] = costs.checked_costs(table, cost)
        counted = frame[cost].where(placed & ~repeated)
        total = cost_coding == "total" if cost_coding else costs.is_total(table, counted, people, when.index)
        declared["cost_is_total"] = total
        if total:
            frame[cost] = costs.totals(table, frame[cost], people)
        elif death is not None and when.times is not None and not table.problems.found:
            times = pd.Series(np.append(when.times, np.nan)[when.index])
            costs.check_none_after_death(table, frame[cost], people, times, frame[death])
    if baseline_score is not None:
        given = pd.Series(
            score_rows.checked_scores(table, baseline_score, bounds, False), name=baseline_score
        )
        frame[baseline_score] = per_person(given, people, table.rows, table.problems)
    extra = {} if weights is None else {"weights": person_weights(table, weights, people)}
    if frame[score].isna().all() and not table.problems.found:
        table.problems.add("there is no score.", score)

    rows, numbers = frame[placed & ~repeated].reset_index(drop=True), table.rows[placed & ~repeated]
    if baseline is not None:
        with table.problems.collect():
            declared["baseline"] = declared_baseline(baseline, when, table.labels.get(str(time), {}))
    if baseline_score is not None and not table.problems.found:
        if baseline is None:
            when, declared["baseline"] = with_baseline_visit(when, baseline_score)
        by_visit = [cost] if cost is not None and not declared["cost_is_total"] else []
        rows, numbers = add_baseline_rows(
            table, rows, numbers, columns=columns, label=declared["baseline"], not_copied=by_visit
        )
    visit = 0 if time is None else pd.Index(when.visits).get_indexer(rows[time])
    order = canonical_order(pd.DataFrame({"person": rows[subject], "visit": visit}), ["person", "visit"])
    rows = rows.iloc[order].reset_index(drop=True)
    for column in filter(None, (time, arm)):
        if rows[column].dtype.kind == "f":
            rows[column] = compact(rows[column])
    references = table.reference(reference, rows)
    if arm is not None and not matching_columns(reference or {}, arm):
        levels = listing(sorted(rows[arm].dropna().unique()))
        table.problems.add(f"arm= needs its control: give reference={{{arm!r}: ...}} with one of {levels}.")
    table.problems.check()

    orders = {
        name: order
        for name, order in table.orders.items()
        if name not in (subject, time, score, death, cluster)
    }
    if time is not None and rows[time].dtype == "str":
        orders[time] = when.visits
    meta = {
        "source": table.source,
        "person": subject,
        "outcome": score,
        "bounds": list(bounds),
        "reference": references,
        "orders": orders,
        **{role: columns.get(role) for role in ("time", "arm", "cluster", "death")},
        "time_unit": when.unit,
        "utility": bool(utility),
        "visits": when.visits,
        "visit_times": when.times,
        "notes": table.notes,
        **declared,
    }
    reasons = np.select([repeated, dead, np.isnan(scores)], ["repeated visit", "dead", "missing score"], "")
    dropped = log_of_dropped(table.rows, people, reasons)
    source_rows = pd.DataFrame({"row": numbers[order]})
    return Scores(meta, {"rows": rows, "source_rows": source_rows, "dropped": dropped, **extra})


def _allocation(table: Table, cells: pd.Series, people: pd.Series, placed: np.ndarray) -> pd.Series:
    """An arm or a cluster: one for each person, on all of their rows."""
    if cells.dtype == "str":
        check_spellings(cells, table.rows, table.problems)
    filled = per_person(cells, people, table.rows, table.problems)
    table.report(
        str(cells.name), filled.isna() & placed, "it is blank in all of a person's rows. Fill it in."
    )
    return filled

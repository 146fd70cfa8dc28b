"""Checks a column of costs, and tells costs by visit from one total a person."""

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.data.covariates import per_person
from hrqlbayes.data.table import Table
from hrqlbayes.data.timing import Timing

_ASK = "Give cost_coding='visit' for the cost since the visit before, or cost_coding='total'."


def checked_costs(table: Table, column: str) -> Floats:
    """A column of costs."""
    costs = table.numbers(column)
    table.report(
        column, costs < 0, "{} is a negative cost. Correct it, or declare a code for no answer with missing=."
    )
    return costs


def by_visit_or_total(
    table: Table,
    costs: pd.Series,
    people: pd.Series,
    when: Timing,
    died: pd.Series,
    *,
    kept: Bools,
    coding: str | None,
) -> tuple[pd.Series, bool]:
    """The costs, with a person's total in all of their rows; and whether they are totals."""
    if coding == "total" or (coding is None and _is_total(table, costs.where(kept), people, when.index)):
        return per_person(costs, people, table.rows, table.problems), True
    if died.notna().any():
        _check_none_after_death(table, costs, people, pd.Series(when.planned), died)
    return costs, False


def _is_total(table: Table, costs: pd.Series, people: pd.Series, visit: Ints) -> bool:
    """Whether the costs are one total a person. A column that could be read both ways is a fault."""
    order = np.argsort(visit, kind="stable")
    given = costs.iloc[order].dropna()
    own = given.groupby(people)
    several = (own.size() > 1) & (own.max() > 0)
    constant = (own.min() == own.max())[several]
    doubt = ""
    if constant.all():
        if several.any() and given.nunique() <= 3 < len(several):
            doubt = "each person has the same cost at every visit, and few amounts occur"
    elif constant.mean() > 0.9:
        doubt = f"most people have one cost in all their rows, but {constant.idxmin()!r} has several"
    elif (steps := own.diff().dropna()).min() >= 0 and ((own.size() > 2) & several).sum() >= 20:
        doubt = f"nobody's cost ever falls in {len(steps):,} steps, as in a running total (subtract to mend)"
    if doubt:
        table.problems.add(f"{doubt}. {_ASK}", str(costs.name))
    return bool(constant.all())


def _check_none_after_death(
    table: Table, costs: pd.Series, people: pd.Series, times: pd.Series, died: pd.Series
) -> None:
    """Report costs of intervals that begin after death. The interval in which a person died may have one."""
    planned = np.unique(times.dropna())
    if len(planned) <= 2 * people.value_counts().max():
        began = times.map(pd.Series(planned[:-1], index=planned[1:]))
    else:  # Everyone has their own times.
        began = times.sort_values().groupby(people).shift().sort_index()
    table.report(
        str(costs.name),
        (began >= died) & (costs > 0),
        "{} is a cost after death. Correct the death, or put the cost at the first visit after it.",
    )

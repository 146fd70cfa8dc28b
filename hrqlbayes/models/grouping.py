"""Columns whose levels each have a random intercept: clusters, interviewers, sites."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes._types import Ints
from hrqlbayes.data.cells import find_column
from hrqlbayes.data.covariates import check_spellings, compact
from hrqlbayes.data.problems import Problems
from hrqlbayes.data.study import Study
from hrqlbayes.errors import ModelError, NotEstimableError

#: The names of the model's other effects and dimensions, which a group's SD and effects would clash with.
_TAKEN = (
    *("respondent", "subject", "slope", "cluster", "state", "steps", "severity", "interactions"),
    *("chain", "draw", "term", "row", "beta", "y", "sigma", "phi", "theta"),
)


class Grouping(NamedTuple):
    of_row: Ints
    """For each fitted row, its place among the `labels`."""
    labels: pd.Index


def group_columns(study: Study, names: tuple[str, ...]) -> pd.DataFrame:
    """The columns that `groups=` names, for every row of the study. Numbers are labels here."""
    table, problems, columns = study.frame, Problems(study.source), {}
    for name in names:
        found = str(find_column(table.columns, name, "named in groups="))
        if found in (study.person, study.outcome, getattr(study, "cluster", None)):
            raise ModelError(f"groups= cannot hold {found!r}: the model has its own part for that column.")
        if found in _TAKEN or "/" in found:
            raise ModelError(
                f"groups= cannot hold a column called {found!r}, since the name of its SD would not be its "
                "own or could not be stored. Rename the column or, for the health states, use state_effect=."
            )
        if table[found].dtype == "str":
            check_spellings(table[found], study.source_rows, problems)
        columns[found] = table[found]
    problems.check()
    return pd.DataFrame(columns, index=table.index)


def grouping(column: pd.Series, person: Ints | None) -> Grouping:
    """The groups of the fitted rows. `person` numbers their people, if those have random intercepts."""
    of_row, labels = pd.factorize(compact(column) if column.dtype.kind == "f" else column, sort=True)
    reason = None
    if len(labels) < 3:
        reason = f"it has {len(labels)} levels, and at least 3 are needed. Make it a covariate"
    elif len(labels) == len(column):
        reason = "each of its levels has one row. Leave it out"
    elif person is not None and len(labels) == person.max() + 1 == len(
        np.unique(person * len(labels) + of_row)
    ):
        reason = "each of its levels is one person. Leave it out"
    if reason:
        raise NotEstimableError(f"The SD for {column.name!r} in groups= is not estimable: {reason}.")
    return Grouping(of_row, pd.Index(labels))

"""Survey weights: one for each person."""

import pandas as pd

from hrqlbayes.data.covariates import per_person
from hrqlbayes.data.table import Table


def person_weights(table: Table, column: str, people: pd.Series) -> pd.DataFrame:
    """The table "weights": ``person`` and ``weight``, as given. Faults are noted in ``table.problems``."""
    given = pd.Series(table.numbers(column), name=column)
    table.report(column, given <= 0, "{} is not a positive weight. Correct it, or leave the person out.")
    filled = per_person(given, people, table.rows, table.problems)
    blank = filled.isna() & people.notna() & table.frame[column].isna()
    table.report(column, blank, "the weight is blank in all of a person's rows. Fill it in.")
    weights = pd.DataFrame({"person": people, "weight": filled}).dropna()
    return weights.drop_duplicates("person").sort_values("person", ignore_index=True)

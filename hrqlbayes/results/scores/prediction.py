"""The mean score of any rows."""

import numpy as np
import pandas as pd

from hrqlbayes._table import Estimates, with_notes
from hrqlbayes.data.cells import listing, matching_columns
from hrqlbayes.errors import ModelError
from hrqlbayes.models.inputs import cell_numbers
from hrqlbayes.models.predictor import Mean
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores import baseline
from hrqlbayes.results.scores.enrolled import enrolled_in
from hrqlbayes.results.scores.kind_of_answer import is_robust, means_of
from hrqlbayes.results.scores.levels import given_covariates
from hrqlbayes.results.scores.means import table_of_means


def predict(
    fit: BaseFit,
    new: pd.DataFrame | None = None,
    *,
    mean: Mean = "population",
    robust: bool | None = None,
    adjust_baseline: bool | None = None,
) -> Estimates:
    """The mean score with its SD and 95% interval, a row for each row given, in that order.

    Parameters
    ----------
    new : DataFrame, optional
        Covariates. One that is not given is averaged over everyone enrolled. By default the fitted rows,
        under their numbers in the file.
    mean : {"population", "median_person"}
        As for `adjusted_means`.
    robust, adjust_baseline : bool, optional
        As for `adjusted_means`.

    Returns
    -------
    Estimates

    Examples
    --------
    >>> import pandas as pd
    >>> import hrqlbayes as hb
    >>> fit = hb.beta_regression(hb.load_example("trial"), covariates="age + C(month) * arm").maximize()
    >>> fit.predict(pd.DataFrame({"month": [12], "arm": ["treatment"], "age": [70]})).shape
    (1, 4)
    """
    enrolled, robust = enrolled_in(fit), is_robust(fit, robust, mean)
    inputs = enrolled.inputs
    if new is None:
        new = inputs.frame[list(inputs.variables)].rename_axis("row")
        for name in {enrolled.study.time, enrolled.arm} - {None}:
            if not matching_columns(new.columns, name) and (name == enrolled.arm or enrolled.varies):
                new = new.assign(**{str(name): inputs.table[name].array})
    if not isinstance(new, pd.DataFrame):
        raise ModelError(
            f"predict takes a DataFrame of covariates, not a {type(new).__name__}. "
            f"This model's are {listing(enrolled.variables) or 'none'}."
        )
    cells, notes = given_covariates(enrolled, new), []
    if unused := [name for name in new.columns if not matching_columns(cells.columns, name)]:
        if enrolled.variables and not len(cells.columns):
            raise ModelError(
                f"The model contains none of the columns {listing(new.columns)}. "
                f"Its covariates are {listing(enrolled.variables, 30)}."
            )
        notes.append(f"Not in the model, so without effect: {listing(unused)}.")
    decision = baseline.for_means(enrolled, adjust_baseline, robust=robust)
    means, number = means_of(fit, decision, robust=robust, mean=mean), cell_numbers(cells)
    distinct = cells.iloc[np.unique(number, return_index=True)[1]]
    table: Estimates = with_notes(table_of_means(means, decision, distinct, new.index, number), notes)
    return table

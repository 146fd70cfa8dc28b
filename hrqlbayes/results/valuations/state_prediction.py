"""The mean value of health states, for people with any covariates."""

from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.cells import find_column, matching_columns
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.families.base import Family
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.uncertainty import COLUMNS
from hrqlbayes.results.valuations import population


def valuation_design(fit: BaseFit, method: str) -> ValuationDesign:
    if not isinstance(fit.design, ValuationDesign):
        raise ModelError(
            f"{method} is for valuation studies, from hb.read_valuations. This is a fit of scores."
        )
    return fit.design


def state_cells(states: Any) -> Any:
    """The `state` column of a table that has one; anything else as it is."""
    if isinstance(states, pd.DataFrame) and matching_columns(states.columns, "state"):
        return states[find_column(states.columns, "state")]
    return states


def state_index(instrument: Instrument, levels: Ints) -> pd.Index:
    return pd.Index(instrument.labels(levels), name="state", dtype="str")


def limits(family: Family) -> tuple[float, float] | None:
    """What a mean cannot leave."""
    return None if family.link == "identity" else family.bounds


def predict_states(fit: BaseFit, new: Any = None, *, mean: str = "population") -> pd.DataFrame:
    """The mean value with its SD and 95% interval, a row for each state or row given, in that order.

    Full health gets the model's prediction, not 1.

    Parameters
    ----------
    new
        One state, several, or a DataFrame. A covariate that is not given is averaged over the respondents.
        By default the valued states.
    mean
        "population" integrates the respondent effects out; "median_person" sets them to zero.
    """
    design, p = valuation_design(fit, "A prediction of states"), fit.parameters
    sd = population.integrated_sd(design, p, mean)
    levels = design.state_levels if new is None else design.instrument.parse(state_cells(new))
    framed = isinstance(new, pd.DataFrame)
    given = population.given_covariates(design, new if framed else pd.DataFrame(index=range(len(levels))))
    people, weights = population.distinct_people(design, design.person_weights, given.columns)
    table = np.empty((len(levels), len(COLUMNS)))

    def keep(rows: Ints | slice, values: Floats) -> None:
        values = np.minimum(values, design.full_health) if design.spec.monotone else values
        table[rows] = fit.uncertainty.summarise(values, limits(design.family))

    if not len(people.columns):  # Nothing to average over, so all rows go together.
        columns, slopes = design.covariate_matrix(given), p.beta[:, len(design.leading_terms) :].T
        for block in blocks(len(levels), len(p) // 8):
            eta: Floats = design.states.predictor(levels[block], p) + columns[block] @ slopes
            keep(block, design.family.mean(eta, p.cuts, sd))
    else:
        cells = population.cell_numbers(given)
        for rows in pd.Series(cells).groupby(cells).indices.values():
            columns = population.crossed(design, given.iloc[rows[:1]], people)
            those = population.Population.of(design, p, mean, columns, weights)
            for block in blocks(len(rows), len(p) // 8):
                eta = design.states.predictor(levels[rows[block]], p)
                keep(rows[block], those.curve((float(eta.min()), float(eta.max())), len(eta))(eta))
    index = new.index if framed else state_index(design.instrument, levels)
    notes = ["These are uncensored means."] * (design.spec.censored_below is not None)
    if len(people.columns):
        notes.append(f"Averaged over {', '.join(people.columns)} as in the respondents.")
    if framed:
        notes += population.unused_note(new, ["state", *design.instrument.dimensions, *given.columns])
    return fit.annotate(pd.DataFrame(table, index, COLUMNS), *notes)

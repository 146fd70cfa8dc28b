"""The value set of a fit."""

from pathlib import Path

from hrqlbayes._version import __version__
from hrqlbayes.arguments import check_choice
from hrqlbayes.models.predictor import Mean
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.valuations.model_values import ModelValues
from hrqlbayes.results.valuations.people import Weights, weighted_people
from hrqlbayes.results.valuations.robust import state_errors
from hrqlbayes.results.valuations.state_prediction import valuation_inputs
from hrqlbayes.results.valuations.state_values import PredictedValues, StateValues
from hrqlbayes.results.valuations.value_set import ValueSet


def value_set(
    fit: BaseFit, *, mean: Mean = "population", weights: Weights = None, robust: bool = True
) -> ValueSet:
    """The value of every state: 1 for full health, and the predicted mean for the others.

    A censored model gives the uncensored mean.

    Parameters
    ----------
    mean : {"population", "median_person"}
        "population" integrates the respondent effects out; "median_person" sets them to zero.
    weights : str, Series or DataFrame, optional
        Whom the covariates are averaged over; by default the respondents. Give a column's name or a Series
        by respondent to weight them, or a DataFrame with a row for each cell of the population: its
        covariates and its `weight`. This does not weight the fit.
    robust : bool
        SDs, intervals and draws allow for how respondents differ and for the model's misfit to states, and
        nothing exceeds full health. False gives the model's own, which are right only if the model is.

    Returns
    -------
    ValueSet

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> values = hb.linear_regression(hb.load_example("eq5d")).maximize().value_set()
    >>> values.table.columns.tolist()
    ['estimate', 'sd', 'lower', 'upper']
    """
    inputs = valuation_inputs(fit, "value_set()")
    check_choice("mean", mean, "population", "median_person")
    people, who = weighted_people(inputs, weights)
    errors, caveats = state_errors(fit, inputs, robust=robust)
    values: StateValues
    if (additive := fit.predictor.additive_states(people, mean)) is None:
        values = PredictedValues(
            fit, inputs.instrument, full_health=inputs.full_health, over=people, mean=mean
        )
    else:
        values = ModelValues(
            additive.model, fit.uncertainty, additive.population, full_health=inputs.full_health
        )
    kind = "population means" if mean == "population" else "means with the respondent effect at zero"
    censored = inputs.censored_below is not None
    notes = [f"{fit.title}. Values are {kind}{', uncensored' if censored else ''}.", who]
    source = (
        f"{len(inputs.everyone):,} respondents in {Path(fit.data.source).name}, by hrqlbayes {__version__}"
    )
    return ValueSet(
        values, errors, notes=[*filter(None, notes)], caveats=[*fit.caveats, *caveats], source=source
    )

"""The questions that a fit of a valuation study answers, whatever its method."""

from hrqlbayes.results.checks.residuals import state_table
from hrqlbayes.results.valuations.agreement import task_agreement
from hrqlbayes.results.valuations.exclusions import exclusion_sensitivity
from hrqlbayes.results.valuations.from_fit import value_set
from hrqlbayes.results.valuations.state_prediction import predict_states


class ValuationAnswers:
    """The methods of a fit of valuations. Each is a function in a module of its own."""

    predict = predict_states
    value_set = value_set
    state_table = state_table
    task_agreement = task_agreement
    exclusion_sensitivity = exclusion_sensitivity

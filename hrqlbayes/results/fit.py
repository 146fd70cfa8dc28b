"""The questions that a fit answers, whatever its method. Each is a function in a module of its own."""

from typing import Any

import pandas as pd

from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.criteria import criteria, with_log_likelihood
from hrqlbayes.results.checks.cross_validation import cross_validate
from hrqlbayes.results.checks.predictive import predictive_check
from hrqlbayes.results.checks.residuals import errors, person_effects, residuals, state_table
from hrqlbayes.results.odds_ratios import odds_ratios
from hrqlbayes.results.scores.means import adjusted_means, changes, contrast
from hrqlbayes.results.scores.qalys import qalys
from hrqlbayes.results.scores.score_prediction import predict_scores
from hrqlbayes.results.scores.tipping import tipping_point
from hrqlbayes.results.storage import save
from hrqlbayes.results.valuations.agreement import task_agreement
from hrqlbayes.results.valuations.exclusions import exclusion_sensitivity
from hrqlbayes.results.valuations.state_prediction import predict_states
from hrqlbayes.results.valuations.value_set import value_set


class Fit(BaseFit):
    """A fitted model, from `Model.sample`, `Model.maximize`, `beta_gee` or `load`."""

    def predict(self, new: Any = None, *, mean: str = "population") -> pd.DataFrame:
        """The mean score with its SD and 95% interval, a row for each row or state given, in that order.

        Parameters
        ----------
        new
            A DataFrame, or for valuations also one state or several. A covariate that is not given is
            averaged over the people in the data. By default the valued states, or the fitted rows.
        mean
            "population" integrates the random effects out; "median_person" sets them to zero.
        """
        predict = predict_states if isinstance(self.design, ValuationDesign) else predict_scores
        return predict(self, new, mean=mean)

    # How well it fits
    criteria = criteria
    with_log_likelihood = with_log_likelihood
    errors = errors
    residuals = residuals
    person_effects = person_effects
    predictive_check = predictive_check
    cross_validate = cross_validate
    odds_ratios = odds_ratios

    # Valuation studies
    value_set = value_set
    state_table = state_table
    task_agreement = task_agreement
    exclusion_sensitivity = exclusion_sensitivity

    # Scores over time
    adjusted_means = adjusted_means
    contrast = contrast
    changes = changes
    qalys = qalys
    tipping_point = tipping_point

    save = save

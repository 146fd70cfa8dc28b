"""The questions that a fit answers, whatever its method. Each is a function in a module of its own."""

from typing import Any

import pandas as pd

from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.results.agreement import task_agreement
from hrqlbayes.results.criteria import criteria, with_log_likelihood
from hrqlbayes.results.cross_validation import cross_validate
from hrqlbayes.results.exclusions import exclusion_sensitivity
from hrqlbayes.results.fitted import Fitted
from hrqlbayes.results.means import adjusted_means, changes, contrast
from hrqlbayes.results.odds_ratios import odds_ratios
from hrqlbayes.results.predictive import predictive_check
from hrqlbayes.results.qalys import qalys
from hrqlbayes.results.residuals import errors, person_effects, residuals, state_table
from hrqlbayes.results.score_prediction import predict_scores
from hrqlbayes.results.state_prediction import predict_states
from hrqlbayes.results.storage import save
from hrqlbayes.results.tipping import tipping_point
from hrqlbayes.results.value_set import value_set


class Fit(Fitted):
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

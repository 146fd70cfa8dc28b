"""The questions that a fit answers, whatever its method. Each is a function in a module of its own."""

from typing import Any

import pandas as pd

from hrqlbayes.arguments import check_choice
from hrqlbayes.data.scores import Scores
from hrqlbayes.errors import ModelError
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.criteria import criteria
from hrqlbayes.results.checks.cross_validation import cross_validate
from hrqlbayes.results.checks.predictive import predictive_check
from hrqlbayes.results.checks.residuals import errors, person_effects, residuals
from hrqlbayes.results.odds_ratios import odds_ratios
from hrqlbayes.results.sandwich import robust_summary
from hrqlbayes.results.scores.answers import ScoreAnswers
from hrqlbayes.results.storage import save
from hrqlbayes.results.valuations.answers import ValuationAnswers


class NotOfferedError(ModelError, AttributeError):
    """A call that belongs to another kind of fit. As an AttributeError, it makes `hasattr` false."""


class Fit(BaseFit):
    """A fitted model, from `Model.sample`, `Model.maximize`, `beta_gee` or `load`."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or hasattr(type(self), name):
            return object.__getattribute__(self, name)
        if hasattr(ScoreAnswers, name):
            raise NotOfferedError(
                f"{name}() is for scores, from hb.read_scores. For a valuation study, give predict() a "
                "table of states and covariates, or use value_set()."
            )
        if hasattr(ValuationAnswers, name):
            advice = (
                " For scores use adjusted_means() or residuals()." if isinstance(self.data, Scores) else ""
            )
            raise NotOfferedError(f"{name}() needs a valuation study, from hb.read_valuations.{advice}")
        if name == "with_log_likelihood":
            raise NotOfferedError(f"A fit by {self.method} has no draws. Use sample().")
        return object.__getattribute__(self, name)

    def _summary(self, table: pd.DataFrame, robust: bool) -> pd.DataFrame:
        """The model's own table as `summary` gives it."""
        check_choice("robust", robust, True, False)
        if robust:
            return robust_summary(self, table)
        if self.data.weights is None:
            return self.annotate(table)
        return self.annotate(table, "These SDs ignore the survey weights' effect. Use summary(robust=True).")

    criteria = criteria
    errors = errors
    residuals = residuals
    person_effects = person_effects
    predictive_check = predictive_check
    cross_validate = cross_validate
    odds_ratios = odds_ratios
    save = save

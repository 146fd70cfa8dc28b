"""Whether an answer is the robust one or the model's own."""

from typing import get_args

from hrqlbayes.arguments import check_choice
from hrqlbayes.errors import ModelError
from hrqlbayes.models.predictor import Mean
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores.baseline import Decision
from hrqlbayes.results.scores.dropout import AfterDropout
from hrqlbayes.results.scores.enrolled import enrolled_in
from hrqlbayes.results.scores.model_means import ModelMeans
from hrqlbayes.results.scores.robust_means import RobustMeans
from hrqlbayes.results.scores.standardiser import At, Standardiser

_LEAST_UNITS = 5


def is_robust(fit: BaseFit, robust: bool | None, mean: Mean = "population") -> bool:
    """By default it is, unless the answer is one that only the model defines."""
    check_choice("robust", robust, None, True, False)
    check_choice("mean", mean, *get_args(Mean.__value__))
    if robust and mean == "median_person":
        raise ModelError("Only a model defines the median person. Give robust=False, or mean='population'.")
    if robust is False:
        return False
    if getattr(fit.spec, "groups", None) and enrolled_in(fit).unit.max() + 1 < _LEAST_UNITS:
        if robust:
            raise ModelError(
                f"A robust answer needs at least {_LEAST_UNITS} independent sets of people, and groups= "
                "links them into fewer. Give robust=False."
            )
        return False
    if robust:
        return True
    return mean == "population" and not fit.definition.has_own_priors and fit.inputs.censored_below is None


def means_of(
    fit: BaseFit,
    baseline: Decision,
    *,
    robust: bool,
    at: At = "sample",
    mean: Mean = "population",
    after_dropout: AfterDropout = "at_random",
    deaths_traced: bool | None = None,
) -> Standardiser:
    check_choice("at", at, *get_args(At.__value__))
    check_choice("after_dropout", after_dropout, *get_args(AfterDropout.__value__))
    check_choice("deaths_traced", deaths_traced, None, True, False)
    if after_dropout != "at_random" and not robust:
        raise ModelError(f"after_dropout={after_dropout!r} is built on the robust means. Give robust=True.")
    if robust:
        return RobustMeans(
            fit, at, adjusted=baseline.condition, after_dropout=after_dropout, deaths_traced=deaths_traced
        )
    return ModelMeans(fit, at, mean, adjusted=baseline.condition)

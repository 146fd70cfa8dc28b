"""The coefficients of a logit model as odds ratios."""

import numpy as np
import pandas as pd

from hrqlbayes.errors import ModelError
from hrqlbayes.results.base_fit import BaseFit


def _kind(fit: BaseFit) -> tuple[str, str]:
    if fit.definition.effect_names:
        return "subject-specific", (
            f"for one {fit.data.person_kind}, or two with the same random effects. "
            "Population-averaged odds ratios lie closer to 1"
        )
    if fit.definition.has_random_effects:
        return (
            "cluster-specific",
            "within one cluster or group. Population-averaged odds ratios lie closer to 1",
        )
    return "population-averaged", "between groups of people, not for any one person"


def odds_ratios(fit: BaseFit) -> pd.DataFrame:
    """exp(β) for each term but the intercept: `estimate`, and the 95% interval `lower`, `upper`.

    The odds are μ / (1 − μ), where μ is the mean score on the 0-1 scale. With random effects the ratios are
    subject-specific; without them, and for a GEE, population-averaged. The table's heading says which.
    In an ordered beta model μ is the mean of the scores between the bounds, not of all scores.

    Returns
    -------
    DataFrame
        By term.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> list(hb.beta_gee(hb.load_example("stroke")).odds_ratios().columns)
    ['estimate', 'lower', 'upper']
    """
    if fit.definition.link is None:
        raise ModelError(
            "A custom model has no known link, so no odds ratios. Its coefficients are in summary()."
        )
    if fit.definition.link != "logit":
        raise ModelError(
            "A linear model has no odds ratios: its coefficients in summary() are differences in score. "
            "Use beta_regression or beta_gee."
        )
    coefficients = fit.definition.coefficients(fit.parameters).T
    table = fit.uncertainty.table(coefficients, pd.Index(fit.inputs.terms, name="term"))
    with np.errstate(over="ignore"):
        table = table.drop(index="Intercept", columns="sd").apply(np.exp)
    kind, meaning = _kind(fit)
    notes = [f"The ratios are {kind}: they compare the odds μ / (1 − μ) of the mean score {meaning}."]
    if fit.definition.point_masses.any():
        notes = [
            "In the ordered beta, exp(β) is no odds ratio of the mean score. It is the ratio of μ / (1 − μ) "
            "for the mean μ of the scores between the bounds, and also the odds ratio of scoring above the "
            "lower bound, or on the upper. For odds ratios of the mean use beta_gee, or boundary=0.005.",
            f"The ratios are {kind}: they hold {meaning}.",
        ]
    table.attrs["kind"] = kind
    return fit.annotate(table.rename_axis(columns=kind), *notes)

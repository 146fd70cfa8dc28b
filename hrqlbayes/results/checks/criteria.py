"""Information criteria of a fit, in passes over a few rows at a time."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes.arguments import check_choice
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.criteria import Pointwise, information_criteria, pareto_limit, pointwise
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.base_fit import BaseFit

#: The most numbers that `with_log_likelihood` hands out.
MAX_VALUES = 250_000_000
_scored: WeakKeyDictionary[BaseFit, dict[str, tuple[Pointwise, float]]] = WeakKeyDictionary()


def scored_points(fit: BaseFit, unit: Any) -> tuple[Pointwise, float]:
    """The pointwise values of an MCMC fit and the log-likelihood at the plug-in, worked out once."""
    known = _scored.setdefault(fit, {})
    if unit not in known:
        with one_blas_thread():
            points = Pointwise.concatenate(map(pointwise, fit.predictor.log_likelihood(unit)))
            known[unit] = (
                points,
                sum(float(chunk.sum()) for chunk in fit.predictor.plug_in().log_likelihood(unit)),
            )
    return known[unit]


def high_pareto_k(fit: BaseFit, unit: str) -> tuple[int, str]:
    """How many points have too high a Pareto k, and a sentence that says so, or ""."""
    shapes, limit = scored_points(fit, unit)[0].pareto_k, pareto_limit(len(fit.parameters))
    high = int(np.sum(shapes > limit))
    by_person = 'unit="person" or ' if unit != "person" and fit.definition.effect_names else ""
    sentence = (
        f"Pareto k is above {limit:.2g} for {high:,} of "
        f"{count(len(shapes), unit, 'people' if unit == 'person' else None)}, so LOO and WAIC may be "
        f"too low. Use {by_person}cross_validate()."
    )
    return high, sentence if high else ""


def criteria(fit: BaseFit, *, unit: str = "observation") -> pd.Series:
    """Information criteria, on the deviance scale: lower is better.

    For MCMC: `DIC`, `pD`, `mean_deviance`, `WAIC`, `p_WAIC` and `LOO`. For maximum likelihood: `logLik`,
    `AIC`, `BIC` and `pseudo_R2`. None measures how well an unvalued state is predicted: cross-validate.
    Use `compare` to set fits side by side: it knows which can be compared.

    Parameters
    ----------
    unit
        For MCMC: "observation" scores each answer given the person's effects, and "person" scores all of a
        person's answers with the effects integrated out. Maximum likelihood always integrates them out.
    """
    check_choice("unit", unit, "observation", "person")
    if fit.method == "GEE":
        raise ModelError("A GEE has no likelihood, so it has no criteria. Use errors() or cross_validate().")
    if fit.method == "ML":
        return with_notes(fit.likelihood_criteria(), fit.caveats)  # type: ignore[attr-defined]
    figures = pd.Series(information_criteria(*scored_points(fit, unit))).drop("p_LOO")
    return with_notes(figures, [*filter(None, [high_pareto_k(fit, unit)[1]]), *fit.caveats])


def with_log_likelihood(fit: BaseFit) -> Any:
    """A copy of `idata` with a `log_likelihood` group, for ArviZ's `loo` and `compare`.

    `y` holds each score's log-likelihood given the person's effects; a hybrid model has `choice` too.
    """
    choices, n = getattr(fit.inputs, "choices", None), len(fit.inputs.y)
    shape = (len(fit.parameters), n + (0 if choices is None else len(choices)))
    if shape[0] * shape[1] > MAX_VALUES:
        raise ModelError(
            f"The log-likelihood would hold {shape[0] * shape[1]:,} numbers; the limit is {MAX_VALUES:,}. "
            "Use criteria(), which needs little memory."
        )
    import xarray as xr

    values, start = np.empty(shape), 0
    for chunk in fit.predictor.log_likelihood("observation"):
        values[:, start : start + len(chunk)] = chunk.T
        start += len(chunk)
    tree, by = fit.idata.copy(), ("chain", "draw")
    steps: dict[str, Any] = {name: tree["posterior"][name].values for name in by}
    by_chain = values.reshape(len(steps["chain"]), len(steps["draw"]), -1)
    arrays = {"y": ((*by, "row"), by_chain[..., :n])}
    if choices is not None:
        arrays["choice"] = ((*by, "choice_row"), by_chain[..., n:])
    tree["log_likelihood"] = xr.DataTree(xr.Dataset(arrays, steps | {"row": fit.inputs.positions}))
    return tree

"""What a user's function must do. Each fault here would otherwise give a wrong answer without a word."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.traversal import ancestors

from hrqlbayes._types import Floats
from hrqlbayes.data.cells import listing
from hrqlbayes.errors import ModelError
from hrqlbayes.models.custom.graph import RowFunction, RowGraph
from hrqlbayes.models.custom.layout import trial_points
from hrqlbayes.models.custom.rows import Rows
from hrqlbayes.models.inputs import Inputs, ValuationInputs


def check_names(rows: Rows, inputs: Inputs) -> None:
    model = rows.model
    if "y" not in model.named_vars or model["y"] not in model.observed_RVs:
        raise ModelError(
            "The function must name the scores `y`, as in pm.Normal('y', mean, sigma, observed=rows.y, "
            "dims='row'). For a likelihood of your own use pm.CustomDist('y', ..., logp=)."
        )
    observed = model.rvs_to_values[model["y"]]
    if "y" not in rows.data or rows.data["y"] not in ancestors([observed]):
        raise ModelError("`y` must have observed=rows.y, so that other rows can be put in its place.")
    if observed is not rows.data["y"] and not np.array_equal(observed.eval(mode="FAST_COMPILE"), inputs.y):
        raise ModelError(
            "`y` must observe the scores as they are, since likelihoods and means are on their scale. "
            "Transform the distribution instead, with pm.CustomDist(..., dist=)."
        )
    if "mean" not in model.named_vars:
        raise ModelError(
            "The function must name each score's expected value `mean`, as in "
            "pm.Deterministic('mean', rows.X @ beta, dims='row')."
        )
    if not model.free_RVs:
        raise ModelError("The model has no parameters. Give it some, such as pm.Normal('beta', dims='term').")
    for name in ("y", "mean"):
        if model[name].ndim != 1:
            raise ModelError(
                f"`{name}` must have one value for each row, but has {model[name].ndim} dimensions."
            )
        model.named_vars_to_dims[name] = ("row",)


def check_terms(rows: Rows) -> None:
    model = rows.model
    for rv in model.free_RVs:
        if "row" in model.named_vars_to_dims.get(rv.name, ()):
            raise ModelError(
                f"{rv.name!r} is a free variable along `row`, so it would be unknown for any new row. "
                "Integrate it out of the likelihood, as pm.StudentT does for a scale and pm.Mixture for a "
                "class."
            )
    for term in (*model.observed_RVs, *model.potentials):
        own = model.rvs_to_values.get(term, term)
        uses_scores = rows.data.get("y") in ancestors([own], blockers=model.free_RVs)
        if uses_scores and model.named_vars_to_dims.get(term.name, ())[:1] != ("row",):
            raise ModelError(
                f"{term.name!r} uses the scores, so it needs a value for each row and dims='row'. Otherwise "
                "cross-validation could not leave any out."
            )


def check_distinct(names: Sequence[str]) -> None:
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ModelError(f"Two rows of the summary would be called {repeated[0]!r}. Rename the variable.")


def _agrees(compute: Callable[[], Any], expected: Floats) -> bool:
    try:
        return bool(np.allclose(compute(), expected, rtol=1e-8, atol=1e-10, equal_nan=True))
    except (ValueError, IndexError, AssertionError):
        return False


def _evaluated(function: RowFunction, label: str, graph: RowGraph, size: int) -> Floats:
    try:
        values = function(*trial_points(graph.flat), graph.fitted())
    except (ValueError, IndexError, AssertionError) as error:
        raise ModelError(f"{label} cannot be worked out: {error}\nCheck the shapes and the dims.") from error
    if values.shape[1:] != (size,):
        raise ModelError(f"{label} has the shape {values.shape[1:]}, and must have ({size},).")
    return values


def check_rows(graph: RowGraph, inputs: Inputs) -> None:
    """A row's mean and likelihood depend on that row alone, and on its person through the effects alone."""
    shared, effects = trial_points(graph.flat)
    size = len(inputs.y)
    some = np.arange(size)[::-2][: max(size // 3, 1)]
    data = graph.fitted(some)
    for function, label in ((graph.mean, "`mean`"), (graph.log_likelihood, "The likelihood of `y`")):
        values = _evaluated(function, label, graph, size)
        if not _agrees(lambda: function(shared, effects, data), values[:, some]):  # noqa: B023
            raise ModelError(
                f"{label} changes for a row when the other rows change, so it cannot serve for new rows. "
                "Take all that varies by row from `rows`. Take a centre or a scale as a plain number, such "
                "as study.frame['age'].mean(), and not as rows['age'].mean()."
            )
        people, index = np.unique(data["person"], return_inverse=True)
        own = effects[:, :, people[::-1]] if effects.size else effects
        renumbered = data | {"person": len(people) - 1 - index}
        if not _agrees(lambda: function(shared, own, renumbered), values[:, some]):  # noqa: B023
            raise ModelError(
                f"{label} depends on who the person is other than through their effects. Give each variable "
                "that rows.person indexes dims='person', and take a person's covariates from rows['column']."
            )
    if "y" in graph.mean.keys:
        raise ModelError(
            "`mean` depends on rows.y, but is the expected value of a score that is not yet seen."
        )
    if effects.size:
        prior = _evaluated(graph.log_prior, "The prior of the person effects", graph, effects.shape[2])
        if not _agrees(lambda: graph.log_prior(shared, effects[:, :, -2:], data), prior[:, -2:]):
            raise ModelError(
                "The person effects must be independent, with the same prior for everyone, since a "
                "population mean is over new people. Let covariates act in `mean`, through rows.X or "
                "rows['column']."
            )


def check_columns(columns: dict[str, pd.Series], inputs: Inputs) -> None:
    """The columns that `mean` uses must be known for a state that nobody valued."""
    if not isinstance(inputs, ValuationInputs):
        return
    of_state = []
    for name, column in columns.items():
        fitted = column.iloc[inputs.positions]
        if fitted.groupby(inputs.state).nunique().max() == 1 < fitted.groupby(inputs.person).nunique().max():
            of_state.append(name)
    if of_state and len(inputs.state_labels) < len(inputs.y):
        raise ModelError(
            f"`mean` uses {listing(of_state)}, which describes the state and so would be unknown for the "
            "states that nobody valued. Work it out from rows.levels."
        )

"""How the estimates depend on what is done with the scores on a bound."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes.arguments import is_number
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.models.definition import Definition
from hrqlbayes.models.regression.definition import Regression
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.mcmc_fit import MCMCFit
from hrqlbayes.results.ml_fit import MLFit

SHIFTS = (0.001, 0.002, 0.005, 0.01)


def _column(fit: Fit) -> pd.DataFrame:
    table = pd.DataFrame(fit.summary())[["estimate", "sd"]]
    if isinstance(fit, MLFit):
        table.loc["logLik"] = fit.log_likelihood, np.nan
    return table


def boundary_sensitivity(model: Definition, shifts: Sequence[float], seed: int | None) -> pd.DataFrame:
    """See `Model.boundary_sensitivity`."""
    if type(model) is not Regression:
        raise ModelError(
            f"boundary_sensitivity() refits a linear or beta regression, not this: {model.title}."
        )
    spec, inputs, (low, high) = model.spec, model.inputs, model.study.bounds
    if spec.censored_below is not None:
        raise ModelError(
            "A shift would move scores off the censoring limit, and so undo censored_below=. "
            "Leave that option out to compare shifts."
        )
    given = np.atleast_1d(np.array(shifts, dtype=object)).tolist()
    if not all(map(is_number, given)):
        raise ModelError(f"shifts={shifts!r} must be shares of the range, such as [0.001, 0.005].")
    sizes = sorted({*map(float, given), *([spec.boundary] if isinstance(spec.boundary, float) else [])})
    unshifted = "ordered" if spec.family == "beta" else None
    choices: list[str | float | None] = [unshifted, *sizes, "compress"]
    specs = {str(choice or "none"): replace(spec, boundary=choice) for choice in choices}

    by_mcmc, seed = model.obstacle_to_maximizing() is not None, secrets.randbits(31) if seed is None else seed
    columns, failures = {}, []
    for label, own in specs.items():
        other = Regression.of(model.study, own)
        fit = MCMCFit.sample(other, seed=seed) if by_mcmc else MLFit.maximize(other)
        columns[label] = _column(fit)
        if warning := fit.diagnostics().warning:
            failures.append(f"{label}: {warning}")
    table = pd.concat(columns, axis=1, names=["boundary", None]).swaplevel(axis=1)[["estimate", "sd"]]

    on_bound = count(int(np.sum((inputs.observed <= low) | (inputs.observed >= high))), "score")
    notes = [f"{on_bound} of {len(inputs.y):,} on a bound."]
    if by_mcmc:
        notes.append(f"Posterior means and SDs, with seed {seed}.")
    else:
        notes.append(
            "Each column has other scores or another likelihood, so logLik cannot choose between them."
        )
    if model.link == "logit":
        notes.append("The ordered beta's coefficients describe the scores between the bounds.")
    return with_notes(table, [*notes, *failures])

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
from hrqlbayes.models.build import build_design
from hrqlbayes.models.design import Design
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.mcmc_fit import MCMCFit
from hrqlbayes.results.ml_fit import MLFit, obstacle

SHIFTS = (0.001, 0.002, 0.005, 0.01)


def _column(fit: Fit) -> pd.DataFrame:
    table = pd.DataFrame(fit.summary())[["estimate", "sd"]]
    if isinstance(fit, MLFit):
        table.loc["logLik"] = fit.log_likelihood, np.nan
    return table


def boundary_sensitivity(design: Design, shifts: Sequence[float], seed: int | None) -> pd.DataFrame:
    """See `Model.boundary_sensitivity`."""
    spec, (low, high) = design.spec, design.study.bounds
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

    by_mcmc, seed = obstacle(design) is not None, secrets.randbits(31) if seed is None else seed
    columns, failures = {}, []
    for label, own in specs.items():
        other = build_design(design.study, own)
        fit = MCMCFit.sample(other, seed=seed) if by_mcmc else MLFit.maximize(other)
        columns[label] = _column(fit)
        if warning := fit.diagnostics().warning:
            failures.append(f"{label}: {warning}")
    table = pd.concat(columns, axis=1, names=["boundary", None]).swaplevel(axis=1)[["estimate", "sd"]]

    on_bound = count(int(np.sum((design.observed <= low) | (design.observed >= high))), "score")
    notes = [f"{on_bound} of {len(design.y):,} on a bound."]
    if by_mcmc:
        notes.append(f"Posterior means and SDs, with seed {seed}.")
    else:
        notes.append(
            "Each column has other scores or another likelihood, so logLik cannot choose between them."
        )
    if design.family.link == "logit":
        notes.append("The ordered beta's coefficients describe the scores between the bounds.")
    return with_notes(table, [*notes, *failures])

"""The kinds of model, and the class of fit that each method gives. A new kind is one line here."""

import importlib
from typing import Any, NamedTuple

from hrqlbayes.errors import ModelError


class Kind(NamedTuple):
    """Classes as "module:name" within the package. They are imported on first use."""

    definition: str
    fits: dict[str, str]
    """By method. That of "MCMC" has the class method `sample`, and that of "ML" has `maximize`."""


_MCMC = "results.mcmc_fit:MCMCFit"

# A name from a stored file is only ever looked up here.
KINDS = {
    "regression": Kind(
        "models.regression.definition:Regression",
        {"MCMC": _MCMC, "ML": "results.ml_fit:MLFit", "GEE": "results.gee_fit:GEEFit"},
    ),
    "mmrm": Kind("models.mmrm.definition:MMRM", {"MCMC": _MCMC, "ML": "results.mmrm_fit:MMRMFit"}),
    "choice": Kind(
        "models.choices.definition:ChoiceModel",
        {"MCMC": "results.choices.fits:ChoiceMCMCFit", "ML": "results.choices.fits:ChoiceMLFit"},
    ),
    "custom": Kind("models.custom.definition:Custom", {"MCMC": _MCMC}),
    "extended": Kind("models.custom.extended:Extended", {"MCMC": _MCMC}),
}


def _imported(path: str) -> Any:
    module, name = path.split(":")
    return getattr(importlib.import_module(f"hrqlbayes.{module}"), name)


def definition_class(kind: str) -> Any:
    return _imported(KINDS[kind].definition)


def fit_class(kind: str, method: str) -> Any:
    if method not in KINDS[kind].fits:
        other = "maximize()" if method == "MCMC" else "sample()"
        raise ModelError(f"A {kind} model cannot be fitted by {method}. Use {other}.")
    return _imported(KINDS[kind].fits[method])

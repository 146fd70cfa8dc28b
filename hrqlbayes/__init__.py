"""Value sets and quality of life over time, by beta and linear regression.

An analysis reads as data, model, fit, answer::

    import hrqlbayes as hb

    study = hb.load_example("sf6d")
    fit = hb.beta_regression(study).sample(seed=1)
    fit.value_set().to_csv("tariff.csv")
"""

import importlib
from typing import TYPE_CHECKING, Any

from hrqlbayes._version import __version__
from hrqlbayes.errors import (
    ConvergenceWarning,
    DataError,
    HrqlError,
    HrqlWarning,
    ModelError,
    NotEstimableError,
    StorageError,
)

# Each name is imported on first use, so that `import hrqlbayes` and `hrqlbayes --help` are instant.
_MODULES = {
    "Instrument": "data.instruments",
    "Scores": "data.scores",
    "Valuations": "data.valuations",
    "chain_standard_gamble": "data.gamble",
    "load_example": "data.examples",
    "read_scores": "data.readers",
    "read_valuations": "data.readers",
    "simulate_scores": "data.simulate",
    "simulate_valuations": "data.simulate",
    "Fit": "results.fit",
    "ValueSet": "results.value_set",
    "compare": "results.compare",
    "load": "results.storage",
    "Model": "regression",
    "beta_gee": "regression",
    "beta_regression": "regression",
    "borrow": "regression",
    "linear_regression": "regression",
    "report": "reporting.report",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'hrqlbayes' has no attribute {name!r}")
    return getattr(importlib.import_module(f"hrqlbayes.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES})

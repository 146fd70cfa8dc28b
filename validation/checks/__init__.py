"""The checks, a module a topic.

Each module's `CHECKS` maps a name to a function of the numbers of data sets and of processes. It returns a
table whose column `fails` is the verdict on each row.
"""

import importlib
import pkgutil
from collections.abc import Callable

import pandas as pd


def all_checks() -> dict[str, Callable[[int, int], pd.DataFrame]]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {name: check for module in modules for name, check in module.CHECKS.items()}

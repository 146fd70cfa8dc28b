"""The cases, a module a topic. Each module's `CASES` maps a name to a function that gives its rows."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator

from benchmarks.runner import Runner
from benchmarks.table import Row


def all_cases() -> dict[str, Callable[[Runner], Iterator[Row]]]:
    modules = (
        importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__)
    )
    return {name: case for module in modules for name, case in module.CASES.items()}

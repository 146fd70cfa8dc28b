"""One measurement: `python -m benchmarks.worker MODULE.FUNCTION STUDY OPTIONS RESULT`."""

import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def timed[T](function: Callable[..., T], *args: Any, **kwargs: Any) -> tuple[T, float]:
    start = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - start


def main(target: str, study: str, options: str, result: str) -> None:
    module, function = target.split(".")
    runs = getattr(importlib.import_module(f"benchmarks.{module}"), function)(study, **json.loads(options))
    Path(result).write_text(json.dumps(list(runs or ()), default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The criteria of the recommended hybrid on Norway. It runs on this commit and on the released one."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import hrqlbayes as hb
from benchmarks.runner import Run
from benchmarks.studies import REFERENCE_DATA


def hybrid(study: str, path: str, options: dict[str, Any], **lengths: int) -> Iterator[Run]:
    """CPU seconds by each unit, once a short fit has loaded the compiled code."""
    folder = REFERENCE_DATA / "norway-eq5d5l"
    data = hb.read_valuations(
        folder / "valuations.csv", instrument="EQ-5D-5L", bounds=(-1, 1), choices=folder / "choices.csv"
    )
    model = hb.linear_regression(data, censored_below=-1, hybrid=True, state_effect="smooth", **options)
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        short = model.sample(draws=10, tune=20, chains=1, seed=1, progress=False)
        fit = model.sample(seed=1, progress=False, **lengths)
    run = {}
    for unit in ("observation", "person"):
        short.criteria(unit=unit)
        start = time.process_time()
        fit.criteria(unit=unit)
        run[unit] = time.process_time() - start
    yield run

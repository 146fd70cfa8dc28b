"""Information criteria, against those of the released commit."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.runner import RELEASED, Measurement, Runner, Skipped
from benchmarks.studies import REFERENCE_DATA
from benchmarks.table import Row

#: What the recommended model has gained since the released commit.
_RECOMMENDED = {"shared_levels": True, "dispersion": "severity", "anchored": True}


def _by(unit: str, measured: Measurement) -> Measurement:
    return replace(measured, runs=[{"seconds": run[unit]} for run in measured.runs])


def criteria(runner: Runner) -> Iterator[Row]:
    if not (REFERENCE_DATA / "norway-eq5d5l").is_dir():
        raise Skipped("it needs the third-party data in ../shared/data/norway-eq5d5l.")
    new = runner.python("criteria.hybrid", "norway", path="", options=_RECOMMENDED, **runner.lengths)
    old = runner.released("criteria.hybrid", "norway", path="", options={}, **runner.lengths)
    for unit in ("observation", "person"):
        ours, theirs = _by(unit, new), _by(unit, old)
        yield Row(
            f"Criteria of the recommended hybrid on Norway, by {unit}",
            ours,
            RELEASED,
            theirs,
            result=theirs.seconds / ours.seconds,
            must=3,
            aim=10,
            note="CPU seconds. Each side fits the model that it recommends.",
        )


CASES = {"criteria": criteria}

"""The report, against that of the released commit."""

from collections.abc import Iterator

from benchmarks.runner import CORES, RELEASED, Runner
from benchmarks.table import Row


def smooth_report(runner: Runner) -> Iterator[Row]:
    states = 120 if runner.quick else 860
    folds = None if runner.thorough else max(CORES, 2)
    ours = runner.python("reports.smooth", "smooth", path="", states=states)
    theirs = runner.released("reports.smooth", "smooth", path="", states=states, timed_folds=folds)
    note = "We predict every state left out; the baseline predicts 100."
    if folds:
        note += f" Its time is scaled from {folds} of those refits."
    yield Row(
        f"Report of a smooth model with {states} valued states",
        ours,
        RELEASED,
        theirs,
        result=theirs.seconds / ours.seconds,
        must=10,
        aim=30,
        note=note,
    )


CASES = {"report": smooth_report}

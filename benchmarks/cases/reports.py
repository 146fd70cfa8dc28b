"""The report, against that of the released commit."""

from collections.abc import Iterator

from benchmarks.runner import CORES, RELEASED, Runner
from benchmarks.table import Row


def smooth_report(runner: Runner) -> Iterator[Row]:
    states = 120 if runner.quick else 860
    ours = runner.python("reports.smooth", "smooth", path="", states=states)
    baseline = "reports.smooth" if runner.thorough else "reports.released_refits"
    theirs = runner.released(baseline, "smooth", path="", states=states)
    note = "We predict every state left out; the baseline predicts 100."
    if not runner.thorough:
        note += f" Its time is that of its refits alone, scaled from {CORES}."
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

"""A custom model, against nutpie on the same graph."""

from collections.abc import Iterator

from benchmarks.runner import Runner
from benchmarks.table import Row


def custom(runner: Runner) -> Iterator[Row]:
    for example, work in (("sf6d", "992 values"), ("trial", "a trial of 300")):
        ours = runner.python("custom.ours", example, path="", seeds=runner.seeds, **runner.lengths)
        theirs = runner.python("custom.theirs", example, path="", seeds=runner.few_seeds, **runner.lengths)
        own, peer = ours.runs[0], theirs.runs[0]
        gap = max(abs(peer["mean"][term] - value) / own["sd"][term] for term, value in own["mean"].items())
        yield Row(
            f"Custom Student t model, {work}: ESS per second",
            ours,
            "nutpie, same graph",
            theirs,
            result=ours.rate / theirs.rate,
            must=2,
            aim=10,
            note=f"Neither side's compilation is timed. Means agree within {gap:.2f} SD.",
        )


CASES = {"custom": custom}

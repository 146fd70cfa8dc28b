"""The valuation models of present-day studies, on the Norwegian data."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import mean

from benchmarks.runner import CORES, Measurement, Runner
from benchmarks.table import Row, figure

_SHARED = {"shared_levels": True, "random_effects": "scale", "censored_below": -1}
#: The recommended hybrid, now and in the last release.
_RELEASED_HYBRID = {"state_effect": "smooth", "censored_below": -1, "hybrid": True}
_HYBRID = _RELEASED_HYBRID | {"shared_levels": True, "dispersion": "severity", "anchored": True}


def shared_levels(runner: Runner) -> Iterator[Row]:
    ours = runner.python(
        "valuation_models.ours", "norway", None, model=_SHARED, seeds=runner.seeds, **runner.lengths
    )
    short = {} if runner.thorough else {"chains": min(max(CORES, 2), 4)}
    theirs = runner.python(
        "valuation_models.with_pymc", "norway", None, seeds=runner.few_seeds, **short | runner.lengths
    )
    own, peer = ours.runs[0], theirs.runs[0]
    gap = max(abs(value - own["mean"][term]) / own["sd"][term] for term, value in peer["mean"].items())
    note = f"Peer {peer['form']}. Means agree within {gap:.2f} SD."
    if short:
        note += " Peer: one seed, with a chain a core."
    work = "Shared levels with a random scale, censored, Norway: ESS per second"
    yield Row(work, ours, "PyMC + nutpie", theirs, ours.rate / theirs.rate, 10, 30, note=note)


def _mean_time(side: Measurement) -> Measurement:
    """A further attempt is rare and slow, so a median would hide it."""
    seconds = mean(run["seconds"] for run in side.runs)
    return replace(side, runs=[{**run, "seconds": seconds} for run in side.runs])


def recommended_hybrid(runner: Runner) -> Iterator[Row]:
    options = {"seeds": [1] if runner.quick else [1, 2, 3, 4, 5], **runner.lengths}
    released = _mean_time(
        runner.released("valuation_models.ours", "norway", model=_RELEASED_HYBRID, **options)
    )
    for work, model in (("The recommended hybrid", _HYBRID), ("The last release's hybrid", _RELEASED_HYBRID)):
        ours = _mean_time(runner.python("valuation_models.ours", "norway", None, model=model, **options))
        note = f"{figure(ours.rate / released.rate)} times the ESS per second."
        ratio = released.seconds / ours.seconds
        yield Row(
            f"{work}, Norway: mean of five seeds", ours, "Last release", released, ratio, 3, 10, note=note
        )


CASES: dict[str, Callable[[Runner], Iterator[Row]]] = {
    "shared-levels": shared_levels,
    "recommended-hybrid": recommended_hybrid,
}

"""The mixed logit of choices, against PyMC and xlogit, and its memory on a large study."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from benchmarks.runner import Measurement, Runner, Skipped
from benchmarks.studies import REFERENCE_DATA
from benchmarks.table import Row

_FILES = {"latent": "simulated-choices/latent.csv", "norway": "norway-eq5d5l/choices.csv"}
_WORK = {"latent": "Mixed logit, 1,000 people × 15 pairs", "norway": "Mixed logit, Norway's choices"}


def _path(study: str) -> str:
    if not (path := REFERENCE_DATA / _FILES[study]).is_file():
        raise Skipped(f"it needs ../shared/data/{_FILES[study]}.")
    return str(path)


def _ours(runner: Runner, study: str) -> Measurement:
    seeds = runner.seeds if study == "latent" else runner.few_seeds
    return runner.python("with_choices.ours", study, None, path=_path(study), seeds=seeds, **runner.lengths)


def against_pymc(runner: Runner, study: str) -> Iterator[Row]:
    lengths = runner.lengths or {"tune": 400, "draws": 4000 if runner.thorough else 600}
    ours = _ours(runner, study)
    theirs = runner.python(
        "with_choices.pymc", study, None, path=_path(study), seeds=runner.few_seeds, **lengths
    )
    own, peer = ours.runs[0], theirs.runs[0]
    gap = max(abs(value - own["mean"][term]) / own["sd"][term] for term, value in peer["mean"].items())
    note = (
        f"The least ESS over means and SDs. The peer has a chain a core of {lengths['draws']:,} draws, and "
        f"its compilation is not timed. Means agree within {gap:.2f} SD."
    )
    yield Row(
        f"{_WORK[study]}: ESS per second",
        ours,
        "PyMC + nutpie",
        theirs,
        ours.rate / theirs.rate,
        10,
        30,
        note=note,
    )


def against_xlogit(runner: Runner, study: str) -> Iterator[Row]:
    if not find_spec("xlogit"):
        raise Skipped("it needs xlogit; install hrqlbayes[bench].")
    halton, iterations = (20, 3) if runner.quick else (500, 2000)
    ours = _ours(runner, study)
    theirs = runner.python(
        "with_choices.xlogit", study, None, path=_path(study), halton=halton, iterations=iterations
    )
    note = f"Our whole converged fit against a point estimate from {halton} Halton draws."
    if not theirs.runs[0]["finished"]:
        note += " The peer did not converge."
    yield Row(f"{_WORK[study]}: time", ours, "xlogit", theirs, theirs.seconds / ours.seconds, 1, note=note)


def memory(runner: Runner) -> Iterator[Row]:
    people = 200 if runner.quick else 5000
    lengths = {} if runner.thorough else {"draws": 50, "tune": 20}
    ours = runner.python("with_choices.large", "large", None, path="", people=people, **lengths)
    note = "" if runner.thorough else "Short chains: a full run's draws add 2 MB."
    work = f"Mixed logit, {people:,} people × 24 pairs × 30 terms: peak memory"
    yield Row(work, ours, result=ours.megabytes, must=2000, unit=" MB", at_most=True, note=note)


CASES = {
    **{f"choices-{study}": partial(against_pymc, study=study) for study in _FILES},
    **{f"choices-{study}-xlogit": partial(against_xlogit, study=study) for study in _FILES},
    "choices-memory": memory,
}

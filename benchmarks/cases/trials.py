"""Trials: the MMRM against R and PyMC, and robust answers against the fit that they follow."""

from collections.abc import Iterator

from benchmarks.runner import RELEASED, Runner, Skipped
from benchmarks.studies import REFERENCE_DATA
from benchmarks.table import Row, figure

_WORDS = {
    "antidepressant": "antidepressant, 5 visits",
    "breast-cancer-9": "breast-cancer, 9 visits",
    "breast-cancer-17": "breast-cancer, 17 visits",
    "breast-cancer-60": "breast-cancer, 60 visits",
    "irregular": "900 irregular times",
}


def _path(runner: Runner, study: str) -> str:
    if study.startswith(("antidepressant", "breast")) and not REFERENCE_DATA.is_dir():
        raise Skipped("it needs the third-party data in ../shared/data.")
    path = str(runner.folder / f"trials-{study}.csv")
    runner.python("trials.write", study, path=path, quick=runner.quick)
    return path


def mmrm(runner: Runner) -> Iterator[Row]:
    for study in "antidepressant", "breast-cancer-9":
        path = _path(runner, study)
        theirs = runner.rscript("mmrm.R", "mmrm", path, "reml", str(len(runner.seeds)))
        ours = runner.python("trials.reml", study, path=path, seeds=runner.seeds)
        work = f"MMRM by REML with Kenward-Roger errors, {_WORDS[study]}"
        yield Row(work, ours, "R's mmrm", theirs, result=theirs.seconds / ours.seconds, must=5, aim=20)


def mmrm_posterior(runner: Runner) -> Iterator[Row]:
    options = {"path": _path(runner, "antidepressant"), **runner.lengths}
    ours = runner.python("trials.posterior", "antidepressant", seeds=runner.seeds, **options)
    theirs = runner.python("trials.pymc_posterior", "antidepressant", seeds=runner.few_seeds, **options)
    work = "MMRM by MCMC, antidepressant: ESS per second"
    yield Row(work, ours, "PyMC + nutpie", theirs, result=ours.rate / theirs.rate, aim=30)


def dropout(runner: Runner) -> Iterator[Row]:
    path, fits = _path(runner, "antidepressant"), 1000 if runner.thorough else 30
    theirs = runner.rscript("mmrm.R", "mmrm", path, str(fits), "1")
    ours = runner.python("trials.dropout", "antidepressant", path=path, seeds=runner.seeds)
    note = "Ours includes the fit. The peer's is its refits alone, without any imputation"
    note += "." if runner.thorough else f", scaled from {fits}."
    work, ratio = (
        "Four assumptions on drop-out with their errors, antidepressant",
        theirs.seconds / ours.seconds,
    )
    yield Row(work, ours, "Jackknife over R's mmrm", theirs, result=ratio, must=20, aim=100, note=note)


def robust(runner: Runner) -> Iterator[Row]:
    for study in "antidepressant", "breast-cancer-17", "breast-cancer-60", "irregular":
        for family in "beta", "linear":
            ours = runner.python(
                "trials.means", study, path=_path(runner, study), seeds=runner.seeds, family=family
            )
            yield Row(
                f"Robust means over the time of the {family} MCMC fit, {_WORDS[study]}",
                ours,
                result=ours.seconds / ours.median("fitting"),
                must=1,
                at_most=True,
                note=f"The fit takes {figure(ours.median('fitting'))} s.",
            )
    options = {"seeds": runner.few_seeds, "family": "beta"}
    ours = runner.python("trials.means", "large", path=_path(runner, "large"), method="maximize", **options)
    work = "Maximum likelihood and robust means, 50,000 people × 4 visits: memory"
    yield Row(
        work, ours, result=ours.megabytes, must=2000, unit=" MB", at_most=True, note="The time is the means'."
    )


def irregular(runner: Runner) -> Iterator[Row]:
    options = {"path": _path(runner, "irregular"), "family": "beta"}
    ours = runner.python("trials.means", "irregular", seeds=runner.seeds, **options)
    theirs = runner.released("trials.means", "irregular", seeds=runner.few_seeds, **options)
    yield Row(
        "Adjusted means at 900 irregular times", ours, RELEASED, theirs, result=theirs.seconds / ours.seconds
    )


CASES = {
    "mmrm": mmrm,
    "mmrm-posterior": mmrm_posterior,
    "dropout": dropout,
    "robust-means": robust,
    "irregular-times": irregular,
}

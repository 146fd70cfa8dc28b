"""Each case measures both sides and gives its rows, with the targets."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import mean

from benchmarks.runner import CORES, Measurement, Runner
from benchmarks.table import Row, figure

PYMC = "PyMC + nutpie"
#: The studies that take PyMC minutes.
_LARGE = ("beta-10k", "uk-mvh", "norway", "hybrid")


def _ours(runner: Runner, function: str, study: str, **options: object) -> Measurement:
    return runner.python(f"with_hrqlbayes.{function}", study, None, **{"seeds": runner.seeds, **options})


def _pymc(runner: Runner, study: str) -> Measurement:
    short = study in _LARGE and not runner.thorough
    seeds, chains = (runner.few_seeds, min(max(CORES, 2), 4)) if short else (runner.seeds, 4)
    return runner.python(
        "with_pymc.sample", study, None, seeds=seeds, pilot=short, chains=chains, **runner.lengths
    )


def _form(runner: Runner) -> str:
    return str(_pymc(runner, "beta-1k").runs[0]["form"])


def sampling(runner: Runner, study: str, work: str) -> Iterator[Row]:
    ours, theirs = _ours(runner, "sample", study, **runner.lengths), _pymc(runner, study)
    own, peer = ours.runs[0], theirs.runs[0]
    gap = max(abs(peer["mean"][term] - value) / own["sd"][term] for term, value in own["mean"].items())
    notes = [f"Peer {peer['form']}"]
    if study in _LARGE and not runner.thorough:
        notes.append("chosen on 150 people, then one seed with a chain a core")
    if divergences := sum(run["divergences"] for run in theirs.runs):
        notes.append(f"{divergences} divergences")
    note = f"{', '.join(notes)}. Means agree within {gap:.2f} SD."
    work = f"{work}: ESS per second"
    yield Row(work, ours, PYMC, theirs, ours.rate / theirs.rate, aim=30, note=note)
    if study.endswith("-1k") or (runner.thorough and study == "beta-10k"):
        bambi = runner.python("with_bambi.sample", study, None, seeds=runner.few_seeds, **runner.lengths)
        note = "Bambi's own priors." + " One seed." * (not runner.thorough)
        yield Row(work, ours, "Bambi", bambi, ours.rate / bambi.rate, note=note)


def _processes(runner: Runner, side: str, seeds: list[int], **options: object) -> Measurement:
    """Whole processes on this side's temporary cache. Seed 0 is the first to use it."""
    function = f"with_{side}.from_import"
    each = [
        runner.python(function, "beta-1k", side, seed=seed, **options, **runner.lengths) for seed in seeds
    ]
    runs = [{**one.runs[0], "seconds": one.wall} for one in each]
    return Measurement(runs, sum(one.wall for one in each), max(one.megabytes for one in each))


def cold(runner: Runner) -> Iterator[Row]:
    ours, bambi = (_processes(runner, side, [0]) for side in ("hrqlbayes", "bambi"))
    work = "First run ever, from import to summary"
    yield Row(
        work, ours, "Bambi", bambi, bambi.seconds / ours.seconds, 1, 2, note="Empty caches. One run each."
    )


def warm(runner: Runner) -> Iterator[Row]:
    _processes(runner, "hrqlbayes", [0])
    ours = _processes(runner, "hrqlbayes", runner.seeds)
    first = _processes(runner, "pymc", [0], form=_form(runner))
    theirs = _processes(runner, "pymc", runner.few_seeds, form=_form(runner))
    note = f"Peer: {figure(first.seconds)} s with an empty cache." + " One seed." * (not runner.thorough)
    if ours.median("bulk") < 1000:
        note += " **Our ESS is below 1,000.**"
    work = "New process, warm cache, from import to summary"
    yield Row(work, ours, PYMC, theirs, theirs.seconds / ours.seconds, 3, 5, note=note)


def second_fit(runner: Runner) -> Iterator[Row]:
    _processes(runner, "hrqlbayes", [0])
    other = runner.path("beta-10k")
    ours = runner.python("with_hrqlbayes.second_fit", "beta-1k", "hrqlbayes", other=other, **runner.lengths)
    compiled = sum(run["compiled"] for run in ours.runs)
    work = "Further fits with other data, covariates and priors: compilations"
    yield Row(
        work, ours, result=compiled, must=0, unit="", at_most=True, note="The cache held the first fit alone."
    )


def leave_out(runner: Runner) -> Iterator[Row]:
    folds = 2 if runner.quick else None if runner.thorough else 8
    ours = _ours(runner, "leave_out", "beta-1k", folds=folds if runner.quick else None, **runner.lengths)
    theirs = runner.python(
        "with_pymc.leave_out", "beta-1k", None, form=_form(runner), folds=folds, **runner.lengths
    )
    seconds = mean(run["seconds"] for run in theirs.runs)
    theirs = replace(theirs, runs=[{**run, "seconds": seconds} for run in theirs.runs])
    note = f"Ours includes the full fit. Peer compiled once; {len(theirs.runs)} folds timed and scaled to 50."
    note += " The ESS is our worst fold's, and the peer's median."
    work = "Leave out each of 50 states, ESS 400 on each prediction"
    yield Row(work, ours, PYMC, theirs, seconds / ours.seconds, 25, 60, note=note)


def answers(runner: Runner) -> Iterator[Row]:
    ours, theirs = _ours(runner, "answers", "beta-1k", **runner.lengths), _pymc(runner, "beta-1k")
    aim = theirs.seconds / ours.median("sampling")
    note = f"The aim is our own sampling time, {figure(ours.median('sampling'))} s."
    work = "Criteria, value set of 18,000 states and monotonicity"
    yield Row(work, ours, f"{PYMC}, sampling", theirs, theirs.seconds / ours.seconds, 1, aim, note=note)


def _memory(work: str, ours: Measurement, note: str) -> Row:
    return Row(f"{work}: memory", ours, result=ours.megabytes, must=2000, unit=" MB", at_most=True, note=note)


def _growth(work: str, ours: Measurement, ratio: float, note: str) -> Row:
    """Growth counts as about linear if the cost of each row rises by half at most."""
    return Row(work, ours, result=ratio, must=1.5, at_most=True, note=note)


def scale(runner: Runner) -> Iterator[Row]:
    sizes = [_ours(runner, "answers", "beta-1k", **runner.lengths)]
    sizes += [
        _ours(runner, "answers", s, seeds=runner.few_seeds, **runner.lengths)
        for s in ("beta-10k", "beta-100k")
    ]
    each = [size.median("sampling") / size.median("rows") for size in sizes]
    note = "; ".join(f"{s.median('rows'):,.0f} rows: {figure(s.median('sampling'))} s" for s in sizes)
    sampled = replace(sizes[-1], runs=[{**run, "seconds": run["sampling"]} for run in sizes[-1].runs])
    note += "." + " The larger two have one seed." * (not runner.thorough)
    yield _growth("Sampling time a row, 100,000 rows against 1,000", sampled, each[2] / each[0], note)
    yield Row("Sampling time a row, 100,000 rows against 10,000", sampled, result=each[2] / each[1])
    yield _memory("100,000 rows with criteria and value set", sizes[-1], "The time is that after sampling.")


def hui3(runner: Runner) -> Iterator[Row]:
    ours = _ours(runner, "answers", "hui3", seeds=runner.few_seeds, **runner.lengths)
    yield _memory(
        "HUI3 value set of 972,000 states", ours, "With criteria and monotonicity; time after sampling."
    )


def _likelihoods(ours: Measurement, theirs: Measurement) -> str:
    if "logLik" not in theirs.runs[0]:
        return ""
    return f"logLik {ours.median('logLik'):.2f}; the peer's {theirs.median('logLik'):.2f}."


def glmmtmb(runner: Runner) -> Iterator[Row]:
    for study, work, formula, must in (
        ("trial", "acupuncture", "age + sex + factor(time) * group + (1 | subject)", 4),
        ("trial-slope", "random slope, breast-cancer", "age + time * group + (time | subject)", 1),
    ):
        arguments = runner.path(study), f"score ~ {formula}", str(len(runner.seeds))
        theirs, ours = runner.rscript("glmmtmb.R", "glmmTMB", *arguments), _ours(runner, "maximize", study)
        ratio, note = theirs.seconds / ours.seconds, _likelihoods(ours, theirs)
        yield Row(
            f"Beta GLMM by quadrature, {work}", ours, "glmmTMB, Laplace", theirs, ratio, must, note=note
        )


def statsmodels(runner: Runner) -> Iterator[Row]:
    for function, study, work in (
        ("maximize", "trial-linear", "Linear mixed model"),
        ("gee", "trial", "Beta GEE"),
    ):
        theirs = runner.python(f"with_statsmodels.{function}", study, None, seeds=runner.seeds)
        ours = _ours(runner, function, study)
        ratio, note = theirs.seconds / ours.seconds, _likelihoods(ours, theirs)
        yield Row(f"{work}, acupuncture", ours, "statsmodels", theirs, ratio, 2, note=note)


def cohort(runner: Runner) -> Iterator[Row]:
    small, large = (_ours(runner, "maximize", study) for study in ("cohort-5k", "cohort-50k"))
    ratio = large.seconds / large.median("people") / (small.seconds / small.median("people"))
    note = f"{small.median('people'):,.0f} people: {figure(small.seconds)} s."
    yield _growth("Maximum likelihood: time a person, 50,000 against 5,000", large, ratio, note)
    yield _memory("Maximum likelihood, 50,000 people × 4 visits", large, "")


CASES: dict[str, Callable[[Runner], Iterator[Row]]] = {
    "beta-1k": partial(sampling, study="beta-1k", work="Beta, 1,000 rows"),
    "linear-1k": partial(sampling, study="linear-1k", work="Linear, 1,000 rows"),
    "leave-out": leave_out,
    "answers": answers,
    "cold": cold,
    "warm": warm,
    "second-fit": second_fit,
    "glmmtmb": glmmtmb,
    "statsmodels": statsmodels,
    "cohort": cohort,
    "trial": partial(sampling, study="trial", work="Beta GLMM, acupuncture"),
    "beta-10k": partial(sampling, study="beta-10k", work="Beta, 10,000 rows"),
    "uk-mvh": partial(sampling, study="uk-mvh", work="Linear, uk-mvh"),
    "norway": partial(sampling, study="norway", work="Censored, heteroscedastic, monotone, Norway"),
    "hybrid": partial(sampling, study="hybrid", work="Censored hybrid with respondent effects, Norway"),
    "scale": scale,
    "hui3": hui3,
}

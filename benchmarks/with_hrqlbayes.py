"""Our side, through the public API. A function that times compiled code first runs it once, untimed."""

from collections.abc import Iterator
from typing import Any

import hrqlbayes as hb
from benchmarks.runner import Run
from benchmarks.studies import REFERENCE_DATA, STUDIES
from benchmarks.worker import timed


def _read(name: str, path: str) -> Any:
    study = STUDIES[name]
    if not study.instrument:
        return hb.read_scores(path)
    choices = REFERENCE_DATA / str(study.source) / "choices.csv" if study.options.get("hybrid") else None
    return hb.read_valuations(path, instrument=study.instrument, bounds=study.bounds, choices=choices)


def _model(name: str, data: Any, **options: Any) -> Any:
    return getattr(hb, f"{STUDIES[name].family}_regression")(data, **STUDIES[name].options, **options)


def _describe(fit: Any) -> Run:
    table = fit.summary()
    return {
        "bulk": table["ess_bulk"].min(),
        "tail": table["ess_tail"].min(),
        "converged": fit.diagnostics().converged,
        "mean": table["estimate"].to_dict(),
        "sd": table["sd"].to_dict(),
    }


def _warmed(name: str, path: str) -> Any:
    model = _model(name, _read(name, path))
    model.sample(draws=10, tune=10, chains=1, seed=0, progress=False)
    return model


def sample(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    data = _warmed(name, path).data
    for seed in seeds:
        fit, seconds = timed(_model(name, data).sample, seed=seed, progress=False, **lengths)
        yield {"seconds": seconds, **_describe(fit)}


def from_import(name: str, path: str, seed: int, **lengths: int) -> Iterator[Run]:
    yield _describe(_model(name, _read(name, path)).sample(seed=seed, progress=False, **lengths))


def second_fit(name: str, path: str, other: str, **lengths: int) -> Iterator[Run]:
    """Counts compilations with other data, covariates and priors. The cache holds the first fit alone."""
    from numba.core.event import install_recorder

    first = _warmed(name, path)
    prior = {"PF2": {"dist": "Normal", "mu": -0.1, "sigma": 0.3}}
    for model in (
        _model(name, _read(name, other)),
        _model(name, first.data, covariates="age + sex"),
        _model(name, first.data, priors=prior),
    ):
        with install_recorder("numba:compile") as events:
            fit, seconds = timed(model.sample, seed=1, progress=False, **lengths)
        yield {"seconds": seconds, "compiled": sum(e.is_start for _, e in events.buffer), **_describe(fit)}


def leave_out(name: str, path: str, seeds: list[int], folds: int | None, **lengths: int) -> Iterator[Run]:
    """The time includes the fit to all the data, from which the folds start."""
    model = _warmed(name, path)
    states = sorted(model.data.frame["state"].unique())

    def run(seed: int, only: list[str]) -> Any:
        fit = model.sample(seed=seed, progress=False, **lengths)
        return fit.cross_validate(leave_out="state", only=only, progress=False)

    run(0, states[:2])
    for seed in seeds:
        result, seconds = timed(run, seed, states[:folds])
        table = result.table
        checks = {"converged": bool(table["converged"].all()), "bulk": table["ess_bulk"].min()}
        yield {"seconds": seconds * len(states) / len(table), **checks}


def _answers(fit: Any) -> None:
    fit.criteria()
    values = fit.value_set()
    assert values.table["sd"].notna().all()  # The table is computed on first use.
    values.monotonicity()


def answers(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    """Criteria, the value set and its monotonicity; `sampling` is the time of the fit before them."""
    model = _warmed(name, path)
    _answers(_model("beta-1k", hb.load_example("sf6d")).sample(draws=100, seed=0, progress=False))
    for seed in seeds:
        fit, sampling = timed(model.sample, seed=seed, progress=False, **lengths)
        seconds = timed(_answers, fit)[1]
        yield {"seconds": seconds, "sampling": sampling, "rows": len(fit.data.frame), **_describe(fit)}


def _repeated(fit_once: Any, seeds: list[int]) -> Iterator[Run]:
    for _ in seeds:
        fit, seconds = timed(fit_once)
        yield {
            "seconds": seconds,
            "converged": fit.diagnostics().converged,
            "logLik": getattr(fit, "log_likelihood", None),
            "people": fit.data.n_people,
        }


def maximize(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    """The time includes building the model from its formula, as that of the peers does."""
    data = _read(name, path)
    _model(name, data.exclude(ids=data.people[200:])).maximize()
    return _repeated(lambda: _model(name, data).maximize(), seeds)


def gee(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    data, options = _read(name, path), STUDIES[name].options
    hb.beta_gee(data, **options)
    return _repeated(lambda: hb.beta_gee(data, **options), seeds)

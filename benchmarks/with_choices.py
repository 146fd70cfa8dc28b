"""Mixed logits of paired choices: ours, PyMC's under nutpie, and xlogit's simulated maximum likelihood."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.runner import CORES, Run
from benchmarks.worker import timed

INSTRUMENTS = {"latent": "EQ-5D-Y-3L", "norway": "EQ-5D-5L"}


def _columns(frame: pd.DataFrame, side: str) -> pd.DataFrame:
    """A column for each level beyond the first, built without our package."""
    digits = frame[f"state_{side}"].astype(str)
    last = int(max("".join(frame["state_a"].astype(str))))
    codes = ("MO", "SC", "UA", "PD", "AD")
    levels = {f"{c}{k}": digits.str[d] == str(k) for d, c in enumerate(codes) for k in range(2, last + 1)}
    return pd.DataFrame(levels).astype(float)


def _describe(fit: Any, seconds: float) -> Run:
    table = fit.summary()
    return {
        "seconds": seconds,
        "bulk": table["ess_bulk"].min(),
        "tail": table["ess_tail"].min(),
        "converged": fit.diagnostics().converged,
        "mean": table["estimate"].to_dict(),
        "sd": table["sd"].to_dict(),
    }


def ours(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    """From the file to a checked fit. A first tiny fit loads the compiled code."""
    import hrqlbayes as hb

    def fit(seed: int, **options: Any) -> Any:
        model = hb.choice_model(hb.read_choices(path, instrument=INSTRUMENTS[name]))
        return model.sample(seed=seed, progress=False, **options)

    hb.choice_model(hb.simulate_choices(people=60, seed=1)).sample(seed=1, progress=False)
    for seed in seeds:
        yield _describe(*timed(fit, seed, **lengths))


def large(name: str, path: str, people: int, **lengths: int) -> Iterator[Run]:
    """24 pairs a person and 30 terms, up to a robust value set's decrements."""
    import hrqlbayes as hb

    study = hb.simulate_choices("QLU-C10D", people=people, tasks_per_person=24, tasks=960, seed=1)
    fit, seconds = timed(hb.choice_model(study, anchor=-0.4).sample, seed=1, progress=False, **lengths)
    print(fit.value_set().decrements)
    yield {"seconds": seconds} if lengths else _describe(fit, seconds)


def pymc(name: str, path: str, seeds: list[int], **lengths: int) -> Iterator[Run]:
    """Non-centred, with our priors, on a dense array by person so that nothing is indexed."""
    import nutpie
    import pymc as pm

    from benchmarks.with_pymc import describe, draw

    frame = pd.read_csv(path).sort_values("respondent", kind="stable")
    people, gaps = frame["respondent"].nunique(), _columns(frame, "a") - _columns(frame, "b")
    signs = np.where(frame["choice"] == "A", 1.0, -1.0)
    toward_chosen = (gaps.to_numpy() * signs[:, None]).reshape(people, -1, gaps.shape[1])
    with pm.Model(coords={"term": list(gaps)}) as model:
        beta, sd = pm.Normal("beta", 0, 5, dims="term"), pm.HalfNormal("sd", 2, dims="term")
        tastes = beta + sd * pm.Normal("z", shape=(people, gaps.shape[1]))
        log_odds = (toward_chosen * tastes[:, None, :]).sum(axis=2)
        pm.Potential("choices", -pm.math.log1pexp(-log_odds).sum())
    compiled = nutpie.compile_pymc_model(model, var_names=["beta", "sd"])
    for seed in seeds:
        trace, seconds = draw(compiled, seed, chains=min(max(CORES, 2), 4), **lengths)
        yield {"seconds": seconds, **describe(trace, ["beta", "sd"])}


def xlogit(name: str, path: str, halton: int, iterations: int) -> Iterator[Run]:
    from xlogit import MixedLogit

    frame = pd.read_csv(path).sort_values("respondent", kind="stable", ignore_index=True)
    sides = [_columns(frame, side) for side in "ab"]
    terms, model = list(sides[0]), MixedLogit()
    _, seconds = timed(
        model.fit,
        X=np.stack(sides, axis=1).reshape(-1, len(terms)),
        y=np.column_stack([frame["choice"] == "A", frame["choice"] == "B"]).ravel(),
        varnames=terms,
        alts=np.tile(["A", "B"], len(frame)),
        ids=np.repeat(frame.index, 2),
        panels=np.repeat(frame["respondent"].to_numpy(), 2),
        randvars=dict.fromkeys(terms, "n"),
        n_draws=halton,
        maxiter=iterations,
        verbose=0,
    )
    yield {"seconds": seconds, "finished": bool(model.convergence), "iterations": model.total_iter}

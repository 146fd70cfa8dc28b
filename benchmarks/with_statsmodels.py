"""statsmodels, from formula to fit, after one untimed fit."""

from collections.abc import Iterator

import pandas as pd
import statsmodels.api as sm

from benchmarks.runner import Run
from benchmarks.studies import STUDIES
from benchmarks.worker import timed


def maximize(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    frame, formula = pd.read_csv(path), f"score ~ {STUDIES[name].options['covariates']}"
    for seed in [0, *seeds]:
        fit, seconds = timed(
            lambda: sm.MixedLM.from_formula(formula, frame, groups="subject").fit(reml=False)
        )
        if seed:
            yield {"seconds": seconds, "logLik": fit.llf}


def gee(name: str, path: str, seeds: list[int]) -> Iterator[Run]:
    frame, formula = pd.read_csv(path), f"score ~ {STUDIES[name].options['covariates']}"

    def fit() -> None:
        options = {"family": sm.families.Binomial(), "cov_struct": sm.cov_struct.Exchangeable()}
        sm.GEE.from_formula(formula, "subject", frame, **options).fit(scale="X2", ddof_scale=0)

    fit()
    for _ in seeds:
        yield {"seconds": timed(fit)[1]}

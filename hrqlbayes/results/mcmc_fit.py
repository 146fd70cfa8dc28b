"""A fit by MCMC."""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.arguments import check_int
from hrqlbayes.engines import mcmc
from hrqlbayes.engines.compiled.prior import Prior
from hrqlbayes.engines.nuts import Settings
from hrqlbayes.errors import ModelError
from hrqlbayes.models import variables
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results import diagnostics
from hrqlbayes.results.base_fit import Refitter
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.uncertainty import Posterior, Uncertainty

MAX_VALUES = 2_000_000_000
#: A fold is run for one prediction, whose bulk ESS must reach 400. Groups of effects mix more slowly.
FOLD_TUNE, FOLD_DRAWS, FOLD_DRAWS_WITH_GROUPS = 40, 400, 800


def _monitor(design: Design, x: Floats) -> Floats:
    return design.reported(design.parameters(x))


@dataclass(frozen=True)
class _Fold:
    design: Design
    prior: Prior
    seed: int

    def __call__(self, rows: Bools, choices: Bools | None, number: int) -> tuple[Uncertainty, bool]:
        problem = self.design.problem
        left_out = problem.project(1.0 * (rows if rows.all() else ~rows))

        def monitor(x: Floats) -> Floats:
            return x[:, problem.layout.coefficients] @ left_out[:, None]

        def enough(checks: mcmc.Checks) -> bool:
            # A chain this short has a noisy R-hat. Cross-validation adds chains until the ESS is reached.
            mixed = checks.ess_bulk[0] >= mcmc.MIN_ESS / 2 and checks.r_hat[0] <= 1.1
            return mixed and not checks.divergences

        seed = [self.seed, number + 1]
        run = mcmc.sample(
            problem.subset(rows, choices),
            self.prior,
            monitor,
            seed=seed,
            enough=enough,
            tune=FOLD_TUNE,
            draws=FOLD_DRAWS_WITH_GROUPS if problem.groups else FOLD_DRAWS,
            chains=1,
            with_effects=False,
        )
        return Posterior(self.design.parameters(np.concatenate(run.x), self.seed)), enough(run.checks)


class MCMCFit(Fit):
    """Posterior draws of a model, from `Model.sample`.

    Attributes
    ----------
    seed
        Sampling again with this seed gives the same draws.
    """

    method = "MCMC"

    def __init__(
        self,
        design: Design,
        parameters: Parameters,
        effects: Floats | None,
        statistics: dict[str, Any],
        checks: mcmc.Checks,
        attempts: Sequence[Settings],
    ) -> None:
        super().__init__(
            design, Posterior(parameters), effects, diagnostics.of_mcmc(design.names, checks, attempts)
        )
        self.seed, self.statistics, self.attempts = parameters.seed, statistics, tuple(attempts)
        self.chains, self.draws = statistics["diverging"].shape

    @classmethod
    @one_blas_thread()
    def sample(
        cls,
        design: Design,
        *,
        draws: int = mcmc.DRAWS,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        cores: int | None = None,
        progress: bool = False,
    ) -> Self:
        seed = secrets.randbits(31) if seed is None else check_int("seed", seed, 0)
        draws, chains = check_int("draws", draws, 4, 10**6), check_int("chains", chains, 1, 256)
        tune = None if tune is None else check_int("tune", tune, 1, 10**6)
        cores = None if cores is None else check_int("cores", cores, 1, 4096)
        problem = design.problem
        if (values := draws * chains * (problem.size + problem.effects * problem.n_people)) > MAX_VALUES:
            raise ModelError(
                f"The draws would hold {values:,} numbers; the limit is {MAX_VALUES:,}. Ask for fewer draws, "
                "or use maximize()."
            )
        prior, monitor = sampler_prior(prior_blocks(design)), partial(_monitor, design)
        run = mcmc.sample(
            problem,
            prior,
            monitor,
            seed=seed,
            draws=draws,
            tune=tune,
            chains=chains,
            cores=cores,
            progress=progress,
        )
        effects = None if run.effects is None else run.effects.reshape(chains * draws, problem.effects, -1)
        parameters = design.parameters(np.concatenate(run.x), seed)
        return cls(
            design, parameters, effects, run.statistics, run.checks, run.attempts
        ).warn_if_unconverged()

    def summary(self) -> pd.DataFrame:
        """By term: the posterior mean, SD and 95% equal-tailed interval, R-hat, and bulk and tail ESS."""
        checks = self.diagnostics().table
        table = self.uncertainty.table(self.design.reported(self.parameters).T, checks.index)
        return self.annotate(pd.concat([table, checks], axis=1))

    def refit(self, design: Design) -> Self:
        return self.sample(
            design, draws=self.draws, tune=self.attempts[0].tune, chains=self.chains, seed=self.seed
        )

    def refitter(self) -> Refitter:
        return _Fold(self.design, sampler_prior(prior_blocks(self.design)), self.seed)

    def _details(self) -> list[str]:
        return [f"{self.chains} × {self.draws:,} draws, seed {self.seed}."]

    def groups(self) -> dict[str, Any]:
        import xarray as xr

        design, kind = self.design, self.data.person_kind
        named = variables.to_variables(design, self.parameters)
        for k, name in enumerate([f"{kind}_effect", "slope_effect"][: design.effects]):
            assert self.effects is not None
            named[name] = ((kind,), self.effects[:, k])
        shape, by = (self.chains, self.draws), ("chain", "draw")
        steps = {"chain": np.arange(self.chains), "draw": np.arange(self.draws)}
        arrays = {
            name: ((*by, *dims), _frozen(a.reshape(*shape, *a.shape[1:])))
            for name, (dims, a) in named.items()
        }
        attempts = json.dumps([settings._asdict() for settings in self.attempts])
        return {
            "posterior": xr.Dataset(arrays, steps | variables.coordinates(design)),
            "sample_stats": xr.Dataset(
                {name: (by, _frozen(values)) for name, values in self.statistics.items()},
                steps,
                {"inference_library": "nutpie", "seed": self.seed, "attempts": attempts},
            ),
        }

    @classmethod
    def restore(cls, design: Design, groups: dict[str, Any]) -> Self:
        posterior, stats, kind = groups["posterior"], groups["sample_stats"], design.study.person_kind
        flat = {name: array.values.reshape(-1, *array.shape[2:]) for name, array in posterior.items()}
        parameters = variables.from_variables(design, flat, int(stats.attrs["seed"]))
        own = [flat[name] for name in [f"{kind}_effect", "slope_effect"][: design.effects]]
        effects = np.stack(own, axis=1) if own else None
        statistics = {name: array.values for name, array in stats.items()}
        shape = statistics["diverging"].shape
        by_chain = None if effects is None else effects.reshape(*shape, -1)
        checks = mcmc.check(
            design.reported(parameters).reshape(*shape, -1), by_chain, int(statistics["diverging"].sum())
        )
        attempts = [Settings(**settings) for settings in json.loads(stats.attrs["attempts"])]
        return cls(design, parameters, effects, statistics, checks, attempts)


def _frozen(array: Any) -> Any:
    """A view through which the fit cannot be changed."""
    view = array.view()
    view.flags.writeable = False
    return view

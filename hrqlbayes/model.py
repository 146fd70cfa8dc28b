"""A model on a study, ready to be fitted."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from hrqlbayes.data.study import Study
from hrqlbayes.display import Printable
from hrqlbayes.engines.mcmc import DRAWS
from hrqlbayes.models import description
from hrqlbayes.models.build import build_design
from hrqlbayes.models.graph import pymc_model
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from hrqlbayes.models.specification import Specification
from hrqlbayes.results.boundary_sensitivity import SHIFTS, boundary_sensitivity
from hrqlbayes.results.mcmc_fit import MCMCFit
from hrqlbayes.results.ml_fit import MLFit


class Model(Printable):
    """A regression on a study, from `linear_regression` or `beta_regression`."""

    def __init__(self, data: Study, spec: Specification) -> None:
        self.data, self.spec = data, spec
        self.design = build_design(data, spec)
        if spec.priors is not None:
            sampler_prior(prior_blocks(self.design))

    def sample(
        self,
        *,
        draws: int = DRAWS,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        progress: bool = True,
        cores: int | None = None,
    ) -> MCMCFit:
        """Draw from the posterior with NUTS, and check convergence.

        Where the checks fail, the sampler makes up to two further attempts with more tuning, shorter steps
        and longer, thinned chains. A fit that still fails warns, and says so wherever it is shown.

        Parameters
        ----------
        draws
            Draws kept from each chain.
        tune
            Warm-up steps of each chain. By default 80, and more in a further attempt.
        chains
            The number of chains.
        seed
            By default one is drawn, and stored as `fit.seed`. The draws do not depend on `cores`.
        progress
            Show a progress bar in a terminal or notebook, if sampling lasts.
        cores
            How many chains run at once. By default as many as there are cores.
        """
        return MCMCFit.sample(
            self.design, draws=draws, tune=tune, chains=chains, seed=seed, cores=cores, progress=progress
        )

    def maximize(self, *, nodes: int | None = None) -> MLFit:
        """Fit by maximum likelihood, with the person effects integrated out by adaptive quadrature.

        A model with `monotone`, `state_effect`, `priors` or clusters needs `sample` instead. A search that
        fails warns, and says so wherever the fit is shown.

        Parameters
        ----------
        nodes
            Gauss-Hermite nodes for each random effect; 1 is the Laplace approximation. By default the number
            is raised until more nodes change nothing. An uncensored linear model is exact without them.
        """
        return MLFit.maximize(self.design, nodes)

    def boundary_sensitivity(
        self, *, shifts: Sequence[float] = SHIFTS, seed: int | None = None
    ) -> pd.DataFrame:
        """Refit with each way of handling the scores on a bound, and set the results side by side.

        The fits are by maximum likelihood or, where `maximize` does not apply, by MCMC.

        Parameters
        ----------
        shifts
            The shares of the range by which to move scores off a bound. The model's own is added.
        seed
            For MCMC.

        Returns
        -------
        A row for each term and, for maximum likelihood, `logLik`. `table["estimate"]` and `table["sd"]` each
        have the columns "ordered" (for a linear model "none"), one for each shift, and "compress".
        """
        return boundary_sensitivity(self.design, shifts, seed)

    def to_pymc(self) -> Any:
        """The same model and priors as a plain `pm.Model`, for `pm.sample`, prior checks and extension.

        The coefficients are `beta`, along the dimension `term`; the other rows of `summary()` are scalar
        variables of the same names; the scores are `y`.
        """
        return pymc_model(self.design, prior_blocks(self.design))

    def _parts(self) -> Sequence[str]:
        terms = f"Terms: {', '.join(self.design.names)}"
        return [f"{description.title(self.design)} (not fitted)", *description.sentences(self.design), terms]

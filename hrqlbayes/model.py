"""A model on a study, ready to be fitted."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import pandas as pd

from hrqlbayes.arguments import check_choice
from hrqlbayes.display import Printable
from hrqlbayes.engines.mcmc import DRAWS
from hrqlbayes.errors import ModelError
from hrqlbayes.models.definition import Definition
from hrqlbayes.native.libraries import import_pymc
from hrqlbayes.results.boundary_sensitivity import SHIFTS, boundary_sensitivity
from hrqlbayes.results.kinds import fit_class
from hrqlbayes.results.mcmc_fit import MCMCFit
from hrqlbayes.results.ml_fit import MLFit

if TYPE_CHECKING:
    from hrqlbayes.models.custom.rows import Rows


class Model(Printable):
    """A regression on a study, from `linear_regression` or `beta_regression`."""

    def __init__(self, definition: Definition) -> None:
        self.definition, self.data = definition, definition.study
        self.spec: Any = definition.spec
        self.design: Any = getattr(definition, "design", None)

    def sample(
        self,
        *,
        draws: int = DRAWS,
        tune: int | None = None,
        chains: int = 4,
        seed: int | None = None,
        progress: bool = True,
        cores: int | None = None,
        engine: Literal["auto", "compiled", "pymc"] = "auto",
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
        fit: MCMCFit = fit_class(self.definition.kind, "MCMC").sample(
            self.definition,
            draws=draws,
            tune=tune,
            chains=chains,
            seed=seed,
            cores=cores,
            progress=progress,
            engine=engine,
        )
        return fit

    def maximize(self, *, nodes: int | None = None, reml: bool = False) -> MLFit:
        """Fit by maximum likelihood, with the person effects integrated out by adaptive quadrature.

        A model with `monotone`, `state_effect`, `priors` or clusters needs `sample` instead. A search that
        fails warns, and says so wherever the fit is shown.

        Parameters
        ----------
        nodes
            Gauss-Hermite nodes for each random effect; 1 is the Laplace approximation. By default the number
            is raised until more nodes change nothing. An uncensored linear model is exact without them.
        """
        check_choice("reml", reml, True, False)
        if reason := self.definition.obstacle_to_maximizing():
            raise ModelError(reason)
        # Under REML a random intercept is one more pattern of covariance between visits.
        kind = "mmrm" if reml and self.definition.kind == "regression" else self.definition.kind
        fit: MLFit = fit_class(kind, "ML").maximize(self.definition, nodes=nodes, reml=reml)
        return fit

    def extend(self, function: Callable[["Rows"], object]) -> "Model":
        """The model with more in its PyMC graph, such as evidence from another study.

        Parameters
        ----------
        function : callable
            It takes `rows`, as that of `custom_model` does, and runs inside the model of `to_pymc()`.
            `rows["beta"]` is that model's variable `beta`. New variables become rows of `summary()`.

        Returns
        -------
        Model
            A new model, which the PyMC engine samples. This one is unchanged.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> import pymc as pm
        >>> def earlier_study(rows):
        ...     bias = pm.Normal("bias", 0, 0.01)
        ...     pm.Normal("earlier", rows["beta"][1] + bias, 0.02, observed=-0.05)
        >>> model = hb.linear_regression(hb.load_example("sf6d")).extend(earlier_study)
        >>> "earlier" in model.to_pymc().named_vars
        True
        """
        import_pymc()
        from hrqlbayes.models.custom.extended import extended

        return Model(extended(self.definition, function))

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
        return boundary_sensitivity(self.definition, shifts, seed)

    def to_pymc(self) -> Any:
        """The same model and priors as a plain `pm.Model`, for `pm.sample`, prior checks and extension.

        The coefficients are `beta`, along the dimension `term`; the other rows of `summary()` are scalar
        variables of the same names; the scores are `y`.
        """
        return self.definition.graph()

    def _parts(self) -> Sequence[str]:
        definition = self.definition
        return [
            f"{definition.title} (not fitted)",
            *definition.sentences(),
            f"Terms: {', '.join(definition.names)}",
        ]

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
from hrqlbayes.results.mcmc_fit import ScoreMCMCFit, ValuationMCMCFit
from hrqlbayes.results.ml_fit import ScoreMLFit, ValuationMLFit

if TYPE_CHECKING:
    import pymc

    from hrqlbayes.models.custom.rows import Rows


class Model(Printable):
    """A model on a study, from `linear_regression`, `beta_regression`, `custom_model` or `choice_model`."""

    def __init__(self, definition: Definition) -> None:
        self.definition, self.data = definition, definition.study
        self.spec: Any = definition.spec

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
    ) -> ValuationMCMCFit | ScoreMCMCFit:
        """Draw from the posterior with NUTS, and check convergence.

        Where the checks fail, the sampler makes up to two further attempts with more tuning, shorter steps
        and longer, thinned chains. A fit that still fails warns, and says so wherever it is shown.

        Parameters
        ----------
        draws : int
            Draws kept from each chain.
        tune : int, optional
            Warm-up steps of each chain. By default 80, and more in a further attempt.
        chains : int
            The number of chains.
        seed : int, optional
            By default one is drawn, and stored as `fit.seed`. The draws do not depend on `cores`.
        progress : bool
            Show a progress bar in a terminal or notebook, if sampling lasts.
        cores : int, optional
            How many chains run at once. By default as many as there are cores.
        engine : {"auto", "compiled", "pymc"}
            "auto" takes the compiled engine where the model has one. "pymc" samples the graph of `to_pymc()`,
            which it first compiles.

        Returns
        -------
        Fit
            With the answers that apply to the study, such as `value_set` or `qalys`.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> model = hb.beta_regression(hb.load_example("sf6d"))
        >>> model.sample(seed=1).diagnostics().converged
        True
        """
        fit: ValuationMCMCFit | ScoreMCMCFit = fit_class(self.definition.kind, "MCMC").sample(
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

    def maximize(self, *, nodes: int | None = None, reml: bool = False) -> ValuationMLFit | ScoreMLFit:
        """Fit by maximum likelihood, with the person effects integrated out by adaptive quadrature.

        A model with `monotone`, `state_effect`, `priors` or clusters needs `sample` instead. A search that
        fails warns, and says so wherever the fit is shown.

        Parameters
        ----------
        nodes : int, optional
            Gauss-Hermite nodes for each random effect; 1 is the Laplace approximation. By default the number
            is raised until more nodes change nothing. An uncensored linear model is exact without them.
        reml : bool
            Restricted maximum likelihood, with small-sample degrees of freedom, for a linear model of scores.

        Returns
        -------
        Fit
            With the answers that apply to the study, and `tests`.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> model = hb.beta_regression(hb.load_example("sf6d"))
        >>> model.maximize().diagnostics().converged
        True
        """
        check_choice("reml", reml, True, False)
        if reason := self.definition.obstacle_to_maximizing():
            raise ModelError(reason)
        # Under REML a random intercept is one more pattern of covariance between visits.
        kind = "mmrm" if reml and self.definition.kind == "regression" else self.definition.kind
        fit: ValuationMLFit | ScoreMLFit = fit_class(kind, "ML").maximize(
            self.definition, nodes=nodes, reml=reml
        )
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
        shifts : sequence of float
            The shares of the range by which to move scores off a bound. The model's own is added.
        seed : int, optional
            For MCMC.

        Returns
        -------
        DataFrame
            A row for each term and, for maximum likelihood, `logLik`. `table["estimate"]` and `table["sd"]`
            each have the columns "ordered" (for a linear model "none"), one for each shift, and "compress".

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> model = hb.beta_regression(hb.load_example("sf6d"))
        >>> list(model.boundary_sensitivity(shifts=[0.005])["estimate"].columns)
        ['ordered', '0.005', 'compress']
        """
        return boundary_sensitivity(self.definition, shifts, seed)

    def to_pymc(self) -> "pymc.Model":
        """The same model and priors as a plain `pm.Model`, for `pm.sample`, prior checks and extension.

        The coefficients are `beta`, along the dimension `term`; the other rows of `summary()` are scalar
        variables of the same names; the scores are `y`. PyMC's functions take it together with `fit.idata`.

        Returns
        -------
        pymc.Model
            A new one at each call.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> model = hb.beta_regression(hb.load_example("sf6d"))
        >>> model.to_pymc().named_vars_to_dims["beta"]
        ('term',)
        """
        return self.definition.graph()

    def _parts(self) -> Sequence[str]:
        definition = self.definition
        return [
            f"{definition.title} (not fitted)",
            *definition.sentences(),
            f"Parameters: {', '.join(definition.names)}",
        ]

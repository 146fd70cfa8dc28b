"""An MMRM fitted by maximum likelihood or REML."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.gls.estimates import MMRMEstimates, estimate_mmrm
from hrqlbayes.gls.kenward_roger import satterthwaite
from hrqlbayes.models.definition import Definition
from hrqlbayes.models.mmrm.definition import MMRM
from hrqlbayes.models.mmrm.parameters import MMRMParameters
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.base_fit import Refitter
from hrqlbayes.results.scores.answers import ScoreAnswers
from hrqlbayes.results.uncertainty import DeltaMethod, Uncertainty
from hrqlbayes.results.wald_fit import WaldFit, delta_method, search_diagnostics, stored

_ARRAYS = {
    "x": ("parameter",),
    "covariance": ("parameter", "other_parameter"),
    "spread": ("term", "direction"),
    "sensitivity": ("covariance_direction", "direction", "other_direction"),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class _Satterthwaite(DeltaMethod[MMRMParameters]):
    """Each answer has degrees of freedom of its own."""

    #: From an answer's deviations to its gradient in the units of `sensitivity`.
    to_gradient: Floats
    sensitivity: Floats

    def degrees_of_freedom(self, values: Floats) -> Floats:
        deviations = self.deviations(values)[..., : len(self.to_gradient)]
        gradients = deviations @ self.to_gradient
        of_coefficients = np.vecdot(gradients, gradients) > 1e-6 * np.vecdot(deviations, deviations)
        return np.where(of_coefficients, satterthwaite(gradients, self.sensitivity), np.inf)


def _uncertainty(definition: MMRM, estimates: MMRMEstimates) -> DeltaMethod[MMRMParameters]:
    plain = delta_method(estimates.x, estimates.covariance, definition.parameters)
    if not np.isfinite(estimates.covariance).all():
        return plain
    directions = np.linalg.solve(estimates.spread, plain.deviations(plain.parameters.beta.T))
    return _Satterthwaite(
        plain.parameters, to_gradient=np.linalg.pinv(directions), sensitivity=estimates.sensitivity
    )


@dataclass(frozen=True)
class _Fold:
    definition: MMRM
    reml: bool

    def __call__(self, rows: Bools, choices: Bools | None, number: int) -> tuple[Uncertainty, bool]:
        estimates = estimate_mmrm(
            self.definition.data.subset(rows), self.definition.structure, reml=self.reml
        )
        return _uncertainty(self.definition, estimates), estimates.converged


class MMRMFit(ScoreAnswers, WaldFit):
    """Estimates of a linear model with `covariance=`, from `Model.maximize`.

    Attributes
    ----------
    log_likelihood : float
        On the scores' own scale. Under REML it is the restricted one.
    reml : bool
        Whether the covariance was estimated by REML. Standard errors are then Kenward and Roger's.
    """

    method = "ML"
    definition: MMRM

    def __init__(self, definition: MMRM, estimates: MMRMEstimates, *, reml: bool) -> None:
        problem = (
            f"The search for the covariance had not settled after {count(estimates.steps, 'step')}. This "
            "happens when a visit has few people, or scores that others predict exactly. Use a simpler "
            "covariance=, or sample()."
        )
        figures = {"logLik": estimates.log_likelihood, "iterations": estimates.steps}
        diagnostics = search_diagnostics(figures, [] if estimates.converged else [problem], [])
        super().__init__(definition, _uncertainty(definition, estimates), None, diagnostics)
        self._estimates, self.reml, self.log_likelihood = estimates, reml, estimates.log_likelihood

    @classmethod
    @one_blas_thread()
    def maximize(cls, definition: Definition, nodes: int | None = None, reml: bool = False) -> Self:
        if not isinstance(definition, MMRM):
            definition = MMRM.of_random_intercept(definition)
        if nodes is not None:
            raise ModelError("An MMRM's likelihood is exact, and needs no quadrature. Leave out nodes=.")
        if reason := definition.obstacle_to_maximizing():
            raise ModelError(reason)
        estimates = estimate_mmrm(definition.data, definition.structure, reml=reml)
        return cls(definition, estimates, reml=reml).warn_if_unconverged()

    @property
    def title(self) -> str:
        return f"{self.definition.title}, by {'REML' if self.reml else 'ML'}"

    def summary(self, *, robust: bool = False) -> pd.DataFrame:
        """The estimate of each parameter.

        Parameters
        ----------
        robust : bool
            Give sandwich SDs and intervals over people, which hold even where the covariance is wrong.

        Returns
        -------
        DataFrame
            By term: the estimate, its standard error (`sd`) and a 95% interval.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> model = hb.linear_regression(hb.load_example("trial"), covariance="ar1")
        >>> model.maximize(reml=True).summary().index[-1]
        'correlation'
        """
        index, values = (
            pd.Index(self.definition.names, name="term"),
            self.definition.reported(self.parameters).T,
        )
        first, sds = len(self.inputs.terms), self.definition.structure.n_sds
        table = pd.DataFrame(self.uncertainty.table(values, index))
        for rows, within in (
            (slice(first, first + sds), (0.0, np.inf)),
            (slice(first + sds, None), (-1.0, 1.0)),
        ):
            table.iloc[rows] = self.uncertainty.summarise(values[rows], within)
        return self._summary(table, robust)

    @property
    def model_based_se(self) -> pd.Series:
        """The coefficients' standard errors without Kenward and Roger's widening."""
        errors = np.linalg.norm(self._estimates.spread, axis=1)
        return pd.Series(errors, pd.Index(self.inputs.terms, name="term"), name="model_based_se")

    def likelihood_criteria(self) -> pd.Series:
        """`logLik`, `AIC` and `BIC`, which counts people. Under REML the coefficients do not count."""
        size = self.definition.structure.size if self.reml else len(self.definition.names)
        deviance, people = -2 * self.log_likelihood, len(self.inputs.people)
        figures = {
            "logLik": self.log_likelihood,
            "AIC": deviance + 2 * size,
            "BIC": deviance + math.log(people) * size,
        }
        return pd.Series(figures | {"pseudo_R2": math.nan})

    def refit(self, definition: Definition) -> Self:
        return self.maximize(definition, reml=self.reml)

    def refitter(self) -> Refitter:
        return _Fold(self.definition, self.reml)

    def _details(self) -> list[str]:
        if self.reml:
            return [
                f"Restricted log-likelihood {self.log_likelihood:.2f}. Kenward-Roger errors and t intervals."
            ]
        return [
            f"Log-likelihood {self.log_likelihood:.2f}. t intervals on Satterthwaite's degrees of freedom."
        ]

    def groups(self) -> dict[str, Any]:
        own = self._estimates
        attributes = {
            "log_likelihood": own.log_likelihood,
            "iterations": own.steps,
            "converged": int(own.converged),
            "reml": int(self.reml),
        }
        return stored({name: (dims, getattr(own, name)) for name, dims in _ARRAYS.items()}, attributes)

    @classmethod
    def restore(cls, definition: MMRM, groups: dict[str, Any]) -> Self:
        group = groups["estimates"]
        estimates = MMRMEstimates(
            **{name: group[name].values for name in _ARRAYS},
            log_likelihood=float(group.attrs["log_likelihood"]),
            steps=int(group.attrs["iterations"]),
            converged=bool(group.attrs["converged"]),
        )
        return cls(definition, estimates, reml=bool(group.attrs["reml"]))

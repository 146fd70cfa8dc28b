"""A marginal beta model, fitted by generalised estimating equations."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.arguments import check_choice
from hrqlbayes.display import count
from hrqlbayes.engines.gee.correlation import CORRELATIONS
from hrqlbayes.engines.gee.equations import CORRECTIONS, GeeSolution, solve_gee
from hrqlbayes.evaluation.dropout import dropout_evidence
from hrqlbayes.models.definition import Definition
from hrqlbayes.models.inputs import ScoreInputs
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results.base_fit import Refitter
from hrqlbayes.results.diagnostics import Diagnostics
from hrqlbayes.results.scores.answers import ScoreAnswers
from hrqlbayes.results.uncertainty import DeltaMethod, Uncertainty
from hrqlbayes.results.wald_fit import WaldFit, delta_method, search_diagnostics, stored


def _parameters(beta: Floats) -> Parameters:
    none = beta[:, :0]
    return Parameters(beta, none, none, none, none)


def _uncertainty(solution: GeeSolution) -> DeltaMethod:
    return delta_method(solution.coefficients, solution.covariance, _parameters, solution.df)


@dataclass(frozen=True)
class _Equations:
    inputs: ScoreInputs
    correlation: str
    correction: str | None

    def solve(self, rows: Bools | slice = slice(None)) -> GeeSolution:
        inputs, (low, high) = self.inputs, self.inputs.study.bounds
        with one_blas_thread():
            return solve_gee(
                inputs.matrix(rows),
                (inputs.y[rows] - low) / (high - low),
                inputs.person[rows],
                inputs.visit[rows],
                correlation=self.correlation,
                cluster=None if inputs.cluster is None else inputs.cluster[rows],
                correction=self.correction,
                weights=None if inputs.weights is None else inputs.weights[inputs.person[rows]],
            )

    def __call__(self, rows: Bools, choices: Bools | None, number: int) -> tuple[Uncertainty, bool]:
        solution = self.solve(rows)
        return _uncertainty(solution), solution.converged


def _dropout_notes(inputs: ScoreInputs) -> list[str]:
    study, last_alive = inputs.study, None
    if study.death is not None and study.visit_times is not None:
        last_alive = np.searchsorted(study.visit_times, study.death_times.loc[inputs.people].to_numpy()) - 1
    evidence = dropout_evidence(inputs.y, inputs.person, inputs.visit, len(study.visits), last_alive)
    if evidence is None or evidence.p >= 0.05:
        return []
    slope, p = evidence.slope, evidence.p
    size = f"odds ratio {math.exp(min(abs(slope), 700)):.2f} for each SD, " if math.isfinite(slope) else ""
    return [
        f"Drop-out depends on earlier scores: people with {'lower' if slope < 0 else 'higher'} scores more "
        f"often miss the next visit ({size}{'p < 0.001' if p < 0.001 else f'p = {p:.3f}'}), so the GEE's "
        "own estimates are biased. Its robust means, contrasts and QALYs allow for such drop-out."
    ]


def _diagnose(inputs: ScoreInputs, solution: GeeSolution) -> Diagnostics:
    problem = (
        f"The estimating equations had not settled after {count(solution.iterations, 'step')}. "
        "Use a simpler working correlation, such as correlation='independence', or fewer terms."
    )
    problems = [] if solution.converged else [problem]
    return search_diagnostics({"iterations": solution.iterations}, problems, _dropout_notes(inputs))


class GEEFit(ScoreAnswers, WaldFit):
    """Population-averaged estimates with sandwich standard errors, from `beta_gee`.

    Attributes
    ----------
    correlation, correction : str
        The working correlation's name, and the small-sample correction in use (None for the plain sandwich).
    scale : float
        The variance of a score on the 0-1 scale is `scale` · μ(1 - μ).
    """

    method = "GEE"

    def __init__(self, definition: Definition, equations: _Equations, solution: GeeSolution) -> None:
        super().__init__(definition, _uncertainty(solution), None, _diagnose(equations.inputs, solution))
        self._equations, self._solution = equations, solution
        self.correlation, self.correction = equations.correlation, equations.correction
        self.scale = float(solution.scale)

    @classmethod
    def solve(cls, definition: Definition, correlation: str, correction: str | None) -> Self:
        inputs = definition.inputs
        assert isinstance(inputs, ScoreInputs)
        check_choice("correlation", correlation, *CORRELATIONS)
        check_choice("correction", correction, "auto", *CORRECTIONS)
        if correction == "auto":
            correction = "mancl-derouen" if inputs.study.cluster else None
        equations = _Equations(inputs, correlation, correction)
        return cls(definition, equations, equations.solve()).warn_if_unconverged()

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self._diagnostics.notes]

    @property
    def working_correlation(self) -> pd.DataFrame:
        """The estimated correlation of a person's scores, visit by visit."""
        matrix, study = self._solution.working_correlation, self._equations.inputs.study
        visits = pd.Index(study.visits[: len(matrix)], name=study.time)
        return pd.DataFrame(matrix, visits, visits, copy=True)

    @property
    def model_based_se(self) -> pd.Series:
        """The standard errors that would hold if the variance and the working correlation were right."""
        errors = np.sqrt(np.diag(self._solution.model_covariance))
        return pd.Series(errors, pd.Index(self.inputs.terms, name="term"), name="model_based_se")

    def summary(self, *, robust: bool = False) -> pd.DataFrame:
        """The estimate of each parameter.

        Parameters
        ----------
        robust : bool
            It changes nothing: a GEE's standard errors are always the sandwich's.

        Returns
        -------
        DataFrame
            By term: the estimate, its standard error (`sd`) and a 95% interval; then the `scale`.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> hb.beta_gee(hb.load_example("trial")).summary().index[-1]
        'scale'
        """
        check_choice("robust", robust, True, False)
        table = self.uncertainty.table(self.parameters.beta.T, pd.Index(self.inputs.terms, name="term"))
        scale = pd.DataFrame({"estimate": [self.scale]}, pd.Index(["scale"], name="term"))
        return self.annotate(pd.concat([table, scale]))

    def refit(self, definition: Definition) -> Self:
        return self.solve(definition, self.correlation, self.correction)

    def refitter(self) -> Refitter:
        return self._equations

    def _details(self) -> list[str]:
        clusters = len(self.inputs.clusters)
        over = count(clusters, "cluster") if clusters else "subjects"
        corrected = (
            f", with the {self.correction.title().replace('Dero', 'DeRo')} correction and t intervals on "
            f"{self.uncertainty.df:g} degrees of freedom"
            if self.correction
            else ""
        )
        return [f"Working correlation: {self.correlation}. Sandwich standard errors over {over}{corrected}."]

    def groups(self) -> dict[str, Any]:
        solution = self._solution
        arrays: dict[str, tuple[tuple[str, ...], Floats]] = {
            "coefficients": (("term",), solution.coefficients),
            "covariance": (("term", "other_term"), solution.covariance),
            "model_covariance": (("term", "other_term"), solution.model_covariance),
            "working_correlation": (("visit", "other_visit"), solution.working_correlation),
        }
        attributes = {
            "correlation": self.correlation,
            "correction": self.correction or "none",
            "scale": self.scale,
            "df": float(solution.df),
            "iterations": int(solution.iterations),
            "converged": int(solution.converged),
        }
        return stored(arrays, attributes)

    @classmethod
    def restore(cls, definition: Definition, groups: dict[str, Any]) -> Self:
        assert isinstance(definition.inputs, ScoreInputs)
        group = groups["estimates"]
        attributes = group.attrs
        solution = GeeSolution(
            coefficients=group["coefficients"].values,
            covariance=group["covariance"].values,
            model_covariance=group["model_covariance"].values,
            scale=float(attributes["scale"]),
            working_correlation=group["working_correlation"].values,
            df=float(attributes["df"]),
            iterations=int(attributes["iterations"]),
            converged=bool(attributes["converged"]),
        )
        correction = None if attributes["correction"] == "none" else attributes["correction"]
        return cls(definition, _Equations(definition.inputs, attributes["correlation"], correction), solution)

"""The models of `linear_regression`, `beta_regression` and `beta_gee`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.study import Study
from hrqlbayes.engines.engine import Engine
from hrqlbayes.models import description, variables
from hrqlbayes.models.build import build_design
from hrqlbayes.models.definition import Definition, Variables
from hrqlbayes.models.design import Design
from hrqlbayes.models.graph import free_variables, pymc_model
from hrqlbayes.models.methods_text import model_sentences, prior_sentence
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.predictor import Predictor
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from hrqlbayes.models.regression.engine import CompiledEngine
from hrqlbayes.models.regression.inputs import inputs_of
from hrqlbayes.models.regression.predictor import RegressionPredictor
from hrqlbayes.models.specification import Specification


class Regression(Definition[Parameters]):
    kind = "regression"
    spec: Specification

    def __init__(self, design: Design) -> None:
        self.design, self.spec = design, design.spec
        self.inputs = inputs_of(design)
        self.names = design.names
        self.effect_names = ("scale",) if design.scaled else ("intercept", "slope")[: design.effects]
        self.link = design.family.link
        self.uses_time = design.time is not None
        self.has_random_effects = bool(design.effects or design.intercepts)
        priors = design.spec.priors
        self.has_own_priors = isinstance(priors, Mapping) and not {
            *design.terms,
            *design.derived_names,
            "borrowed",
        }.isdisjoint(priors)

    @classmethod
    def of(cls, study: Study, spec: Specification) -> Self:
        design = build_design(study, spec)
        if spec.priors is not None:  # A faulty prior is refused now, and not when sampling starts.
            sampler_prior(prior_blocks(design))
        return cls(design)

    @classmethod
    def restore(cls, study: Study, options: Mapping[str, Any], code: Any = None) -> Self:
        return cls(build_design(study, Specification.from_dict(options)))

    def on(self, study: Study) -> Self:
        return self.of(study, self.spec)

    @property
    def title(self) -> str:
        return description.title(self.design)

    def sentences(self) -> list[str]:
        return description.sentences(self.design)

    def methods_text(self) -> list[str]:
        return model_sentences(self.design)

    def prior_text(self) -> str:
        return prior_sentence(self.design)

    @property
    def caveats(self) -> list[str]:
        return [*super().caveats, *self.design.caveats]

    def obstacle_to_maximizing(self) -> str | None:
        design, spec = self.design, self.spec
        if spec.monotone:
            return (
                "maximize() cannot fit monotone=True: an estimate on the constraint has no standard error. "
                "Use sample(), or join the levels that are out of order with merge_levels=."
            )
        if spec.state_effect:
            return (
                f"maximize() cannot fit state_effect={spec.state_effect!r}: quadrature integrates over "
                "one respondent at a time, and they share the states. Use sample(), or drop state_effect=."
            )
        if spec.priors is not None:
            return "maximize() would ignore priors=. Use sample(), or drop them."
        if spec.groups:
            return (
                "maximize() cannot fit groups=: quadrature integrates over one person at a time, and they "
                "share the groups. Use sample(), or make the column a covariate."
            )
        if "cluster" in design.groups:
            return (
                "maximize() cannot allow for clusters, and its intervals would be too narrow without them. "
                "Use sample(), which adds a cluster effect, or beta_gee, whose sandwich is over them."
            )
        return None

    def reported(self, parameters: Parameters) -> Floats:
        return self.design.reported(parameters)

    def coefficients(self, parameters: Parameters) -> Floats:
        return parameters.beta

    def predictor(self, parameters: Parameters, effects: Floats | None = None) -> Predictor:
        return RegressionPredictor(self.design, parameters, effects)

    @property
    def point_masses(self) -> Bools:
        return self.design.family.side(self.design.y) != 0

    def graph(self) -> Any:
        return pymc_model(self.design, prior_blocks(self.design))

    def engines(self) -> Mapping[str, Callable[[], Engine[Parameters]]]:
        return {"compiled": partial(CompiledEngine, self.design)}

    def coordinates(self) -> dict[str, Any]:
        return variables.coordinates(self.design)

    @property
    def _effect_variables(self) -> list[str]:
        return [f"{self.design.study.person_kind}_effect", "slope_effect"][: self.design.effects]

    def to_variables(self, parameters: Parameters, effects: Floats | None) -> Variables:
        named = variables.to_variables(self.design, parameters)
        if effects is not None:
            by_person = (self.design.study.person_kind,)
            named |= {name: (by_person, effects[:, k]) for k, name in enumerate(self._effect_variables)}
        return named

    def free_variables(self, parameters: Parameters, effects: Floats | None) -> Variables:
        return free_variables(self.design, prior_blocks(self.design), parameters, effects)

    def from_variables(self, named: Mapping[str, Floats], seed: int) -> tuple[Parameters, Floats | None]:
        own = [named[name] for name in self._effect_variables]
        return variables.from_variables(self.design, dict(named), seed), np.stack(
            own, axis=1
        ) if own else None

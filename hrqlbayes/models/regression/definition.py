"""The models of `linear_regression`, `beta_regression` and `beta_gee`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.caveats import Caveat
from hrqlbayes.data.study import Study
from hrqlbayes.engines.engine import Engine
from hrqlbayes.models import description, variables
from hrqlbayes.models.build import build_design
from hrqlbayes.models.definition import Definition, Variables
from hrqlbayes.models.design import Design
from hrqlbayes.models.graph import pymc_model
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
        self.effect_names = ("intercept", "slope")[: design.effects]
        self.link = design.family.link
        self.uses_time = design.time is not None
        self.has_random_effects = bool(design.effects) or "cluster" in design.groups
        priors = design.spec.priors
        self.has_own_priors = isinstance(priors, Mapping) and not {*design.terms, "borrowed"}.isdisjoint(
            priors
        )
        if design.boundary_note:
            self.caveats = (Caveat(design.boundary_note, "boundary"),)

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

    def from_variables(self, named: Mapping[str, Floats], seed: int) -> tuple[Parameters, Floats | None]:
        own = [named[name] for name in self._effect_variables]
        return variables.from_variables(self.design, dict(named), seed), np.stack(
            own, axis=1
        ) if own else None

"""What a model is, apart from how it is fitted."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.arguments import check_choice
from hrqlbayes.caveats import FAILED_CHECK, Caveat
from hrqlbayes.data.study import Study
from hrqlbayes.display import count
from hrqlbayes.engines.engine import Engine
from hrqlbayes.errors import ModelError
from hrqlbayes.models.inputs import Inputs, ValuationInputs
from hrqlbayes.models.predictor import ParameterSets, Predictor

#: By name, a variable's dimensions after the set, and its values.
type Variables = dict[str, tuple[tuple[str, ...], Floats]]

#: A model that loses more of its rows than this says so beside every result.
_LARGE_LOSS = 0.1


class Options(Protocol):
    def to_dict(self) -> dict[str, Any]:
        """The options as JSON can hold them."""


class Definition[P: ParameterSets](ABC):
    """A model on a study. `P` holds sets of its parameters.

    Person effects go apart from `P`, in an array of shape (sets, effects, people).
    """

    kind: ClassVar[str]
    """Its key in `results.kinds.KINDS`, and in a stored file."""

    #: A model whose rows are not scores has none, and overrides the members that read them.
    inputs: Inputs
    spec: Options
    #: The rows of `summary()`.
    names: tuple[str, ...]
    #: What each person has of their own, such as ("intercept", "slope").
    effect_names: tuple[str, ...] = ()
    #: "identity" or "logit": the scale of the coefficients. None if they have no known scale.
    link: str | None = "identity"
    #: Whether `Cases.elapsed` bears on a mean.
    uses_time = False
    #: Whether a population's mean can differ from that at zero effects, or its scores vary by such effects.
    has_random_effects = False
    #: Whether the user chose priors for the coefficients.
    has_own_priors = False

    @classmethod
    @abstractmethod
    def restore(cls, study: Study, options: Mapping[str, Any], code: Any = None) -> Self:
        """The inverse of `spec.to_dict`. `code` is the `model=` of `load`: a file holds no functions."""

    @abstractmethod
    def on(self, study: Study) -> Self:
        """The same model on other data."""

    @property
    def study(self) -> Study:
        return self.inputs.study

    @property
    def dropped(self) -> pd.DataFrame:
        """The rows that the model leaves out: `row`, `person` and `reason`."""
        return self.inputs.dropped

    @property
    def caveats(self) -> list[str]:
        """What must be said beside every result."""
        lost = len(self.dropped)
        if not lost or (share := lost / (lost + len(self.inputs.y))) <= _LARGE_LOSS:
            return []
        text = f"{count(lost, 'row')} ({share:.0%}) were not fitted for want of a covariate: see fit.dropped."
        return [Caveat(text, FAILED_CHECK)]

    def caveats_of(self, parameters: P, effects: Floats | None) -> list[str]:
        """What must be said beside every result of this fit."""
        return []

    def observed_data(self) -> Any:
        """The observed variables of the graph, as an `xarray.Dataset`."""
        import xarray as xr

        inputs = self.inputs
        y = inputs.y.copy() if inputs.censored_below is None else np.maximum(inputs.y, inputs.censored_below)
        observed = xr.Dataset({"y": ("row", y)}, {"row": inputs.positions})
        if isinstance(inputs, ValuationInputs) and inputs.choices is not None:
            chose_a = (inputs.choices["choice"] == "A").to_numpy(np.int64)
            observed["chose_a"] = xr.DataArray(chose_a, {"choice_row": np.arange(len(chose_a))})
        return observed

    @property
    @abstractmethod
    def title(self) -> str:
        """For instance "Beta regression with respondent effects"."""

    @abstractmethod
    def sentences(self) -> list[str]:
        """What is printed beneath the title: the data that are fitted, and the formulas."""

    def methods_text(self) -> list[str]:
        """Sentences on the model for the methods section of a paper."""
        return [f"{self.title}.", *self.sentences()]

    def prior_text(self) -> str:
        """A sentence on the priors, for the same section."""
        return ""

    def obstacle_to_maximizing(self) -> str | None:
        """Why maximum likelihood cannot fit this model, and what to do; None if it can."""
        return None

    @abstractmethod
    def reported(self, parameters: P) -> Floats:
        """The values of `names`, shape (sets, names)."""

    def predictor(self, parameters: P, effects: Floats | None = None) -> Predictor:
        raise ModelError(f"{self.title} predicts no scores.")

    def coefficients(self, parameters: P) -> Floats:
        """The values of `inputs.terms`, shape (sets, terms)."""
        if not set(self.inputs.terms) <= set(self.names):
            raise ModelError(f"{self.title} has no coefficient for each term: no `beta` along `term`.")
        return self.reported(parameters)[:, [self.names.index(term) for term in self.inputs.terms]]

    @property
    def limits(self) -> tuple[float, float] | None:
        """What a mean cannot leave."""
        return self.inputs.study.bounds if self.link == "logit" else None

    @property
    def point_masses(self) -> Bools:
        """The fitted rows that have a probability and not a density, as censored ones do."""
        return np.zeros(len(self.inputs.y), dtype=bool)

    def graph(self) -> Any:
        """A new `pm.Model`."""
        raise ModelError(f"{self.title} has no PyMC graph.")

    def person_effects(self, parameters: P, effects: Floats) -> Floats:
        """The values of `effect_names`, shape (sets, effects, people)."""
        return effects

    # What MCMC needs

    def engines(self) -> Mapping[str, Callable[[], Engine[P]]]:
        """By name, the engines that are made for it, the fastest first."""
        return {}

    def engine(self, name: str = "auto") -> Engine[P]:
        """One of `engines`, or "pymc", which samples any `graph`."""
        engines = {**self.engines()}
        engines.setdefault("pymc", lambda: copy.copy(self._graph_engine))
        check_choice("engine", name, "auto", *engines)
        return next(iter(engines.values()))() if name == "auto" else engines[name]()

    @cached_property
    def _graph_engine(self) -> Engine[P]:
        """It is kept, so that the graph is compiled only once."""
        model = self.graph()
        from hrqlbayes.models.graph_engine import NamedDraws, graph_engine

        return graph_engine(NamedDraws(self, model))

    def coordinates(self) -> dict[str, Any]:
        """The labels along each dimension of `to_variables`."""
        raise NotImplementedError

    def to_variables(self, parameters: P, effects: Floats | None) -> Variables:
        """Draws as the variables of the graph."""
        raise NotImplementedError

    def free_variables(self, parameters: P, effects: Floats | None) -> Variables:
        """Draws of any free variables of the graph that `to_variables` lacks. A file does not keep them."""
        return {}

    def from_variables(self, named: Mapping[str, Floats], seed: int) -> tuple[P, Floats | None]:
        """The inverse of `to_variables`."""
        raise NotImplementedError

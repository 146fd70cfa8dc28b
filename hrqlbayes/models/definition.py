"""What a model is, apart from how it is fitted."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.study import Study
from hrqlbayes.engines.engine import Engine
from hrqlbayes.errors import ModelError
from hrqlbayes.models.inputs import Inputs
from hrqlbayes.models.predictor import ParameterSets, Predictor

#: By name, a variable's dimensions after the set, and its values.
type Variables = dict[str, tuple[tuple[str, ...], Floats]]


class Options(Protocol):
    def to_dict(self) -> dict[str, Any]:
        """The options as JSON can hold them."""


class Definition[P: ParameterSets](ABC):
    """A model on a study. `P` holds sets of its parameters.

    Person effects go apart from `P`, in an array of shape (sets, `effect_names`, people).
    """

    kind: ClassVar[str]
    """Its key in `results.kinds.KINDS`, and in a stored file."""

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
    #: What must be said beside every result.
    caveats: tuple[str, ...] = ()

    @classmethod
    @abstractmethod
    def restore(cls, study: Study, options: Mapping[str, Any], code: Any = None) -> Self:
        """The inverse of `spec.to_dict`. `code` is the `model=` of `load`: a file holds no functions."""

    @abstractmethod
    def on(self, study: Study) -> Self:
        """The same model on other data."""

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

    @abstractmethod
    def reported(self, parameters: P) -> Floats:
        """The values of `names`, shape (sets, names)."""

    @abstractmethod
    def predictor(self, parameters: P, effects: Floats | None = None) -> Predictor: ...

    def coefficients(self, parameters: P) -> Floats:
        """The values of `inputs.terms`, shape (sets, terms)."""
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

    # What MCMC needs

    def engines(self) -> Mapping[str, Callable[[], Engine[P]]]:
        """By name, the engines that can sample it, the fastest first."""
        return {}

    def coordinates(self) -> dict[str, Any]:
        """The labels along each dimension of `to_variables`."""
        raise NotImplementedError

    def to_variables(self, parameters: P, effects: Floats | None) -> Variables:
        """Draws as the variables of the graph."""
        raise NotImplementedError

    def from_variables(self, named: Mapping[str, Floats], seed: int) -> tuple[P, Floats | None]:
        """The inverse of `to_variables`."""
        raise NotImplementedError

"""A value set from additive terms that some other model has estimated."""

from collections.abc import Sequence

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.families.normal import Normal
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_model import StateModel
from hrqlbayes.results.uncertainty import DeltaMethod, Posterior
from hrqlbayes.results.valuations.population import Population
from hrqlbayes.results.valuations.state_values import StateValues
from hrqlbayes.results.valuations.value_set import ValueSet


def value_set_from_terms(
    instrument: Instrument,
    terms: Floats,
    *,
    state_terms: Sequence[str] = (),
    merge_levels: object = None,
    df: float | None = None,
    notes: Sequence[str] = (),
    caveats: Sequence[str] = (),
) -> ValueSet:
    """The value set in which a state is worth 1 plus its terms.

    `terms` has a row for each set of parameters and a column for each of `StateCoding.names`; a loss is
    negative. The sets are posterior draws or, if `df` is given, those of `DeltaMethod`.
    """
    spec = Specification("linear", state_terms=state_terms, merge_levels=merge_levels)
    model = StateModel(instrument, spec, np.empty(0, dtype=np.int64), 1.0)
    sets = len(terms)
    none = np.empty((sets, 0))
    parameters = Parameters(terms, none, none, none, none)
    uncertainty = Posterior(parameters) if df is None else DeltaMethod(parameters, df)
    everyone = Population(Normal((-1.0, 1.0)), none, np.zeros(sets), np.zeros((1, sets)), np.ones((1, sets)))
    return ValueSet(StateValues(model, spec, uncertainty, everyone, 1.0), notes, caveats)

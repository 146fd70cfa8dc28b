"""A value set from additive terms that some other model has estimated."""

from collections.abc import Sequence

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.families.normal import Normal
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_model import StateModel
from hrqlbayes.results.valuations.model_values import ModelValues
from hrqlbayes.results.valuations.state_errors import StateErrors
from hrqlbayes.results.valuations.value_set import ValueSet


def value_set_from_terms(
    instrument: Instrument,
    terms: Floats,
    *,
    state_terms: Sequence[str] = (),
    merge_levels: object = None,
    df: float | None = None,
    robust: bool = False,
    notes: Sequence[str] = (),
    caveats: Sequence[str] = (),
) -> ValueSet:
    """The value set in which a state is worth 1 plus its terms.

    `terms` has a row for each set of parameters and a column for each of `StateCoding.names`; a loss is
    negative. The sets are posterior draws or, if `df` is given, those of `DeltaMethod`. Their spread
    is taken as it is; `robust` says that it is robust, and caps values, limits and draws at 1.
    """
    spec = Specification("linear", state_terms=state_terms, merge_levels=merge_levels)
    model = StateModel(instrument, spec, np.empty(0, dtype=np.int64), 1.0)
    values = ModelValues.of_terms(model, terms, family=Normal((-1.0, 1.0)), full_health=1.0, df=df)
    errors = StateErrors(values.uncertainty, ceiling=1.0 if robust else None)
    return ValueSet(values, errors, notes=notes, caveats=caveats)

"""The values that follow from a published table of coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.data.bounds import full_health_on
from hrqlbayes.data.cells import listing, numbers
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import DataError, ModelError
from hrqlbayes.families.beta import Beta
from hrqlbayes.families.normal import Normal
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_model import StateModel
from hrqlbayes.results.uncertainty import Posterior
from hrqlbayes.results.valuations.population import Population
from hrqlbayes.results.valuations.state_values import StateValues


def published_values(coefficients: Any, instrument: Instrument, link: str, bounds: Any) -> StateValues:
    check_choice("link", link, "identity", "logit")
    if np.shape(bounds) != (2,) or not all(map(is_number, bounds)) or bounds[0] >= bounds[1]:
        raise ModelError(f"bounds={bounds!r} must be the two ends of the scale, such as (0, 1) or (-1, 1).")
    if not isinstance(coefficients, Mapping | pd.Series):
        raise ModelError(
            f"Give the coefficients as a mapping or a Series by term, not a {type(coefficients).__name__}."
        )
    given = coefficients if isinstance(coefficients, pd.Series) else pd.Series(dict(coefficients))
    spec = Specification("linear", state_terms=[term for term in instrument.terms if term in given.index])
    model = StateModel(instrument, spec, np.empty(0, dtype=np.int64), None)
    faults = {
        "Unknown": [term for term in given.index if term not in model.terms],
        "Missing": [term for term in model.terms if term not in given.index],
        "Given twice": list(given.index[given.index.duplicated()].unique()),
        "Not a finite number": list(given.index[~np.isfinite(numbers(given)[0])]),
    }
    if found := [f"{fault}: {listing(terms)}." for fault, terms in faults.items() if terms]:
        optional = f", and may have {', '.join(instrument.terms)}" * bool(instrument.terms)
        needed = ", ".join(term for term in model.terms if term not in instrument.terms)
        raise DataError(
            f"These coefficients do not fit {instrument.name}. {' '.join(found)} "
            f"It needs {needed}{optional}. Give 0 for a level without a decrement."
        )
    beta, none = numbers(given[list(model.terms)])[0][None], np.empty((1, 0))
    family = (Normal if link == "identity" else Beta)((float(bounds[0]), float(bounds[1])))
    everyone = Population(family, none, np.zeros(1), np.zeros((1, 1)), np.ones((1, 1)))
    full_health = full_health_on(bounds)
    return StateValues(
        model, spec, Posterior(Parameters(beta, none, none, none, none)), everyone, full_health
    )

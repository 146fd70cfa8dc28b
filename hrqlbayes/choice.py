"""The factory of choice models. Building a model checks it; it never samples or compiles."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from hrqlbayes.caveats import FAILED_CHECK, of_kind
from hrqlbayes.data.choices import Choices
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.errors import warn
from hrqlbayes.model import Model
from hrqlbayes.models.choices.definition import ChoiceModel
from hrqlbayes.models.choices.specification import ChoiceSpecification


def choice_model(
    data: Choices | Valuations,
    *,
    random_effects: bool | Literal["correlated"] = True,
    time_preference: Literal["linear", "exponential", "power"] = "exponential",
    anchor: Literal["mapping", "worst_state", "dead"] | float | None = None,
    anchor_sd: float | None = None,
    censored_below: float | None = None,
    left_constant: bool = False,
    state_terms: Sequence[str] = (),
    merge_levels: Mapping[str, Sequence[Any]] | Sequence[Any] | None = None,
    monotone: bool = False,
    shared_levels: bool = False,
    priors: Mapping[str, Any] | None = None,
) -> Model:
    """A conditional or mixed logit of choices between health states, with or without durations.

    Parameters
    ----------
    data : Choices or Valuations
        From `read_choices`, or from `read_valuations` with ``choices=``. Valuations serve only as the anchor.
    random_effects : bool or "correlated"
        True: each respondent's coefficients are independent normals. "correlated" frees their correlations.
        False: the conditional logit, which `maximize` can fit too.
    time_preference : {"exponential", "linear", "power"}
        With durations, an option's utility is scale × value × F(years). F discounts at an estimated yearly
        rate, is the years themselves, or is an estimated power of them.
    anchor : "mapping", "worst_state", "dead" or float, optional
        Without durations, the way to the QALY scale. "mapping", the default where there are valuations,
        regresses the valued states' mean losses on their latent ones, without a constant. "worst_state" takes
        that state's mean valuation, a number is that state's value, and "dead" puts the dead option at 0.
    anchor_sd : float, optional
        The standard error of a number given as ``anchor``. By default the number is exact.
    censored_below : float, optional
        The anchor's valuations at or below this limit say only that they are no higher, as -1 does.
    left_constant : bool
        Add a constant for option A, the left-hand one. It does not enter the values.
    state_terms, merge_levels, monotone, shared_levels : optional
        As for `linear_regression`. They shape the mean coefficients; people vary around those in every term.
    priors : mapping, optional
        From a row of the summary to a prior such as ``{"dist": "Normal", "mu": 0, "sigma": 1}``.

    Returns
    -------
    Model
        Its `sample` gives a `ChoiceMCMCFit`, and its `maximize` a `ChoiceMLFit`.

    Raises
    ------
    NotEstimableError
        If no task varies a level, if the choices are perfectly separated, or if people make too few choices
        for the correlated model.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.choice_model(hb.load_example("dce_duration"), random_effects=False).maximize()
    >>> fit.value_set().score("111111")
    1.0
    """
    spec = ChoiceSpecification(
        random_effects=random_effects,
        time_preference=time_preference,
        anchor=anchor,
        anchor_sd=anchor_sd,
        censored_below=censored_below,
        left_constant=left_constant,
        state_terms=state_terms,
        merge_levels=merge_levels,
        monotone=monotone,
        shared_levels=shared_levels,
        priors=priors,
    )
    definition = ChoiceModel(data, spec)
    for caveat in of_kind(definition.choices.caveats, FAILED_CHECK):
        warn(caveat)
    return Model(definition)

"""What a user may choose about a report, and the defaults."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, get_args

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.data.cells import matching_columns
from hrqlbayes.data.scores import Scores
from hrqlbayes.errors import ModelError
from hrqlbayes.models.inputs import ValuationInputs
from hrqlbayes.reporting.kinds import unknown
from hrqlbayes.results.scores.dropout import AfterDropout
from hrqlbayes.results.scores.utility_curve import area_weights
from hrqlbayes.results.valuations.people import weighted_people

MAX_REFITS, FOLDS, MAX_GROUPS = 100, 10, 12
_NUMBERS = ("threshold", "horizon", "discount", "discount_costs", "willingness_to_pay")
_FOR_SCORES = ("group", "adjust_baseline", "deaths_traced", "after_dropout", *_NUMBERS)
_FOR_VALUE_SETS = ("weights", "interviewer")

# The functions here take a model or a fit: both have a `definition` and its `data`.


def is_choice_model(model: Any) -> bool:
    return bool(model.definition.kind == "choice")


def default_validation(model: Any) -> dict[str, Any]:
    """The arguments of the cross-validation that is run unasked; empty for none."""
    if is_choice_model(model):
        return {"leave_out": "respondent"}
    inputs = model.definition.inputs
    if not isinstance(inputs, ValuationInputs):
        return {}
    # A state effect lets states be left out by reweighting. Other models are refitted, the fast ones often.
    few_refits = len(inputs.state_labels) <= MAX_REFITS and "compiled" in model.definition.engines()
    return (
        {"leave_out": "state"}
        if inputs.has_state_effect or few_refits
        else {"leave_out": "state", "folds": FOLDS}
    )


def variable(model: Any, column: str | None) -> str | None:
    """The column's name as the model's formula spells it; None if its mean does not depend on it."""
    if column is None:
        return None
    return next(iter(matching_columns(model.definition.inputs.variables, column)), None)


def _holds(term: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", re.sub(r"\[.*?\]", "", term)))


def gives_qalys(study: Any) -> bool:
    timed = isinstance(study, Scores) and study.time_unit and study.visit_times is not None
    return bool(timed and study.utility and len(study.visits) > 1)


@dataclass(frozen=True, kw_only=True)
class ReportOptions:
    """The arguments of `report`, which describes them. None leaves a choice to the fit."""

    title: str | None = None
    main: str | None = None
    robust: bool | None = None
    characteristics: Sequence[str] | None = None
    group: str | None = None
    threshold: float | None = None
    horizon: float | None = None
    discount: float | None = None
    adjust_baseline: bool | None = None
    deaths_traced: bool | None = None
    after_dropout: AfterDropout | None = None
    willingness_to_pay: float | None = None
    discount_costs: float | None = None
    weights: Any = None
    interviewer: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among a function's arguments."""
        return cls(**{field.name: arguments.get(field.name) for field in fields(cls)})

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that the user set, to pass on as keywords."""
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def group_of(self, model: Any) -> str | None:
        """The column to compare: as asked, or the arm, or a factor that interacts with time or is alone."""
        study = model.data
        if not isinstance(study, Scores):
            return None
        if self.group or study.arm:
            return self.group or study.arm
        inputs, time = model.definition.inputs, variable(model, study.time)
        others = [name for name in inputs.variables if name != time]
        for name in others:
            crossed = time and any(_holds(t, time) and _holds(t, name) for t in inputs.covariate_terms)
            if inputs.frame[name].nunique() <= MAX_GROUPS and (crossed or len(others) == 1):
                return name
        return None

    def check(self, models: Mapping[str, Any]) -> None:
        """Refuse what can be refused before anything is worked out."""
        if self.main is not None and self.main not in models:
            raise ModelError(f"main: {unknown('model', str(self.main), models)}")
        main = models[self.main or next(iter(models))]
        if len(set(map(is_choice_model, models.values()))) > 1:
            raise ModelError("Choice models and regressions cannot share a report. Write one for each kind.")
        check_choice("robust", self.robust, None, True, False)
        if isinstance(self.characteristics, str):
            raise ModelError(f"characteristics takes a list of columns, such as [{self.characteristics!r}].")
        for column in [*(self.characteristics or ()), *self.given("interviewer").values()]:
            main.data.column(column)
        if isinstance(main.data, Scores):
            self._check_for_scores(main)
            return
        if asked := self.given(*_FOR_SCORES):
            raise ModelError(f"{next(iter(asked))} is for scores over time, and this is a valuation study.")
        if is_choice_model(main) and (asked := self.given(*_FOR_VALUE_SETS)):
            raise ModelError(
                f"{next(iter(asked))} is for a regression of valuations, not for a choice model."
            )
        if self.weights is not None:
            for model in models.values():
                weighted_people(model.definition.inputs, self.weights)

    def _check_for_scores(self, main: Any) -> None:
        study = main.data
        if asked := self.given(*_FOR_VALUE_SETS):
            raise ModelError(f"{next(iter(asked))} is for a value set, and this is a study of scores.")
        for name, value in self.given(*_NUMBERS).items():
            if not is_number(value):
                raise ModelError(f"{name}={value!r} must be a number.")
        check_choice("adjust_baseline", self.adjust_baseline, None, True, False)
        check_choice("deaths_traced", self.deaths_traced, None, True, False)
        check_choice("after_dropout", self.after_dropout, None, *get_args(AfterDropout.__value__))
        group = variable(main, self.group_of(main))
        if self.group is not None and (
            not group or main.definition.inputs.frame[group].nunique() > MAX_GROUPS
        ):
            raise ModelError(
                f"group={self.group!r} must be a covariate of the main model, with up to {MAX_GROUPS} levels."
            )
        if self.threshold is not None and group is None:
            raise ModelError("threshold is for a difference between groups. Name their column as group.")
        if self.after_dropout not in (None, "at_random") and not variable(main, study.arm):
            raise ModelError("after_dropout refers to a trial's reference arm. Declare arm with the data.")
        if self.after_dropout not in (None, "at_random") and self.robust is False:
            raise ModelError(
                "after_dropout is built on the robust means. Leave out robust, or after_dropout."
            )
        for name, value in self.given("willingness_to_pay", "discount_costs").items():
            if study.cost is None or group is None:
                raise ModelError(f"{name} is for a comparison of costs. Declare cost and arm with the data.")
            if value < 0:
                raise ModelError(f"{name}={value!r} cannot be negative.")
        if gives_qalys(study):
            area_weights(study.visit_times, study.years_per_unit, self.horizon, self.discount or 0.0)
        elif asked := self.given(
            "horizon", "discount", "deaths_traced", "willingness_to_pay", "discount_costs"
        ):
            raise ModelError(
                f"{next(iter(asked))} is for QALYs, which need utilities (utility) at several visits with "
                "known times (time_unit). Declare these with the data."
            )

"""What a user may choose about a report, and the defaults."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.data.cells import matching_columns
from hrqlbayes.data.scores import Scores
from hrqlbayes.errors import ModelError
from hrqlbayes.models.design import Design
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.reporting.keys import unknown
from hrqlbayes.results.scores.utility_curve import area_weights
from hrqlbayes.results.valuations.population import weighted_cells

MAX_FOLDS, MAX_GROUPS = 100, 12


def default_validation(design: Design) -> dict[str, Any]:
    """The arguments of the cross-validation that is run unasked; empty for none."""
    if not isinstance(design, ValuationDesign):
        return {}
    if len(design.state_labels) <= MAX_FOLDS:
        return {"leave_out": "state"}
    by_severity = np.argsort(design.state_levels.sum(axis=1), kind="stable")
    picked = by_severity[np.linspace(0, len(by_severity) - 1, MAX_FOLDS).astype(int)]
    return {"leave_out": "state", "only": design.state_labels[np.sort(picked)].tolist()}


def variable(design: Design, column: str | None) -> str | None:
    """The column's name as the model's formula spells it; None if its mean does not depend on it."""
    return next(iter(matching_columns(design.covariates.variables, column) if column else ()), None)


def _holds(term: str, name: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", re.sub(r"\[.*?\]", "", term)))


def gives_qalys(study: Any) -> bool:
    timed = isinstance(study, Scores) and study.time_unit and study.visit_times is not None
    return bool(timed and study.utility and len(study.visits) > 1)


@dataclass(frozen=True)
class ReportOptions:
    """The arguments of `report`, which describes them."""

    title: str | None = None
    main: str | None = None
    group: str | None = None
    threshold: float | None = None
    horizon: float | None = None
    discount: float | None = None
    adjust_baseline: bool | None = None
    weights: Any = None

    def group_of(self, design: Design) -> str | None:
        """The column to compare: as asked, or the arm, or a factor that interacts with time or is alone."""
        study = design.study
        if self.group or not isinstance(study, Scores) or study.arm:
            return self.group or getattr(study, "arm", None)
        time = variable(design, study.time)
        others = [name for name in design.covariates.variables if name != time]
        for name in others:
            crossed = time and any(_holds(t, time) and _holds(t, name) for t in design.covariates.names)
            if design.frame[name].nunique() <= MAX_GROUPS and (crossed or len(others) == 1):
                return name
        return None

    def check(self, designs: Mapping[str, Design]) -> None:
        if self.main is not None and self.main not in designs:
            raise ModelError(f"main: {unknown('model', str(self.main), designs)}")
        design = designs[self.main or next(iter(designs))]
        numbers = {name: getattr(self, name) for name in ("threshold", "horizon", "discount")}
        asked = [name for name in ("group", "adjust_baseline", *numbers) if getattr(self, name) is not None]
        if asked and not isinstance(design.study, Scores):
            raise ModelError(f"{asked[0]} is for scores over time, and this is a valuation study.")
        if self.weights is not None:
            if isinstance(design.study, Scores):
                raise ModelError("weights is for a value set, and this is a study of scores.")
            for own in designs.values():
                weighted_cells(own, self.weights)
        for name, value in numbers.items():
            if value is not None and not is_number(value):
                raise ModelError(f"{name}={value!r} must be a number.")
        check_choice("adjust_baseline", self.adjust_baseline, None, True, False)
        group = variable(design, self.group_of(design))
        if self.group is not None and (not group or design.frame[group].nunique() > MAX_GROUPS):
            raise ModelError(
                f"group={self.group!r} must be a covariate of the main model, with up to {MAX_GROUPS} levels."
            )
        if self.threshold is not None and group is None:
            raise ModelError("threshold is for a difference between groups. Name their column as group.")
        study: Any = design.study
        if gives_qalys(study):
            area_weights(study.visit_times, study.years_per_unit, self.horizon, self.discount or 0.0)
        elif {"horizon", "discount"} & set(asked):
            raise ModelError(
                "horizon and discount are for QALYs, which need utilities (utility) at several visits with "
                "known times (time_unit). Declare these with the data."
            )

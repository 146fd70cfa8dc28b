"""Adjusted means, contrasts between them, and changes from baseline."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import is_number
from hrqlbayes.errors import ModelError
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores import baseline
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.levels import (
    By,
    Levels,
    chosen_levels,
    difference_labels,
    grid,
    index_of,
    label,
)
from hrqlbayes.results.scores.score_prediction import Standardiser
from hrqlbayes.results.uncertainty import Posterior
from hrqlbayes.results.valuations.state_prediction import limits


def adjusted_means(
    fit: BaseFit, by: By = None, *, at: str = "sample", mean: str = "population"
) -> pd.DataFrame:
    """The mean score with its SD and 95% interval, if everyone had each combination of the `by` variables.

    Parameters
    ----------
    by
        A variable of the model, a list of them, or a mapping to chosen values, such as
        `{"age": [50, 70], "arm": None}`, where None means every level. By default the visit and the arm.
    at
        "sample" averages the other covariates over everyone enrolled, each counting once, with their latest
        known values at a missed visit. "balanced" gives least-squares means: numeric covariates at their mean
        over the fitted rows, and the levels of other factors weighted equally on the link scale.
    mean
        "population" integrates the random effects out; "median_person" sets them to zero.
    """
    enrolled = Enrolled(fit, "adjusted_means()")
    means = Standardiser(enrolled, at, mean)
    levels = chosen_levels(enrolled, [*filter(None, (enrolled.time, enrolled.arm))] if by is None else by)
    table = fit.uncertainty.table(means(grid(levels)), index_of(levels), limits(fit.design.family))
    return fit.annotate(table, *_notes(means, levels))


def contrast(
    fit: BaseFit,
    factor: str | Mapping[str, Any],
    *,
    by: By = None,
    threshold: float | None = None,
    at: str = "sample",
    mean: str = "population",
    adjust_baseline: bool | None = None,
) -> pd.DataFrame:
    """Differences in the mean score between each level of a factor and its reference, labelled "A - B".

    Parameters
    ----------
    factor
        A variable of the model, or a mapping to its values, the reference first: `{"age": [50, 60]}`.
    by, at, mean
        As for `adjusted_means`. Unless `by` holds the visit, a contrast is averaged over the visits:
        those after baseline if it is adjusted for baseline, otherwise all.
    threshold
        For a posterior, adds the `probability` that the difference exceeds this.
    adjust_baseline
        By default a contrast of the declared `arm` is adjusted for baseline, as in ANCOVA, and is then zero
        at baseline. False gives the plain difference between the adjusted means.

    Returns
    -------
    A table indexed by the `by` variables and `contrast`.
    """
    enrolled = Enrolled(fit, "contrast()")
    means, compared, levels = (
        Standardiser(enrolled, at, mean),
        *(chosen_levels(enrolled, v) for v in (factor, by)),
    )
    name, values = next(iter(compared.items()), ("", []))
    if len(compared) != 1 or len(values) < 2 or name in levels:
        raise ModelError("A contrast is of one variable, with two values or more, that is not also in by=.")
    adjust, notes = baseline.wanted(enrolled, name, adjust_baseline)
    cells, start = grid(levels | compared), enrolled.fixed_at(enrolled.baseline)
    dated = [key for key in levels if key in start]
    if adjust and not dated:
        own = means.over_visits(cells, enrolled.visits[enrolled.visits > enrolled.baseline])
        notes.append("Averaged over the visits after baseline.")
    else:
        own = means(cells)
    own = own.reshape(-1, len(values), own.shape[-1])
    differences: Floats = own[:, 1:] - own[:, :1]
    if adjust:
        subgroups = {key: chosen for key, chosen in levels.items() if key not in dated}
        differences = baseline.Adjustment.of(means, subgroups)(differences)
        if enrolled.time in dated:  # Zero exactly, not up to rounding.
            differences[grid(levels)[enrolled.time].to_numpy() == enrolled.labels[enrolled.baseline]] = 0
    heading = "contrast" if "contrast" not in levels else f"contrast of {name}"
    index = index_of(levels | {heading: difference_labels(values)})
    return _table(
        fit, differences, index, threshold, [*notes, *_notes(means, levels | compared, timed=adjust)]
    )


def changes(
    fit: BaseFit,
    by: By = None,
    *,
    threshold: float | None = None,
    at: str = "sample",
    mean: str = "population",
) -> pd.DataFrame:
    """The change in the mean score from baseline to each later visit.

    To compare randomised arms use `contrast`: a difference between changes is not adjusted for baseline.

    Parameters
    ----------
    by, at, mean
        As for `adjusted_means`. By default `by` is the arm.
    threshold
        For a posterior, adds the `probability` that the change exceeds this.

    Returns
    -------
    A table indexed by the visit and the `by` variables.
    """
    enrolled = Enrolled(fit, "changes()")
    means, time = Standardiser(enrolled, at, mean), require_time(enrolled, "A change from baseline")
    levels = chosen_levels(enrolled, enrolled.arm if by is None else by)
    later = [enrolled.labels[visit] for visit in enrolled.visits if visit > enrolled.baseline]
    first = enrolled.labels[enrolled.baseline]
    if not (later := [value for value in levels.pop(time, later) if value != first]):
        raise ModelError(f"A change needs a value of {time!r} other than the baseline, {first!r}.")
    own = means(grid({time: [first, *later]} | levels)).reshape(len(later) + 1, -1, len(fit.parameters))
    levels = {time: later} | levels
    notes = [f"Changes from {time} {label(first)}.", *_notes(means, levels)]
    return _table(fit, own[1:] - own[0], index_of(levels), threshold, notes)


def require_time(enrolled: Enrolled, subject: str) -> str:
    """The name of the time column, if the model's mean can follow it."""
    time = enrolled.time or enrolled.study.time
    if time is None or len(enrolled.visits) < 2:
        raise ModelError(f"{subject} needs scores at two visits or more.")
    if not enrolled.has_time:
        raise ModelError(f"{subject} needs a model that contains {time!r}. Add C({time}) to covariates=.")
    return time


def _notes(means: Standardiser, levels: Levels, timed: bool = False) -> list[str]:
    deaths = np.isfinite(means.enrolled.study.death_times).any()
    return means.notes(levels, timed=timed) + ["Deaths count as missing scores, not as zeros."] * int(deaths)


def _table(
    fit: BaseFit, values: Floats, index: pd.Index, threshold: float | None, notes: list[str]
) -> pd.DataFrame:
    values = values.reshape(len(index), -1)
    table = fit.uncertainty.table(values, index)
    if threshold is not None:
        if not is_number(threshold):
            raise ModelError(f"threshold={threshold!r} must be a number, on the scale of the scores.")
        if isinstance(fit.uncertainty, Posterior):
            table["probability"] = (values > threshold).mean(axis=1)
            notes = [*notes, f"probability is that of a difference above {threshold:g}."]
        else:
            notes = [*notes, f"The probability of exceeding {threshold:g} needs a posterior, from sample()."]
    return fit.annotate(table, *notes)

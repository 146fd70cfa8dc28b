"""The sections on the means and QALYs of a trial or cohort."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.display import in_words
from hrqlbayes.errors import ModelError, warn
from hrqlbayes.reporting.document import Figure, Item, Paragraph, ReportTable, by_model, merged_notes
from hrqlbayes.reporting.options import ReportOptions, gives_qalys, variable
from hrqlbayes.reporting.sections import Fits
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.mean_tables import plot_means

MAX_VISITS = 12


def _variables(
    fits: Fits, main: str, choices: ReportOptions
) -> tuple[str | None, str | None, Fits, list[str]]:
    """The time and the group by which to give means, the fits that contain both, and a note on the others."""
    time, group = fits[main].data.time, choices.group_of(fits[main].design)
    time, group = (variable(fits[main].design, column) for column in (time, group))
    lacking = {
        name: [column for column in (time, group) if column and not variable(fit.design, column)]
        for name, fit in fits.items()
    }
    notes = [f"{name} does not depend on {' or '.join(own)}." for name, own in lacking.items() if own]
    return time, group, {name: fit for name, fit in fits.items() if not lacking[name]}, notes


def _visits(fit: Any, time: str | None) -> dict[str, Any]:
    """As `by`: all the visits or, of many, some that are evenly spread."""
    if time is None:
        return {}
    visits = Enrolled(fit, "A report").visits
    if len(visits) <= MAX_VISITS:
        return {time: None}
    some = visits[np.linspace(0, len(visits) - 1, MAX_VISITS, dtype=int)]
    return {time: [fit.data.visits[visit] for visit in some]}


def _answers(subject: str, fits: Fits, ask: Callable[[Any], Any]) -> Generator[Item, None, dict[str, Any]]:
    """Each fit's answer. Where a model cannot give one, its reason goes on the page and into a warning."""
    answers, reasons = {}, dict[str, list[str]]()
    for name, fit in fits.items():
        try:
            answers[name] = ask(fit)
        except ModelError as error:
            reasons.setdefault(str(error), []).append(name)
    for reason, names in reasons.items():
        lead = f"No {subject} from {in_words(names)}"
        warn(f"{lead}. {reason}")
        yield Paragraph(reason, lead)
    return answers


def means(fits: Fits, main: str, choices: ReportOptions) -> Iterator[Item]:
    time, group, fits, lacking = _variables(fits, main, choices)
    visits = _visits(fits[main], time)
    by = visits | ({group: None} if group else {})
    text = (
        "These are population means on the scale of the scores: any random effects are integrated out, and "
        "any other covariates are averaged over everyone enrolled, seen at that visit or not."
    )
    yield Paragraph(" ".join([text, *lacking]))
    adjusted = {name: fit.adjusted_means(by) for name, fit in fits.items()}
    yield by_model("means", "Adjusted means with 95% intervals.", adjusted)
    if by:
        yield Figure("means", "Adjusted means with 95% intervals.", partial(plot_means, fits, by))
    if group:
        options = {"by": visits, "threshold": choices.threshold, "adjust_baseline": choices.adjust_baseline}
        contrasts = yield from _answers("contrasts", fits, lambda fit: fit.contrast(group, **options))
        if contrasts:
            caption = f"Differences in the mean by {group}, with 95% intervals."
            yield by_model("contrasts", caption, contrasts)
    if time and len(fits[main].data.visits) > 1:
        changes = yield from _answers("changes", fits, lambda fit: fit.changes(by))
        if changes:
            yield by_model("changes", "Changes from baseline, with 95% intervals.", changes)


def qalys(fits: Fits, main: str, choices: ReportOptions) -> Iterator[Item]:
    time, group, fits, _ = _variables(fits, main, choices)
    if not (time and gives_qalys(fits[main].data)):
        return
    options = {
        "horizon": choices.horizon,
        "discount": choices.discount or 0.0,
        "adjust_baseline": choices.adjust_baseline,
    }
    results = yield from _answers("QALYs", fits, lambda fit: fit.qalys(group or [], **options))
    if not results:
        return
    yield Paragraph(
        "QALYs per person are the area under the curve that joins the population means by straight lines. "
        "With deaths, its height is the chance of being alive times the mean among the living."
    )
    frame = pd.concat({name: pd.DataFrame(own.table) for name, own in results.items()}, names=["model"])
    frame = frame.rename_axis(["model", group or "group"])
    notes = merged_notes({name: own.table.attrs["notes"] for name, own in results.items()})
    yield ReportTable("qalys", "QALYs with 95% intervals.", frame, notes, across=True)
    if main in results:
        yield Figure("qalys", f"The mean utility over time, by {main}.", results[main].plot)

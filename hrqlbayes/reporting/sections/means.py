"""The section on the means of a trial or cohort: by visit and group, their differences, and their changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.display import capitalised, count, in_words
from hrqlbayes.models.words import score_in_words, time_in_words, visit_in_words
from hrqlbayes.reporting.document import FailedCheck, Figure, Finding, Item, Paragraph, ReportTable, by_model
from hrqlbayes.reporting.formats import label, listed, with_interval
from hrqlbayes.reporting.options import variable
from hrqlbayes.reporting.scope import Scope
from hrqlbayes.reporting.sections import curves
from hrqlbayes.results.scores import baseline
from hrqlbayes.results.scores.enrolled import enrolled_in

#: The findings quote the last visit at which every group has this many scores.
ENOUGH_SCORES = 10
#: A larger share of missing scores at that visit is a failed check.
MOST_MISSING = 0.4
#: So is a group that has no scores in a larger last share of the visits.
MOST_EXTRAPOLATED = 0.05


def _time_of(fit: Any) -> str | None:
    """The column of visits, if the fit has a mean for each."""
    enrolled = enrolled_in(fit)
    one_follow_up = enrolled.baseline_covariate and len(enrolled.visits) == 2
    return enrolled.time_name if enrolled.has_time or one_follow_up else None


@dataclass(frozen=True)
class Cells:
    """The visits and the groups by which a report gives its answers, as the main model spells them."""

    #: Holds the fits that contain both.
    scope: Scope
    time: str | None
    group: str | None
    #: A sentence on each fit that does not.
    notes: list[str]

    @classmethod
    def of(cls, scope: Scope) -> "Cells":
        time = _time_of(scope.fit)
        group = variable(scope.fit, scope.options.group_of(scope.fit))
        lacking: dict[str, list[str]] = {name: [] for name in scope.fits}
        for name, fit in scope.fits.items():
            if time and not _time_of(fit):
                lacking[name].append("the visit")
            if group and not variable(fit, group):
                lacking[name].append(group)
        notes = [f"{name} does not depend on {' or '.join(own)}." for name, own in lacking.items() if own]
        whole = {name: fit for name, fit in scope.fits.items() if not lacking[name]}
        return cls(scope.with_fits(whole), time, group, notes)

    @property
    def by(self) -> list[str]:
        return [name for name in (self.time, self.group) if name]

    @property
    def randomised(self) -> bool:
        return self.group is not None and self.group == variable(self.scope.fit, self.scope.study.arm)

    @property
    def options(self) -> dict[str, Any]:
        """The user's options that bear on every mean. Only randomised arms can share a baseline."""
        given = self.scope.options.given
        return given("robust", "after_dropout") | (given("adjust_baseline") if self.randomised else {})

    @cached_property
    def observed(self) -> pd.DataFrame:
        """By visit and group: the number `n` of people with a score, and their `mean`."""
        study = self.scope.study
        frame = study.frame
        keys = [frame[study.time].rename(self.time)] if self.time else []
        if self.group:
            keys.append(study.column(self.group).astype(object))
        scored = frame[study.person].where(frame[study.score].notna())
        grouped = pd.DataFrame({"n": scored, "mean": frame[study.score]}).groupby(keys or (lambda _: 0))
        return grouped.agg({"n": "nunique", "mean": "mean"})

    def observed_at(self, index: pd.Index) -> pd.DataFrame:
        table = self.observed.reindex(index) if self.by else self.observed.set_axis(index)
        return table.fillna({"n": 0}).astype({"n": int})

    def quoted_visit(self, index: pd.Index) -> Any:
        """Of the visits in this index, the one that the findings quote."""
        visits = index.unique(0)
        sizes = self.observed["n"].unstack(fill_value=0).min(axis=1) if self.group else self.observed["n"]
        enough = visits[sizes.reindex(visits, fill_value=0) >= ENOUGH_SCORES]
        return enough[-1] if len(enough) else visits[-1]

    def axes(self, y: str) -> dict[str, Any]:
        """The arguments that place and label a figure's axes."""
        study = self.scope.study
        if not self.time:
            return {"times": {}, "x": self.group or "", "y": y}
        times = range(len(study.visits)) if study.visit_times is None else study.visit_times
        return {"times": dict(zip(study.visits, times, strict=True)), "x": time_in_words(study), "y": y}

    def listed(self, rows: pd.DataFrame) -> str:
        """Estimates for a sentence, each with the group or the difference that it is of."""
        if not self.group:
            return with_interval(rows.iloc[0], self.scope.decimals)
        return listed(rows, self.scope.decimals)

    def in_words(self, table: ReportTable) -> ReportTable:
        """The table, with the visits' column named for a reader."""
        names = {self.time: time_in_words(self.scope.study), "contrast": "difference"}
        index = [names.get(name, name) if name else name for name in table.frame.index.names]
        return replace(table, shown=table.frame.rename_axis(index), decimals=self.scope.decimals)


def _at(cells: Cells, visit: Any) -> str:
    return f"At {visit_in_words(visit, cells.scope.study)}"


def _adjusted_means(cells: Cells, tables: Mapping[str, pd.DataFrame]) -> Iterator[Item]:
    scope, score = cells.scope, score_in_words(cells.scope.study)
    means = tables[scope.main]
    observed = cells.observed_at(means.index)
    table = by_model(
        "means", f"Mean {score}: as observed, and as adjusted by each model with 95% intervals.", tables
    )
    beside = observed.rename(columns={"n": "people", "mean": "observed mean"})
    everyone = cells.observed_at(table.frame.index.droplevel(0)).to_numpy()
    frame = table.frame.assign(n=everyone[:, 0].astype(int), observed=everyone[:, 1])
    yield cells.in_words(replace(table, frame=frame, beside=beside))
    if cells.by:
        caption = f"Adjusted means with 95% intervals{scope.by_main}, beside the observed means."
        draw = partial(curves.plot_means, scope.fit, means, observed, **cells.axes(f"Mean {score}"))
        yield Figure("means", caption, draw)
    if not cells.time:
        yield Finding(f"The mean {score} was {cells.listed(means)}.")


def _contrast_findings(cells: Cells, contrasts: pd.DataFrame, options: Mapping[str, Any]) -> Iterator[Item]:
    scope = cells.scope
    subject = f"difference in mean {score_in_words(scope.study)}"
    asked, robust = scope.options.adjust_baseline, contrasts.attrs["robust"]
    if baseline.for_groups(enrolled_in(scope.fit), cells.group, asked, robust=robust).adjusted:
        subject += ", adjusted for baseline,"
    if not cells.time:
        yield Finding(f"The {subject} was {cells.listed(contrasts)}.")
        return
    visit = cells.quoted_visit(contrasts.index)
    when = _at(cells, visit)
    if visit != contrasts.index[-1][0]:
        when += f", the last with {ENOUGH_SCORES} scores in each group"
    yield Finding(f"{when}, the {subject} was {cells.listed(contrasts.xs(visit))}.")
    if cells.randomised and len(scope.study.visits) > 2:
        average = scope.fit.contrast(cells.group, **options)
        caption = f"The differences averaged over the visits{scope.by_main}."
        table = ReportTable(
            "average_contrast", caption, pd.DataFrame(average), average.attrs.get("notes", ())
        )
        yield cells.in_words(table)
        if visit == contrasts.index[-1][0]:  # Otherwise it leans on visits that few people reached.
            yield Finding(f"Averaged over the visits, it was {cells.listed(average)}.")


def _extrapolated(cells: Cells, means: pd.DataFrame) -> Iterator[FailedCheck]:
    """A group whose scores end well before the study does."""
    study = cells.scope.study
    for group, own in cells.observed_at(means.index)["n"].groupby(level=1, sort=False):
        scored = np.flatnonzero(own)
        if len(scored) and scored[-1] + 1 < (1 - MOST_EXTRAPOLATED) * len(own):
            last = visit_in_words(own.index[scored[-1]][0], study)
            yield FailedCheck(
                f"Nobody in {label(group)} gave a score after {last}. Its later means, and any averages and "
                "QALYs that include them, are extrapolated."
            )


def _completeness(cells: Cells, means: pd.DataFrame) -> Iterator[Item]:
    study, visit = cells.scope.study, cells.quoted_visit(means.index)
    scored, when = int(cells.observed.loc[[visit], "n"].sum()), visit_in_words(visit, study)
    if scored < ENOUGH_SCORES:  # There is no common schedule, so nobody can be said to have missed it.
        return
    yield Finding(f"Of {count(study.n_people, study.person_kind)}, {scored:,} gave a score at {when}.")
    living = study.n_people
    if study.visit_times is not None:
        living = int((study.death_times > study.visit_times[study.visits.index(visit)]).sum())
    if (share := 1 - scored / max(living, scored)) > MOST_MISSING:
        yield FailedCheck(
            f"At {when}, {share:.0%} of the living gave no score. The results there rest largely on what is "
            "assumed about missing scores."
        )


def _contrasts(cells: Cells) -> Iterator[Item]:
    scope, score = cells.scope, score_in_words(cells.scope.study)
    options = scope.options.given("threshold", "adjust_baseline", "robust", "after_dropout")
    tables = yield from scope.answers(
        "contrasts", lambda fit: fit.contrast(cells.group, by=cells.time, **options)
    )
    if tables:
        caption = f"Differences in mean {score} by {cells.group}, with 95% intervals."
        yield cells.in_words(by_model("contrasts", caption, tables))
    if scope.main in tables:
        contrasts, axes = tables[scope.main], cells.axes(f"Difference in mean {score}")
        draw = partial(
            curves.plot_differences, scope.fit, contrasts, threshold=scope.options.threshold, **axes
        )
        yield Figure("contrasts", f"The differences with 95% intervals{scope.by_main}.", draw)
        # Several groups that were not randomised are better summed up by their changes.
        if cells.randomised or not cells.time or contrasts.index.unique(-1).size == 1:
            yield from _contrast_findings(cells, contrasts, options)


def _changes(cells: Cells) -> Iterator[Item]:
    scope, score = cells.scope, score_in_words(cells.scope.study)
    options = cells.options
    tables = yield from scope.answers("changes", lambda fit: fit.changes(cells.by, **options))
    if tables:
        caption = f"Changes in mean {score} from baseline, with 95% intervals."
        yield cells.in_words(by_model("changes", caption, tables))
    if scope.main in tables and not cells.randomised:
        changes = tables[scope.main]
        visit = cells.quoted_visit(changes.index)
        text = cells.listed(changes.xs(visit) if cells.group else changes.loc[[visit]])
        yield Finding(
            capitalised(f"{_at(cells, visit)}, the mean {score} had changed from baseline by {text}.")
        )


def _meaning(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    yield (
        "These are population means on the scale of the scores, with any other covariates averaged over "
        "everyone enrolled, seen at that visit or not."
    )
    robust = [name for name, table in tables.items() if table.attrs["robust"]]
    if robust:
        yield (
            f"{'They' if len(robust) == len(tables) else 'Those of ' + in_words(robust)} are robust: "
            "the model's means are corrected by a regression of its residuals, with a covariance between "
            "visits that the data choose, and the intervals are the sandwich's. So they do not rest on the "
            "model's likelihood or random effects, and models with the same terms agree."
        )
    if own := [name for name in tables if name not in robust]:
        yield (
            f"{'Those of ' + in_words(own) if robust else 'They'} are the model's own, with any random "
            "effects integrated out, and hold only if the model does."
        )


def means(cells: Cells) -> Iterator[Item]:
    scope = cells.scope
    tables = yield from scope.answers("means", lambda fit: fit.adjusted_means(cells.by, **cells.options))
    yield Paragraph(" ".join([*_meaning(tables), *cells.notes]))
    if scope.main in tables:
        yield from _adjusted_means(cells, tables)
    with_changes = cells.time and len(scope.study.visits) > 1 and scope.study.baseline is not None
    # A trial's answer is its contrast. A cohort's is its change.
    if cells.randomised:
        yield from _contrasts(cells)
    if with_changes:
        yield from _changes(cells)
    if cells.group and not cells.randomised:
        yield from _contrasts(cells)
    if cells.time and scope.main in tables:
        yield from _completeness(cells, tables[scope.main])
        if cells.group:
            yield from _extrapolated(cells, tables[scope.main])

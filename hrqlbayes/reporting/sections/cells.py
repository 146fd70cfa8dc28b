"""The visits and groups by which a report on scores gives its answers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from hrqlbayes.models.words import time_in_words, visit_in_words
from hrqlbayes.reporting.document import ReportTable
from hrqlbayes.reporting.formats import label, listed, with_interval
from hrqlbayes.reporting.options import variable
from hrqlbayes.reporting.scope import Scope
from hrqlbayes.results.scores.enrolled import enrolled_in

#: The findings quote the last visit at which every group has this many scores.
ENOUGH_SCORES = 10


def _time_of(fit: Any) -> str | None:
    """The column of visits, if the fit has a mean for each."""
    enrolled = enrolled_in(fit)
    return enrolled.time_name if enrolled.has_time else None


class Quoted(NamedTuple):
    visit: Any
    #: Such as "6 months".
    when: str
    #: Starts a sentence, and says why this visit if it is not the last.
    opening: str
    is_last: bool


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
        scores = frame[study.score]
        if not self.time and enrolled_in(self.scope.fit).baseline_covariate and study.baseline is not None:
            scores = scores.where(frame[study.time] != study.baseline)
        scored = frame[study.person].where(scores.notna())
        grouped = pd.DataFrame({"n": scored, "mean": scores}).groupby(keys or (lambda _: 0))
        return grouped.agg({"n": "nunique", "mean": "mean"})

    def observed_at(self, index: pd.Index) -> pd.DataFrame:
        table = (
            self.observed.reindex(index) if self.by else self.observed.iloc[[0] * len(index)].set_axis(index)
        )
        return table.fillna({"n": 0}).astype({"n": int})

    @cached_property
    def _smallest_group(self) -> pd.Series:
        """By visit after baseline, the number of scores in the group that has fewest."""
        enrolled, sizes = enrolled_in(self.scope.fit), self.observed["n"]
        later = enrolled.follow_ups if len(enrolled.follow_ups) else enrolled.visits
        smallest = sizes.unstack(fill_value=0).min(axis=1) if self.group else sizes
        return smallest.reindex([enrolled.labels[visit] for visit in later], fill_value=0)

    @property
    def scheduled(self) -> bool:
        """Whether people share their visits, and are not each seen at times of their own."""
        return len(self._smallest_group) <= max(self.scope.study.n_people / 2, 10)

    @cached_property
    def quoted(self) -> Quoted:
        """The visit that the findings quote."""
        sizes, study = self._smallest_group, self.scope.study
        enough = sizes.index[sizes >= min(ENOUGH_SCORES, sizes.max())]
        if not self.scheduled:
            visit, why = sizes.index[len(sizes) // 2], ", the middle of the times seen"
        elif enough[-1] == sizes.index[-1]:
            visit, why = enough[-1], ""
        else:
            where = " in each group" if self.group else ""
            visit, why = enough[-1], f", the last with {min(ENOUGH_SCORES, sizes.max())} scores{where}"
        when = visit_in_words(visit, study)
        return Quoted(visit, when, f"At {when}{why}", is_last=visit == sizes.index[-1])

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
        # A bare code, such as 1, would not say what it is a level of.
        names = [f"{self.group} {name}" if name[:1].isdigit() else name for name in map(label, rows.index)]
        return listed(rows.set_axis(names), self.scope.decimals)

    def in_words(self, table: ReportTable) -> ReportTable:
        """The table, with the visits' column named for a reader."""
        names = {self.time: time_in_words(self.scope.study), "contrast": "difference"}
        index = [names.get(name, name) if name else name for name in table.frame.index.names]
        return replace(table, shown=table.frame.rename_axis(index), decimals=self.scope.decimals)

"""The mean score for people with some covariates given, and the others as they are in the study."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes._table import Estimates, with_draws
from hrqlbayes._types import Floats, Ints
from hrqlbayes.caveats import FAILED_CHECK, Caveat
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.inputs import MAX_CELLS, cell_numbers
from hrqlbayes.models.predictor import People
from hrqlbayes.models.words import visit_in_words
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.scores.enrolled import When, enrolled_in
from hrqlbayes.results.scores.levels import Levels
from hrqlbayes.results.scores.survival import Survival
from hrqlbayes.results.uncertainty import COLUMNS, Joint, Uncertainty

type At = Literal["sample", "balanced"]


class Sample(NamedTuple):
    """The distinct covariates that an average is over, and each enrolled person's place among them, or -1."""

    people: People
    place: Ints | None = None


class Standardiser(ABC):
    """Turns cells, which are rows that give some covariates, into means of shape (cells, sets)."""

    robust: ClassVar[bool]
    uncertainty: Uncertainty
    #: Whether its means are for arms that start from one baseline.
    adjusted: bool
    #: What kind of answer it gives, in a sentence.
    method: str

    def __init__(self, fit: BaseFit, at: At) -> None:
        self.fit, self.enrolled, self.at = fit, enrolled_in(fit), at
        #: The latest visit at which a mean has been asked for.
        self._latest = 0
        self._samples: dict[tuple[tuple[str, ...], int], Sample] = {}

    @abstractmethod
    def _means(self, given: pd.DataFrame, when: When, sample: Sample) -> Floats:
        """The means of cells that hold whatever their times fix."""

    @abstractmethod
    def _known(self, values: Floats, sample: Sample) -> Floats:
        """The averages of values, by cell and distinct person, that do not depend on the model."""

    @abstractmethod
    def own_means(self, visit: int) -> Floats:
        """Each person's expected score at a visit, given their covariates and scores; or NaN."""

    @abstractmethod
    def among_the_living(self, means: Floats, survival: Survival, visits: Ints) -> Floats:
        """Means by group and visit, moved by how each group's survivors differ from all its members.

        A model's mean is over everyone, as if the dead had gone on giving scores. Those who die tend to be
        older and to have scored lower.
        """

    @abstractmethod
    def times_alive(self, living: Floats, survival: Survival, visits: Ints) -> Floats:
        """Means by group and visit times the chance of being alive, with the uncertainty of both."""

    @abstractmethod
    def widened(self, values: Floats, deviations: Floats, stream: int) -> Floats:
        """The values, with a further and independent normal error whose covariance is D D'."""

    @abstractmethod
    def adjust(self, values: Floats, subgroups: Levels) -> Floats:
        """Answers made from its means, for arms that start from one baseline within each subgroup."""

    @abstractmethod
    def baseline_slopes(self, means: Floats, visits: Ints) -> Floats:
        """By arm and visit, how much `adjust` takes off for each arm's observed mean at baseline."""

    def __call__(self, cells: pd.DataFrame, visits: Ints | None = None) -> Floats:
        """The means. Cells without the study's time column are averaged over `visits`, by default all."""
        enrolled = self.enrolled
        if enrolled.time_name in cells:
            return self.at_times(cells, enrolled.place(cells[enrolled.time_name]))
        if visits is None and self.at == "balanced" and not enrolled.derived.by_arm:
            middle = np.full(len(cells), enrolled.elapsed[enrolled.inputs.visit].mean())
            free = [name for name in enrolled.variables if name not in cells]
            return self._means(cells, When(np.zeros(len(cells), int), middle), self._balanced(free))
        if visits is None:
            visits = enrolled.visits if enrolled.varies else enrolled.visits[-1:]
        visits, shares = enrolled.shares(visits)
        return shares @ self.at_visits(cells, visits)

    def at_visits(self, cells: pd.DataFrame, visits: Ints) -> Floats:
        """The means by cell, visit and set."""
        cell, place = np.divmod(np.arange(len(cells) * len(visits)), len(visits))
        values = self.at_times(cells.iloc[cell], self.enrolled.at(visits[place]))
        return values.reshape(len(cells), len(visits), -1)

    def at_times(self, cells: pd.DataFrame, when: When) -> Floats:
        enrolled = self.enrolled
        given = cells[[name for name in enrolled.variables if name in cells]]
        self._latest = max(self._latest, int(when.visit.max()))
        free = tuple(enrolled.free(given))
        # Cells go together unless people's own covariates differ between their visits.
        group = when.visit if set(free) & set(enrolled.changing) else np.zeros(len(given), dtype=np.int64)
        known = np.zeros(len(given), dtype=bool)
        if enrolled.baseline_covariate:
            known = enrolled.is_at_baseline(given, when)
        order, parts = [], []
        for rows in pd.Series(group).groupby(2 * group + known).indices.values():
            own, then, sample = given.iloc[rows], when.pick(rows), self._sample(free, int(group[rows[0]]))
            order.append(rows)
            if known[rows[0]]:
                parts.append(self._known(self._baseline_scores(own, sample.people.covariates), sample))
            else:
                parts.append(self._means(enrolled.dated(own, then), then, sample))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)[np.argsort(np.concatenate(order))]

    def _baseline_scores(self, given: pd.DataFrame, people: pd.DataFrame) -> Floats:
        """By cell and person, the score for which the baseline covariate stands."""
        name = str(self.enrolled.baseline_covariate)
        values = given[name].to_numpy(float)[:, None] if name in given else people[name].to_numpy(float)
        return np.broadcast_to(np.polyval(self._baseline_line, values), (len(given), len(people)))

    @cached_property
    def _baseline_line(self) -> Floats:
        """The covariate may have been centred or rescaled."""
        enrolled, study = self.enrolled, self.enrolled.study
        first = enrolled.visit == enrolled.baseline
        x = enrolled.inputs.all_rows[enrolled.baseline_covariate].to_numpy()[first]
        y = study.frame[study.score].to_numpy()[first]
        known = ~np.isnan(x + y)
        return np.polyfit(x[known], y[known], 1)

    def own_baselines(self) -> Floats:
        """`own_means` at a baseline that is a covariate."""
        people = self.enrolled.covariates(self.enrolled.baseline)
        return self._baseline_scores(pd.DataFrame(index=[0]), people)[0]

    def _sample(self, free: tuple[str, ...], visit: int) -> Sample:
        if not free:
            return Sample(People.anyone())
        if self.at == "balanced":
            return self._balanced(free)
        if (free, visit) not in self._samples:
            people = self.enrolled.covariates(visit)[list(free)]
            known = people.notna().all(axis=1).to_numpy()
            place = np.full(len(known), -1)
            place[known] = cell = cell_numbers(people[known])
            shares = np.bincount(cell, self.enrolled.weights[known])
            distinct = people[known].iloc[np.unique(cell, return_index=True)[1]]
            self._samples[free, visit] = Sample(People(distinct, shares / shares.sum()), place)
        return self._samples[free, visit]

    def _balanced(self, free: Collection[str]) -> Sample:
        if not free:
            return Sample(People.anyone())
        factors, frame = self.enrolled.factors, self.enrolled.inputs.frame
        levels = [list(factors.get(name) or [frame[name].mean()]) for name in free]
        if (size := math.prod(map(len, levels))) > MAX_CELLS:
            raise ModelError(f"at='balanced' would need {size:,} combinations of levels. Use at='sample'.")
        people = pd.MultiIndex.from_product(levels, names=list(free)).to_frame(index=False)
        return Sample(People(people, np.full(size, 1 / size), pooled=True))

    def table(
        self, values: Callable[[slice], Floats], index: pd.Index, rows: Ints | None = None
    ) -> Estimates:
        """A table of means, worked out a block at a time. `rows` says which mean each of its rows has."""
        rows = np.arange(len(index)) if rows is None else rows
        size, limits = int(rows.max(initial=-1)) + 1, self.fit.definition.limits
        table, width = np.empty((size, len(COLUMNS))), max(len(self.fit.parameters), len(self.enrolled.ids))
        for block in blocks(size, min(width, 4000) // 64):
            table[block] = self.uncertainty.summarise(values(block), limits)
        joint = _Later(lambda: Joint(self.uncertainty, values(slice(None))[rows], limits))
        return with_draws(pd.DataFrame(table[rows], index=index, columns=COLUMNS), joint)

    def notes(self, given: Collection[str], *, timed: bool = False) -> list[str]:
        """What the means are, when the variables `given` are set and, if `timed`, the visit."""
        enrolled, notes = self.enrolled, list[str]()
        if self._latest > enrolled.last_shared:
            last = visit_in_words(enrolled.labels[enrolled.last_shared], enrolled.study)
            text = f"An arm has no score after {last}. Its later means rest on the formula alone."
            notes.append(Caveat(text, FAILED_CHECK))
        timed = timed or any(name in given for name in (*enrolled.derived.by_visit, enrolled.study.time))
        if self.at == "balanced":
            notes.append(
                "Least-squares means: other numeric covariates at their mean, factors weighted equally."
            )
            return [*notes, self.method]
        if free := ", ".join(enrolled.free(given)):
            known = enrolled.countable(given)
            weighted = "" if enrolled.study.weights is None else ", by their weights"
            notes.append(
                f"Averaged over {free} as in the {count(int(known.sum()), 'subject')} enrolled{weighted}."
            )
            if not known.all():
                notes.append(f"Not counted, for want of a usable covariate: {(~known).sum():,} more.")
        if not timed and enrolled.varies:
            notes.append("Averaged over all visits.")
        return [*notes, self.method]


@dataclass(frozen=True)
class _Later:
    """A joint distribution that is worked out only if it is asked for, since it may be large."""

    joint: Callable[[], Joint]

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        return self.joint().draws(n, rng)

    def covariance(self) -> Floats:
        return self.joint().covariance()

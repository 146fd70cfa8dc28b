"""The chance of being alive at each visit, by Kaplan and Meier's product over the gaps between visits."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.display import count
from hrqlbayes.results.scores.enrolled import Enrolled


@dataclass(frozen=True, eq=False)
class Survival:
    """Arrays by group and visit have a column for every visit of the study."""

    #: For each person: their group (-1 for none), the first visit at which they were dead (or one past the
    #: last), and the last visit at which their state is known.
    group: Ints
    first_dead: Ints
    last_known: Ints
    survey_weights: Floats
    #: By group and visit.
    deaths: Floats
    at_risk: Floats
    #: By group, how many times clustering multiplies the variance of the visits lived.
    design_effect: Floats
    notes: tuple[str, ...]
    #: Each person's time of death; None if every death falls on a visit, and so says only "dead by then".
    dates: Floats | None

    @classmethod
    def of(cls, enrolled: Enrolled, group: Ints, groups: int, traced: bool | None) -> Self:
        study, size = enrolled.study, len(enrolled.labels)
        last_seen, weights = enrolled.last_seen, enrolled.weights
        times = np.zeros(size) if study.visit_times is None else study.visit_times
        first_dead = np.maximum(np.searchsorted(times, study.death_times.to_numpy()), last_seen + 1)
        died, last_seen = first_dead < size, np.maximum(last_seen, 0)
        lost = ~died & (last_seen < size - 1)
        if traced is None:
            traced = _seems_traced(first_dead, last_seen, size)
        last_known = np.where(died, first_dead, size - 1 if traced else last_seen)
        members = [weights * (group == number) for number in range(groups)]
        deaths, at_risk = np.swapaxes([_counts(first_dead, last_known, size, own) for own in members], 0, 1)
        design_effect = np.ones(groups)
        if enrolled.unit.max() + 1 < len(group):
            design_effect[:] = [
                _design_effect(first_dead, last_known, size, own, enrolled.unit) for own in members
            ]

        notes, dates = [], study.death_times.to_numpy()
        dated = not np.isin(dates[died], times).all()
        if died.any():
            notes.append(
                f"{count(int(died.sum()), 'death')}: the curve is the chance of being alive (Kaplan-Meier) "
                "times the mean among the living. "
                + (
                    "The area counts each person up to their time of death."
                    if dated
                    else "Deaths are known only by visit, so each is a straight fall to zero there."
                )
            )
        if died.any() and lost.any():
            who = f"The {count(int(lost.sum()), 'subject')} with no last score and no death"
            notes.append(
                f"{who} count as alive, since deaths are traced after drop-out (deaths_traced=True)."
                if traced
                else f"{who} are censored at their last score (deaths_traced=False)."
            )
        return cls(
            group=group,
            first_dead=first_dead,
            last_known=last_known,
            survey_weights=weights,
            deaths=deaths,
            at_risk=at_risk,
            design_effect=design_effect[:, None],
            notes=tuple(notes),
            dates=dates if dated else None,
        )

    @property
    def _hazard(self) -> Floats:
        return _ratio(self.deaths, self.at_risk)

    @property
    def alive(self) -> Floats:
        return np.cumprod(1 - self._hazard, axis=1)

    def weights(self, visit: int) -> Floats:
        """Each person's chance of being alive at a visit, given what is known of them."""
        curve = self.alive[self.group]
        then = curve[np.arange(len(curve)), np.minimum(self.last_known, visit)]
        return np.where(self.first_dead <= visit, 0.0, _ratio(curve[:, visit], then))

    def members(self, visit: int, counted: Bools) -> Iterator[tuple[int, Floats, Floats]]:
        """For each group with anyone alive: each person's share of its living, and of all its members."""
        alive = self.weights(visit)
        for group in range(len(self.deaths)):
            everyone = self.survey_weights * (counted & (self.group == group))
            if (living := everyone * alive).any():
                yield group, living / living.sum(), everyone / everyone.sum()

    def influence(self, visits: Ints) -> Floats:
        """Each person's influence on `alive`, by group and visit. The squares sum to Greenwood's."""
        size, result = self.deaths.shape[1], np.zeros((len(self.deaths), len(visits), len(self.group)))
        for group, by_visit in enumerate(result):
            own = self.survey_weights * (self.group == group)
            for row, visit in zip(by_visit, visits, strict=True):
                row[:] = _influence(self.first_dead, self.last_known, own, np.arange(size) == visit)
        return result

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """The Bayesian bootstrap of `alive`, with a last axis of draws. Its mean is `alive`."""
        shape = (*self.deaths.shape, n)
        effective = self.deaths / self.design_effect, (self.at_risk - self.deaths) / self.design_effect
        dying, living = (rng.gamma(np.maximum(k, 0)[..., None], size=shape) for k in effective)
        return np.cumprod(1 - _ratio(dying, dying + living), axis=1)

    def deviations(self) -> Floats:
        """Greenwood's covariance of `alive` as D D', with a last axis over the hazards."""
        group, visit = np.nonzero(self.deaths)
        relative = np.sqrt(_ratio(self._hazard * self.design_effect, self.at_risk - self.deaths))[
            group, visit
        ]
        groups, visits = np.indices(self.deaths.shape)[..., None]
        return self.alive[..., None] * relative * ((groups == group) & (visits >= visit))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 1e-9)


def _counts(first_dead: Ints, last_known: Ints, size: int, weights: Floats) -> Floats:
    """By visit: the deaths since the one before, and the number who could have been seen to die."""
    seen = first_dead <= last_known
    deaths = np.bincount(first_dead[seen], weights[seen], size)
    return np.array([deaths, np.bincount(last_known, weights, size)[::-1].cumsum()[::-1]], dtype=float)


def _seems_traced(first_dead: Ints, last_seen: Ints, size: int) -> bool:
    """Whether those who left have recorded deaths, and not far fewer than the others' rate would give.

    Where deaths are traced, censoring the survivors alone would overstate mortality.
    """
    missed = np.minimum(last_seen + 1, size - 1)
    hazard = _ratio(*_counts(first_dead, missed, size, np.ones(len(missed))))
    left = first_dead > missed
    later = np.append(np.cumprod((1 - hazard)[::-1])[::-1], 1.0)
    expected, recorded = np.sum(1 - later[missed[left] + 1]), np.sum(first_dead[left] < size)
    return bool(recorded > 0 and recorded >= min(expected / 2, expected - 2 * np.sqrt(expected)))


def _influence(first_dead: Ints, last_known: Ints, weights: Floats, summed: Bools) -> Floats:
    """Each person's influence on the sum of the chances of being alive at some visits."""
    deaths, at_risk = _counts(first_dead, last_known, len(summed), weights)
    hazard = _ratio(deaths, at_risk)
    per_death = _ratio((np.cumprod(1 - hazard) * summed)[::-1].cumsum()[::-1], at_risk - deaths)
    return weights * (np.cumsum(per_death * hazard)[last_known] - np.append(per_death, 0)[first_dead])


def _design_effect(first_dead: Ints, last_known: Ints, size: int, weights: Floats, cluster: Ints) -> float:
    influence = _influence(first_dead, last_known, weights, np.ones(size, dtype=bool))
    clusters = len(np.unique(cluster[weights > 0]))
    if clusters < 2 or not influence.any():
        return 1.0
    between = np.sum(np.bincount(cluster, influence) ** 2) * clusters / (clusters - 1)
    return max(1.0, float(between / np.sum(influence**2)))

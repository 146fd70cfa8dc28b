"""The chance of being alive at each visit, by Kaplan and Meier's product over the gaps between visits."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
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
    #: By group and visit. With clusters these are effective numbers.
    deaths: Floats
    at_risk: Floats
    notes: tuple[str, ...]
    #: Each person's time of death; None if every death falls on a visit, and so says only "dead by then".
    dates: Floats | None

    @classmethod
    def of(cls, enrolled: Enrolled, group: Ints, groups: int, traced: bool | None) -> Self:
        study, size = enrolled.study, len(enrolled.labels)
        last_seen = np.full(len(group), -1)
        np.maximum.at(last_seen, enrolled.person[enrolled.scored], enrolled.visit[enrolled.scored])
        times = np.zeros(size) if study.visit_times is None else study.visit_times
        first_dead = np.maximum(np.searchsorted(times, study.death_times.to_numpy()), last_seen + 1)
        died, last_seen = first_dead < size, np.maximum(last_seen, 0)
        lost = ~died & (last_seen < size - 1)
        if traced is None:
            traced = _seems_traced(first_dead, last_seen, size)
        last_known = np.where(died, first_dead, size - 1 if traced else last_seen)
        counts = [_counts(first_dead[group == g], last_known[group == g], size) for g in range(groups)]
        tallies = np.array(counts).transpose(1, 0, 2)
        if study.cluster is not None:
            cluster = pd.factorize(study.frame[study.cluster])[0][enrolled.first_row]
            for g in range(groups):
                own = group == g
                tallies[:, g] /= _design_effect(first_dead[own], last_known[own], cluster[own], size)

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
            group, first_dead, last_known, tallies[0], tallies[1], tuple(notes), dates if dated else None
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

    def draws(self, n: int, rng: np.random.Generator) -> Floats:
        """The Bayesian bootstrap of `alive`, with a last axis of draws. Its mean is `alive`."""
        shape = (*self.deaths.shape, n)
        dying, living = (
            rng.gamma(k[..., None], size=shape) for k in (self.deaths, self.at_risk - self.deaths)
        )
        return np.cumprod(1 - _ratio(dying, dying + living), axis=1)

    def deviations(self) -> Floats:
        """Greenwood's covariance of `alive` as D D', with a last axis over the hazards."""
        group, visit = np.nonzero(self.deaths)
        relative = np.sqrt(_ratio(self._hazard, self.at_risk - self.deaths))[group, visit]
        groups, visits = np.indices(self.deaths.shape)[..., None]
        return self.alive[..., None] * relative * ((groups == group) & (visits >= visit))


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(np.shape(above)), where=below > 0)


def _counts(first_dead: Ints, last_known: Ints, size: int) -> Floats:
    """By visit: the deaths since the one before, and the number who could have been seen to die."""
    deaths = np.bincount(first_dead[first_dead <= last_known], minlength=size)
    return np.array([deaths, np.bincount(last_known, minlength=size)[::-1].cumsum()[::-1]], dtype=float)


def _seems_traced(first_dead: Ints, last_seen: Ints, size: int) -> bool:
    """Whether those who left have recorded deaths, and not far fewer than the others' rate would give.

    Where deaths are traced, censoring the survivors alone would overstate mortality.
    """
    missed = np.minimum(last_seen + 1, size - 1)
    hazard = _ratio(*_counts(first_dead, missed, size))
    left = first_dead > missed
    later = np.append(np.cumprod((1 - hazard)[::-1])[::-1], 1.0)
    expected, recorded = np.sum(1 - later[missed[left] + 1]), np.sum(first_dead[left] < size)
    return bool(recorded > 0 and recorded >= min(expected / 2, expected - 2 * np.sqrt(expected)))


def _design_effect(first_dead: Ints, last_known: Ints, cluster: Ints, size: int) -> float:
    """How many times clustering multiplies the variance of the visits lived; at least 1."""
    deaths, at_risk = _counts(first_dead, last_known, size)
    hazard = _ratio(deaths, at_risk)
    per_death = _ratio(np.cumprod(1 - hazard)[::-1].cumsum()[::-1], at_risk - deaths)
    influence = np.append(per_death, 0)[first_dead] - np.cumsum(per_death * hazard)[last_known]
    clusters = len(np.unique(cluster))
    if clusters < 2 or not influence.any():
        return 1.0
    between = np.sum(np.bincount(cluster, influence) ** 2) * clusters / (clusters - 1)
    return max(1.0, float(between / np.sum(influence**2)))

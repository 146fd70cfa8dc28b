"""How respondents differ, under value = the state's mean + the respondent's effect + noise.

No fitted model enters, so the adjustment of left-out values is the same for every model.
"""

import numpy as np

from hrqlbayes._types import Floats, Ints


def variance_components(deviations: Floats, person: Ints, *, states: int) -> tuple[float, float]:
    """The variance of the noise, and that of the respondents' effects as a multiple of it.

    It is a one-way analysis of variance of the deviations from the states' means. Both are 0 where too few
    respondents have several values.
    """
    per_person = np.bincount(person)
    n, people = len(deviations), np.count_nonzero(per_person)
    df = n - people - states + 1
    if df <= 0 or people < 2:
        return 0.0, 0.0
    between = np.sum(np.bincount(person, deviations) ** 2 / np.maximum(per_person, 1))
    noise = max(float(deviations @ deviations - between) / df, 1e-12)
    excess = max(between / noise - (people - 1), 0)
    return noise, excess / (n - per_person @ per_person / n)


class Raters:
    """Best linear predictions of the respondents' effects, from values `y` by `state` and `person`."""

    def __init__(self, y: Floats, state: Ints, person: Ints, n_people: int) -> None:
        self._state, self._person = np.unique(state, return_inverse=True)[1], person
        self._per_state, per_person = np.bincount(self._state), np.bincount(person, minlength=n_people)
        self._seen = per_person > 0
        #: The variance of the noise, and that of the effects as a multiple of it.
        self.noise, self.ratio = variance_components(
            y - self._state_means(y), person, states=len(self._per_state)
        )
        self._weight = self._seen * self.ratio / (1 + self.ratio * per_person)
        #: The share of each effect's variance that its estimate would capture, were the states' means known.
        self.reliability = self._weight * per_person
        #: Each respondent's effect; 0 for one without rows.
        self.effects = self.effects_on(y)

    def _totals(self, values: Floats) -> Floats:
        return np.bincount(self._person, values, len(self._seen))

    def _state_means(self, values: Floats) -> Floats:
        return (np.bincount(self._state, values) / self._per_state)[self._state]

    def _solve(self, totals: Floats) -> Floats:
        """The mixed-model equations for the effects, by backfitting. `totals` must add up to zero."""
        effects = self._weight * totals
        for _ in range(1000):
            last = effects
            effects = self._weight * (totals + self._totals(self._state_means(last[self._person])))
            effects -= self._seen * effects.sum() / self._seen.sum()
            if np.abs(effects - last).max() <= 1e-5 * np.abs(effects).max():
                break
        return effects

    def effects_on(self, values: Floats) -> Floats:
        """What the same adjustment would take out of other values of the same rows, by person."""
        return self._solve(self._totals(values - self._state_means(values)))

    def shared_variance(self, person: Ints) -> float:
        """The variance of the error that the effects of these rows' respondents have in common.

        The spread of their adjusted values cannot show it. It matters where a block of respondents shares few
        states with the others, so that the block's level is hard to tell from that of its states.
        """
        share = self._seen * np.bincount(person, minlength=len(self._seen)) / len(person)
        share -= self._seen * share.sum() / self._seen.sum()
        return self.noise * max(float(share @ (self._solve(share) - self._weight * share)), 0)

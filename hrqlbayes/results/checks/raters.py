"""How respondents differ, under value = the state's mean + the respondent's effect + noise.

No fitted model enters, so the adjustment of left-out values is the same for every model.
"""

import numpy as np

from hrqlbayes._types import Floats, Ints


class Raters:
    """Best linear predictions of the respondents' effects, from values `y` by `state` and `person`."""

    def __init__(self, y: Floats, state: Ints, person: Ints, n_people: int) -> None:
        self._state, self._person = np.unique(state, return_inverse=True)[1], person
        self._per_state, per_person = np.bincount(self._state), np.bincount(person, minlength=n_people)
        self._seen = per_person > 0
        n, seen = len(y), int(self._seen.sum())
        #: The variance of the noise, and that of the effects as a multiple of it.
        self.noise = self.ratio = 0.0
        if (df := n - seen - len(self._per_state) + 1) > 0 and seen > 1:
            # A one-way analysis of variance of the deviations from the states' means.
            deviations = y - self._state_means(y)
            between = np.sum(self._totals(deviations) ** 2 / np.maximum(per_person, 1))
            self.noise = max(float(deviations @ deviations - between) / df, 1e-12)
            excess = max(between / self.noise - (seen - 1), 0)
            self.ratio = excess / (n - per_person @ per_person / n)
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

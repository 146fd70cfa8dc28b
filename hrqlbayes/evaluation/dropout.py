"""How drop-out depends on the last score, by a logistic regression with an intercept for each visit."""

import math
from typing import NamedTuple

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints

_MAX_ITERATIONS = 100


class Dropout(NamedTuple):
    slope: float
    """The log odds ratio of missing the next visit, for each `sd` of the score."""
    p: float
    """Of the score test that the slope is zero."""
    sd: float
    intercepts: Floats
    """By row: the log odds at a score of zero; minus infinity where the visit tells nothing."""
    staying: Floats
    """By row: the share of those seen at its visit who stayed."""

    def relative_staying(self, rows: Ints, scores: Floats) -> Floats:
        """The chance of staying after these rows, had they these scores, over the share who did."""
        odds = np.exp(np.minimum(self.intercepts[rows, None] + self.slope / self.sd * scores, 300))
        return 1 / ((1 + odds) * self.staying[rows, None])


def dropout_evidence(
    y: Floats,
    person: Ints,
    visit: Ints,
    n_visits: int,
    at_risk_until: Ints | None = None,
    *,
    for_good: bool = False,
) -> Dropout | None:
    """Whether missing a visit depends on the score at the visit before. None if the data cannot tell.

    Parameters
    ----------
    y, person, visit
        The scores that were seen, with their codes, sorted by person and visit.
    n_visits
        How many visits were planned.
    at_risk_until
        By person code, the code of the last visit that the person could have attended, as for those who die.
    for_good
        Count only those who never come back.
    """
    follows = np.diff(person) == 0 if for_good else (np.diff(person) == 0) & (np.diff(visit) == 1)
    missed = ~np.append(follows, False)[: len(y)]
    used = visit < (
        n_visits - 1 if at_risk_until is None else np.minimum(at_risk_until[person], n_visits - 1)
    )
    # A visit that all or none missed says nothing.
    lost, stayed = (np.bincount(visit[used & kind], minlength=n_visits) for kind in (missed, ~missed))
    used &= (lost * stayed > 0)[visit]
    if not used.any() or np.ptp(y) == 0:
        return None
    x, missed, stratum = y[used] / y.std(), missed[used], np.unique(visit[used], return_inverse=True)[1]
    sizes = np.bincount(stratum)
    centres = np.bincount(stratum, x) / sizes
    x = x - centres[stratum]
    share = np.bincount(stratum, missed) / sizes
    variance = (share * (1 - share))[stratum] @ x**2
    if variance < 1e-12:
        return None
    p_value = math.erfc(abs(x @ missed) / math.sqrt(2 * variance))
    slope, fitted = _logistic_regression(x, missed, stratum, np.log(share / (1 - share)))
    intercepts, staying = np.full(len(y), -np.inf), np.ones(len(y))
    if math.isfinite(slope):
        intercepts[used], staying[used] = (fitted - slope * centres)[stratum], 1 - share[stratum]
    return Dropout(slope=slope, p=p_value, sd=float(y.std()), intercepts=intercepts, staying=staying)


def _logistic_regression(x: Floats, event: Bools, stratum: Ints, intercepts: Floats) -> tuple[float, Floats]:
    """The slope, which is infinite where ``x`` separates the events in every stratum; and the intercepts."""
    for sign in (1, -1):
        lowest = np.full(len(intercepts), np.inf)
        np.minimum.at(lowest, stratum[event], sign * x[event])
        if (sign * x <= lowest[stratum])[~event].all():
            return sign * math.inf, intercepts
    slope = 0.0
    for _ in range(_MAX_ITERATIONS):
        eta = np.clip(intercepts[stratum] + slope * x, -300, 300)
        errors, weights = event - 1 / (1 + np.exp(-eta)), (0.5 / np.cosh(eta / 2)) ** 2
        totals = np.bincount(stratum, weights)
        centres = np.bincount(stratum, weights * x) / totals
        centred = x - centres[stratum]
        step = (errors @ centred) / (weights @ centred**2)
        steps = np.bincount(stratum, errors) / totals - centres * step
        size = max(abs(step), np.abs(steps).max())
        slope, intercepts = slope + step / max(size, 1), intercepts + steps / max(size, 1)
        if size < 1e-8:
            break
    return float(slope), intercepts

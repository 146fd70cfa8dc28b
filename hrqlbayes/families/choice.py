"""The likelihood of paired choices: P(A) = logistic(θ (v(A) - v(B)))."""

from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.native.arithmetic import clip, dot, exp, log1p, total
from hrqlbayes.native.routines import Call, Doubles


class Pairs(NamedTuple):
    """The table of `choice_pairs`, which adds to `total` and `d_log_theta`, and writes the rest."""

    n: int
    chose_a: Doubles
    chose_b: Doubles
    difference: Doubles
    log_theta: Doubles
    log_density: Doubles
    d_difference: Doubles
    d_log_theta: Doubles
    total: Doubles


def choice_pairs(table: Any) -> None:
    t = table[0]
    theta = exp(clip(t.log_theta[0], 300.0))
    for k in range(t.n):
        x = theta * t.difference[k]
        odds = exp(-clip(abs(x), 700.0))
        favoured, other = (t.chose_a[k], t.chose_b[k]) if x > 0 else (t.chose_b[k], t.chose_a[k])
        t.log_density[k] = -(favoured + other) * log1p(odds) - other * abs(x)
        t.d_difference[k] = (theta if x > 0 else -theta) * (favoured * odds - other) / (1 + odds)
    t.total[0] += total(t.log_density, 0, t.n)
    t.d_log_theta[0] += dot(t.d_difference, 0, t.difference, 0, t.n)


def pairs_call(
    chose_a: Floats,
    chose_b: Floats,
    difference: Floats,
    *,
    log_theta: Floats,
    d_log_theta: Floats,
    total: Floats,
) -> Call:
    """`choice_pairs`, reading these arrays at each call. The first two count each pair's choices."""
    table = Pairs(
        n=len(difference),
        chose_a=chose_a,
        chose_b=chose_b,
        difference=difference,
        log_theta=log_theta,
        log_density=np.empty_like(difference),
        d_difference=np.empty_like(difference),
        d_log_theta=d_log_theta,
        total=total,
    )
    return Call(choice_pairs, table)


def choice_terms(log_odds: Floats, chose_a: Floats | float, chose_b: Floats | float) -> tuple[Floats, Floats]:
    """The log-likelihood of so many choices of A and of B, and its derivative by the log odds of A."""
    a, b, flat = (
        np.array(array, dtype=np.float64, order="C").ravel()
        for array in np.broadcast_arrays(chose_a, chose_b, log_odds)
    )
    call = pairs_call(a, b, flat, log_theta=np.zeros(1), d_log_theta=np.zeros(1), total=np.zeros(1))
    call()
    return call.table.log_density.reshape(log_odds.shape), call.table.d_difference.reshape(log_odds.shape)


def choice_log_density(log_odds: Floats) -> Floats:
    """The log-probability of choices that were made, given the log odds θ (v(chosen) - v(other))."""
    return choice_terms(log_odds, 1.0, 0.0)[0]

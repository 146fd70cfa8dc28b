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


def choice_log_density(log_odds: Floats) -> Floats:
    """The log-probability of choices that were made, given the log odds θ (v(chosen) - v(other))."""
    flat = np.ascontiguousarray(log_odds, dtype=np.float64).ravel()
    n = len(flat)
    table = Pairs(n, np.ones(n), np.zeros(n), flat, np.zeros(1), np.empty(n), np.empty(n), *np.zeros((2, 1)))
    Call(choice_pairs, table)()
    return table.log_density.reshape(log_odds.shape)

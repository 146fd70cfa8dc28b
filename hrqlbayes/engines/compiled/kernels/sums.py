"""Small steps that add to the log-density and its gradient."""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import clip, exp, log, total
from hrqlbayes.native.routines import Doubles, Longs


class Sum(NamedTuple):
    n: int
    values: Doubles
    out: Doubles


def add_up(table: Any) -> None:
    t = table[0]
    t.out[0] += total(t.values, 0, t.n)


class Strata(NamedTuple):
    """Normal residuals in strata of variance σ² + `rows_a_person` sd², as `collapsed` arranges them."""

    strata: int
    ends: Longs
    rows_a_person: Doubles
    degrees: Doubles
    response: Doubles
    eta: Doubles
    d_eta: Doubles
    log_sigma: Doubles
    d_log_sigma: Doubles
    sd: Doubles
    d_sd: Doubles
    total: Doubles


def normal_strata(table: Any) -> None:
    t = table[0]
    variance, sd, start = exp(clip(2 * t.log_sigma[0], 600.0)), t.sd[0], 0
    for k in range(t.strata):
        precision, squares = 1 / (variance + t.rows_a_person[k] * sd * sd), 0.0
        for r in range(start, t.ends[k]):
            residual = t.response[r] - t.eta[r]
            squares += residual * residual
            t.d_eta[r] = residual * precision
        start = t.ends[k]
        t.total[0] += 0.5 * (t.degrees[k] * log(precision / (2 * math.pi)) - squares * precision)
        excess = precision * (squares * precision - t.degrees[k])
        t.d_log_sigma[0] += excess * variance
        t.d_sd[0] += excess * t.rows_a_person[k] * sd

"""The log-density of a mixed logit and its gradient, with people along the vector lanes.

People come in blocks of `LANES`. A person's *tastes* are the coefficients of the columns; then, with
durations, the log of the scale and the parameter of time preference; then the constant of the left-hand
option. If `varying` is not 0, the coefficients differ between people:
tastes = mean + factor z, with z standard normal.

The *rivals* of a task are the options that were not chosen. Without durations a row of `columns` is a rival
less the chosen option. With durations each option has a row, and the chosen one comes last.
"""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import clip, exp, log
from hrqlbayes.native.lanes import LANES, add_up, load, repeat, store
from hrqlbayes.native.routines import Bytes, Doubles, Longs, inline

LINEAR, EXPONENTIAL, POWER = range(3)


class Tasks(NamedTuple):
    """Arrays of tasks go by block, then by rival or row, then by task, (term,) and lane."""

    blocks: int
    first_task: Longs
    """For each block, and one beyond the last, how many tasks a lane holds in the blocks before it."""
    rivals: int
    terms: int
    tastes: int
    varying: int
    correlated: int
    left_at: int
    """The place of the left-hand constant among the tastes, or -1."""
    columns: Bytes
    offered: Bytes
    left: Bytes
    """1 if the rival was on the left, -1 if the chosen option was."""
    count: Doubles
    durations: int
    """How many distinct durations there are; 0 in a model without them."""
    time_preference: int
    duration: Doubles
    """The distinct durations, as multiples of the typical one."""
    duration_at: Longs
    worth: Doubles
    d_worth: Doubles
    mean: Doubles
    d_mean: Doubles
    factor: Doubles
    d_factor: Doubles
    z: Doubles
    d_z: Doubles
    with_density: Longs
    total: Doubles
    log_likelihood: Doubles
    """By person."""
    score: Doubles
    """The gradient of each person's log-likelihood in their tastes."""
    score_stride: int
    """How far apart the blocks lie in `score`; with 0, each overwrites the last."""
    own: Doubles
    value: Doubles
    weight: Doubles
    d_weight: Doubles
    utility: Doubles
    odds: Doubles


@inline
def _discounted(x: float) -> tuple[float, float]:
    """(1 - e^-x) / x, and the derivative of its logarithm."""
    if abs(x) < 1e-4:
        return 1 - x / 2 + x * x / 6, x / 12 - 0.5
    return -math.expm1(-x) / x, 1 / math.expm1(x) - 1 / x


@inline
def _weigh_durations(t: Any) -> None:
    """Scale x F(t) / F(typical t) of each distinct duration, and its derivative in the parameter of F."""
    shape = 0.0 if t.time_preference == LINEAR else t.mean[t.terms + 1]
    scale = exp(clip(t.mean[t.terms], 50.0))
    typical, d_typical = _discounted(shape)
    for k in range(t.durations):
        time = t.duration[k]
        if t.time_preference == POWER and time > 0:
            worth, slope = time**shape, math.log(time)
        else:
            share, d_share = _discounted(shape * time)
            worth, slope = time * share / typical, time * d_share - d_typical
        t.worth[k], t.d_worth[k] = scale * worth, scale * worth * slope


@inline
def _draw_tastes(t: Any, z_at: int) -> None:
    for k in range(t.tastes):
        taste = repeat(t.mean[k])
        if k < t.varying:
            for j in range(0 if t.correlated else k, k + 1):
                taste = taste + repeat(t.factor[k * t.varying + j]) * load(t.z, z_at + j * LANES)
        store(t.own, k * LANES, taste)


@inline
def _back_through_tastes(t: Any, z_at: int, score_at: int) -> None:
    for k in range(t.tastes):
        t.d_mean[k] += add_up(load(t.score, score_at + k * LANES))
    for j in range(t.varying):
        z = load(t.z, z_at + j * LANES)
        d_z = repeat(0.0) - z
        for k in range(j, t.varying if t.correlated else j + 1):
            score = load(t.score, score_at + k * LANES)
            d_z = d_z + repeat(t.factor[k * t.varying + j]) * score
            t.d_factor[k * t.varying + j] += add_up(score * z)
        store(t.d_z, z_at + j * LANES, d_z)
        if t.with_density[0]:
            t.total[0] -= 0.5 * add_up(z * z)


@inline
def _apply_durations(t: Any, first: int, n: int) -> None:
    """From each option's change in value, each rival's utility less that of the chosen option."""
    rows, chosen = (t.rivals + 1) * n, t.rivals * n
    for i in range(rows):
        at = t.duration_at[(t.rivals + 1) * first + i]
        t.weight[i], t.d_weight[i] = t.worth[at], t.d_worth[at]
    for i in range(0, rows, LANES):
        store(t.value, i, load(t.utility, i) + repeat(1.0))
    for rival in range(0, chosen, n):
        for i in range(0, n, LANES):
            ours = load(t.weight, chosen + i) * load(t.value, chosen + i)
            theirs = load(t.weight, rival + i) * load(t.value, rival + i)
            store(t.utility, rival + i, theirs - ours)


@inline
def _back_through_durations(t: Any, n: int, score_at: int) -> None:
    chosen = t.rivals * n
    for i in range(0, n, LANES):
        d_chosen = repeat(0.0)
        for rival in range(0, chosen, n):
            d_chosen = d_chosen - load(t.utility, rival + i)
        store(t.utility, chosen + i, d_chosen)
    d_log_scale = d_shape = repeat(0.0)
    for i in range(0, chosen + n, LANES):
        d_product = load(t.utility, i)
        d_value = d_product * load(t.weight, i)
        d_log_scale = d_log_scale + d_value * load(t.value, i)
        d_shape = d_shape + d_product * load(t.value, i) * load(t.d_weight, i)
        store(t.utility, i, d_value)
    store(t.score, score_at + t.terms * LANES, d_log_scale)
    if t.time_preference != LINEAR:
        store(t.score, score_at + (t.terms + 1) * LANES, d_shape)


@inline
def _choose(t: Any, block: int, first: int, n: int) -> None:
    """The logit. It replaces each rival's utility by the log-likelihood's derivative in it."""
    at = t.rivals * first
    for i in range(t.rivals * n):
        t.utility[i] = exp(clip(t.utility[i], 600.0))
    for i in range(0, n, LANES):
        odds = repeat(1.0)
        for rival in range(i, t.rivals * n, n):
            own = load(t.utility, rival) * load(t.offered, at + rival)
            store(t.utility, rival, own)
            odds = odds + own
        store(t.odds, i, odds)
        share = (repeat(0.0) - load(t.count, first + i)) / odds
        for rival in range(i, t.rivals * n, n):
            store(t.utility, rival, load(t.utility, rival) * share)
    if t.with_density[0]:
        for i in range(n):
            t.odds[i] = log(t.odds[i])
        log_likelihood = repeat(0.0)
        for i in range(0, n, LANES):
            log_likelihood = log_likelihood - load(t.count, first + i) * load(t.odds, i)
        store(t.log_likelihood, block * LANES, log_likelihood)
        t.total[0] += add_up(log_likelihood)


@inline
def _block(t: Any, block: int) -> None:
    first = t.first_task[block] * LANES
    n = t.first_task[block + 1] * LANES - first
    options = t.rivals + 1 if t.durations else t.rivals
    columns_at, score_at = first * options * t.terms, block * t.score_stride
    for i in range(0, options * n, LANES):
        utility = repeat(0.0)
        for k in range(0, t.terms * LANES, LANES):
            utility = utility + load(t.columns, columns_at + i * t.terms + k) * load(t.own, k)
        store(t.utility, i, utility)
    if t.durations:
        _apply_durations(t, first, n)
    if t.left_at >= 0:
        for i in range(0, t.rivals * n, LANES):
            constant = load(t.left, t.rivals * first + i) * load(t.own, t.left_at * LANES)
            store(t.utility, i, load(t.utility, i) + constant)
    _choose(t, block, first, n)
    if t.left_at >= 0:
        score = repeat(0.0)
        for i in range(0, t.rivals * n, LANES):
            score = score + load(t.left, t.rivals * first + i) * load(t.utility, i)
        store(t.score, score_at + t.left_at * LANES, score)
    if t.durations:
        _back_through_durations(t, n, score_at)
    for k in range(0, t.terms * LANES, LANES):
        score = repeat(0.0)
        for i in range(0, options * n, LANES):
            score = score + load(t.columns, columns_at + i * t.terms + k) * load(t.utility, i)
        store(t.score, score_at + k, score)


def choice_density(table: Any) -> None:
    """Add the log-density of the choices and of z to `total`, and write its gradients."""
    t = table[0]
    for k in range(t.tastes):
        t.d_mean[k] = 0.0
    for k in range(t.varying * t.varying):
        t.d_factor[k] = 0.0
    if t.durations:
        _weigh_durations(t)
    for block in range(t.blocks):
        _draw_tastes(t, block * t.varying * LANES)
        _block(t, block)
        _back_through_tastes(t, block * t.varying * LANES, block * t.score_stride)

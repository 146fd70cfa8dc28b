"""The change of variables under which a graph's posterior is nearly a standard normal.

The shared parameters are x = centre + δ, with δ = root z. Given them, each effect of each person is close to
normal, with the precision of the data plus that of the prior:

    precision = own exp(own_slope · δ) + prior exp(prior_slope · δ)
    effect = origin + origin_slope · δ + exp(pull_slope · δ) (pull + coupling · δ) / precision
             + w / √precision

w mixes the person's own z, to follow the correlation of their effects. This is exact for a linear mixed
model, centred or not. Any such map leaves the posterior as it is; a poor one only slows the sampler.

Source: Kleppe (2019), Dynamically rescaled Hamiltonian Monte Carlo for Bayesian hierarchical models, JCGS 28.
"""

from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import add_scaled, clip, dot, exp, log
from hrqlbayes.native.routines import Doubles, inline


class Map(NamedTuple):
    size: int
    effects: int
    people: int
    centre: Doubles
    root: Doubles
    """(size, size)."""
    own: Doubles
    """(effects, people), as is `pull`."""
    pull: Doubles
    prior: Doubles
    """(effects,), as is `origin`."""
    origin: Doubles
    slopes: Doubles
    """(effects, 4, size): those of own, prior, pull and origin."""
    coupling: Doubles
    """(effects, size, people)."""
    mixing: Doubles
    """(effects, effects, people)."""
    z: Doubles
    d_z: Doubles
    x: Doubles
    d_x: Doubles
    total: Doubles
    delta: Doubles
    d_delta: Doubles
    shift: Doubles
    """(effects, people), as are `noise` and `variance`. `forward` fills them for `backward`."""
    noise: Doubles
    variance: Doubles


@inline
def _factor(t: Any, k: int, which: int) -> float:
    return exp(clip(dot(t.slopes, (4 * k + which) * t.size, t.delta, 0, t.size), 100.0))


def forward(table: Any) -> None:
    t = table[0]
    m, n = t.size, t.people
    for j in range(m):
        t.delta[j] = dot(t.root, j * m, t.z, 0, m)
        t.x[j] = t.centre[j] + t.delta[j]
    for k in range(t.effects):
        at = k * n
        for i in range(n):
            t.shift[at + i], t.noise[at + i] = t.pull[at + i], 0.0
        for j in range(m):
            add_scaled(t.shift, at, t.delta[j], t.coupling, (k * m + j) * n, n)
        for other in range(k + 1):
            for i in range(n):
                t.noise[at + i] += t.mixing[(k * t.effects + other) * n + i] * t.z[m + other * n + i]
        own, prior, pull = _factor(t, k, 0), t.prior[k] * _factor(t, k, 1), _factor(t, k, 2)
        origin = t.origin[k] + dot(t.slopes, (4 * k + 3) * m, t.delta, 0, m)
        for i in range(at, at + n):
            t.variance[i] = 1 / (t.own[i] * own + prior)
            t.shift[i] *= pull * t.variance[i]
            t.noise[i] *= t.variance[i] ** 0.5
            t.x[m + i] = origin + t.shift[i] + t.noise[i]


def backward(table: Any) -> None:
    """Add the log Jacobian to `total`, and turn `d_x` into `d_z`. It uses up `shift`."""
    t = table[0]
    m, n = t.size, t.people
    for j in range(m + t.effects * n):
        t.d_z[j] = 0.0
    for j in range(m):
        t.d_delta[j] = t.d_x[j]
    for k in range(t.effects):
        at = k * n
        own, prior, pull = _factor(t, k, 0), t.prior[k] * _factor(t, k, 1), _factor(t, k, 2)
        d_own = d_prior = d_pull = d_origin = log_variance = 0.0
        for i in range(at, at + n):
            slope = t.d_x[m + i]
            d_precision = -t.variance[i] * (slope * (t.shift[i] + 0.5 * t.noise[i]) + 0.5)
            d_own += d_precision * t.own[i]
            d_prior += d_precision
            d_pull += slope * t.shift[i]
            d_origin += slope
            log_variance += log(t.variance[i])
            t.shift[i] = slope * pull * t.variance[i]
        t.total[0] += 0.5 * log_variance
        for which, weight in enumerate((d_own * own, d_prior * prior, d_pull, d_origin)):
            add_scaled(t.d_delta, 0, weight, t.slopes, (4 * k + which) * m, m)
        for j in range(m):
            t.d_delta[j] += dot(t.shift, at, t.coupling, (k * m + j) * n, n)
        for other in range(k + 1):
            for i in range(n):
                mixing = t.mixing[(k * t.effects + other) * n + i]
                t.d_z[m + other * n + i] += mixing * t.d_x[m + at + i] * t.variance[at + i] ** 0.5
    for j in range(m):
        add_scaled(t.d_z, 0, t.d_delta[j], t.root, j * m, m)

"""The chance that all of a person's censored scores lie below the limit, over a standard normal effect.

It is adaptive Gauss-Hermite quadrature, with the sets of parameters along the processor's vector lanes.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.families.normal import normal_tail
from hrqlbayes.native.arithmetic import clip, exp, log
from hrqlbayes.native.routines import Call, Doubles, Longs

#: Nodes for an error of about 1e-4, by the information that a person's rows could give about the effect.
_INFORMATION, _NODES = (0.3, 1, 3, 8, 25, 100), (3, 5, 7, 11, 19, 41, 101)
_NEWTON_STEPS = 3


class _Values(NamedTuple):
    n: int
    values: Doubles


def log_normal_cdf(table: Any) -> None:
    t = table[0]
    for k in range(t.n):
        t.values[k] = normal_tail(t.values[k])[0]


def log_cdf(z: Floats) -> Floats:
    """log Φ(z), several times as fast as SciPy's."""
    values = np.array(z, dtype=np.float64, order="C")
    Call(log_normal_cdf, _Values(values.size, values))()
    return values


class _People(NamedTuple):
    people: int
    sets: int
    starts: Longs
    """Where each person's rows start, and last where they end."""
    first_node: Longs
    last_node: Longs
    nodes: Doubles
    log_weights: Doubles
    gap: Doubles
    """(rows, sets), as is `slope`."""
    slope: Doubles
    result: Doubles
    """(people, sets)."""
    mode: Doubles
    """(sets,), as are those below."""
    gradient: Doubles
    curvature: Doubles
    peak: Doubles
    value: Doubles
    total: Doubles


def integrate(table: Any) -> None:
    t = table[0]
    n = t.sets
    for person in range(t.people):
        rows = range(t.starts[person] * n, t.starts[person + 1] * n, n)
        for s in range(n):
            t.mode[s] = t.total[s] = 0.0
        for _ in range(_NEWTON_STEPS):
            for s in range(n):
                t.peak[s], t.gradient[s], t.curvature[s] = -0.5 * t.mode[s] ** 2, -t.mode[s], 1.0
            for at in rows:
                for s in range(n):
                    slope = t.slope[at + s]
                    z = t.gap[at + s] - slope * t.mode[s]
                    log_chance, hazard = normal_tail(z)
                    t.peak[s] += log_chance
                    t.gradient[s] -= slope * hazard
                    t.curvature[s] += slope * slope * hazard * (hazard + z)
            for s in range(n):
                t.mode[s] += t.gradient[s] / t.curvature[s]
        for s in range(n):
            t.curvature[s] = 1 / t.curvature[s] ** 0.5  # From here on, the SD.
        for k in range(t.first_node[person], t.last_node[person]):
            node, log_weight = t.nodes[k], t.log_weights[k]
            for s in range(n):
                t.gradient[s] = t.mode[s] + node * t.curvature[s]  # From here on, the effect.
                t.value[s] = log_weight - 0.5 * t.gradient[s] ** 2 - t.peak[s]
            for at in rows:
                for s in range(n):
                    t.value[s] += normal_tail(t.gap[at + s] - t.slope[at + s] * t.gradient[s])[0]
            for s in range(n):
                t.total[s] += exp(clip(t.value[s], 600.0))
        for s in range(n):
            t.result[person * n + s] = t.peak[s] + log(t.total[s] * t.curvature[s])


@functools.cache
def _rules() -> tuple[Floats, Floats]:
    """All the rules, end to end."""
    nodes, weights = map(np.concatenate, zip(*map(np.polynomial.hermite_e.hermegauss, _NODES), strict=True))
    return nodes, np.log(weights / np.sqrt(2 * np.pi)) + nodes**2 / 2


def log_chance(person: Ints, gap: Floats, slope: Floats) -> Floats:
    """log E Π Φ(gap - slope w) over each person's rows, which are adjacent; shape (people, sets)."""
    starts, sets = np.flatnonzero(np.diff(person, prepend=-1)), gap.shape[1]
    rule = np.searchsorted(_INFORMATION, np.add.reduceat(np.square(slope).mean(axis=1), starts))
    ends, result = np.cumsum(_NODES), np.empty((len(starts), sets))
    work = {name: np.empty(sets) for name in ("mode", "gradient", "curvature", "peak", "value", "total")}
    table = _People(
        people=len(starts),
        sets=sets,
        starts=np.append(starts, len(person)),
        first_node=(ends - _NODES)[rule],
        last_node=ends[rule],
        nodes=_rules()[0],
        log_weights=_rules()[1],
        gap=np.ascontiguousarray(gap),
        slope=np.ascontiguousarray(slope),
        result=result,
        **work,
    )
    Call(integrate, table)()
    return result

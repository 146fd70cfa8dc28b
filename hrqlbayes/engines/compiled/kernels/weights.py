"""Survey weights: the steps that add (weight - 1) times each person's marginal log-likelihood.

The marginal likelihood is a Gauss-Hermite sum over a few fixed values of the person's coordinates z. Each
node has work arrays of its own, whose derivatives are added to the sampled effects' in proportion to the
node's share of the sum.
"""

import math
from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import clip, exp, log
from hrqlbayes.native.routines import Doubles, Longs


class Copy(NamedTuple):
    n: int
    values: Doubles
    out: Doubles


def copy(table: Any) -> None:
    t = table[0]
    for r in range(t.n):
        t.out[r] = t.values[r]


class Weighted(NamedTuple):
    """`values` and `out` have `repeats` rows, each as long as `weights`."""

    n: int
    repeats: int
    weights: Doubles
    values: Doubles
    out: Doubles


def add_weighted(table: Any) -> None:
    t = table[0]
    for repeat in range(t.repeats):
        at = repeat * t.n
        for r in range(t.n):
            t.out[at + r] += t.weights[r] * t.values[at + r]


class Node(NamedTuple):
    """One node's arrays. The rows lie in layers, as `kernels.people` describes."""

    layers: int
    layer_sizes: Longs
    log_weight: float
    log_density: Doubles
    """By row."""
    person_terms: Doubles
    """By person, the log-density of the effects and the log-Jacobian."""
    share: Doubles
    """By person: first the logarithm of the node's term, then its share times (weight - 1)."""
    row_share: Doubles


def node_term(table: Any) -> None:
    t = table[0]
    for i in range(t.layer_sizes[0]):
        t.share[i] = t.log_weight + t.person_terms[i]
    row = 0
    for layer in range(t.layers):
        for i in range(t.layer_sizes[layer]):
            t.share[i] += t.log_density[row + i]
        row += t.layer_sizes[layer]


def share_by_row(table: Any) -> None:
    t = table[0]
    row = 0
    for layer in range(t.layers):
        for i in range(t.layer_sizes[layer]):
            t.row_share[row + i] = t.share[i]
        row += t.layer_sizes[layer]


class Mixture(NamedTuple):
    people: int
    nodes: int
    excess: Doubles
    """Each person's weight, less 1."""
    shares: Doubles
    """The `share` of every node, shape (nodes, people)."""
    person_terms: Doubles
    top: Doubles
    sums: Doubles


def mix_nodes(table: Any) -> None:
    t = table[0]
    n = t.people
    for i in range(n):
        t.top[i], t.sums[i] = -math.inf, 0.0
    for k in range(t.nodes):
        for i in range(n):
            t.top[i] = max(t.top[i], t.shares[k * n + i])
    for k in range(t.nodes):
        for i in range(n):
            t.shares[k * n + i] = exp(clip(t.shares[k * n + i] - t.top[i], 600.0))
            t.sums[i] += t.shares[k * n + i]
    for k in range(t.nodes):
        for i in range(n):
            t.shares[k * n + i] *= t.excess[i] / t.sums[i]
    for i in range(n):
        t.person_terms[i] += t.excess[i] * (t.top[i] + log(t.sums[i]))

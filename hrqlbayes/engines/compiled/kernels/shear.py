"""A last step of `transport` that moves the groups' coefficients by a function of the fixed ones.

Its Jacobian is 1. `transport` has already counted the groups' prior, so this adds what the move changes. A
group moves by its `shift` times SD² / (SD² + `halving_sd`²), and so not at all as its SD goes to zero.
"""

from typing import Any, NamedTuple

from hrqlbayes.native.routines import Doubles, Longs


class Shear(NamedTuple):
    groups: int
    starts: Longs
    halving_sd: Doubles
    sd: Doubles
    d_sd: Doubles
    x: Doubles
    d_x: Doubles
    shift: Doubles
    d_shift: Doubles
    total: Doubles


def forward(table: Any) -> None:
    t = table[0]
    for k in range(t.groups):
        variance, cost = t.sd[k] ** 2, 0.0
        share = variance / (variance + t.halving_sd[k] ** 2)
        for j in range(t.starts[k], t.starts[k + 1]):
            move = share * t.shift[j]
            cost += move * (t.x[j] + 0.5 * move)
            t.x[j] += move
        t.total[0] -= cost / variance


def backward(table: Any) -> None:
    """It also moves the coefficients back, to where `transport` left them."""
    t = table[0]
    for k in range(t.groups):
        variance, cost, d_share = t.sd[k] ** 2, 0.0, 0.0
        share, precision = variance / (variance + t.halving_sd[k] ** 2), 1 / variance
        for j in range(t.starts[k], t.starts[k + 1]):
            move, d_move = share * t.shift[j], t.d_x[j] - t.x[j] * precision
            t.x[j] -= move
            cost += move * (t.x[j] + 0.5 * move)
            d_share += d_move * t.shift[j]
            t.d_x[j] -= move * precision
            t.d_shift[j] = share * d_move
        t.d_sd[k] += (2 * cost * precision + 2 * d_share * share * (1 - share)) / t.sd[k]

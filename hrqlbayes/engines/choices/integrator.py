"""One path of Hamiltonian dynamics, by the fourth-order integrator of Omelyan, Mryglod and Folk (2003).

Among thousands of coordinates it keeps the energy far better than the leapfrog does for the same number of
gradients.
"""

from typing import Any, NamedTuple

from hrqlbayes.native.arithmetic import dot
from hrqlbayes.native.lanes import LANES, load, repeat, store
from hrqlbayes.native.routines import Doubles, Longs, inline, run

_K1, _K2, _D1, _D2 = 0.08398315262876693, 0.6822365335719091, 0.2539785108410595, -0.03230286765269967
#: A step is these kicks and drifts in turn. Its first kick includes the last one of the step before.
_KICKS = (2 * _K1, _K2, 0.5 - _K1 - _K2, 0.5 - _K1 - _K2, _K2)
_DRIFTS = (_D1, _D2, 1 - 2 * (_D1 + _D2), _D2, _D1)
STAGES = len(_KICKS)


class Path(NamedTuple):
    """The first `shared` coordinates have a dense mass matrix, and those from `first_own` on a diagonal."""

    shared: int
    first_own: int
    size: int
    density_program: Longs
    with_density: Longs
    """A switch that the program reads: along the way only the gradient is needed."""
    steps: Longs
    step_size: Doubles
    shared_inverse_mass: Doubles
    own_inverse_mass: Doubles
    position: Doubles
    momentum: Doubles
    gradient: Doubles


@inline
def _kick_and_drift(t: Any, kick: float, drift: float) -> None:
    for j in range(t.shared):
        t.momentum[j] += kick * t.gradient[j]
    for j in range(t.shared):
        t.position[j] += drift * dot(t.shared_inverse_mass, j * t.shared, t.momentum, 0, t.shared)
    for j in range(t.first_own, t.size, LANES):
        momentum = load(t.momentum, j) + repeat(kick) * load(t.gradient, j)
        velocity = momentum * load(t.own_inverse_mass, j - t.first_own)
        store(t.momentum, j, momentum)
        store(t.position, j, load(t.position, j) + repeat(drift) * velocity)


def follow_path(table: Any) -> None:
    t = table[0]
    step, stages = t.step_size[0], STAGES * t.steps[0]
    for stage in range(stages):
        kick = _KICKS[stage % STAGES] if stage else _K1
        _kick_and_drift(t, kick * step, _DRIFTS[stage % STAGES] * step)
        t.with_density[0] = stage == stages - 1
        run(t.density_program)
    _kick_and_drift(t, _K1 * step, 0.0)

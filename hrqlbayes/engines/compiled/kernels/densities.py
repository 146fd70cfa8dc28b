"""Prior densities, taken from PyMC: the graph of each log-density and its gradient is compiled once."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from numba import types
from numba.extending import overload

from hrqlbayes.native.cache import OPTIONS, address_of
from hrqlbayes.native.libraries import import_pymc, prepare_pytensor
from hrqlbayes.native.routines import Doubles, Longs, invoke


def _scalar_function(distribution: str, names: tuple[str, ...]) -> Any:
    """PyMC's log-density and its derivative, as a numba function of a value and three parameters."""
    pm = import_pymc()
    import pytensor.scalar as ps
    import pytensor.tensor as pt
    from pymc.logprob.utils import local_remove_check_parameter
    from pytensor.graph import FunctionGraph, rewrite_graph
    from pytensor.graph.rewriting.basic import in2out
    from pytensor.link.numba.dispatch import numba_funcify

    value, *parameters = inputs = [pt.dscalar() for _ in range(4)]
    logp = pm.logp(getattr(pm, distribution).dist(**dict(zip(names, parameters, strict=False))), value)
    logp = rewrite_graph(logp, include=(), custom_rewrite=in2out(local_remove_check_parameter))
    slope = pt.grad(logp, value, disconnected_inputs="ignore", return_disconnected="zero")
    outputs = rewrite_graph([logp.astype("float64"), slope], include=("canonicalize",))

    # The same graph on scalars, which needs no arrays at run time.
    scalars = {tensor: ps.float64() for tensor in inputs}

    def scalar(tensor: Any) -> Any:
        if tensor not in scalars:
            node = tensor.owner
            if node is None:
                scalars[tensor] = ps.constant(tensor.data.item(), dtype=tensor.dtype)
            elif hasattr(node.op, "scalar_op"):
                scalars[tensor] = node.op.scalar_op(*map(scalar, node.inputs))
            else:
                scalars[tensor] = scalar(node.inputs[0])
        return scalars[tensor]

    return numba_funcify(FunctionGraph([scalars[tensor] for tensor in inputs], [*map(scalar, outputs)]))


def _evaluate(key: str, value: float, a: float, b: float, c: float) -> tuple[float, float]:
    raise NotImplementedError("only compiled code calls this")


@overload(_evaluate, prefer_literal=True, strict=False, jit_options=OPTIONS)
def _compile_density(key: Any, *_: Any) -> Callable[..., Any] | None:
    # This runs only when the cache has no entry, so a cached density costs no import of PyMC.
    if not isinstance(key, types.StringLiteral):
        return None
    distribution, *names = key.literal_value.split("-")
    function = _scalar_function(distribution, tuple(names))
    return lambda key, value, a, b, c: function(value, a, b, c)


def density_address(distribution: str, names: tuple[str, ...]) -> int:
    """A routine over six numbers: it reads a value and three parameters, and writes log p and its slope."""
    key = "-".join((distribution, *names))

    def density(slots: Any) -> None:
        slots[4], slots[5] = _evaluate(key, slots[0], slots[1], slots[2], slots[3])

    prepare_pytensor()  # Reading the cached code imports it.
    return address_of(density, types.void(types.CPointer(types.float64)), f".{key}")


class Factors(NamedTuple):
    """Independent densities, each on exp(`power` q) if `logged` and otherwise on q to that `power`.

    First, q is shifted and multiplied by θ to the `theta_power`.
    """

    n: int
    routines: Longs
    slot_addresses: Longs
    logged: Longs
    power: Doubles
    weight: Doubles
    shift: Doubles
    theta_power: Doubles
    log_theta: Doubles
    d_log_theta: Doubles
    slots: Doubles
    q: Doubles
    d_q: Doubles
    total: Doubles


def prior_factors(table: Any) -> None:
    t = table[0]
    for k in range(t.n):
        log_gain = t.theta_power[k] * t.log_theta[0]
        gain = math.exp(log_gain) if t.theta_power[k] else 1.0
        q, power = gain * (t.q[k] + t.shift[k]), t.power[k]
        value, slope, log_slope, d_log_slope = q, 1.0, 0.0, 0.0
        if t.logged[k]:
            value = math.exp(power * q)
            slope, log_slope, d_log_slope = power * value, power * q, power
        elif power != 1:
            value = q**power
            slope, log_slope, d_log_slope = power * value / q, (power - 1) * math.log(q), (power - 1) / q
        t.slots[6 * k] = value
        invoke(t.routines[k], t.slot_addresses[k])
        t.total[0] += t.weight[k] * (t.slots[6 * k + 4] + log_slope + log_gain)
        d_q = t.weight[k] * (t.slots[6 * k + 5] * slope + d_log_slope)
        t.d_q[k] = gain * d_q
        t.d_log_theta[0] += t.theta_power[k] * (q * d_q + t.weight[k])

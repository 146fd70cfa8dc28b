"""PyTensor graphs evaluated by NumPy, for many sets of parameters at once.

An answer evaluates a graph a few times on large arrays. Compiling it would take longer than that, and a
compiled PyTensor function cannot be shared between threads.
"""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import special

_lock = threading.RLock()


def _softplus(x: Any) -> Any:
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


# PyTensor's own Python code would take these one element at a time.
_ON_ARRAYS: dict[type, Callable[..., Any]] = {
    scalar.Add: lambda *terms: functools.reduce(np.add, terms),
    scalar.Mul: lambda *factors: functools.reduce(np.multiply, factors),
    scalar.Second: lambda first, second: np.broadcast_arrays(first, second)[1],
    scalar.Cast: np.asarray,
    scalar.Identity: np.asarray,
    scalar.Reciprocal: lambda x: 1 / x,
    scalar.Clip: np.clip,
    scalar.Switch: np.where,
    scalar.Softplus: _softplus,
    scalar.Log1mexp: _log1mexp,
    scalar.Psi: special.psi,
}


def _keeps_no_state(op: Any) -> bool:
    """Other operations may loop over the sets with one storage for all threads."""
    return isinstance(op, Elemwise | CAReduce) or (isinstance(op, Blockwise) and bool(op.gufunc_spec))


def _apply(node: Any, arguments: list[Any]) -> list[Any]:
    if isinstance(node.op, Elemwise) and (function := _ON_ARRAYS.get(type(node.op.scalar_op))):
        return [np.asarray(function(*arguments), dtype=node.outputs[0].dtype)]
    results: list[list[Any]] = [[None] for _ in node.outputs]
    with contextlib.nullcontext() if _keeps_no_state(node.op) else _lock:
        node.op.perform(node, arguments, results)
    return [result for (result,) in results]


class Program:
    """A function from the values of `inputs` to those of `outputs`."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._nodes = list(toposort(self._outputs, blockers=self._inputs))
        last_use = {variable: node for node in self._nodes for variable in node.inputs}
        self._spent = [
            {variable for variable in node.inputs if last_use[variable] is node} - set(self._outputs)
            for node in self._nodes
        ]

    def __call__(self, *arguments: Any) -> list[Any]:
        known = {
            variable: np.asarray(argument, dtype=variable.dtype)
            for variable, argument in zip(self._inputs, arguments, strict=True)
        }

        def value(variable: Any) -> Any:
            if variable in known:
                return known[variable]
            if isinstance(variable, SharedVariable):
                return variable.get_value(borrow=True)
            assert isinstance(variable, Constant)
            return variable.data

        with np.errstate(all="ignore"):
            for node, spent in zip(self._nodes, self._spent, strict=True):
                known.update(zip(node.outputs, _apply(node, [*map(value, node.inputs)]), strict=True))
                for variable in spent:
                    known.pop(variable, None)
        return [*map(value, self._outputs)]

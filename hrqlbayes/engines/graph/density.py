"""The log-density of a graph and its gradient, compiled once, as a routine that needs no Python."""

import ctypes
import threading
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numba
import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_graph
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace
from pytensor.graph.traversal import graph_inputs

from hrqlbayes._types import Floats
from hrqlbayes.engines.graph.flat import FlatGraph, tidied
from hrqlbayes.native.routines import Doubles, Packed, pointer_to

_lock = threading.Lock()


class _Table(NamedTuple):
    x: Doubles
    weights: Doubles
    d_x: Doubles
    total: Doubles


class BoundDensity:
    """The routine with its arrays. It can stand in a `routines.program`, as a `Call` can."""

    def __init__(self, routine: Any, table: _Table) -> None:
        self._routine, self._packed = routine, Packed(table)
        self.addresses = routine.address, self._packed.address
        self._callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(routine.address)

    def __call__(self) -> None:
        self._callback(self._packed.address)


class Density:
    """A function of x, which holds the shared parameters and then the effects, and of weights.

    `weighted` names the terms of the likelihood whose points have a weight, and where their weights lie. A
    fold sets some to zero, and so needs no compilation of its own.
    """

    def __init__(self, graph: FlatGraph, weighted: Mapping[str, slice]) -> None:
        self.graph, self.weighted = graph, weighted
        self.size = graph.size + graph.n_effects * graph.people
        self.n_weights = max((span.stop for span in weighted.values()), default=0)
        self._routine: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_routine": None}

    def _function(self) -> Any:
        graph, model = self.graph, self.graph.model
        weights = pt.vector("weights", shape=(self.n_weights,))
        terms = [*model.free_RVs, *model.observed_RVs, *model.potentials]
        total = pt.zeros(())
        for term, logp in zip(terms, graph.log_densities(terms), strict=True):
            span = self.weighted.get(term.name)
            total += logp.sum() if span is None else (logp.T * weights[span]).sum()
        # As constants, the data let PyTensor work out beforehand whatever depends on them alone.
        frozen = {
            variable: pt.constant(variable.get_value())
            for variable in graph_inputs([total])
            if isinstance(variable, SharedVariable) and isinstance(variable.type, pt.TensorType)
        }
        total = tidied(clone_replace(total, frozen, rebuild_strict=False))
        values = [model.rvs_to_values[rv] for rv in (*graph.shared_rvs, *graph.person_rvs)]
        slopes = pt.grad(total, values, disconnected_inputs="ignore")
        for k, rv in enumerate(graph.person_rvs, len(graph.shared_rvs)):
            slopes[k] = pt.moveaxis(slopes[k], graph.dims(rv).index(graph.person), -1)
        x = pt.vector("x", shape=(self.size,))
        pieces = graph.pieces(x[: graph.size], x[graph.size :].reshape((graph.n_effects, graph.people)))
        gradient = pt.concatenate([slope.ravel() for slope in slopes])
        outputs = clone_replace([total, gradient], pieces, rebuild_strict=False)
        return compile_graph([x, weights], outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn

    def _compile(self) -> Any:
        function, size, n_weights = self._function(), self.size, self.n_weights

        def routine(table: Any) -> None:
            t = table[0]
            t.total[0] = np.nan
            try:
                total, gradient = function(numba.carray(t.x, size), numba.carray(t.weights, n_weights))
                for j in range(size):
                    t.d_x[j] = gradient[j]
                t.total[0] = total.item()
            except Exception:  # Such as a matrix that is not positive definite: a point of no density.
                return

        with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
            return numba.cfunc(numba.types.void(pointer_to(_Table)))(routine)

    def bind(self, x: Floats, weights: Floats, d_x: Floats, total: Floats) -> BoundDensity:
        """A call that reads `x` and `weights`, and writes the others."""
        with _lock:
            self._routine = self._routine or self._compile()
        return BoundDensity(self._routine, _Table(x=x, weights=weights, d_x=d_x, total=total))

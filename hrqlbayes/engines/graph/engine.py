"""NUTS on a PyMC graph, under Laplace's change of variables."""

import copy
import threading
from typing import Any, Protocol, Self

import numpy as np

from hrqlbayes._types import Bools, Floats
from hrqlbayes.engines import nuts
from hrqlbayes.engines.engine import Chain, Engine
from hrqlbayes.engines.graph import laplace
from hrqlbayes.engines.graph.density import Density
from hrqlbayes.engines.graph.flat import FlatGraph
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import blocks

_PILOT = nuts.Settings(draws=100, tune=80, thin=1, target_accept=0.75, exact_normal=True, short=True)


class Reader[P](Protocol):
    """How a model keeps the draws of its graph."""

    size: int
    effects_shape: tuple[int, int]

    def read(self, shared: Floats, effects: Floats) -> tuple[Floats, Floats]:
        """From draws as `FlatGraph` has them, rows of `size` numbers and the person effects."""

    def parameters(self, x: Floats, seed: int) -> P: ...


def density_of(graph: FlatGraph) -> Density:
    """The density with a weight for each point along `row`, and then for each along `choice_row`."""
    model, at = graph.model, 0
    weighted: dict[str, slice] = {}
    for dim in ("row", "choice_row"):
        span = slice(at, at := at + len(model.coords.get(dim, ())))
        terms = (*model.observed_RVs, *model.potentials)
        weighted |= {term.name: span for term in terms if graph.dims(term)[:1] == (dim,)}
    return Density(graph, weighted)


class GraphEngine[P](Engine[P]):
    name = "pymc"
    fold_length = 60, 500

    def __init__(self, density: Density, reader: Reader[P], weights: Floats | None = None) -> None:
        self._density, self._reader = density, reader
        self._weights = np.ones(density.n_weights) if weights is None else weights
        self.size, self.effects_shape = reader.size, reader.effects_shape
        self._rough: laplace.RoughNormal
        self._near: Floats | None = None
        self._diverged = False
        #: The shared parameters of each chain of the last attempt.
        self._drawn: dict[int, Floats] = {}

    def keeping(self, rows: Bools, choices: Bools | None) -> Self:
        if "y" not in self._density.weighted or "survey_weights" in self._density.graph.model.named_vars:
            raise ModelError(
                "engine='pymc' cannot leave out rows of this model, whose likelihood is not a sum over them. "
                "Cross-validate a fit from the default engine."
            )
        if self._near is None:  # Folds start from the whole study's fit, and so stay in its mode.
            self._near = laplace.rough_normal(self._density, self._weights).mean
        kept: Floats = np.concatenate(
            [rows, np.ones(len(self._weights) - len(rows)) if choices is None else choices]
        )
        fold = copy.copy(self)
        fold._weights = self._weights * kept
        return fold

    def prepare(self, settings: nuts.Settings, attempt: int) -> nuts.Settings:
        density, weights = self._density, self._weights
        with np.errstate(all="ignore"):
            if attempt == 2:
                drawn = np.concatenate([self._drawn[seed] for seed in sorted(self._drawn)])
                self._map = laplace.from_draws(density, weights, self._rough, drawn)
            elif not attempt:
                self._rough = laplace.rough_normal(density, weights, self._near)
                self._map, settled = laplace.approximate(density, weights, self._rough)
                if not settled:
                    pilot = nuts.run(self._map.callbacks(density, weights), _PILOT, 0, threading.Event())
                    self._map = laplace.recentred(density, weights, self._map, pilot.values)
        self._drawn = {}
        if attempt == 1 and not self._diverged:  # Longer paths serve better than shorter steps.
            return settings._replace(target_accept=0.85, thin=3)
        return settings

    def run_chain(self, chain: Chain) -> tuple[Floats, dict[str, Any]]:
        callbacks, seed = self._map.callbacks(self._density, self._weights), int(chain.rng.integers(2**63))
        trace = nuts.run(callbacks, chain.settings, seed, chain.stop, chain.progress)
        shared, effects = np.split(trace.values, [callbacks.shared], axis=1)
        self._drawn[seed] = shared.copy()
        if trace.statistics["diverging"].any():
            self._diverged = True
        x, graph = np.empty((len(shared), self.size)), self._density.graph
        for block in blocks(len(x), self._density.size // 16):
            own = effects[block].reshape(len(x[block]), graph.n_effects, graph.people)
            x[block], own = self._reader.read(shared[block], own)
            if chain.effects is not None:
                chain.effects[block] = own
        return x, trace.statistics

    def parameters(self, x: Floats, seed: int = 0) -> P:
        return self._reader.parameters(x, seed)

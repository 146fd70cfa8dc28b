"""The PyMC engine on the graph of a model that we ship."""

from collections.abc import Collection
from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.graph.engine import GraphEngine, density_of
from hrqlbayes.engines.graph.flat import FlatGraph
from hrqlbayes.models.custom.layout import Layout, flattened
from hrqlbayes.models.definition import Definition


class NamedDraws:
    """A draw is the graph's variables, but for those along people and rows. `from_variables` reads them.

    The variables that are `added` to a graph are kept whatever their dimensions.
    """

    def __init__(self, definition: Definition, model: Any, added: Collection[str] = ()) -> None:
        self._definition, kind = definition, definition.study.person_kind
        self.graph = graph = FlatGraph(model, kind, held_as_shared=added)
        named = [v for v in (*model.free_RVs, *model.deterministics) if "row" not in graph.dims(v)]
        kept = [variable for variable in named if kind not in graph.dims(variable) or variable.name in added]
        self._effects = [f"{kind}_effect", "slope_effect"][: len(definition.effect_names)]
        self._layout = Layout.of(graph, kept)
        self._program = graph.function(graph.given([*kept, *(model[name] for name in self._effects)]))
        self.size, self.effects_shape = self._layout.size, (len(self._effects), graph.people)

    def read(self, shared: Floats, effects: Floats) -> tuple[Floats, Floats]:
        values, count = self._program(shared, effects), len(self._layout.variables)
        own = np.stack(values[count:], axis=1) if self._effects else effects
        return flattened(values[:count], len(shared)), own

    def parameters(self, x: Floats, seed: int) -> Any:
        named = {name: values for name, (_, values) in self._layout.split(x).items()}
        return self._definition.from_variables(named | dict.fromkeys(self._effects, x[:, :0]), seed)[0]


def graph_engine(draws: NamedDraws) -> GraphEngine[Any]:
    return GraphEngine(density_of(draws.graph), draws)

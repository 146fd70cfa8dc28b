"""The compiled log-density, with the Jacobian of its change of variables, against the PyMC graph's."""

import numpy as np
import pytest

from hrqlbayes.engines.compiled.target import Target
from hrqlbayes.models.graph import free_variables
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from hrqlbayes.native.routines import chain
from tests.structures import STRUCTURES

STEP = 1e-5


class Given:
    """In place of a generator: it hands out these normals, or zeros."""

    def __init__(self, normals=None):
        self.normals = normals

    def standard_normal(self, size=None, dtype=None, out=None):
        if out is None:
            return np.zeros(size)
        out[:] = self.normals
        return out


class Compiled:
    """The sampler's coordinates are followed by the normals of any person effects that it draws exactly."""

    def __init__(self, design):
        self.design, self.blocks = design, prior_blocks(design)
        self.target = Target(design.problem, sampler_prior(self.blocks))
        self.work, steps = self.target.chain()
        self.evaluate = chain([*steps.effects, *steps.density])
        self.place = chain(steps.effects)
        self.size = self.work.shared + design.effects * len(design.people)

    def at(self, points):
        """The log-density of each point, and the points as the graph's free variables."""
        sampled, exact = np.hsplit(points, [len(self.work.z)])
        densities, values = np.empty(len(points)), np.empty_like(sampled)
        for k, z in enumerate(sampled):
            self.work.z[:] = z
            self.evaluate()
            densities[k] = self.work.total[0]
            self.place()
            values[k] = self.work.values
        effects = None
        if self.design.effects:
            effects = np.empty((len(points), self.design.effects, len(self.design.people)))
            self.target.likelihood.effects(values, Given(exact), effects)
        parameters = self.design.parameters(self.target.shared(values, Given()))
        named = free_variables(self.design, self.blocks, parameters, effects)
        return densities - 0.5 * (exact**2).sum(axis=1), {name: own for name, (_, own) in named.items()}

    def log_volume(self, point):
        steps = STEP * np.eye(self.size)
        ahead, behind = (self.at(point + sign * steps)[1] for sign in (1, -1))
        changes = {name: (ahead[name] - behind[name]).reshape(self.size, -1) / (2 * STEP) for name in ahead}
        # The last of some shares follows from the others.
        columns = [own[:, :-1] if name.endswith("_shares") else own for name, own in changes.items()]
        return np.log(np.linalg.svd(np.hstack(columns), compute_uv=False)).sum()


def graph_log_density(graph):
    """As a function of the free variables on their own scales."""
    from pymc.model.transform.conditioning import remove_value_transforms

    plain = remove_value_transforms(graph)
    return plain.compile_fn(plain.logp(), inputs=plain.value_vars, mode="FAST_COMPILE")


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_compiled_log_density_is_the_graphs(name):
    model = STRUCTURES[name]()
    design, graph = model.definition.design, model.to_pymc()
    compiled, log_density = Compiled(design), graph_log_density(graph)
    points = np.random.default_rng(0).standard_normal((4, compiled.size))
    ours, variables = compiled.at(points)
    assert set(variables) == {variable.name for variable in graph.free_RVs}
    theirs = [
        log_density({key: own[k] for key, own in variables.items()}) + compiled.log_volume(point)
        for k, point in enumerate(points)
    ]
    # The two differ by a constant. Under survey weights they integrate by different rules.
    by_quadrature = design.survey_weights is not None and design.effects
    assert np.ptp(ours) > 1
    assert np.ptp(ours - theirs) < (0.02 if by_quadrature else 1e-6)

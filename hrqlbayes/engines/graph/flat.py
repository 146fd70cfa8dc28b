"""A PyMC model as a function of two arrays: the shared parameters, and each person's effects."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.transforms import Transform
from pytensor.graph import clone_replace, rewrite_graph, vectorize_graph
from pytensor.tensor.random.basic import MvNormalRV

from hrqlbayes._types import Floats
from hrqlbayes.engines.graph.program import Program
from hrqlbayes.errors import ModelError


def tidied(outputs: Any) -> Any:
    """The graph made stable, with a log-density of -inf, and no error, for an invalid parameter."""
    return rewrite_graph(
        outputs, include=("canonicalize", "stabilize", "local_check_parameter_to_ninf_switch")
    )


class _Whitening(Transform):
    """A multivariate normal as its mean plus a root of its covariance times standard normals."""

    name = "whitened"

    @staticmethod
    def _moments(inputs: Sequence[Any]) -> tuple[Any, Any]:
        *_, mean, covariance = inputs
        return mean, pt.linalg.cholesky(covariance[0] if covariance.ndim > 2 else covariance)

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, root = self._moments(inputs)
        return (value - mean) @ pt.linalg.inv(root).T

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, root = self._moments(inputs)
        return mean + value @ root.T

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.log(pt.diagonal(self._moments(inputs)[1])).sum() * pt.ones_like(value[..., 0])


def _can_whiten(rv: Any) -> bool:
    """Whether it is a multivariate normal for each person, all with one covariance."""
    return (
        isinstance(rv.owner.op, MvNormalRV) and rv.ndim == 2 and all(rv.owner.inputs[-1].broadcastable[:-2])
    )


class FlatGraph:
    """The free variables on their unconstrained scales, laid end to end.

    `shared` has shape (size,) and `effects` (effects, people). The effects are the free variables along the
    dimension `person`, but for those named in `held_as_shared`.
    """

    def __init__(self, model: Any, person: str | None, held_as_shared: Collection[str] = ()) -> None:
        self.model, self.person = model, person
        if discrete := [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]:
            raise ModelError(
                f"{discrete[0]!r} is discrete, and NUTS samples continuous variables only. Sum it out of the "
                "likelihood, for instance with pm.Mixture."
            )
        # The sampler's change of variables cannot follow a prior correlation near 1, so it is taken out here.
        self._whitened = [rv for rv in model.free_RVs if self.dims(rv)[:1] == (person,) and _can_whiten(rv)]
        self._whitened = [rv for rv in self._whitened if model.rvs_to_transforms[rv] is None]
        model.rvs_to_transforms.update(dict.fromkeys(self._whitened, _Whitening()))
        expressions = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            return_transformed=True,
        )
        start = dict(zip(model.free_RVs, Program([], expressions)(), strict=True))
        self._shapes = {rv: np.shape(value) for rv, value in start.items()}
        self.person_rvs = [rv for rv in start if person in self.dims(rv) and rv.name not in held_as_shared]
        self.shared_rvs = [rv for rv in start if rv not in self.person_rvs]
        self.people = len(model.coords[person]) if self.person_rvs else 0
        for rv in self.person_rvs:
            if self._shapes[rv][self.dims(rv).index(person)] != self.people:
                raise ModelError(
                    f"{rv.name!r} ties people to each other, so a new person would have no effect. Give each "
                    "person the same independent prior, such as pm.Normal(..., dims='person')."
                )
        shared, effects = self.joined({rv: np.asarray(value)[None] for rv, value in start.items()})
        #: PyMC's initial point.
        self.start: tuple[Floats, Floats] = shared[0], effects[0]
        self.size, self.n_effects = shared.shape[1], effects.shape[1]
        self.shared = pt.vector("shared", shape=(self.size,))
        self.effects = pt.matrix("effects", shape=(self.n_effects, None))

    def dims(self, variable: Any) -> tuple[Any, ...]:
        return tuple(self.model.named_vars_to_dims.get(variable.name, ()))

    def joined(self, values: Mapping[Any, Floats]) -> tuple[Floats, Floats]:
        """`shared` and `effects` from the unconstrained values of each variable, all with sets first."""
        sets = len(next(iter(values.values())))
        shared = [values[rv].reshape(sets, -1) for rv in self.shared_rvs]
        effects = [
            np.moveaxis(values[rv], 1 + self.dims(rv).index(self.person), -1).reshape(sets, -1, self.people)
            for rv in self.person_rvs
        ]
        return (
            np.concatenate([np.empty((sets, 0)), *shared], axis=1),
            np.concatenate(effects, axis=1) if effects else np.empty((sets, 0, 0)),
        )

    def pieces(self, shared: Any, effects: Any) -> dict[Any, Any]:
        """What takes the place of each of PyMC's value variables."""
        pieces, at = {}, 0
        for rv in self.shared_rvs:
            shape = self._shapes[rv]
            pieces[rv] = shared[at : at + math.prod(shape)].reshape(shape) if shape else shared[at]
            at += math.prod(shape)
        at = 0
        for rv in self.person_rvs:
            axis = self.dims(rv).index(self.person)
            own = self._shapes[rv][:axis] + self._shapes[rv][axis + 1 :]
            if own:
                block = effects[at : at + math.prod(own)].reshape((*own, effects.shape[1]))
                pieces[rv] = pt.moveaxis(block, -1, axis)
            else:
                pieces[rv] = effects[at]
            at += math.prod(own)
        return {self.model.rvs_to_values[rv]: piece.astype(rv.dtype) for rv, piece in pieces.items()}

    def log_densities(self, terms: Sequence[Any]) -> list[Any]:
        """Those of variables or potentials, point by point, as functions of the value variables."""
        found = dict(zip(terms, self.model.logp(list(terms), sum=False), strict=True))
        for rv in self._whitened:
            found[rv] = -(self.model.rvs_to_values[rv] ** 2 + np.log(2 * np.pi)).sum(axis=-1) / 2
        return [found[term] for term in terms]

    def given(self, variables: Sequence[Any]) -> list[Any]:
        """Variables of the model as functions of the value variables, with nothing left random."""
        return list(self.model.replace_rvs_by_values(list(variables)))

    def function(self, outputs: Sequence[Any], data: Sequence[Any] = ()) -> Callable[..., list[Floats]]:
        """The outputs, with sets first, as a function of sets of `shared` and `effects`, and of `data`.

        `data` are shared variables of the model. The number of people is that of the effects.
        """
        inputs = [variable.type() for variable in data]
        replaced = self.pieces(self.shared, self.effects) | dict(zip(data, inputs, strict=True))
        if self.person_rvs:
            replaced[self.model.dim_lengths[self.person]] = self.effects.shape[1]
        single = tidied(clone_replace(list(outputs), replaced, rebuild_strict=False))
        shared = pt.matrix(shape=(None, self.size))
        effects = pt.tensor3(shape=(None, self.n_effects, None))
        many = vectorize_graph(single, {self.shared: shared, self.effects: effects})
        for_each_set = [
            output if output.ndim > one.ndim else pt.broadcast_to(output, (shared.shape[0], *output.shape))
            for output, one in zip(many, single, strict=True)
        ]
        return Program([shared, effects, *inputs], for_each_set)

    def unconstrained(self, draws: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """`shared` and `effects` from draws of the free variables by name."""
        free = self.model.free_RVs
        values = []
        for rv in free:
            transform = self.model.rvs_to_transforms[rv]
            values.append(rv if transform is None else transform.forward(rv, *rv.owner.inputs))
        singles = {rv: rv.type() for rv in free}
        batches = {
            single: pt.tensor(dtype=single.dtype, shape=(None, *single.type.shape))
            for single in singles.values()
        }
        program = Program(list(batches.values()), vectorize_graph(clone_replace(values, singles), batches))
        return self.joined(dict(zip(free, program(*(draws[rv.name] for rv in free)), strict=True)))

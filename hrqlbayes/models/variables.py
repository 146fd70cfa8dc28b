"""The names and dimensions of a model's variables, shared by the PyMC model and by `fit.idata`."""

from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.valuation_design import ValuationDesign


def coordinates(design: Design) -> dict[str, Any]:
    labels: dict[str, Any] = {"term": design.terms}
    if len(design.dispersion_terms) > 1:
        labels["dispersion_term"] = design.dispersion_terms[1:]
    if design.effects:
        labels[design.study.person_kind] = design.people
    if isinstance(design, ValuationDesign) and design.states.departs:
        labels["state"] = design.instrument.labels(design.instrument.levels_at(design.states.known))
    labels |= {name: own.labels for name, own in design.intercepts.items()}
    bases = {group_dimension(design, name): np.arange(size) for name, size in design.groups.items()}
    return bases | {name: np.array(values, dtype=str) for name, values in labels.items()}


def scalar_names(design: Design) -> dict[int, tuple[str, bool]]:
    """By position among the shared parameters, each scalar's name and whether its logarithm stands there."""
    layout, names = design.problem.layout, design.names[len(design.terms) :]
    positions = [0, *range(layout.dispersion.stop, layout.coefficients.start)]
    return {at: (names[at], at == 0 or (names[at] == "theta")) for at in positions}


def group_dimension(design: Design, name: str) -> str:
    return name if name == "state" or name in design.intercepts else f"{name}_basis"


def to_variables(design: Design, parameters: Parameters) -> dict[str, tuple[tuple[str, ...], Floats]]:
    """By name, the dimensions after the draw and the values."""
    reported, first = design.reported(parameters), len(design.terms)
    variables: dict[str, tuple[tuple[str, ...], Floats]] = {"beta": (("term",), parameters.beta)}
    variables |= {name: ((), reported[:, first + at]) for at, (name, _) in scalar_names(design).items()}
    variables |= {
        name: ((), own)
        for name, own in zip(design.derived_names, design.derived(parameters.beta).T, strict=True)
    }
    if len(design.dispersion_terms) > 1:
        variables["dispersion"] = (("dispersion_term",), parameters.dispersion[:, 1:])
    return variables | {
        f"{name}_effect": ((group_dimension(design, name),), w) for name, w in parameters.weights.items()
    }


def from_variables(design: Design, variables: dict[str, Floats], seed: int) -> Parameters:
    """The inverse of `to_variables`."""
    layout = design.problem.layout
    top = np.empty((len(variables["beta"]), layout.coefficients.start))
    for at, (name, logged) in scalar_names(design).items():
        top[:, at] = np.log(variables[name]) if logged else variables[name]
    if layout.dispersion.stop > 1:
        top[:, 1 : layout.dispersion.stop] = variables["dispersion"]
    return Parameters(
        variables["beta"],
        dispersion=top[:, layout.dispersion],
        cuts=top[:, layout.cuts],
        log_theta=top[:, layout.log_theta],
        person=top[:, layout.person],
        scales={name: variables[f"sd_{name}"] for name in design.groups},
        weights={
            name: variables[f"{name}_effect"] for name in design.groups if f"{name}_effect" in variables
        },
        seed=seed,
    )

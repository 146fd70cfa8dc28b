"""A design as an ordinary PyMC model."""

from typing import Any

import numpy as np

from hrqlbayes.engines.compiled.arrays import consecutive
from hrqlbayes.models.design import Design
from hrqlbayes.models.priors import PriorBlock
from hrqlbayes.models.variables import coordinates, scalar_names
from hrqlbayes.native.libraries import import_pymc

_SUFFIXES = {1.0: "", 2.0: "_squared", 0.5: "_root", -2.0: "_precision"}


def _random_variable(pm: Any, block: PriorBlock, design: Design) -> Any:
    """The block's combinations, plus their shift, as a vector."""
    own, size = block.density, len(block.rows)
    name = (
        f"beta[{block.name}]".replace("/", "|")
        if block.name in design.terms
        else block.name.replace("/", "|")
    )
    make = getattr(pm, own.distribution)
    if block.concentration is not None:
        shares = (
            pm.Dirichlet(f"{name}_shares", np.full(size, block.concentration)) if size > 1 else np.ones(1)
        )
        return make(name, **own.parameters) * shares
    variable = make(name + _SUFFIXES[own.power], **own.parameters, shape=(size,) if size > 1 else ())
    value = variable if own.power == 1 else variable ** (1 / own.power)
    return (pm.math.log(value) if own.logged else value).reshape((size,))


def _shared_parameters(pm: Any, blocks: list[PriorBlock], design: Design) -> Any:
    import pytensor.tensor as pt

    layout, own = design.problem.layout, [block for block in blocks if not block.extra]
    rows = np.vstack([block.rows for block in own])
    drawn = [_random_variable(pm, block, design) for block in own]
    log_theta = sum(q for block, q in zip(own, drawn, strict=True) if block.rows[:, layout.log_theta].any())
    values = pt.concatenate(
        [
            q * pt.exp(-block.density.tilt * log_theta) - block.shift
            for block, q in zip(own, drawn, strict=True)
        ]
    )
    first = layout.coefficients.start
    grouped = np.arange(first, first + sum(design.groups.values()))
    x = pt.zeros(design.problem.size)
    plain = np.delete(np.arange(design.problem.size), grouped)
    inverse = np.linalg.inv(rows[:, plain])
    x = x[plain].set(inverse @ values)
    spans = consecutive(list(design.groups.values()), first)
    for k, (name, span) in enumerate(zip(design.groups, spans, strict=True)):
        x = x[span].set(x[layout.scales.start + k] * pm.Normal(f"{name}_z", shape=span.stop - span.start))
    if rows[:, grouped].any():
        x = x[plain].inc(-(inverse @ rows[:, grouped]) @ x[grouped])
    for block in blocks:
        if block.extra:
            distribution = getattr(pm, block.density.distribution).dist(**block.density.parameters)
            name = f"{block.name}_prior".replace("/", "|")
            pm.Potential(name, pm.logp(distribution, block.rows @ x + block.shift))
    return x


def _person_effects(pm: Any, design: Design, spread: Any) -> Any:
    """Each row's person effect."""
    kind, problem = design.study.person_kind, design.problem
    z = pm.Normal(f"{kind}_z", dims=kind)
    effect = pm.Deterministic(f"{kind}_effect", spread[0] * z, dims=kind)[problem.person]
    if problem.time is None:
        return effect
    mixed = spread[2] * z + pm.math.sqrt(1 - spread[2] ** 2) * pm.Normal("slope_z", dims=kind)
    slope = pm.Deterministic("slope_effect", spread[1] * mixed, dims=kind)
    return effect + slope[problem.person] * problem.time


def pymc_model(design: Design, blocks: list[PriorBlock]) -> Any:
    pm = import_pymc()
    problem, layout = design.problem, design.problem.layout
    with pm.Model(coords=coordinates(design) | {"row": design.rows}) as model:
        x = _shared_parameters(pm, blocks, design)
        own = x[layout.coefficients]
        pm.Deterministic("beta", design.to_beta @ own, dims="term")
        for position, (name, logged) in scalar_names(design).items():
            if name not in model.named_vars:
                pm.Deterministic(name, pm.math.exp(x[position]) if logged else x[position])
        if problem.dispersion.width > 1:
            pm.Deterministic("dispersion", x[layout.dispersion][1:], dims="dispersion_term")

        spans = consecutive([part.width for part in problem.parts])
        eta = problem.offset + sum(
            (p.matrix @ own[s])[p.index] for p, s in zip(problem.parts, spans, strict=True)
        )
        if problem.effects:
            eta = eta + _person_effects(pm, design, x[layout.person])
        spread = pm.math.exp(problem.dispersion.matrix @ x[layout.dispersion])
        spread = spread[problem.dispersion.index] if problem.dispersion.width > 1 else spread[0]
        cuts = [model[name] for name in problem.family.cut_names]
        problem.family.observe("y", problem.y, eta, spread, cuts, "row")
        if problem.choices is not None:
            pairs = problem.choices.pairs
            log_odds = (model["theta"] * (pairs.matrix @ own))[pairs.index]
            pm.Bernoulli("chose_a", logit_p=log_odds, observed=problem.choices.chose_a.astype(int))
    return model

"""The compiled density against the PyMC graph, and the integrals over tastes against quadrature."""

import numpy as np
import pytest
from scipy.special import expit, logsumexp

import hrqlbayes as hb
from hrqlbayes.engines.choices.marginal import Marginal
from hrqlbayes.engines.choices.target import Density

SMALL = hb.Instrument("small", {"A": 3, "B": 3}, terms={"N3": (3, 3)})
TIMED = {"durations": [1, 4, 9], "options": 3, "dead": 0.2}
BOUNDED = {
    "A2": {"dist": "Uniform", "lower": -3, "upper": 1},
    "sd_B3": {"dist": "Gamma", "alpha": 2, "beta": 1},
}
STRUCTURES = {
    "conditional": ({}, {"random_effects": False, "state_terms": ["N3"], "left_constant": True}),
    "own priors": ({}, {"priors": BOUNDED}),
    "correlated": ({"options": 3, "dead": 0.3}, {"random_effects": "correlated", "monotone": True}),
    "exponential": (TIMED, {"left_constant": True, "shared_levels": True}),
    "power": (TIMED, {"time_preference": "power", "random_effects": False}),
    "linear": ({"durations": [2, 5]}, {"time_preference": "linear", "merge_levels": {"A": [2, 3]}}),
}


def ragged(**design):
    """People answer unequal numbers of tasks, and some triplets are pairs."""
    frame = hb.simulate_choices(
        SMALL, people=45, tasks_per_person=9, tasks=60, scale=1.5, seed=2, **design
    ).frame
    if "state_c" in frame:
        frame.loc[(frame.index % 3 == 0) & (frame.choice != "C"), "state_c"] = None
    return hb.read_choices(frame.sample(frac=0.8, random_state=1), instrument=SMALL)


def slopes(function, point, places):
    steps = 1e-5 * np.eye(len(point))[places]
    return np.array([function(point + h) - function(point - h) for h in steps]) / 2e-5


@pytest.mark.parametrize("name", STRUCTURES)
def test_the_compiled_density_is_the_graphs(name):
    design, options = STRUCTURES[name]
    model = hb.choice_model(ragged(**design), **options)
    definition, layout = model.definition, model.definition.layout
    engine, rng = definition.engine(), np.random.default_rng(1)
    density, likelihood = Density(engine.target), engine.target.likelihood
    graph = model.to_pymc()
    logp = graph.compile_logp(jacobian=False, mode="FAST_COMPILE")

    def unconstrained(rv, value):
        transform = graph.rvs_to_transforms[rv]
        return (
            value
            if transform is None
            else transform.forward(value, *rv.owner.inputs).eval(mode="FAST_COMPILE")
        )

    def total(position):
        density.position[:] = position
        density.evaluate()
        return density.total[0]

    def natural(position):
        total(position)
        x = density.x.copy()
        if layout.size > len(layout.named):
            x[len(layout.named) :] = layout.correlation_factor(x[None])[0][
                np.tril_indices(len(layout.varying), -1)
            ]
        return x

    gaps = []
    for _ in range(3):
        position = np.zeros(len(density.position))
        position[: layout.size] = engine.target.free_start() * rng.uniform(0.7, 1.3, layout.size)
        position[: layout.size] += rng.uniform(0, 0.3, layout.size)
        own = rng.normal(size=(likelihood.blocks, len(layout.varying), 32))
        z = likelihood.by_person(own)
        position[density.first_own :] = own.ravel()
        jacobian = np.linalg.slogdet(slopes(natural, position, slice(layout.size)))[1]
        ours = total(position) + ((own**2).sum() - (z**2).sum()) / 2  # Idle lanes hold nobody.
        named = definition.to_variables(engine.parameters(density.x[None].copy()), None)
        point = {
            graph.rvs_to_values[rv].name: z if rv.name == "z" else unconstrained(rv, named[rv.name][1][0])
            for rv in graph.free_RVs
        }
        gaps.append(ours - logp(point) - jacobian)
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-6)

    position[layout.means.size : len(layout.named) : 2] *= -1  # SDs that have passed through zero.
    places = np.r_[: layout.size, density.first_own : len(position) : 17]
    expected = slopes(total, position, places)
    total(position)
    np.testing.assert_allclose(density.gradient[places], expected, rtol=1e-5, atol=1e-5)


def test_integrals_over_tastes_agree_with_quadrature():
    instrument = hb.Instrument("two", {"A": 2, "B": 2})
    study = hb.simulate_choices(instrument, people=40, tasks_per_person=6, tasks=12, scale=1, seed=1)
    arrays = hb.choice_model(study, random_effects="correlated").definition.choices.arrays
    gaps = (arrays.columns[:, 0] - arrays.columns[:, 1]) * np.where(arrays.chosen == 0, 1, -1)[:, None]
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    z = np.array(np.meshgrid(nodes, nodes)).reshape(2, -1)

    def exact(mean, factor):
        by_task = np.log(expit(gaps @ (mean[:, None] + factor @ z))).reshape(40, 6, -1)
        return logsumexp(by_task.sum(axis=1), b=np.outer(weights, weights).ravel() / (2 * np.pi), axis=1)

    mean, factor = np.array([-0.5, -1.0]), np.array([[1.0, 0], [0.5, 0.8]])
    marginal = Marginal(arrays, mean, factor, seed=1)
    # The weights' coefficient of variation is below 1, so 4,096 draws leave an error below 1 / 64.
    nearby = marginal.log_likelihood(np.array([mean + 0.1]), np.array([1.1 * factor]))[:, 0]
    np.testing.assert_allclose(nearby, exact(mean + 0.1, 1.1 * factor), atol=3 / 64)
    scores = slopes(lambda m: exact(m, factor), mean, slice(2)).T
    np.testing.assert_allclose(marginal.people(4096).d_mean, scores, atol=4 / 64)

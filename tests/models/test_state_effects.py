import pickle
from itertools import combinations

import numpy as np
import pytest

from hrqlbayes.data.instruments import INSTRUMENTS, Instrument, get_instrument
from hrqlbayes.models.state_coding import StateCoding
from hrqlbayes.models.state_effects import smooth_components, step_deviations

SHAPES = [(2,), (7,), (2, 2), (2, 9, 3), (2,) * 15, (2,) * 23, (10,) * 7, (25,) * 5, (3000, 3000)]
UNUSUAL = [Instrument(str(shape), {f"d{k}_": n for k, n in enumerate(shape)}) for shape in SHAPES]


def some_states(instrument, count=60, seed=0):
    return instrument.levels_at(np.random.default_rng(seed).integers(instrument.n_states, size=count))


def gram(features):
    return features @ features.T


@pytest.mark.parametrize("instrument", [*INSTRUMENTS, *UNUSUAL], ids=lambda instrument: instrument.name)
def test_any_instrument_gets_a_small_basis_that_vanishes_at_full_health(instrument):
    levels, width = some_states(instrument), 0
    for component in pickle.loads(pickle.dumps(smooth_components(instrument))):
        features = component.features(levels)
        width += features.shape[1]
        assert 0.1 < (features**2).sum(axis=1).mean() < 4
        assert not component.features(instrument.parse(instrument.full_health)).any()
        np.testing.assert_allclose(component.features(levels[7:8]), features[7:8], atol=1e-14)
    assert width <= 200


@pytest.mark.parametrize("instrument", INSTRUMENTS, ids=lambda instrument: instrument.name)
def test_the_bases_give_the_stated_kernels(instrument):
    levels = some_states(instrument)
    spans = np.array(instrument.levels) - 1
    x, n = (levels - 1) / spans, len(spans)
    mean, worst = x.mean(axis=1), x.max(axis=1)

    def near(a, b):
        return np.exp(-0.5 * ((a - b) / 0.5) ** 2)

    curve = near(mean[:, None], mean) - near(mean[:, None], 0) - near(0, mean) + 1
    steps = 0
    for d in range(n):
        left = 1 - np.delete(x, d, axis=1).mean(axis=1)
        steps += (np.minimum.outer(levels[:, d], levels[:, d]) - 1) * np.outer(left, left)
    pairs = np.column_stack([x[:, d] * x[:, e] for d, e in combinations(range(n), 2)])

    severity, interactions = (gram(c.features(levels)) for c in smooth_components(instrument))
    expected = curve / 2 + np.minimum.outer(worst, worst) / 2 + 4 * steps / spans.sum()
    np.testing.assert_allclose(severity, expected, atol=2e-4)
    np.testing.assert_allclose(interactions, 4 * gram(pairs) / pairs.shape[1])


def test_the_order_and_signs_that_stored_weights_rely_on():
    instrument = Instrument("small", {"a": 3, "b": 2, "c": 3})
    severity, interactions = (c.features(instrument.parse("221"))[0] for c in smooth_components(instrument))
    at_best = np.exp(-0.5) * np.array([1, -1, 1, -1, 1, -1, 1]) / np.sqrt([1, 1, 2, 6, 24, 120, 720])
    curve = (np.eye(7)[0] - at_best) / np.sqrt(2)
    steps = np.array([0.5, 0, 0.75, 0, 0]) * 2 / np.sqrt(5)
    np.testing.assert_allclose(severity, [*curve, 0.5, 0.5, *steps])
    np.testing.assert_allclose(interactions, [1 / np.sqrt(3), 0, 0])


def test_steps_are_alike_within_a_dimension_and_at_the_same_position():
    coding = StateCoding(Instrument("small", {"a": 3, "b": 3, "c": 2}))
    half = np.sqrt(0.5)
    expected = [
        [3, 1, 1, 0, half],
        [1, 3, 0, 1, half],
        [1, 0, 3, 1, half],
        [0, 1, 1, 3, half],
        [half, half, half, half, 3],
    ]
    np.testing.assert_allclose(3 * gram(step_deviations(coding)), expected, atol=1e-12)


def test_merging_levels_drops_their_steps_and_keeps_the_others():
    instrument = get_instrument("EQ-5D-5L")
    whole = gram(step_deviations(StateCoding(instrument)))
    merged = StateCoding(instrument, ["N45"], {"MO": [2, 3], "SC": [1, 2, 3, 4, 5]})
    kept = np.delete(np.arange(20), [1, 4, 5, 6, 7])
    np.testing.assert_allclose(gram(step_deviations(merged)), whole[np.ix_(kept, kept)], atol=1e-12)

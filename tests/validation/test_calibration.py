"""A quick slice of the calibration. `python -m validation` runs all of it."""

import numpy as np
import pandas as pd
import pytest

from validation.calibration import calibrate, summarise, uniformity
from validation.cases import CASES

CORRECT = [name for name, case in CASES.items() if not case.mistake]


@pytest.mark.parametrize("name", CORRECT)
def test_the_truth_lies_among_the_draws(name):
    # Too few data sets for the test of uniformity, but a gross fault puts the truth beyond all the draws.
    # That has a chance of 2 in 201 for each quantity, and so of under 0.001 in 4 of 8 data sets for any.
    ranks = calibrate(name, 8).select_dtypes(float)
    beyond = (ranks < 1 / 201) | (ranks > 200 / 201)
    assert beyond.sum().max() < 4


def test_ranks_are_uniform():
    assert summarise(calibrate("ordered-bounds", 60))["p"] > 0.001


def test_a_wrong_likelihood_is_found():
    assert summarise(calibrate("wrong-likelihood", 30))["p"] < 0.001


def test_the_uniformity_test_has_its_size_and_finds_faults():
    rng = np.random.default_rng(0)
    p = uniformity(pd.DataFrame(rng.random((500, 4000))))
    assert (p < 0.05).mean() == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 4000))
    shapes = {"biased": (1.3, 0.9), "too narrow": (0.7, 0.7), "too wide": (1.6, 1.6)}
    faulty = pd.DataFrame({name: rng.beta(*shape, 1000) for name, shape in shapes.items()})
    assert (uniformity(faulty) < 0.001).all()

"""Faults that the calibration found, which are too rare for its quick slice."""

import numpy as np

from hrqlbayes.engines.compiled.collapsed import CollapsedLikelihood
from hrqlbayes.engines.compiled.laplace import approximate
from hrqlbayes.engines.compiled.start import starting_values
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from validation.cases import CASES


def test_the_search_finds_a_sigma_that_is_small_beside_the_person_effects():
    case, rng, sigma = CASES["linear"], np.random.default_rng(0), 0.06
    for _ in range(20):
        own = rng.normal(0, 0.3, 20)[case.layout.person]
        design = case.model(
            rng.normal(0.7 - case.layout.columns["severity"] + own, sigma), []
        ).definition.design
        problem, prior = design.problem, sampler_prior(prior_blocks(design))
        found = approximate(problem, prior, CollapsedLikelihood(problem), starting_values(problem)[0])
        assert abs(found.mean[0] - np.log(sigma)) < 0.5  # Its standard error is 0.075.

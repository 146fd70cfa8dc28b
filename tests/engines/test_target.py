import numpy as np
import pytest

from hrqlbayes.engines.compiled.target import Target
from hrqlbayes.models.priors import prior_blocks, sampler_prior
from hrqlbayes.native.routines import chain
from tests.structures import STRUCTURES


@pytest.mark.parametrize("name", STRUCTURES)
def test_gradient_agrees_with_finite_differences(name):
    design = STRUCTURES[name]().definition.design
    work, steps = Target(design.problem, sampler_prior(prior_blocks(design))).chain()
    evaluate = chain([*steps.effects, *steps.density])

    def at(z):
        work.z[:] = z
        evaluate()
        return work.total[0], work.d_z.copy()

    z = np.random.default_rng(0).standard_normal(len(work.z))
    differences = [(at(z + step)[0] - at(z - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    np.testing.assert_allclose(at(z)[1], differences, rtol=1e-5, atol=1e-6)

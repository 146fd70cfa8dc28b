"""The fast path against plain PyMC, which shares none of its likelihood, gradient or change of variables."""

import arviz as az
import numpy as np
import pymc as pm
import pytest

from tests.structures import STRUCTURES

QUICK = ("ordered beta",)


def quantities(posterior, names):
    return np.concatenate(
        [posterior[name].values.reshape(*posterior[name].shape[:2], -1) for name in names], axis=2
    )


def moments(draws):
    """The means and SDs, and their Monte Carlo errors."""
    tree = az.from_dict({"posterior": {"x": draws}})
    errors = [az.mcse(tree, method=method)["x"].values for method in ("mean", "sd")]
    return np.array([draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))]), np.array(errors)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in STRUCTURES]
)
def test_posterior_agrees_with_pm_sample(name):
    model = STRUCTURES[name]()
    ours = model.sample(seed=1, draws=2000).idata.posterior
    options = {"target_accept": 0.95}
    theirs = pm.sample(
        1500, chains=4, model=model.to_pymc(), random_seed=1, progressbar=False, nuts=options
    ).posterior
    names = [name for name in ours.data_vars if name in theirs]
    assert {
        "beta",
        model.definition.design.family.dispersion_name,
        *model.definition.design.person_names,
    } <= set(names)
    (a, error_a), (b, error_b) = (moments(quantities(posterior, names)) for posterior in (ours, theirs))
    # Up to 250 comparisons: 4.5 standard errors fail by chance in under 1 run of 500.
    assert np.abs((a - b) / np.hypot(error_a, error_b)).max() < 4.5


@pytest.mark.parametrize("name", ["ordered beta", "anchored hybrid", "smooth monotone beta"])
def test_prior_predictive_draws_keep_within_a_beta_models_bounds(name):
    model = STRUCTURES[name]()
    tree = pm.sample_prior_predictive(
        50, model=model.to_pymc(), random_seed=1, compile_kwargs={"mode": "FAST_COMPILE"}
    )
    y, (low, high) = tree.prior_predictive["y"].values, model.data.bounds
    assert y.shape[-1] == len(model.definition.design.y)
    assert list(tree.prior["beta"]["term"].values) == list(model.definition.design.terms)
    assert ((y >= low) & (y <= high)).all() == (model.spec.family == "beta")

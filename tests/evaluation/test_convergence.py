import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose

from hrqlbayes.evaluation.convergence import convergence, split_r_hat

pytestmark = pytest.mark.filterwarnings("error")


def varied_draws(chains, length):
    """Antithetic to nearly stuck chains: plain, with repeats, rounded, shifted, and unequal in spread."""
    rng = np.random.default_rng(length)
    correlation = np.array([-0.95, -0.5, 0, 0.3, 0.7, 0.9, 0.995])
    plain = rng.normal(size=(chains, length, len(correlation)))
    for step in range(1, length):
        plain[:, step] += correlation * plain[:, step - 1]
    repeated = plain.copy()
    for step in range(3, length):
        stays = rng.random(chains) < 0.3
        repeated[stays, step] = repeated[stays, step - 1]
    chain = np.arange(chains)[:, None, None]
    return np.concatenate([plain, repeated, (3 * plain).round(), plain + chain, plain * (1 + chain)], axis=2)


def arviz(draws):
    series = draws.transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        return (
            array_stats.rhat(series),
            array_stats.ess(series, method="bulk"),
            array_stats.ess(series, method="tail", prob=(0.05, 0.95)),
        )


@pytest.mark.parametrize(
    "shape", [(4, 1000), (4, 333), (1, 500), (1, 101), (2, 50), (2, 53), (3, 21), (4, 10), (4, 7), (4, 4)]
)
def test_convergence_equals_arviz(shape):
    draws = varied_draws(*shape)
    before = draws.copy()
    assert_allclose(convergence(draws), arviz(draws), rtol=1e-9)
    assert np.array_equal(draws, before)


def test_float32_and_two_valued_draws_equal_arviz():
    draws = varied_draws(4, 200).astype(np.float32)
    draws[..., 0] = draws[..., 2] > 0
    assert_allclose(convergence(draws), arviz(draws.astype(float)), rtol=1e-9)


def test_unusable_columns_are_nan_and_leave_the_others_alone():
    draws = varied_draws(4, 100)[..., :4]
    draws[..., 0] = 0.1
    draws[1, 5, 1] = np.nan
    draws[1, 5, 2] = np.inf
    table = np.array([*convergence(draws), split_r_hat(draws)])
    assert np.isnan(table[:, :3]).all()
    assert_allclose(table[:3, 3:], arviz(draws[..., 3:]))


@pytest.mark.parametrize("length", [0, 1, 3])
def test_too_few_draws_give_nan(length):
    draws = varied_draws(4, length)
    assert np.isnan([*convergence(draws), split_r_hat(draws)]).all()


def test_chains_stuck_apart_fail():
    draws = np.broadcast_to(np.arange(4.0)[:, None, None], (4, 100, 1))
    r_hat, ess_bulk, _ = convergence(draws)
    assert r_hat > 100 and split_r_hat(draws) > 100 and ess_bulk < 10


@pytest.mark.parametrize("length", [1000, 333])
def test_split_r_hat_equals_arviz_in_float32_far_from_zero(length):
    draws = (np.tile(varied_draws(4, length), 20) + 1e4).astype(np.float32)
    expected = array_stats.rhat(draws.astype(float).transpose(2, 0, 1), method="split")
    assert_allclose(split_r_hat(draws), expected, rtol=1e-5)

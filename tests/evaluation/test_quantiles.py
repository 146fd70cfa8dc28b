import numpy as np
import pytest
from numpy.testing import assert_allclose

from hrqlbayes.errors import HrqlError
from hrqlbayes.evaluation.quantiles import summarise

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("count", [2, 3, 41, 4000])
@pytest.mark.parametrize("level", [0.95, 0.5, 0.01])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_summary_equals_numpy(count, level, order, dtype, rtol):
    draws = np.random.default_rng(count).lognormal(size=(count, 50))
    draws[:, :10] = draws[:, :10].round()
    draws[:, 10:20] += 1e4
    draws = draws.astype(dtype, order=order)
    exact = draws.astype(float)
    table = summarise(draws, level)
    assert_allclose(table[:, :2].T, [exact.mean(axis=0), exact.std(axis=0, ddof=1)], rtol=rtol)
    assert_allclose(
        table[:, 2:].T, np.quantile(exact, [(1 - level) / 2, (1 + level) / 2], axis=0), rtol=1e-12
    )
    assert np.array_equal(draws, exact)


def test_constant_and_missing_columns():
    draws = np.full((100, 2), 0.1)
    draws[7, 1] = np.nan
    np.testing.assert_array_equal(summarise(draws), [[0.1, 0, 0.1, 0.1], [np.nan] * 4])


def test_one_draw_has_no_sd():
    np.testing.assert_array_equal(summarise(np.array([[2.0]])), [[2, np.nan, 2, 2]])


def test_a_percentage_is_refused():
    with pytest.raises(HrqlError, match="between 0 and 1"):
        summarise(np.ones((5, 1)), level=95)

import pytest

from hrqlbayes.evaluation.errors import interval_score, prediction_errors


def test_prediction_errors():
    assert prediction_errors([1, 2], [4, -2]) == pytest.approx({"MPE": 3.5, "RMSE": 12.5**0.5, "bias": -0.5})


@pytest.mark.parametrize(
    ("observed", "level", "score"), [(0.5, 0.95, 1), (1, 0.95, 1), (1.1, 0.95, 5), (-0.2, 0.8, 3)]
)
def test_interval_score_is_width_plus_a_penalty_for_missing(observed, level, score):
    assert interval_score([observed] * 2, [0, 0], [1, 1], level) == pytest.approx(score)


def test_unequal_shapes_are_not_broadcast():
    with pytest.raises(ValueError, match="same shape"):
        prediction_errors([1, 2], [[1], [2]])

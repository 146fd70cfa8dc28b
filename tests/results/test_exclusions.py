import numpy as np
import pytest

import hrqlbayes as hb


@pytest.mark.parametrize("run", [lambda model: model.maximize(), lambda model: model.sample(seed=1)])
def test_undoing_exclusions_gives_the_fit_of_everyone(run):
    study = hb.load_example("eq5d")
    kept = study.exclude(ids=study.quality()["mean"].nlargest(30).index)
    fit, whole = (run(hb.linear_regression(data)) for data in (kept, study))
    moved = fit.exclusion_sensitivity()
    change = whole.value_set().table["estimate"] - fit.value_set().table["estimate"]
    np.testing.assert_allclose(moved.table["change"], change)
    assert (moved.mean_change, moved.largest_change) == pytest.approx(
        (change.abs().mean(), change.abs().max())
    )
    assert change.mean() > 0.02
    assert "30 excluded respondents" in repr(moved)
    with pytest.raises(hb.ModelError, match="Nobody was excluded"):
        whole.exclusion_sensitivity()

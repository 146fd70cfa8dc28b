import numpy as np
import pytest

import hrqlbayes as hb
from hrqlbayes.results.checks import tables
from hrqlbayes.results.checks.criteria import scored_points

STATES = ["111621", "642612"]


@pytest.fixture(scope="module")
def study():
    return hb.load_example("sf6d")


@pytest.fixture(scope="module")
def stroke():
    return hb.load_example("stroke")


@pytest.fixture(scope="module")
def fits(study):
    return {
        "linear": hb.linear_regression(study).sample(seed=1),
        "beta": hb.beta_regression(study).sample(seed=1),
    }


def test_criteria_differences_and_errors(fits):
    table = hb.compare(fits, leave_out="state", only=STATES)
    assert list(table.index) == ["linear", "beta"]
    for name, fit in fits.items():
        assert table.loc[name, "DIC"] == fit.criteria()["DIC"]
        assert table.loc[name, "state_RMSE"] == fit.errors().loc["state", "RMSE"]
        assert table.loc[name, "cv_RMSE"] == fit.cross_validate(only=STATES).rmse
    np.testing.assert_allclose(table["d_LOO"], table["LOO"] - table["LOO"].min())
    a, b = (scored_points(fit, "observation")[0].elpd_loo for fit in fits.values())
    np.testing.assert_allclose(table["se_d_LOO"], [2 * np.std(a - b, ddof=1) * 992**0.5, 0])


@pytest.mark.parametrize(
    ("beta", "linear", "reason"),
    [("ordered", None, "point mass"), (0.005, None, "shifts differ"), (1e-6, 0.005, "shifts differ")],
)
def test_bounds_must_be_handled_alike(stroke, beta, linear, reason):
    models = {
        "beta": hb.beta_regression(stroke, boundary=beta),
        "linear": hb.linear_regression(stroke, boundary=linear),
    }
    table = hb.compare({name: model.maximize() for name, model in models.items()})
    assert table[["logLik", "AIC", "BIC", "pseudo_R2", "d_AIC"]].isna().all(axis=None)
    assert table["RMSE"].notna().all() and table["note"].str.contains(reason).all()
    assert "boundary=" in repr(table)


def test_an_odd_one_out_does_not_empty_the_others(stroke):
    fits = {
        "tiny": hb.beta_regression(stroke, boundary=1e-8).maximize(),
        "beta": hb.beta_regression(stroke, boundary=0.005).maximize(),
        "linear": hb.linear_regression(stroke, boundary=0.005).maximize(),
        "GEE": hb.beta_gee(stroke),
    }
    table = hb.compare(fits)
    assert table["AIC"].notna().tolist() == [False, True, True, False]
    assert "no likelihood" in table["note"]["GEE"]
    assert fits["beta"].residuals().table["observed"].max() == 100
    assert tables.coefficient_table(fits).loc["fit: AIC"].xs("estimate", level=1).equals(table["AIC"])
    assert [axes.get_title() for axes in tables.plot_residuals(fits).axes[:4]] == list(fits)


def test_a_missing_covariate_makes_the_rows_differ(study):
    frame = study.frame
    frame["age"] = frame["age"].mask(frame["respondent"].isin(["1", "2"]))
    data = hb.read_valuations(frame, instrument="SF-6D")
    table = hb.compare({str(c): hb.linear_regression(data, covariates=c).maximize() for c in (None, "age")})
    assert table["AIC"].isna().all() and table["n"].tolist() == [992, 976]
    assert table["note"].str.contains("different rows").all()


def test_choices_are_rows_too():
    study = hb.load_example("eq5d")
    table = hb.compare({str(h): hb.linear_regression(study, hybrid=h).maximize() for h in (True, False)})
    assert table["AIC"].isna().all() and table["note"].str.contains("paired choices").all()


def test_methods_and_failures_are_kept_apart(study, fits):
    table = hb.compare({"Bayes": fits["beta"], "ML": hb.beta_regression(study).maximize()})
    assert table[["DIC", "AIC"]].isna().all(axis=None) and table["note"].str.contains("maximize").all()
    with pytest.warns(hb.ConvergenceWarning):
        short = hb.beta_regression(study).sample(seed=1, draws=20)
    table = hb.compare({**fits, "short": short})
    assert table["LOO"].notna().tolist() == [True, True, False] and "NOT CONVERGED" in table["note"]["short"]
    assert "NOT CONVERGED" in repr(short.criteria())
    assert "NOT CONVERGED" in tables.plot_states({"short": short}).get_suptitle()


def test_left_out_errors_are_over_the_same_folds(study):
    frame = study.frame
    frame = frame[(frame["state"].str[0] != "6") | (frame["state"] == "645655")]
    data = hb.read_valuations(frame, instrument="SF-6D")
    merged = hb.linear_regression(data, merge_levels={"PF": [5, 6]}).maximize()
    fits = {"all": hb.linear_regression(data).maximize(), "merged": merged}
    table = hb.compare(fits, leave_out="state", only=["111621", "645655"])
    assert table["cv_RMSE"]["merged"] == merged.cross_validate(only="111621").rmse
    assert "omit 1 fold" in table["note"]["merged"]
    assert hb.compare(fits, leave_out="state", only="645655")["cv_RMSE"].isna().tolist() == [True, False]


def test_the_side_by_side_tables(fits):
    summary = fits["beta"].summary()
    assert tables.coefficient_table(fits).loc["phi", ("beta", "upper")] == summary.loc["phi", "upper"]
    text = tables.coefficient_table(fits, text=True)
    assert text.loc["PF2", "beta"] == "{estimate:.3f} ({lower:.3f}, {upper:.3f})".format(**summary.loc["PF2"])
    assert text.loc["phi", "linear"] == ""

    states, published = tables.state_table(fits), hb.load_example("lebanon_states").set_index("state")
    np.testing.assert_allclose(states["observed", "mean"][published.index], published["observed"], atol=0.001)
    assert states.loc["RMSE", ("beta", "estimate")] == fits["beta"].errors().loc["state", "RMSE"]

    done = {name: fit.cross_validate(only=STATES) for name, fit in fits.items()}
    left_out = tables.left_out_table(fits, only=STATES)
    assert left_out.equals(tables.left_out_table(done))
    assert left_out.loc["RMSE", ("linear", "estimate")] == done["linear"].rmse
    assert len(tables.plot_left_out(done).axes) == 4


def test_mistakes_are_named(study, fits):
    for wrong, message in [
        (list(fits.values()), "by name"),
        ({}, "by name"),
        ({"m": hb.beta_regression(study)}, "sample"),
    ]:
        with pytest.raises(hb.ModelError, match=message):
            hb.compare(wrong)
    with pytest.raises(hb.ModelError, match="leave_out="):
        hb.compare(fits, observed="adjusted")

"""The PyMC engine against the compiled one, and every answer on its fits."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import hrqlbayes as hb
from hrqlbayes.engines.mcmc import ATTEMPTS
from tests.custom.graphs import curved, normal, trial

STUDY = trial()
PRIORS = {"sd_subject": {"dist": "HalfNormal", "sigma": 0.5}, "sigma": {"dist": "HalfNormal", "sigma": 0.5}}


@pytest.fixture(scope="module")
def custom():
    return hb.custom_model(STUDY, normal).sample(seed=1)


@pytest.fixture(scope="module")
def shipped():
    return hb.linear_regression(STUDY, priors=PRIORS).sample(seed=1)


def assert_alike(a, b):
    """With an ESS of 1,000 on each side, means differ by 0.045 SD and SDs by 3%."""
    assert np.abs((a["estimate"].to_numpy() - b["estimate"]) / b["sd"]).max() < 0.2
    np.testing.assert_allclose(a["sd"], b["sd"], rtol=0.13)


def test_the_same_model_gives_the_same_answers(custom, shipped):
    assert_alike(
        custom.summary().rename(index={"sd": "sd_subject"}).loc[shipped.summary().index], shipped.summary()
    )
    assert_alike(custom.person_effects(), shipped.person_effects())
    for robust in (True, False):
        assert_alike(custom.contrast("arm", robust=robust), shipped.contrast("arm", robust=robust))
        assert_alike(custom.qalys(robust=robust).table, shipped.qalys(robust=robust).table)
    for unit in ("observation", "person"):
        assert hb.compare({"a": custom, "b": shipped}, unit=unit)["d_LOO"].max() < 3


def test_a_fold_neither_sees_its_rows_nor_compiles(custom, monkeypatch):
    monkeypatch.setattr("hrqlbayes.engines.graph.density.Density._compile", None)
    kept = custom.inputs.person < 20
    fold, converged = custom.refitter()(kept, None, 0)
    table = fold.table(custom.definition.reported(fold.parameters).T, custom.definition.names)
    alone = hb.linear_regression(STUDY.exclude(ids=custom.inputs.people[20:].tolist()), priors=PRIORS)
    expected = alone.sample(seed=1).summary().iloc[:6]
    assert converged
    assert np.abs((table["estimate"].iloc[:6] - expected["estimate"]) / expected["sd"]).max() < 0.3
    np.testing.assert_allclose(table["sd"].iloc[:6], expected["sd"], rtol=0.2)


def test_the_draws_depend_on_the_seed_alone(custom):
    again = hb.Model(custom.definition).sample(seed=1, cores=1)
    pd.testing.assert_frame_equal(again.summary(), custom.summary())


def test_a_file_holds_no_code(custom, tmp_path):
    custom.save(path := tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(hb.load(path, model=normal).adjusted_means(), custom.adjusted_means())
    bare = hb.load(path)
    pd.testing.assert_frame_equal(bare.summary(), custom.summary())
    with pytest.raises(hb.ModelError, match=r"model=normal"):
        bare.adjusted_means()
    bare.save(path)
    assert hb.load(path, model=normal).criteria()["LOO"] == pytest.approx(custom.criteria()["LOO"])

    def changed(rows):
        normal(rows)
        pm.Potential("more", -rows["sd"])

    with pytest.raises(hb.StorageError, match="not the model that was fitted"):
        hb.load(path, model=changed)


def test_the_report_states_the_model(custom, tmp_path):
    hb.report(custom, tmp_path / "report.html", validation=False)
    assert "effect ~ Normal(0, sd)" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_pymc_and_arviz_take_a_fit_with_its_graph(shipped):
    tree, graph = shipped.idata.sel(draw=slice(99)), hb.Model(shipped.definition).to_pymc()
    quiet = {"model": graph, "progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    drawn = pm.sample_posterior_predictive(tree, random_seed=1, **quiet)["posterior_predictive"]["y"]
    fitted = shipped.predictor.fitted_mean(slice(None), "own").mean(axis=1)
    assert np.abs(drawn.mean(("chain", "draw")) - fitted).max() < 5 * 0.08 / 20
    found = pm.compute_log_likelihood(tree, extend_inferencedata=False, **quiet)
    np.testing.assert_allclose(
        found["y"], shipped.with_log_likelihood()["log_likelihood"]["y"][:, :100], atol=1e-4
    )
    assert az.loo(shipped.with_log_likelihood()).elpd == pytest.approx(
        -shipped.criteria()["LOO"] / 2, abs=0.1
    )


@pytest.mark.slow
def test_the_change_of_variables_has_the_right_gradient():
    engine = hb.custom_model(STUDY, curved, covariates="arm").definition.engine()
    engine.prepare(ATTEMPTS[0], 0)
    own, rng = engine._map.callbacks(engine._density, engine._weights), np.random.default_rng(1)

    def at(z):
        own.z[:] = z
        for call in (*own.place, *own.density):
            call()
        return own.total[0], own.d_z.copy()

    z, steps = rng.standard_normal(len(own.z)), 1e-5 * np.eye(len(own.z))
    differences = [(at(z + step)[0] - at(z - step)[0]) / 2e-5 for step in steps]
    np.testing.assert_allclose(at(z)[1], differences, atol=1e-5)


@pytest.mark.slow
def test_an_extension_updates_the_posterior_as_bayes_rule_says(shipped, tmp_path):
    before = shipped.summary().loc["Intercept"]

    def earlier(rows):
        pm.Normal("earlier", rows["beta"][0] + pm.Normal("bias", 0, 0.01), 0.01, observed=0.53)

    fit = hb.Model(shipped.definition).extend(earlier).sample(seed=1)
    weight = before["sd"] ** 2 / (before["sd"] ** 2 + 2e-4)
    expected = {
        "estimate": before["estimate"] + weight * (0.53 - before["estimate"]),
        "sd": before["sd"] * np.sqrt(1 - weight),
    }
    assert_alike(fit.summary().loc[["Intercept"]], pd.DataFrame([expected]))
    assert fit.summary().index[-1] == "bias"
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(hb.load(tmp_path / "fit.nc").contrast("arm"), fit.contrast("arm"))
    assert hb.load(tmp_path / "fit.nc", model=earlier).cross_validate(folds=2).table["converged"].all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda: hb.beta_regression(hb.load_example("sf6d")),
        lambda: hb.linear_regression(hb.load_example("eq5d"), censored_below=-1, hybrid=True),
        lambda: hb.linear_regression(STUDY, covariance="ar1"),
    ],
)
def test_both_engines_draw_from_one_posterior(make):
    model = make()
    assert_alike(model.sample(seed=1, engine="pymc").summary(), model.sample(seed=1).summary())


def test_many_tiny_chains_get_one_attempt():
    with pytest.warns(hb.ConvergenceWarning):
        fit = hb.linear_regression(STUDY).sample(draws=5, chains=90, tune=10, seed=1)
    assert len(fit.attempts) == 1


def test_a_mean_that_is_not_that_of_the_scores_is_said(custom):
    def wrong(rows):
        beta = pm.Normal("beta", 0, 1, dims="term")
        effect = pm.Normal("effect", 0, pm.HalfNormal("sd", 0.5), dims="person")
        mu = rows.X @ beta + effect[rows.person]
        pm.Deterministic("mean", mu + 0.03)
        pm.Normal("y", mu, pm.HalfNormal("sigma", 0.5), observed=rows.y)

    assert custom.caveats == []
    (caveat,) = hb.custom_model(STUDY, wrong).definition.caveats_of(custom.parameters, custom.effects)
    assert "above the scores" in caveat


@pytest.mark.slow
def test_the_search_does_not_end_where_the_sd_of_the_effects_is_zero():
    from benchmarks.custom import heavy_tails

    model = hb.custom_model(hb.load_example("trial"), heavy_tails, covariates="age + sex + C(month) * arm")
    fit = model.sample(seed=1)
    assert len(fit.attempts) == 1 and fit.statistics["n_steps"].mean() < 10

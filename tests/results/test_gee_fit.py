import pickle

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import hrqlbayes as hb


@pytest.fixture(scope="module")
def clustered():
    return hb.simulate_scores(people=120, clusters=12, cutpoints=(None, 2.5), bounds=(0, 100), seed=1)


@pytest.mark.parametrize(("correction", "kind"), [(None, "robust"), ("mancl-derouen", "bias_reduced")])
def test_the_sandwich_over_clusters_is_that_of_statsmodels(clustered, correction, kind):
    fit = hb.beta_gee(clustered, covariates="age + arm", correlation="independence", correction=correction)
    frame = clustered.frame.assign(y=lambda rows: rows["score"] / 100)
    peer = sm.GEE.from_formula("y ~ age + arm", "cluster", frame, family=sm.families.Binomial())
    peer, table = peer.fit(cov_type=kind, ctol=1e-10), fit.tests()
    assert (frame["y"] == 1).any()
    assert_allclose(table["estimate"], peer.params[table.index], atol=1e-7)
    assert_allclose(table["sd"], peer.bse[table.index], rtol=1e-6)


def test_clusters_get_a_correction_and_t_intervals_by_default(clustered):
    fit, plain = (hb.beta_gee(clustered, covariates="arm", correction=c) for c in ("auto", None))
    estimate, sd, _, upper = fit.summary().loc["arm[T.treatment]"]
    assert sd > plain.summary().loc["arm[T.treatment]", "sd"]
    assert upper == pytest.approx(estimate + stats.t.ppf(0.975, 10) * sd)
    assert fit.tests().loc["arm[T.treatment]", "p"] == pytest.approx(2 * stats.t.sf(abs(estimate) / sd, 10))
    assert "12 clusters" in repr(fit)
    assert hb.beta_gee(hb.simulate_scores(people=50, seed=1)).correction is None


def test_drop_out_that_depends_on_scores_is_reported():
    fit = hb.beta_gee(hb.simulate_scores(people=400, dropout=0.2, dropout_on_score=-1.0, seed=1))
    assert fit.diagnostics().converged
    assert all("lower scores" in repr(shown) for shown in (fit, fit.summary(), fit.odds_ratios()))


def test_the_dead_are_not_drop_outs():
    frame = hb.simulate_scores(people=300, seed=1).frame
    first = frame.groupby("subject")["score"].transform("first")
    frame["died"] = np.where(first < first.quantile(0.2), 3.0, np.nan)
    frame = frame[~(frame["time"] >= frame["died"])]
    assert hb.beta_gee(hb.read_scores(frame)).diagnostics().notes
    assert not hb.beta_gee(hb.read_scores(frame, death="died")).diagnostics().notes


def test_a_fold_equals_a_fit_to_the_other_people(clustered):
    fit, gone = hb.beta_gee(clustered, correlation="ar1"), clustered.people[:20]
    kept = ~fit.inputs.table["subject"].isin(gone).to_numpy()
    fold, converged = pickle.loads(pickle.dumps(fit.refitter()))(kept, None, 0)
    fresh = hb.beta_gee(clustered.exclude(ids=gone), correlation="ar1").summary().drop("scale")
    assert converged
    assert_allclose(fold.summarise(fold.parameters.beta.T), fresh, atol=1e-8)


@pytest.mark.parametrize("correction", [None, "auto"])
def test_groups_survive_netcdf(clustered, correction, tmp_path):
    fit = hb.beta_gee(clustered, correlation="unstructured", correction=correction)
    fit.idata.to_netcdf(tmp_path / "fit.nc")
    groups = {
        name: node.to_dataset() for name, node in xr.load_datatree(tmp_path / "fit.nc").children.items()
    }
    restored = type(fit).restore(fit.definition, groups)
    assert repr(restored) == repr(fit)
    assert restored.summary().equals(fit.summary())
    assert restored.working_correlation.equals(fit.working_correlation)


@pytest.mark.parametrize("option", [{"correlation": "AR"}, {"correction": True}, {"boundary": "ordered"}])
def test_unknown_options_are_refused(clustered, option):
    with pytest.raises(hb.ModelError, match=f"{next(iter(option))}=.*Choose"):
        hb.beta_gee(clustered, **option)

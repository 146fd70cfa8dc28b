import json
import os
import signal
import stat
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hrqlbayes as hb
from hrqlbayes.data.examples import example_path
from hrqlbayes.results.netcdf import FORMAT, read_tree, write_tree

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and permissions")


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.fixture(scope="module")
def fit():
    table = pd.read_csv(example_path("sf6d")).rename(columns={"age": "âge (ans)", "sex": "pain/discomfort"})
    table["remark"] = pd.Series(["", None, "a\0b", "NA ?", "日本語"]).reindex(table.index)
    table.loc[table["respondent"] == 5, "pain/discomfort"] = None
    study = hb.read_valuations(table, instrument="SF-6D").exclude(ids=[7], reason="withdrew")
    return hb.beta_regression(study, covariates=["âge (ans)", "pain/discomfort"]).sample(seed=2**62 + 1)


@pytest.fixture
def saved(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_fit_comes_back_whole(fit, saved):
    back = hb.load(saved)
    assert (type(back), back.spec, back.seed) == (type(fit), fit.spec, 2**62 + 1)
    pd.testing.assert_frame_equal(back.summary(), fit.summary(), rtol=1e-9)
    pd.testing.assert_frame_equal(back.dropped, fit.dropped)
    np.testing.assert_array_equal(back.effects, fit.effects)
    for name, table in fit.data.to_parts()[1].items():
        pd.testing.assert_frame_equal(back.data.to_parts()[1][name], table)
    assert back.data.unexcluded().n_people == 124


def test_arviz_and_xarray_open_the_file_as_it_is(fit, saved):
    import arviz as az

    with xr.open_datatree(saved) as tree:
        means = az.summary(tree, var_names=["beta"], kind="stats", round_to="none")["mean"]
        meta, versions = (json.loads(tree.attrs[f"hrqlbayes_{key}"]) for key in ("meta", "versions"))
        assert tree.attrs["hrqlbayes_format"] == FORMAT
    np.testing.assert_allclose(means, fit.summary()["estimate"][: len(means)])
    assert (meta["seed"], meta["data_hash"]) == (fit.seed, fit.data.fingerprint)
    assert meta["specification"]["family"] == "beta"
    assert versions["numpy"] == np.__version__


def test_save_load_save_to_one_path(fit, saved):
    hb.load(saved).save(saved)
    pd.testing.assert_frame_equal(hb.load(saved).summary(), fit.summary(), rtol=1e-9)
    assert os.listdir(saved.parent) == ["fit.nc"]


def test_saving_again_keeps_the_versions_that_made_the_fit(saved):
    kind, meta, groups = read_tree(saved)
    write_tree(saved, kind, meta | {"fitted_with": {"numpy": "1.0"}}, groups)
    hb.load(saved).save(saved)
    assert read_tree(saved)[1]["fitted_with"] == {"numpy": "1.0"}


def test_changes_to_idata_do_not_reach_the_file(fit, saved):
    back = hb.load(saved)
    back.idata["posterior"]["beta"] = back.idata["posterior"]["beta"] * 2
    back.save(saved)
    np.testing.assert_array_equal(hb.load(saved).parameters.beta, fit.parameters.beta)


def test_a_new_process_predicts_and_cross_validates(fit, saved):
    state = fit.definition.design.state_labels[3]
    code = """import sys, hrqlbayes as hb
fit, state = hb.load(sys.argv[1]), sys.argv[2]
print(fit.predict("222222")["estimate"].item())
print(fit.cross_validate(leave_out="state", only=[state]).table["estimate"].item())"""
    done = python(code, saved, state)
    assert done.returncode == 0, done.stderr
    left_out = fit.cross_validate(leave_out="state", only=[state]).table
    expected = [fit.predict("222222")["estimate"].item(), left_out["estimate"].item()]
    np.testing.assert_allclose(np.array(done.stdout.split(), float), expected, rtol=1e-9)


@pytest.mark.parametrize("method", ["sample", "maximize", "gee"])
def test_fits_of_scores_come_back(method, tmp_path):
    trial = hb.load_example("trial")
    if method == "gee":
        fit = hb.beta_gee(trial, correlation="ar1")
    else:
        model = hb.linear_regression(trial, random_effects="slope", dispersion="sex")
        fit = model.sample(seed=1) if method == "sample" else model.maximize()
    fit.save(tmp_path / "fit.nc")
    back = hb.load(tmp_path / "fit.nc")
    assert repr(back) == repr(fit)
    pd.testing.assert_frame_equal(back.contrast("arm", by="month"), fit.contrast("arm", by="month"))


def test_a_value_set_comes_back(fit, tmp_path):
    values = fit.value_set()
    values.save(tmp_path / "values.nc")
    pd.testing.assert_frame_equal(hb.load(tmp_path / "values.nc").table, values.table)


@posix
@pytest.mark.parametrize("action", ["SIG_DFL", "SIG_IGN"])
def test_a_killed_or_failed_save_leaves_the_old_file(saved, action):
    # Past the limit on file size the system kills the process or, if that is ignored, fails the write.
    before = saved.read_bytes()
    code = f"""import resource, signal, sys, hrqlbayes as hb
fit = hb.load(sys.argv[1])
sys.dont_write_bytecode = True
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) // 2}, {len(before) // 2}))
fit.save(sys.argv[1])"""
    done = python(code, saved)
    assert saved.read_bytes() == before
    if action == "SIG_DFL":
        assert done.returncode == -signal.SIGXFSZ
        assert [path.stat().st_size for path in saved.parent.glob(".*.tmp")] == [len(before) // 2]
    else:
        assert "StorageError: Cannot write" in done.stderr
        assert os.listdir(saved.parent) == ["fit.nc"]


@posix
def test_permissions_and_links_are_as_for_any_file(fit, saved):
    plain, link = saved.with_name("plain"), saved.with_name("link.nc")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o600)
    link.symlink_to(saved)
    fit.save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600


def test_places_that_cannot_be_written(fit, tmp_path):
    for path, message in [(tmp_path, "is a folder"), (tmp_path / "no" / "a.nc", "no folder"), (3, "int")]:
        with pytest.raises(hb.StorageError, match=message):
            fit.save(path)


def test_missing_foreign_and_newer_files(saved, tmp_path):
    xr.Dataset({"a": ("x", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    write_tree(tmp_path / "kind.nc", "forecast", {}, {})
    with h5py.File(saved, "r+") as file:
        file.attrs["hrqlbayes_format"] = FORMAT + 1
    cases = {
        tmp_path / "none.nc": "no file",
        example_path("sf6d"): "not a NetCDF",
        tmp_path / "other.nc": "not saved by hrqlbayes",
        tmp_path / "kind.nc": "'forecast'.*Upgrade",
        saved: f"format {FORMAT + 1}.*Upgrade",
    }
    for path, message in cases.items():
        with pytest.raises(hb.StorageError, match=message):
            hb.load(path)


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9999999])
def test_a_truncated_file(saved, share):
    os.truncate(saved, int(share * saved.stat().st_size))
    with pytest.raises(hb.StorageError, match="truncated"):
        hb.load(saved)


def test_one_changed_bit_in_the_draws_is_noticed(fit, saved):
    content = bytearray(saved.read_bytes())
    content[content.index(fit.parameters.beta[17, 3].tobytes())] ^= 1
    saved.write_bytes(content)
    with pytest.raises(hb.StorageError, match="damaged"):
        hb.load(saved)


def test_a_file_that_xarray_wrote_again_loads_unless_its_numbers_changed(fit, saved, tmp_path):
    tree = xr.load_datatree(saved)
    tree["notes"] = xr.DataTree(xr.Dataset({"x": 1.0}))
    tree.to_netcdf(tmp_path / "added.nc", engine="h5netcdf")
    assert hb.load(tmp_path / "added.nc").summary().equals(fit.summary())
    tree["posterior"]["beta"] = tree["posterior"]["beta"] * 2
    tree.to_netcdf(tmp_path / "changed.nc", engine="h5netcdf")
    with pytest.raises(hb.StorageError, match="changed its contents"):
        hb.load(tmp_path / "changed.nc")


def test_damage_on_which_hdf5_would_hang(saved):
    content = bytearray(saved.read_bytes())
    heap = content.index(b"GCOL")
    content[heap + 16 : heap + 528] = bytes(512)
    saved.write_bytes(content)
    assert "is damaged" in python("import sys, hrqlbayes as hb; hb.load(sys.argv[1])", saved).stderr


def test_data_and_terms_must_be_those_that_were_fitted(saved):
    kind, meta, groups = read_tree(saved)
    rows = groups["study_rows"]
    write_tree(saved, kind, meta, groups | {"study_rows": rows.roll(record=1)})
    with pytest.raises(hb.StorageError, match="not those that were fitted"):
        hb.load(saved)
    meta["specification"]["covariates"] = "degree"
    write_tree(saved, kind, meta, groups)
    with pytest.raises(hb.StorageError, match="fitted with the terms"):
        hb.load(saved)


@pytest.mark.parametrize("option", ["covariates", "dispersion"])
def test_a_formula_with_code_is_not_run(saved, tmp_path, option):
    kind, meta, groups = read_tree(saved)
    meta["specification"][option] = f"I(open({str(tmp_path / 'ran')!r}, 'w').write('x'))"
    write_tree(saved, kind, meta, groups)
    with pytest.raises(hb.StorageError, match="cannot be loaded"):
        hb.load(saved)
    assert not (tmp_path / "ran").exists()

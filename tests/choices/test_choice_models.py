import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hrqlbayes as hb
from hrqlbayes.caveats import FAILED_CHECK, of_kind
from hrqlbayes.errors import NotEstimableError

Y = "EQ-5D-Y-3L"


def conditional(study, **options):
    return hb.choice_model(study, random_effects=False, **options)


@pytest.fixture(scope="module")
def study():
    return hb.simulate_choices(people=256, tasks_per_person=12, variation=0.7, correlation=0.3, seed=1)


@pytest.fixture(scope="module")
def mixed(study):
    return hb.choice_model(study, anchor=-0.4, anchor_sd=0.05).sample(seed=1)


@pytest.fixture(scope="module")
def plain(study):
    return conditional(study, anchor=-0.4).sample(seed=1)


def test_the_mixed_logit_recovers_the_truth(study, mixed):
    assert mixed.diagnostics().converged
    table = mixed.value_set().table
    assert ((table["estimate"] - study.truth.means()).abs() <= 4 * table["sd"] + 1e-9).all()
    summary = mixed.summary().loc[["AD3", "sd_AD3"]]
    assert ((summary["estimate"] - study.truth.parameters[summary.index]).abs() < 4 * summary["sd"]).all()


def test_durations_triplets_dead_and_a_left_constant_are_recovered():
    design = {"durations": [1, 4, 10], "options": 3, "dead": 0.2, "discount_rate": 0.12, "left_constant": 0.3}
    study = hb.simulate_choices(people=2000, variation=0, seed=1, **design)
    summary = conditional(study, left_constant=True).maximize().summary()
    assert ((summary["estimate"] - study.truth.parameters[summary.index]).abs() < 4 * summary["sd"]).all()


def test_mcmc_agrees_with_maximum_likelihood(study, plain):
    ml = conditional(study).maximize()
    ours, theirs = plain.summary(), ml.summary()
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.25 * theirs["sd"]).all()
    np.testing.assert_allclose(ours["sd"], theirs["sd"], rtol=0.08)
    # Robust draws are never narrower than the posterior's.
    expected = np.maximum(ml.summary(robust=True)["sd"], theirs["sd"])
    np.testing.assert_allclose(plain.summary(robust=True)["sd"], expected, rtol=0.1)


def test_with_durations_the_prior_does_not_drag_the_values_down():
    model = conditional(hb.load_example("dce_duration"))
    ours, theirs = (fit.predict("555655").iloc[0] for fit in (model.sample(seed=1), model.maximize()))
    assert abs(ours["estimate"] - theirs["estimate"]) < 0.25 * theirs["sd"]


def test_draws_depend_on_the_seed_alone(study):
    with pytest.warns(hb.ConvergenceWarning):
        one, two = (
            hb.choice_model(study).sample(seed=3, draws=20, tune=20, chains=2, cores=n) for n in (1, 2)
        )
    np.testing.assert_array_equal(one.chain_draws(), two.chain_draws())


def test_a_given_anchor_brings_its_error(mixed):
    worst = mixed.value_set().table.loc["33333"]
    np.testing.assert_allclose(worst[["estimate", "sd"]], [-0.4, 0.05], atol=1e-9)
    own = mixed.value_set(robust=False).table
    np.testing.assert_allclose(mixed.value_set().table["estimate"], own["estimate"], atol=1e-9)


def test_an_anchor_on_valuations_has_their_standard_error(study):
    values = np.random.default_rng(1).normal(-0.3, 0.2, 80)
    frame = pd.DataFrame({"respondent": range(80), "state": "33333", "value": values})
    both = hb.read_valuations(frame, instrument=Y, bounds=(-2, 1), choices=study)
    worst = conditional(both, anchor="worst_state").maximize().predict("33333").iloc[0]
    np.testing.assert_allclose(
        worst[["estimate", "sd"]], [values.mean(), values.std(ddof=1) / 80**0.5], rtol=1e-5
    )


def test_the_dead_option_as_an_anchor():
    study = hb.simulate_choices(people=1000, variation=0, options=3, dead=0.5, seed=1)
    worst = conditional(study, anchor="dead").maximize().predict("33333").iloc[0]
    assert abs(worst["estimate"] + 0.4) < 4 * worst["sd"] < 0.2


def test_without_an_anchor_there_is_importance_but_no_value_set(study):
    fit = conditional(study).maximize()
    with pytest.raises(hb.ModelError, match="needs an anchor"):
        fit.value_set()
    worst = fit.summary()["estimate"].iloc[1::2]
    np.testing.assert_allclose(fit.importance()["estimate"], worst / worst.sum())


def test_monotone_draws_stay_in_order():
    study = hb.simulate_choices(people=100, coefficients={"MO2": 0.02, "SC2": -0.2, "SC3": -0.2}, seed=2)
    values = conditional(study, monotone=True, anchor=-0.4).sample(seed=1).value_set()
    # Robust draws are rescaled by √(n / (n - 1)), which can part a tie in the fifth decimal.
    draws = values.draws(4000, states=["11111", "21111", "12111", "13111"], seed=1).to_numpy()
    assert (draws[:, 1] <= 1).all() and (draws[:, 3] <= draws[:, 2] + 1e-4).all()
    assert values.monotonicity().violations == 0


def test_shared_levels_are_weights_times_positions(study):
    estimate = conditional(study, shared_levels=True).maximize().summary()["estimate"]
    assert estimate["PD2"] == pytest.approx(-estimate["weight_PD"] * estimate["L2"])
    assert estimate["L2"] == pytest.approx(0.5**1.4, abs=0.06)


def test_varying_tastes_win_the_comparison(mixed, plain):
    table = hb.compare({"mixed": mixed, "plain": plain})
    assert table.loc["mixed", "d_LOO"] == 0
    assert table.loc["plain", "d_LOO"] > 2 * table.loc["plain", "se_d_LOO"] > 0
    assert table.loc["plain", "pD"] == pytest.approx(10, abs=1)


def test_left_out_predictions_are_those_of_a_refit(study):
    frame = study.frame.assign(half=lambda d: d.respondent > "R128")
    result = conditional(hb.read_choices(frame, instrument=Y)).maximize().cross_validate(leave_out="half")
    scores = []
    for half in (True, False):
        fit, out = (
            conditional(hb.read_choices(frame[frame.half != half], instrument=Y)).maximize(),
            frame[frame.half == half],
        )
        share = fit.predict(out)["share_a"]
        scores.append(np.log(share.where(out.choice == "A", 1 - share)))
    assert result.log_score == pytest.approx(pd.concat(scores).mean())


def test_shares_fit_and_left_out_tasks_fit_less_well(mixed):
    fitted, left_out = mixed.shares(), mixed.cross_validate(leave_out="pair", folds=3)
    assert fitted.rmse == pytest.approx(fitted.chance_rmse, rel=0.25)
    assert left_out.log_score < fitted.log_score and not left_out.caveats
    assert fitted.plot().axes[0].get_xlabel() == "Predicted share"


def test_shares_that_the_model_misses_fail_the_check():
    study = hb.simulate_choices(people=600, tasks=60, left_constant=1.5, seed=1)
    assert of_kind(conditional(study).maximize().shares().caveats, FAILED_CHECK)


@pytest.mark.parametrize("method", ["MCMC", "ML"])
def test_a_stored_fit_answers_as_before(study, mixed, method, tmp_path):
    fit = mixed if method == "MCMC" else conditional(study, anchor=-0.4).maximize()
    fit.save(tmp_path / "fit.nc")
    fit.value_set().save(tmp_path / "values.nc")
    loaded = hb.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pd.DataFrame(loaded.summary()), pd.DataFrame(fit.summary()))
    for values in (loaded.value_set(), hb.load(tmp_path / "values.nc")):
        np.testing.assert_allclose(values.table, fit.value_set().table, atol=1e-9)
    assert isinstance(loaded.idata, xr.DataTree)


def test_a_design_that_cannot_identify_the_rate_says_so():
    tasks = (
        hb.simulate_choices(seed=1)
        .frame.drop_duplicates(["state_a", "state_b"])
        .assign(duration_a=10, duration_b=10)
    )
    tasks.loc[tasks.index[::3], ["state_b", "duration_b"]] = ["11111", 4]
    study = hb.simulate_choices(tasks=tasks, scale=0.5, seed=1)
    with pytest.warns(hb.HrqlWarning, match="cannot identify the discount rate"):
        fit = conditional(study).maximize()
    assert "discount_rate" not in fit.summary().index
    assert of_kind(fit.value_set().caveats, FAILED_CHECK)


def test_durations_that_are_never_traded_give_no_scale(study):
    years = 1 + np.arange(len(study.frame)) % 2
    with pytest.raises(NotEstimableError, match="No task trades"):
        hb.choice_model(hb.read_choices(study.frame.assign(duration_a=years, duration_b=years), instrument=Y))
    constant = conditional(hb.read_choices(study.frame.assign(duration_a=10, duration_b=10), instrument=Y))
    assert "scale" not in constant.definition.names


def test_what_the_choices_cannot_estimate_is_named(study):
    frame = study.frame
    in_a, in_b = (frame[name].str[0] == "3" for name in ("state_a", "state_b"))
    with pytest.raises(NotEstimableError, match="cannot estimate 'MO3'"):
        hb.choice_model(hb.read_choices(frame[in_a == in_b], instrument=Y))
    separated = frame.assign(choice=frame.choice.mask(in_a & ~in_b, "B").mask(in_b & ~in_a, "A"))
    with pytest.raises(NotEstimableError, match="perfectly separated by 'MO3'"):
        hb.choice_model(hb.read_choices(separated, instrument=Y))
    with pytest.raises(NotEstimableError, match="cannot identify the correlated"):
        hb.choice_model(hb.load_example("eq5d"), random_effects="correlated")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchor": "mapping"}, "needs valuations"),
        ({"anchor": 1.2}, "number below 1"),
        ({"anchor": "dead"}, "dead is an option"),
        ({"censored_below": -1}, "censored_below"),
        ({"anchor_sd": 0.1}, "anchor_sd"),
        ({"priors": "vague"}, "only by term"),
        ({"priors": {"sd_MO2": {"dist": "Normal", "mu": 0, "sigma": 1}}}, "is positive"),
        ({"monotone": True, "shared_levels": True}, "not both"),
        ({"random_effects": "slope"}, "random_effects"),
    ],
)
def test_options_without_meaning_are_refused(study, options, message):
    with pytest.raises(hb.ModelError, match=message):
        hb.choice_model(study, **options)


def test_the_report_opens_with_the_value_set(mixed, plain, tmp_path):
    page = hb.report({"mixed": mixed, "plain": plain}, tmp_path / "r.html", validation=False).read_text(
        "utf-8"
    )
    assert "the worst state, 33333, a value of" in page and "always chose one side" in page


@pytest.mark.slow
def test_pymc_samples_the_same_posterior():
    small = hb.Instrument("small", {"A": 3, "B": 2})
    study = hb.simulate_choices(small, people=80, tasks_per_person=10, scale=2, seed=1)
    model = hb.choice_model(study, random_effects="correlated")
    ours, theirs = (model.sample(seed=1, engine=name).summary() for name in ("compiled", "pymc"))
    error = ours["sd"] * np.sqrt(1 / ours["ess_bulk"] + 1 / theirs["ess_bulk"])
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 4 * error).all()


def test_pv_is_half_the_variance_of_the_deviance_in_either_unit():
    fit = hb.choice_model(hb.simulate_choices(people=100, seed=1), random_effects=False).sample(seed=1)
    deviance = -2 * fit.with_log_likelihood()["log_likelihood"]["choice"].sum("respondent").values
    for unit in ("person", "observation"):
        assert fit.criteria(unit=unit)["pV"] == pytest.approx(deviance.var(ddof=1) / 2)

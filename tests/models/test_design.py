import numpy as np
import pytest

import hrqlbayes as hb
from hrqlbayes.native import cache
from tests.structures import beta, linear, scores, time_trade_off, valuations


def reread(frame, **options):
    return hb.read_valuations(frame, instrument="EQ-5D-3L", **options)


@pytest.mark.parametrize(
    ("change", "covariates", "message"),
    [
        (lambda f: f.assign(site=1), "site", "site"),
        (lambda f: f.assign(months=12 * f["age"]), "age + months", "months"),
        (lambda f: f[f["state"].str[0] != "3"], None, "MO3"),
        (lambda f: f[(f["state"].str[0] == "3") == (f["state"].str[1] == "3")], None, "SC3"),
    ],
)
def test_aliased_terms_are_named_before_anything_compiles(change, covariates, message, monkeypatch):
    monkeypatch.setattr(cache, "_compiled", {})
    with pytest.raises(hb.DataError, match=f"(?s)not estimable.*{message}"):
        beta(reread(change(valuations().frame)), covariates=covariates)
    assert not cache._compiled


def test_an_empty_cell_is_not_estimable():
    study = scores()
    frame = study.frame
    frame.loc[(frame[study.time] == 12) & (frame[study.arm] != study.reference[study.arm]), study.score] = (
        np.nan
    )
    emptied = hb.read_scores(frame, time=study.time, arm=study.arm, reference=study.reference)
    with pytest.raises(hb.NotEstimableError, match=r"T\.12\]:"):
        beta(emptied)


def test_a_row_without_a_covariate_is_dropped_and_its_person_stays():
    frame = valuations().frame
    frame["order"] = np.arange(len(frame)) % 7.0
    frame.loc[3, "order"] = np.nan
    fit = linear(reread(frame), covariates="order").sample(seed=1)
    assert fit.dropped[["row", "reason"]].values.tolist() == [[3, "no order"]]
    assert len(fit.definition.design.people) == 40
    assert "1 row dropped" in repr(fit)


def test_the_ordered_beta_has_a_cutpoint_only_for_an_occupied_bound():
    assert not [name for name in beta(scores()).definition.design.names if "cut" in name]
    assert [name for name in beta(scores(cutpoints=(None, 3))).definition.design.names if "cut" in name] == [
        "cut_upper"
    ]


def test_shifts_use_the_declared_bounds():
    study = scores(cutpoints=(-1, 3), bounds=(0, 100))
    raw = beta(study).definition.design.y
    np.testing.assert_allclose(
        beta(study, boundary=0.01).definition.design.y, np.select([raw == 0, raw == 100], [1, 99], raw)
    )
    np.testing.assert_allclose(
        beta(study, boundary="compress").definition.design.y, (raw * (len(raw) - 1) + 50) / len(raw)
    )


@pytest.mark.parametrize("merge", [{"MO": [2, 3], "SC": [1, 2]}, [["MO2", "MO3"], ["SC1", "SC2"]]])
def test_merged_levels_share_a_term(merge):
    model = linear(valuations(), merge_levels=merge)
    assert model.definition.design.terms[:4] == ("Intercept", "MO2_3", "SC3", "UA2")
    values = model.maximize().predict(["21111", "31111", "32111"])["estimate"]
    assert values.nunique() == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: beta(valuations().frame), "read_valuations"),
        (lambda: beta(valuations(), state_terms=["MOST"]), "N3"),
        (lambda: beta(valuations(), random_effects="slope"), "over time"),
        (lambda: beta(valuations(), boundary=0.7), "0.005"),
        (lambda: beta(valuations(), state_effect="gp"), "smooth"),
        (lambda: beta(valuations(), merge_levels={"MO": [1, 3]}), "neighbouring"),
        (lambda: beta(valuations(), covariates="value"), "outcome"),
        (lambda: beta(scores(), monotone=True), "read_valuations"),
        (lambda: linear(valuations(), hybrid=True), "choices="),
        (lambda: linear(time_trade_off(), censored_below=1), "censored_below"),
    ],
)
def test_options_without_a_meaning_are_refused_with_the_remedy(make, message):
    with pytest.raises(hb.HrqlError, match=message):
        make()


def test_a_covariate_of_the_state_is_refused():
    frame = valuations().frame
    with pytest.raises(hb.ModelError, match="describes the state"):
        linear(reread(frame.assign(twos=frame["state"].str.count("2") ** 2)), covariates="twos")

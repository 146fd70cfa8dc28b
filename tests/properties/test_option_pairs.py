"""Every pair of model options works in every result method that applies, and the rest are refused."""

import functools
import itertools
import random
import re

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.properties import questions, studies

SHARED = {
    "family": ["linear", "beta"],
    "priors": [None, "vague", "gelman", "own"],
    "boundary": [None, 0.02, "compress"],
    "censored_below": [None, "at the bound"],
}
OF_VALUATIONS = SHARED | {
    "priors": [*SHARED["priors"], "borrowed"],
    "covariates": [None, "age + sex"],
    "random_effects": [True, False],
    "dispersion": [None, "sex", "severity"],
    "state_terms": [(), ("N3",)],
    "merge_levels": [None, {"UA": [2, 3]}],
    "monotone": [False, True],
    "state_effect": [None, "independent", "smooth"],
    "anchored": [False, True],
    "hybrid": [False, True],
}
OF_SCORES = SHARED | {
    "covariates": [None, "age + sex + C(time) * arm", "region + time * arm"],
    "random_effects": [True, False, "slope"],
    "dispersion": [None, "age + sex", "time"],
    "cluster": [None, "cluster"],
    "death": [None, "death"],
}
OF_GEE = {name: OF_SCORES[name] for name in ("covariates", "boundary", "cluster", "death")} | {
    "correlation": ["exchangeable", "independence", "ar1", "unstructured"]
}
# Each person's line can pass through one visit's score. So with slopes and a spread for each visit, a study
# this small has a funnel for a posterior, and `sample` says that it failed.
BY_VISIT = {"dispersion": [None, "age + sex", "C(time)"]}
LINEAR_ONLY = ("censored_below", "anchored", "hybrid")
MCMC_ONLY = ("monotone", "state_effect", "priors", "cluster")


def without(options, names):
    return {name: values for name, values in options.items() if name not in names}


def allowed(chosen):
    return chosen.get("family") != "beta" or not any(chosen.get(name) for name in LINEAR_ONLY)


def covering(options, seed=0):
    """A few models among which every allowed pair of values occurs, found greedily."""
    rng = random.Random(seed)

    def values(places):
        return {name: options[name][place] for name, place in places}

    singles = [(name, place) for name, own in options.items() for place in range(len(own))]
    left = {p for p in itertools.combinations(singles, 2) if p[0][0] != p[1][0] and allowed(values(p))}
    while left:
        fixed = dict(min(left))
        tries = [
            [(name, fixed.get(name, rng.randrange(len(own)))) for name, own in options.items()]
            for _ in range(200)
        ]
        best = max(
            (places for places in tries if allowed(values(places))),
            key=lambda places: len(left.intersection(itertools.combinations(places, 2))),
        )
        left -= set(itertools.combinations(best, 2))
        yield values(best)


def cases():
    for tables, method, options, every in [
        (studies.valuations, "sample", OF_VALUATIONS, 4),
        (studies.valuations, "maximize", without(OF_VALUATIONS, MCMC_ONLY), 2),
        (studies.trial, "sample", OF_SCORES, 6),
        (studies.trial, "maximize", without(OF_SCORES, MCMC_ONLY) | BY_VISIT, 3),
        (studies.trial, "gee", OF_GEE, 3),
    ]:
        for number, chosen in enumerate(covering(options)):
            name = f"{tables.__name__}-{method}-{number}"
            yield pytest.param(
                tables, method, chosen, id=name, marks=[pytest.mark.slow] * bool(number % every)
            )


@functools.cache
def borrowed(family, state_terms, merged, anchored):
    options = {"state_terms": state_terms, "merge_levels": {"UA": [2, 3]} if merged else None}
    options |= {"anchored": True} if anchored else {}
    return hb.borrow(studies.fit(studies.valuations(seed=5), "maximize", family, **options), discount=0.5)


def arguments(tables, chosen):
    """The chosen values as a user would write them."""
    options = {name: value for name, value in chosen.items() if value or name == "random_effects"}
    if "censored_below" in options:
        options["censored_below"] = -0.9 if tables is studies.valuations else 0.1
    if options.get("priors") == "own":
        term = "MO2" if tables is studies.valuations else "arm[T.treatment]"
        options["priors"] = {term: {"dist": "StudentT", "nu": 4, "mu": 0, "sigma": 0.5}}
    elif options.get("priors") == "borrowed":
        options["priors"] = borrowed(
            chosen["family"], chosen["state_terms"], bool(chosen["merge_levels"]), chosen["anchored"]
        )
    return options


def defined(fit, path, part):
    """The numbers of a table, without the cells that are empty by design."""
    table = pd.DataFrame(part).select_dtypes("number")
    empty = []
    if fit.spec.hybrid or fit.definition.design.family.side(fit.definition.design.y).any():
        empty += ["pseudo_R2"]
    if fit.method == "GEE":
        empty += ["scale"]
    if path.endswith(".points"):  # No shift within the bounds need change the conclusion.
        empty += ["down", "up"]
    return table.drop(index=empty, columns=empty, errors="ignore")


def check_figures(fit, answers):
    fold = answers["cross_validate"].table.iloc[0]
    if "unstructured working correlation is not positive definite" in fold["note"]:
        answers = without(answers, ["cross_validate"])  # Refused, with the reason.
    else:
        assert fold["converged"]
        assert abs(fold["standardised_residual"]) < 4
    for path, part in questions.parts(answers):
        if isinstance(part, pd.DataFrame | pd.Series):
            table = defined(fit, path, part)
            assert np.isfinite(table).all(axis=None), f"{path}\n{part}"
            if {"estimate", "lower", "upper"} <= set(table):
                assert table["estimate"].between(table["lower"] - 1e-9, table["upper"] + 1e-9).all(), path
        elif isinstance(part, str):
            assert not re.search(r"\b(nan|inf)\b", part), f"{path}\n{part}"

    scores = fit.data.frame[fit.data.outcome].dropna()
    errors = answers["errors"]
    assert errors.loc["observation", "RMSE"] < 1.05 * scores.std()  # A model may explain nothing.
    assert abs(errors.loc["observation", "bias"]) < scores.std() / 4
    if "value_set" in answers:
        values, states = answers["value_set"], fit.data.describe().table
        assert values["table"].loc["11111", "estimate"] == 1
        assert np.corrcoef(values["set"].score(states.index.tolist()), states["mean"])[0, 1] > 0.8
        if fit.spec.monotone or fit.spec.state_effect:
            assert values["order"].violations == 0
    else:
        means = answers["adjusted_means"]["estimate"]
        assert abs(means.mean() - scores.mean()) < scores.std() / 3
        assert (answers["contrast"]["estimate"].abs() < scores.std()).all()


@pytest.mark.parametrize(("tables", "method", "chosen"), list(cases()))
def test_options_work_in_every_method_before_and_after_saving(tables, method, chosen, tmp_path):
    fit = studies.fit(tables(), method, **arguments(tables, chosen))
    assert fit.diagnostics().converged, fit.diagnostics()
    for name in questions.inapplicable(fit):
        with pytest.raises(hb.ModelError):
            questions.QUESTIONS[name](fit)
    answers = questions.ask(fit) | {"fit": fit}
    check_figures(fit, answers)

    fit.save(tmp_path / "fit.nc")
    loaded = hb.load(tmp_path / "fit.nc")
    again = questions.ask(loaded) | {"fit": loaded}
    questions.assert_same(dict(questions.parts(again)), dict(questions.parts(answers)))
    if "value_set" in answers:
        values = answers["value_set"]["set"]
        values.save(tmp_path / "values.nc")
        values.to_csv(tmp_path / "values.csv")
        pd.testing.assert_frame_equal(hb.load(tmp_path / "values.nc").table, values.table)
        np.testing.assert_allclose(pd.read_csv(tmp_path / "values.csv")["value"], values.table[values.column])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "chosen"),
    [
        (t, c)
        for t, own in [(studies.valuations, OF_VALUATIONS), (studies.trial, OF_SCORES)]
        for c in covering(own)
    ],
)
def test_options_build_a_pymc_model(tables, chosen):
    options = arguments(tables, chosen)
    study = tables().read(**{name: options.pop(name) for name in ("cluster", "death") if name in options})
    model = getattr(hb, f"{options.pop('family')}_regression")(study, **options)
    graph = model.to_pymc()
    assert list(graph.coords["term"]) == list(model.definition.design.terms)
    assert np.isfinite(graph.compile_logp(mode="FAST_COMPILE")(graph.initial_point()))


@pytest.mark.parametrize(
    ("tables", "method", "options", "reason"),
    [
        (studies.valuations, "maximize", {"monotone": True}, "monotone"),
        (studies.valuations, "maximize", {"state_effect": "independent"}, "state_effect"),
        (studies.valuations, "maximize", {"state_effect": "smooth"}, "state_effect"),
        (studies.valuations, "maximize", {"priors": "vague"}, "priors"),
        (studies.valuations, "sample", {"random_effects": "slope"}, "over time"),
        (studies.valuations, "sample", {"boundary": None}, "ordered"),
        (studies.valuations, "sample", {"family": "linear", "boundary": "ordered"}, "compress"),
        (studies.valuations, "sample", {"family": "linear", "censored_below": 1}, "censored_below"),
        (studies.valuations, "sample", {"state_terms": ["MOST"]}, "N3"),
        (studies.valuations, "sample", {"state_terms": True}, "N3"),
        (studies.valuations, "sample", {"covariates": "state"}, "describes the state"),
        (studies.valuations, "sample", {"covariates": "value"}, "outcome"),
        (studies.valuations, "gee", {}, "beta_regression"),
        (studies.trial, "maximize", {"cluster": "cluster"}, "cluster"),
        (studies.trial, "sample", {"dispersion": "severity"}, "read_valuations"),
        (studies.trial, "sample", {"monotone": True}, "read_valuations"),
        (studies.trial, "sample", {"state_terms": ["N3"]}, "read_valuations"),
        (studies.trial, "sample", {"merge_levels": {"UA": [2, 3]}}, "read_valuations"),
        (studies.trial, "sample", {"state_effect": "smooth"}, "read_valuations"),
        (studies.trial, "sample", {"family": "linear", "anchored": True}, "read_valuations"),
        (studies.trial, "sample", {"family": "linear", "hybrid": True}, "read_valuations"),
        (studies.trial, "gee", {"boundary": "ordered"}, "compress"),
        (studies.trial, "gee", {"correlation": "toeplitz"}, "exchangeable"),
    ],
)
def test_the_rest_are_refused_with_the_reason(tables, method, options, reason):
    with pytest.raises(hb.HrqlError, match=reason):
        studies.fit(tables(), method, **options)

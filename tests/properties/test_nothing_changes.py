"""Nothing is changed in place: neither what a user hands in, nor a fit through what it hands out."""

import contextlib
import copy

import numpy as np
import pandas as pd
import pytest

import hrqlbayes as hb
from tests.properties import questions, studies

FITS = {
    "values, MCMC": (studies.valuations, "sample", {"family": "linear", "hybrid": True, "covariates": "sex"}),
    "values, ML": (studies.valuations, "maximize", {"boundary": 0.02}),
    "scores, MCMC": (studies.trial, "sample", {"death": "death", "family": "linear"}),
    "scores, GEE": (studies.trial, "gee", {}),
}


def spoil(part):
    """Overwrite all that can be overwritten."""
    if isinstance(part, pd.DataFrame | pd.Series):
        if isinstance(notes := part.attrs.get("notes"), list):
            notes.append("spoilt")
        numeric = np.flatnonzero([kind == "float64" for kind in pd.DataFrame(part).dtypes])
        for column in numeric:
            part.iloc[(slice(None), column)[: part.ndim]] = -7.0
        for axis in part.axes:
            axis.names = [f"spoilt {level}" for level in range(axis.nlevels)]
    elif isinstance(part, np.ndarray):
        with contextlib.suppress(ValueError):  # A read-only array is as safe as a copy.
            part[...] = -7
    elif isinstance(part, list):
        part.append("spoilt")


def handed_out(fit):
    study = fit.data
    tables = {name: getattr(study, name) for name in ("frame", "dropped", "exclusions", "source_rows")}
    tables |= {
        "age": study.column("age"),
        "description": study.describe(),
        "choices": getattr(study, "choices", 0),
    }
    own = {"fit": fit, "left out": fit.dropped, "caveats": fit.caveats}
    return dict(questions.parts(questions.ask(fit) | tables | own))


@pytest.mark.parametrize("name", FITS)
def test_editing_an_answer_does_not_change_the_fit(name):
    tables, method, options = FITS[name]
    fit = studies.fit(tables(), method, **options)
    first = handed_out(fit)
    expected = {path: copy.deepcopy(part) for path, part in first.items()}
    for path, part in expected.items():
        if isinstance(part, pd.DataFrame | pd.Series):  # A deep copy of a table shares its labels.
            part.index = first[path].index.copy(deep=True)
    for part in first.values():
        spoil(part)
    for group in fit.idata.children.values():
        for variable in group.data_vars.values():
            spoil(variable.values)
    questions.assert_same(handed_out(fit), expected)


def test_editing_a_table_does_not_change_the_value_set():
    values = studies.fit(studies.valuations(), "maximize").value_set()

    def tables():
        return [values.table, values.decrements, values.monotonicity().table, values.draws(3, seed=1)]

    expected = [table.to_csv() for table in tables()]
    for table in [*tables(), values.score(values.table.index)]:
        spoil(table)
    assert [table.to_csv() for table in tables()] == expected


def test_arguments_are_neither_changed_nor_kept():
    tables = studies.valuations()
    given = {
        "rows": tables.rows.copy(),
        "choices": tables.choices.copy(),
        "reference": {"sex": "male"},
        "covariates": ["age", "sex"],
        "merge_levels": {"UA": [2, 3]},
        "priors": {"MO2": {"dist": "Normal", "mu": 0, "sigma": 0.1}},
        "new": pd.DataFrame({"state": [11112, 21232], "sex": ["male", "female"]}),
    }
    before = copy.deepcopy(given)
    study = hb.read_valuations(
        given["rows"],
        instrument="EQ-5D-3L",
        bounds=(-1, 1),
        choices=given["choices"],
        reference=given["reference"],
    )
    options = {name: given[name] for name in ("covariates", "merge_levels", "priors")}
    model = hb.linear_regression(study, **options)
    expected = model.sample(seed=1).predict(given["new"])
    questions.assert_same(dict(questions.parts(given)), dict(questions.parts(before)))

    spoil(given["rows"])
    given["reference"]["sex"] = "female"
    given["covariates"].pop()
    given["merge_levels"]["UA"][0] = 1
    given["priors"]["MO2"]["mu"] = 5
    spoil(study.frame)
    study.exclude(ids=study.people[0])
    pd.testing.assert_frame_equal(model.sample(seed=1).predict(before["new"]), expected)

"""Every question that a fit can be asked, and the figures in each answer."""

import dataclasses

import numpy as np
import pandas as pd

import hrqlbayes as hb

STATES = ["11112", "21232", "33333"]


def _first_fold(fit):
    column = "state" if isinstance(fit.data, hb.Valuations) else "subject"
    return fit.data.frame[column][1]


def _value_set(fit):
    values = fit.value_set()
    return {
        "set": values,
        "table": values.table,
        "decrements": values.decrements,
        "range": values.range,
        "score": values.score(STATES),
        "draws": values.draws(20, states=STATES, seed=1),
        "order": values.monotonicity(),
        "median person": fit.value_set(mean="median_person").score(STATES),
    }


QUESTIONS = {
    "summary": lambda fit: fit.summary(),
    "diagnostics": lambda fit: fit.diagnostics(),
    "criteria": lambda fit: fit.criteria(),
    "criteria by person": lambda fit: fit.criteria(unit="person"),
    "errors": lambda fit: fit.errors(),
    "predict": lambda fit: fit.predict(),
    "residuals": lambda fit: fit.residuals(),
    "person_effects": lambda fit: fit.person_effects(),
    "predictive_check": lambda fit: fit.predictive_check(),
    "cross_validate": lambda fit: fit.cross_validate(only=_first_fold(fit)),
    "odds_ratios": lambda fit: fit.odds_ratios(),
    "compare": lambda fit: hb.compare({"one": fit, "the same": fit}),
    "value_set": _value_set,
    "state_table": lambda fit: fit.state_table(),
    "task_agreement": lambda fit: fit.task_agreement(),
    "adjusted_means": lambda fit: fit.adjusted_means(),
    "balanced means": lambda fit: fit.adjusted_means("arm", at="balanced", mean="median_person"),
    "contrast": lambda fit: fit.contrast("arm", by="time", threshold=0.03),
    "changes": lambda fit: fit.changes(),
    "qalys": lambda fit: fit.qalys(),
    "tipping_point": lambda fit: fit.tipping_point(),
}


def inapplicable(fit):
    """The questions that have no meaning for this fit."""
    valuations, gee = isinstance(fit.data, hb.Valuations), fit.method == "GEE"
    reasons = [
        (valuations, {"adjusted_means", "balanced means", "contrast", "changes", "qalys", "tipping_point"}),
        (not valuations, {"value_set", "state_table"}),
        (not fit.spec.hybrid, {"task_agreement"}),
        (fit.spec.family == "linear", {"odds_ratios"}),
        (not fit.spec.random_effects, {"person_effects"}),
        (gee, {"criteria", "criteria by person", "predictive_check"}),
    ]
    return set().union(*(names for holds, names in reasons if holds))


def ask(fit):
    """The answer to each question that applies."""
    return {name: question(fit) for name, question in QUESTIONS.items() if name not in inapplicable(fit)}


def parts(answer, path="answer"):
    """The tables, arrays, numbers and words that a user can take from an answer, each with its path."""
    if isinstance(answer, dict):
        for name, part in answer.items():
            yield from parts(part, f"{path}[{name!r}]")
    elif hasattr(answer, "_repr_html_") and not isinstance(answer, pd.DataFrame):
        yield f"repr({path})", repr(answer)
        yield f"{path}._repr_html_()", answer._repr_html_()
        for field in dataclasses.fields(answer) if dataclasses.is_dataclass(answer) else ():
            if not field.name.startswith("_"):
                yield from parts(getattr(answer, field.name), f"{path}.{field.name}")
    else:
        yield path, answer
        if isinstance(answer, pd.DataFrame | pd.Series):
            yield f"notes of {path}", tuple(answer.attrs.get("notes", ()))


def assert_same(found, expected):
    """Both are dicts made from `parts`. Sums follow the layout in memory, so rounding may differ."""
    assert found.keys() == expected.keys()
    for path, part in found.items():
        if isinstance(part, pd.DataFrame):
            pd.testing.assert_frame_equal(
                part, expected[path], check_frame_type=False, rtol=1e-10, atol=1e-12, obj=path
            )
        elif isinstance(part, pd.Series):
            pd.testing.assert_series_equal(
                part, expected[path], check_series_type=False, rtol=1e-10, atol=1e-12, obj=path
            )
        elif np.asarray(part).dtype.kind == "f":
            np.testing.assert_allclose(part, expected[path], rtol=1e-10, atol=1e-12, err_msg=path)
        else:
            np.testing.assert_equal(part, expected[path], err_msg=path)

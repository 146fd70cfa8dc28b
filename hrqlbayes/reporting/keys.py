"""The keys of an analysis file. Most are the arguments of a function, and are read from its signature."""

from collections.abc import Callable
from typing import Any

from hrqlbayes.choice import choice_model
from hrqlbayes.data.choice_reader import read_choices
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.data.study import Study
from hrqlbayes.model import Model
from hrqlbayes.regression import beta_gee, beta_regression, borrow, linear_regression
from hrqlbayes.reporting.kinds import (
    OFF,
    TABLE,
    TEXT,
    Kind,
    arguments_of,
    either,
    list_of,
    needed,
    one_of,
    table_of,
    whole,
)
from hrqlbayes.reporting.report import report
from hrqlbayes.results.checks.cross_validation import cross_validate

READERS: dict[str, Callable[..., Study]] = {
    "valuations": read_valuations,
    "scores": read_scores,
    "choices": read_choices,
}
FACTORIES: dict[str, Callable[..., Any]] = {
    "beta": beta_regression,
    "linear": linear_regression,
    "gee": beta_gee,
    "choice": choice_model,
}

TOP = {
    "title": TEXT,
    "seed": whole(0, 2**63 - 1),
    "data": needed(TABLE),
    "exclude": either(TABLE, list_of(TABLE)),
    "sampling": TABLE,
    "models": table_of(TABLE)._replace(name="a table of models, each under a heading such as [models.beta]"),
    "validation": TABLE,
    "report": TABLE,
}
STUDY_KIND, FAMILY = needed(one_of(*READERS)), needed(one_of(*FACTORIES))
INSTRUMENT = {"name": needed(TEXT)} | arguments_of(Instrument)
CHOICES = {"source": TEXT} | arguments_of(read_choices, "instrument")
EXCLUDE = arguments_of(Study.exclude)
BORROW = {"fit": needed(TEXT)} | arguments_of(borrow)

# These limits are the library's own. They stand here too, so that no model is fitted before one is refused.
_LENGTHS = {"draws": whole(4, 10**6), "tune": whole(1, 10**6), "chains": whole(1, 256)}
SAMPLING = arguments_of(Model.sample, "seed", "progress", "cores") | _LENGTHS
#: By method, the arguments of `sample` and `maximize`.
SETTINGS = {"mcmc": SAMPLING, "ml": arguments_of(Model.maximize) | {"nodes": whole(1, 200)}, "gee": {}}

CROSS_VALIDATION = arguments_of(cross_validate, "leave_out", "n_jobs", "progress")
VALIDATION = {"leave_out": either(TEXT, OFF), "models": list_of(TEXT)} | CROSS_VALIDATION
REPORT = arguments_of(report, "path", "title", "validation")


def reader_arguments(kind: str) -> dict[str, Kind]:
    kinds = arguments_of(READERS[kind])
    if "instrument" in kinds:
        kinds["instrument"] = needed(either(TEXT, TABLE))
    return kinds


def data_keys(kind: str) -> dict[str, Kind]:
    return {"kind": STUDY_KIND, "file": needed(TEXT)} | reader_arguments(kind)


def model_keys(family: str, method: str) -> dict[str, Kind]:
    kinds = {"family": FAMILY} | arguments_of(FACTORIES[family]) | SETTINGS[method]
    if family != "gee":
        kinds["method"] = one_of("mcmc", "ml")
    if family in ("beta", "linear"):
        kinds["borrow"] = TABLE
    return kinds

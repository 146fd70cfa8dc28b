"""An analysis file, read and checked: its study, its models ready to fit, and what to report."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrqlbayes.data.instruments import Instrument
from hrqlbayes.data.study import Study
from hrqlbayes.errors import HrqlError, ModelError, StorageError
from hrqlbayes.model import Model
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.regression.definition import Regression
from hrqlbayes.models.specification import Specification
from hrqlbayes.regression import beta_gee, borrow
from hrqlbayes.reporting import keys
from hrqlbayes.reporting.kinds import Kind, arguments_of, as_arguments, faults, unknown
from hrqlbayes.reporting.options import ReportOptions, default_validation, is_choice_model
from hrqlbayes.results.checks.fold_plan import plan_folds
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.storage import load


@dataclass(frozen=True)
class Plan:
    """A checked model, and the `settings` of its `method`: "mcmc", "ml" or "gee"."""

    model: Model
    method: str
    #: The arguments of `sample`, `maximize` or `beta_gee`.
    settings: Mapping[str, Any]

    @property
    def description(self) -> str:
        definition = self.model.definition
        method = "" if self.method == "gee" else f", by {self.method.upper()}"
        return "\n  ".join([f"{definition.title}{method}.", *definition.sentences()])

    def fit(self, seed: int) -> Any:
        if self.method == "mcmc":
            return self.model.sample(seed=seed, **self.settings)
        if self.method == "ml":
            return self.model.maximize(**self.settings)
        return beta_gee(self.model.data, **self.settings)


@dataclass(frozen=True)
class Analysis:
    study: Study
    models: Mapping[str, Plan]
    seed: int | None
    #: By model, the arguments of `cross_validate`.
    validation: Mapping[str, Mapping[str, Any]]
    report: ReportOptions


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in front of an error's message."""
    try:
        yield
    except HrqlError as error:
        raise type(error)(f"{place}: {error}") from None


def _parse(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise StorageError(f"There is no analysis file {path}. `hrqlbayes init` writes one to start from.")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise StorageError(f"{path} is not UTF-8 text. Give the analysis file, saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise StorageError(
            f"{path} is not valid TOML: {error}. An analysis file names the data and the models; "
            "`hrqlbayes init` writes one to start from."
        ) from None


def _method(model: Mapping[str, Any]) -> str:
    return "gee" if model["family"] == "gee" else "ml" if model.get("method") == "ml" else "mcmc"


def _exclusions(file: Mapping[str, Any]) -> list[dict[str, Any]]:
    given = file.get("exclude", [])
    return given if isinstance(given, list) else [given]


def _faults_at(place: str, table: Mapping[str, Any], kinds: Mapping[str, Kind]) -> list[str]:
    return [f"{place}: {fault}" for fault in faults(table, kinds)]


def _deciding_faults(place: str, table: Mapping[str, Any], key: str, kind: Kind) -> list[str]:
    """The faults of a key that decides which others there are."""
    return _faults_at(place, {key: table[key]} if key in table else {}, {key: kind})


def _model_faults(name: str, model: Mapping[str, Any]) -> Iterator[str]:
    place = f"[models.{name}]"
    if model.get("family") == "custom":
        yield f"{place}: an analysis file holds no code. Fit hb.custom_model in Python, and call hb.report."
    elif found := _deciding_faults(place, model, "family", keys.FAMILY):
        yield from found
    else:
        yield from _faults_at(place, model, keys.model_keys(model["family"], _method(model)))
    if isinstance(model.get("borrow"), dict):
        yield from _faults_at(f"[models.{name}.borrow]", model["borrow"], keys.BORROW)


def _faults(file: Mapping[str, Any], need_models: bool) -> Iterator[str]:
    found = _faults_at("At the top", file, keys.TOP)
    if found := found or _deciding_faults("[data]", file["data"], "kind", keys.STUDY_KIND):
        yield from found
        return
    data, models = file["data"], file.get("models", {})
    yield from _faults_at("[data]", data, keys.data_keys(data["kind"]))
    if isinstance(data.get("instrument"), dict):
        yield from _faults_at("[data.instrument]", data["instrument"], keys.INSTRUMENT)
    if isinstance(data.get("choices"), dict):
        yield from _faults_at("[data.choices]", data["choices"], keys.CHOICES)
    for exclusion in _exclusions(file):
        yield from _faults_at("[[exclude]]", exclusion, keys.EXCLUDE)
    tables = {"sampling": keys.SAMPLING, "validation": keys.VALIDATION, "report": keys.REPORT}
    for name, kinds in tables.items():
        yield from _faults_at(f"[{name}]", file.get(name, {}), kinds)
    if need_models and not models:
        yield 'There is no model. Add a heading such as [models.beta], and under it family = "beta".'
    for name, model in models.items():
        yield from _model_faults(name, model)


def _visit(key: str) -> Any:
    """TOML has no numbers as keys, so a visit such as 3 arrives as text."""
    try:
        return float(key) if "." in key else int(key)
    except ValueError:
        return key


def _blank_as_none(value: Any) -> Any:
    """TOML has no None, so `where` writes a blank cell as ""."""
    if isinstance(value, dict):
        return {column: _blank_as_none(own) for column, own in value.items()}
    if isinstance(value, list):
        return [_blank_as_none(own) for own in value]
    return None if value == "" else value


def _beside(home: Path, name: Any) -> Any:
    """A path in the file is relative to the file."""
    return home / Path(name).expanduser() if isinstance(name, str) else name


def _reader_options(given: Mapping[str, Any], kind: str, home: Path) -> dict[str, Any]:
    options = as_arguments(given, keys.reader_arguments(kind))
    for key in ("wide", "cost"):
        if isinstance(options.get(key), dict):
            options[key] = {_visit(visit): column for visit, column in options[key].items()}
    if options.get("where"):
        options["where"] = _blank_as_none(options["where"])
    if isinstance(options.get("instrument"), dict):
        options["instrument"] = Instrument(**options["instrument"])
    if isinstance(choices := options.get("choices"), dict):
        source = {"source": _beside(home, choices["source"])} if "source" in choices else {}
        options["choices"] = _reader_options(choices, "choices", home) | source
    elif choices:
        options["choices"] = _beside(home, choices)
    return options


def _study(data: Mapping[str, Any], home: Path) -> Study:
    return keys.READERS[data["kind"]](
        _beside(home, data["file"]), **_reader_options(data, data["kind"], home)
    )


def _gee_plan(study: Study, options: Mapping[str, Any]) -> Plan:
    """`beta_gee` fits at once, so its model is built here to be checked."""
    formula = as_formula(options.get("covariates"))
    spec = Specification("gee", formula, random_effects=False, boundary=options.get("boundary"))
    return Plan(Model(Regression.of(study, spec)), "gee", options)


def _plan(study: Study, given: Mapping[str, Any], sampling: Mapping[str, Any], home: Path) -> Plan:
    method, factory = _method(given), keys.FACTORIES[given["family"]]
    options = as_arguments(given, arguments_of(factory))
    if method == "gee":
        return _gee_plan(study, options)
    if lender := given.get("borrow"):
        earlier = load(_beside(home, lender["fit"]))
        if not isinstance(earlier, Fit):
            raise ModelError(
                f"borrow takes a stored regression, and {lender['fit']} holds a {type(earlier).__name__}."
            )
        own = options.get("priors") or {}
        borrowed = borrow(earlier, **as_arguments(lender, arguments_of(borrow)))
        options["priors"] = (own if isinstance(own, dict) else {"default": own}) | borrowed
    model = factory(study, **options)
    if method == "ml" and (reason := model.definition.obstacle_to_maximizing()):
        raise ModelError(f'{reason} Here, method = "ml" is maximize() and method = "mcmc" is sample().')
    shared = sampling if method == "mcmc" else {}
    return Plan(model, method, as_arguments({**shared, **given}, keys.SETTINGS[method]))


def _check_validation(model: Model, options: Mapping[str, Any]) -> None:
    if is_choice_model(model):
        if others := sorted(options.keys() - {"leave_out", "folds", "robust"}):
            raise ModelError(f"{others[0]} is not for a choice model, which takes leave_out and folds.")
        if options["leave_out"] not in ("respondent", "pair"):
            model.data.column(options["leave_out"])
        return
    if options.get("observed") == "adjusted" and model.data.person_kind != "respondent":
        raise ModelError('observed = "adjusted" is for valuation studies. Leave it out.')
    plan_folds(
        model.definition.inputs, options["leave_out"], only=options.get("only"), folds=options.get("folds")
    )


def _validation(
    asked: Mapping[str, Any], plans: Mapping[str, Plan], report: ReportOptions
) -> dict[str, dict[str, Any]]:
    if asked.get("leave_out") is False:
        return {}
    options = as_arguments(asked, keys.CROSS_VALIDATION)
    chosen: dict[str, dict[str, Any]] = {}
    for name in asked.get("models", plans):
        if name not in plans:
            raise ModelError(unknown("model", name, plans))
        model = plans[name].model
        scheme = {"leave_out": asked["leave_out"]} if "leave_out" in asked else default_validation(model)
        if "only" in options:
            scheme.pop("folds", None)
        if scheme or asked:
            chosen[name] = {"leave_out": model.data.person_kind} | scheme | report.given("robust") | options
            _check_validation(model, chosen[name])
    return chosen


def read_analysis(path: Path, need_models: bool = True) -> Analysis:
    """Check everything that can be checked without fitting. Paths are relative to the file."""
    file = _parse(path)
    if found := list(_faults(file, need_models)):
        raise ModelError("\n  ".join([f"in {path}:", *found]))
    with at(f"{path} [data]"):
        study = _study(file["data"], path.parent)
    with at(f"{path} [[exclude]]"):
        for exclusion in _exclusions(file):
            study = study.exclude(**as_arguments(exclusion, keys.EXCLUDE))
    plans = {}
    for name, model in file.get("models", {}).items():
        try:
            plans[name] = _plan(study, model, file.get("sampling", {}), path.parent)
        except HrqlError as error:
            found.append(f"[models.{name}]: {error}")
    if found:
        raise ModelError("\n  ".join([f"in {path}:", *found]))
    report = ReportOptions(title=file.get("title"), **as_arguments(file.get("report", {}), keys.REPORT))
    if plans:
        with at(f"{path} [report]"):
            report.check({name: plan.model for name, plan in plans.items()})
    with at(f"{path} [validation]"):
        validation = _validation(file.get("validation", {}), plans, report)
    return Analysis(study, plans, file.get("seed"), validation, report)

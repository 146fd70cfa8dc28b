"""An analysis file, read and checked: its study, its models ready to fit, and what to report."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hrqlbayes.data.instruments import Instrument
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.data.study import Study
from hrqlbayes.errors import HrqlError, ModelError, StorageError
from hrqlbayes.models import description
from hrqlbayes.models.build import build_design
from hrqlbayes.models.design import Design
from hrqlbayes.models.formula import as_formula
from hrqlbayes.models.specification import Specification
from hrqlbayes.regression import beta_regression, borrow, linear_regression
from hrqlbayes.reporting import keys
from hrqlbayes.reporting.options import ReportOptions, default_validation
from hrqlbayes.results.checks.cross_validation import folds_of, picked_folds
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.gee_fit import GEEFit
from hrqlbayes.results.mcmc_fit import MCMCFit
from hrqlbayes.results.ml_fit import MLFit, obstacle
from hrqlbayes.results.storage import load


@dataclass(frozen=True)
class Plan:
    """A checked model, and the `settings` of its `method`: "mcmc", "ml" or "gee"."""

    design: Design
    method: str
    settings: Mapping[str, Any]

    @property
    def description(self) -> str:
        title = description.title(self.design) + f", by {self.method.upper()}" * (self.method != "gee")
        return " ".join([f"{title}.", *self.design.notes])

    def fit(self, seed: int) -> Fit:
        if self.method == "mcmc":
            return MCMCFit.sample(self.design, seed=seed, progress=True, **self.settings)
        if self.method == "ml":
            return MLFit.maximize(self.design, **self.settings)
        return GEEFit.solve(self.design, self.settings["correlation"], self.settings["correction"] or None)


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


def _faults(file: Mapping[str, Any], need_models: bool) -> Iterator[str]:
    def of(place: str, table: Mapping[str, Any], kinds: Mapping[str, keys.Kind], *needed: str) -> list[str]:
        return [f"{place}: {fault}" for fault in keys.faults(table, kinds, needed)]

    def deciding(place: str, table: Mapping[str, Any], key: str, kind: keys.Kind) -> list[str]:
        """The faults of a key that decides which others there are."""
        return of(place, {key: table[key]} if key in table else {}, {key: kind}, key)

    if found := of("At the top", file, keys.TOP, "data") or deciding(
        "[data]", file["data"], "kind", keys.STUDY_KIND
    ):
        yield from found
        return
    data, models = file["data"], file.get("models", {})
    kind = data["kind"]
    yield from of("[data]", data, keys.DATA[kind], "file", *["instrument"] * (kind == "valuations"))
    if isinstance(data.get("instrument"), dict):
        yield from of("[data.instrument]", data["instrument"], keys.INSTRUMENT, "name", "dimensions")
    for exclusion in _exclusions(file):
        yield from of("[[exclude]]", exclusion, keys.EXCLUDE)
    tables = {"sampling": keys.SAMPLING, "validation": keys.VALIDATION, "report": keys.REPORT[kind]}
    for name, kinds in tables.items():
        yield from of(f"[{name}]", file.get(name, {}), kinds)
    if need_models and not models:
        yield 'There is no model. Add a heading such as [models.beta], and under it family = "beta".'
    for name, model in models.items():
        place = f"[models.{name}]"
        yield from deciding(place, model, "family", keys.FAMILY) or of(
            place, model, keys.MODEL[model["family"]] | keys.SETTINGS[_method(model)]
        )
        if isinstance(model.get("borrow"), dict):
            yield from of(f"[models.{name}.borrow]", model["borrow"], keys.BORROW, "fit")


def _visit(key: str) -> Any:
    """TOML has no numbers as keys, so a visit such as 3 arrives as text."""
    try:
        return float(key) if "." in key else int(key)
    except ValueError:
        return key


def _study(data: Mapping[str, Any], home: Path) -> Study:
    options = dict(data)
    kind, source = options.pop("kind"), home / Path(options.pop("file")).expanduser()
    if kind == "scores":
        if options.get("time") is False:
            options["time"] = None
        if "wide" in options:
            options["wide"] = {_visit(key): column for key, column in options["wide"].items()}
        return read_scores(source, **options)
    if "choices" in options:
        options["choices"] = home / Path(options["choices"]).expanduser()
    if isinstance(options["instrument"], dict):
        options["instrument"] = Instrument(**options["instrument"])
    return read_valuations(source, **options)


def _plan(study: Study, model: Mapping[str, Any], sampling: Mapping[str, Any], home: Path) -> Plan:
    method = _method(model)
    defaults = {"mcmc": sampling, "ml": {}, "gee": {"correlation": "exchangeable", "correction": "auto"}}
    settings = {**defaults[method], **{key: model[key] for key in keys.SETTINGS[method] if key in model}}
    options = {key: value for key, value in model.items() if key not in ("family", "method", *settings)}
    if method == "gee":
        formula = as_formula(options.pop("covariates", None))
        return Plan(build_design(study, Specification("gee", formula, False, **options)), method, settings)
    if lender := options.pop("borrow", None):
        earlier = load(home / Path(lender["fit"]).expanduser())
        own = options.get("priors", {})
        borrowed = borrow(earlier, **{key: lender[key] for key in lender if key != "fit"})
        options["priors"] = (own if isinstance(own, dict) else {"default": own}) | borrowed
    factory: Any = beta_regression if model["family"] == "beta" else linear_regression
    design = factory(study, **options).design
    if method == "ml" and (reason := obstacle(design)):
        raise ModelError(f'{reason} Here, method = "ml" is maximize() and method = "mcmc" is sample().')
    return Plan(design, method, settings)


def _validation(asked: Mapping[str, Any], models: Mapping[str, Plan]) -> dict[str, dict[str, Any]]:
    options, chosen = {key: value for key, value in asked.items() if key != "models"}, {}
    if options.get("leave_out") is False:
        return {}
    for name in asked.get("models", models):
        if name not in models:
            raise ModelError(keys.unknown("model", name, models))
        design = models[name].design
        kind = design.study.person_kind
        own = options if "leave_out" in options else default_validation(design) | options
        if own or asked:
            chosen[name] = own = {"leave_out": kind, **own}
            if own.get("observed") == "adjusted" and kind != "respondent":
                raise ModelError('observed = "adjusted" is for valuation studies. Leave it out.')
            fold, _, labels = folds_of(design, own["leave_out"])
            picked_folds(design, fold, labels, own.get("only"), own["leave_out"])
    return chosen


def read_analysis(path: Path, need_models: bool = True) -> Analysis:
    """Check everything that can be checked without fitting. Paths are relative to the file."""
    file = _parse(path)
    if faults := list(_faults(file, need_models)):
        raise ModelError("\n  ".join([f"in {path}:", *faults]))
    with at(f"{path} [data]"):
        study = _study(file["data"], path.parent)
    with at(f"{path} [[exclude]]"):
        for exclusion in _exclusions(file):
            study = study.exclude(**exclusion)
    models = {}
    for name, model in file.get("models", {}).items():
        try:
            models[name] = _plan(study, model, file.get("sampling", {}), path.parent)
        except HrqlError as error:
            faults.append(f"[models.{name}]: {error}")
    if faults:
        raise ModelError("\n  ".join([f"in {path}:", *faults]))
    with at(f"{path} [validation]"):
        validation = _validation(file.get("validation", {}), models)
    report = ReportOptions(title=file.get("title"), **file.get("report", {}))
    if models:
        with at(f"{path} [report]"):
            report.check({name: plan.design for name, plan in models.items()})
    return Analysis(study, models, file.get("seed"), validation, report)

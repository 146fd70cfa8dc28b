"""One report on a set of fits: as a page, or as tables for a spreadsheet."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hrqlbayes.caveats import UNCONVERGED, of_kind
from hrqlbayes.data.scores import Scores
from hrqlbayes.display import count, in_words
from hrqlbayes.errors import ModelError, StorageError
from hrqlbayes.reporting import methods, score_sections, sections, valuation_sections
from hrqlbayes.reporting.document import Document
from hrqlbayes.reporting.keys import unknown
from hrqlbayes.reporting.options import ReportOptions, default_validation
from hrqlbayes.reporting.page import as_html
from hrqlbayes.reporting.spreadsheets import as_csv_files, as_workbook
from hrqlbayes.results.checks.compare import compare, named
from hrqlbayes.results.checks.cross_validation import CrossValidation
from hrqlbayes.results.fit import Fit
from hrqlbayes.results.netcdf import PathLike, as_path, writable, write_bytes

type Validation = bool | str | Mapping[str, CrossValidation]


def assemble(
    fits: Mapping[str, Any], validated: Mapping[str, CrossValidation], choices: ReportOptions
) -> Document:
    """Work out every table once. Figures are drawn when they are first needed."""
    main = choices.main or next(iter(fits))
    study, compared = fits[main].data, compare(fits)
    parts = {
        "Data": sections.data(fits),
        "Methods": methods.paragraphs(fits),
        "Convergence": sections.convergence(fits),
        "Coefficients": sections.coefficients(fits),
        "Comparison" if len(fits) > 1 else "Fit": sections.comparison(compared),
        "Validation": sections.validation(fits, main, validated),
    }
    if isinstance(study, Scores):
        sets, title = {}, f"Analysis of {study.score}"
        parts["Adjusted means"] = score_sections.means(fits, main, choices)
        parts["QALYs"] = score_sections.qalys(fits, main, choices)
    else:
        sets = {name: fit.value_set(weights=choices.weights) for name, fit in fits.items()}
        title = f"{study.instrument.name} valuation study"
        parts["Valued states"] = valuation_sections.valued_states(fits, main)
        parts["Paired choices"] = valuation_sections.tasks(fits, main)
        parts["Value set"] = valuation_sections.value_set(fits, main, sets, choices.weights)
    parts["Provenance"] = sections.provenance(fits)
    filled = {heading: items for heading, part in parts.items() if (items := list(part))}
    warnings = [f"{name}: {text}" for name, fit in fits.items() if (text := fit.diagnostics().warning)]
    warnings += [
        f"{name}, in cross-validation: {text}"
        for name, result in validated.items()
        for text in of_kind(result.caveats, UNCONVERGED)
        if text not in fits[name].caveats
    ]
    sources = in_words(dict.fromkeys(fit.data.source for fit in fits.values()))
    subtitle = f"Statistical report on {count(len(fits), 'model')}. Data: {sources}."
    return Document(choices.title or title, subtitle, warnings, filled, sets)


def _validated(fits: Mapping[str, Any], validation: Validation) -> Mapping[str, CrossValidation]:
    if isinstance(validation, Mapping):
        for name, result in validation.items():
            if name not in fits:
                raise ModelError(f"validation: {unknown('model', str(name), fits)}")
            if not isinstance(result, CrossValidation):
                raise ModelError(f"validation[{name!r}] must be a result of fit.cross_validate().")
        return validation
    if isinstance(validation, str):
        return {name: fit.cross_validate(leave_out=validation) for name, fit in fits.items()}
    if not isinstance(validation, bool):
        raise ModelError("validation takes True, False, what to leave out, or cross-validations by name.")
    options = {name: default_validation(fit.design) for name, fit in fits.items() if validation}
    return {name: fits[name].cross_validate(**own) for name, own in options.items() if own}


def _document(fits: Any, validation: Validation, choices: ReportOptions) -> Document:
    given = named({fits.title: fits} if isinstance(fits, Fit) else fits)
    fits = {str(name): fit for name, fit in given.items()}
    if len(fits) < len(given) or len({type(fit.data) for fit in fits.values()}) > 1:
        raise ModelError("A report takes fits with distinct names, all of valuations or all of scores.")
    choices.check({name: fit.design for name, fit in fits.items()})
    return assemble(fits, _validated(fits, validation), choices)


def report(
    fits: Fit | Mapping[str, Fit],
    path: PathLike,
    *,
    title: str | None = None,
    main: str | None = None,
    validation: Validation = True,
    group: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    adjust_baseline: bool | None = None,
    weights: Any = None,
) -> Path:
    """Write one self-contained HTML page: data, methods, checks, results and provenance.

    Parameters
    ----------
    fits
        One fit, or a mapping from names to fits of the same kind of study.
    path
        The page, such as "study.html". The path is returned.
    title
        The heading.
    main
        The fit that is shown in full where there is room for only one. By default the first.
    validation
        By default the states of a valuation study are left out in turn (of more than 100, 100 spread over
        severity), and scores are not cross-validated. Or False; or what to leave out, as for
        `fit.cross_validate`; or a mapping from the fits' names to finished cross-validations.
    group
        Scores: the factor whose levels are compared. By default the arm, or else a factor of the main model
        that interacts with time or is its only other covariate.
    threshold
        Scores: add the posterior probability that a difference between groups exceeds this.
    horizon, discount, adjust_baseline
        As for `fit.qalys` and `fit.contrast`. QALYs are reported for utilities with a `time_unit`.
    weights
        Valuations: whom the value sets' covariates are averaged over, as for `fit.value_set`.
    """
    if writable(path).suffix.lower() not in (".html", ".htm"):
        raise StorageError(
            f"The report is a web page, so {path} should end in .html. For a PDF, print it from a browser; "
            "for Excel or CSV use hb.export_tables."
        )
    choices = ReportOptions(title, main, group, threshold, horizon, discount, adjust_baseline, weights)
    write_bytes(path, as_html(_document(fits, validation, choices)))
    return as_path(path)


def export_tables(
    fits: Fit | Mapping[str, Fit],
    path: PathLike,
    *,
    main: str | None = None,
    validation: Validation = True,
    group: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    adjust_baseline: bool | None = None,
    weights: Any = None,
) -> Path:
    """Write the tables of `report` unrounded, with the listings that are too long for the page.

    Parameters
    ----------
    path
        A workbook that ends in ".xlsx", or a folder for a CSV file of each table. The path is returned.
    fits, main, validation, group, threshold, horizon, discount, adjust_baseline, weights
        As for `report`.
    """
    target = as_path(path)
    workbook = target.suffix.lower() == ".xlsx"
    if workbook:
        writable(target)
    elif not target.is_dir() and (target.suffix or target.exists()):
        raise StorageError(f"{path} should end in .xlsx, or name a folder for the CSV files.")
    tables = _document(
        fits,
        validation,
        ReportOptions(None, main, group, threshold, horizon, discount, adjust_baseline, weights),
    ).exported
    if workbook:
        write_bytes(target, as_workbook(tables))
        return target
    try:
        target.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot make the folder {path}: {error.strerror}.") from None
    for name, content in as_csv_files(tables).items():
        write_bytes(target / name, content)
    return target

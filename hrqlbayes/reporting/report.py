"""One report on a set of fits: as a page, or as tables for a spreadsheet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hrqlbayes.errors import ModelError, StorageError
from hrqlbayes.reporting.document import Document
from hrqlbayes.reporting.kinds import unknown
from hrqlbayes.reporting.options import ReportOptions, default_validation, is_choice_model
from hrqlbayes.reporting.outline import assemble
from hrqlbayes.reporting.page import as_html
from hrqlbayes.reporting.spreadsheets import as_csv_files, as_workbook
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.compare import named
from hrqlbayes.results.checks.cross_validation import CrossValidation
from hrqlbayes.results.choices.shares import ChoiceShares
from hrqlbayes.results.netcdf import PathLike, as_path, writable, write_bytes
from hrqlbayes.results.scores.dropout import AfterDropout

type Validation = bool | str | Mapping[str, CrossValidation | ChoiceShares]


def _validated(fits: Mapping[str, Any], validation: Validation, options: ReportOptions) -> Mapping[str, Any]:
    if isinstance(validation, Mapping):
        for name, result in validation.items():
            if name not in fits:
                raise ModelError(f"validation: {unknown('model', str(name), fits)}")
            if not isinstance(result, ChoiceShares if is_choice_model(fits[name]) else CrossValidation):
                raise ModelError(f"validation[{name!r}] must be a result of that fit's cross_validate().")
        return validation
    if not isinstance(validation, bool | str):
        raise ModelError("validation takes True, False, what to leave out, or cross-validations by name.")
    results = {}
    for name, fit in fits.items():
        scheme = {"leave_out": validation} if isinstance(validation, str) else default_validation(fit)
        if scheme and validation is not False:
            results[name] = fit.cross_validate(**scheme, **options.given("robust"))
    return results


def _document(fits: Any, validation: Validation, options: ReportOptions) -> Document:
    given = named({fits.title: fits} if isinstance(fits, BaseFit) else fits)
    fits = {str(name): fit for name, fit in given.items()}
    if len(fits) < len(given) or len({type(fit.data) for fit in fits.values()}) > 1:
        raise ModelError(
            "A report takes fits with distinct names, all of valuations, of scores or of choices."
        )
    options.check(fits)
    return assemble(fits, _validated(fits, validation, options), options)


def report(
    fits: BaseFit | Mapping[str, BaseFit],
    path: PathLike,
    *,
    title: str | None = None,
    main: str | None = None,
    validation: Validation = True,
    robust: bool | None = None,
    characteristics: Sequence[str] | None = None,
    group: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    adjust_baseline: bool | None = None,
    deaths_traced: bool | None = None,
    after_dropout: AfterDropout | None = None,
    willingness_to_pay: float | None = None,
    discount_costs: float | None = None,
    weights: Any = None,
    interviewer: str | None = None,
) -> Path:
    """Write one self-contained HTML page, which opens with the findings and with every check that failed.

    The data, methods, results, checks and provenance follow.

    Parameters
    ----------
    fits : Fit or mapping of str to Fit
        One fit, or several fits of the same kind of study by name.
    path : str or Path
        The page, such as "study.html".
    title : str, optional
        The heading.
    main : str, optional
        The fit whose findings open the report, and which the figures show. By default the first.
    validation : bool, str or mapping of str to CrossValidation, default True
        By default the states of a valuation study are left out in turn, or in ten folds where that would be
        slow. A choice model leaves out respondents, and scores are not cross-validated. Or False; or what to
        leave out, as for `fit.cross_validate`; or finished cross-validations by the fits' names.
    robust : bool, optional
        False gives each model's own answers. By default each answer is as the fit gives it unasked.
    characteristics : list of str, optional
        The columns for the table of people. By default the covariates, then other columns that describe
        people, up to 15 in all.
    group : str, optional
        Scores: the factor whose levels are compared. By default the arm, or else a factor of the main model
        that interacts with time or is its only other covariate.
    threshold : float, optional
        Scores: add the probability that a difference between groups exceeds this.
    horizon, discount : float, optional
        Scores: as for `fit.qalys`. QALYs are reported for utilities with a `time_unit`.
    adjust_baseline, deaths_traced : bool, optional
        Scores: as for `fit.qalys`.
    after_dropout : {"at_random", "jump_to_reference", "copy_reference", "copy_increments"}, optional
        Trials: what the main results assume of those who leave. All four are shown side by side in any case.
    willingness_to_pay, discount_costs : float, optional
        Trials with costs: as for `fit.cost_effectiveness`.
    weights : str, Series or DataFrame, optional
        Valuations: whom the value sets' covariates are averaged over, as for `fit.value_set`.
    interviewer : str, optional
        Valuations: the column of interviewers, if it is not called "interviewer".

    Returns
    -------
    Path
        The page.

    Examples
    --------
    >>> import tempfile
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("trial")).maximize()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     page = hb.report(fit, f"{folder}/trial.html", discount=0.035)
    ...     "Findings" in page.read_text(encoding="utf-8")
    True
    """
    options = ReportOptions.among(locals())
    if writable(path).suffix.lower() not in (".html", ".htm"):
        raise StorageError(
            f"The report is a web page, so {path} should end in .html. For a PDF, print it from a browser; "
            "for Excel or CSV use hb.export_tables."
        )
    write_bytes(path, as_html(_document(fits, validation, options)))
    return as_path(path)


def export_tables(
    fits: BaseFit | Mapping[str, BaseFit],
    path: PathLike,
    *,
    main: str | None = None,
    validation: Validation = True,
    robust: bool | None = None,
    characteristics: Sequence[str] | None = None,
    group: str | None = None,
    threshold: float | None = None,
    horizon: float | None = None,
    discount: float | None = None,
    adjust_baseline: bool | None = None,
    deaths_traced: bool | None = None,
    after_dropout: AfterDropout | None = None,
    willingness_to_pay: float | None = None,
    discount_costs: float | None = None,
    weights: Any = None,
    interviewer: str | None = None,
) -> Path:
    """Write the tables of `report` whole and unrounded, with the listings that are too long for the page.

    Parameters
    ----------
    fits : Fit or mapping of str to Fit
        As for `report`.
    path : str or Path
        A workbook that ends in ".xlsx", or a folder for a CSV file of each table.
    main, group, interviewer, after_dropout : str, optional
        As for `report`.
    validation : bool, str or mapping of str to CrossValidation, default True
        As for `report`.
    robust, adjust_baseline, deaths_traced : bool, optional
        As for `report`.
    threshold, horizon, discount, discount_costs, willingness_to_pay : float, optional
        As for `report`.
    characteristics : list of str, optional
        As for `report`.
    weights : str, Series or DataFrame, optional
        As for `report`.

    Returns
    -------
    Path
        The workbook or the folder.

    Examples
    --------
    >>> import tempfile
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("trial")).maximize()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     (hb.export_tables(fit, folder) / "means.csv").exists()
    True
    """
    options = ReportOptions.among(locals())
    target = as_path(path)
    workbook = target.suffix.lower() == ".xlsx"
    if workbook:
        writable(target)
    elif not target.is_dir() and (target.suffix or target.exists()):
        raise StorageError(f"{path} should end in .xlsx, or name a folder for the CSV files.")
    tables = _document(fits, validation, options).exported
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

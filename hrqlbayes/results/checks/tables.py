"""Tables and figures that set several fits side by side, each from one call."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes.errors import ModelError
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks import residuals
from hrqlbayes.results.checks.compare import compare, named, on_common_folds
from hrqlbayes.results.checks.cross_validation import CrossValidation, cross_validate
from hrqlbayes.results.uncertainty import COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_STATISTICS = ["MPE", "RMSE", "DIC", "pD", "WAIC", "LOO", "logLik", "AIC", "BIC", "pseudo_R2", "n"]


def coefficient_table(fits: Mapping[str, BaseFit], *, text: bool = False) -> pd.DataFrame:
    """The terms of several fits side by side, with the fit statistics of `compare` beneath them.

    Parameters
    ----------
    fits : mapping
        A mapping from names to fits.
    text : bool
        Give each model one column of text, "0.964 (0.916, 1.012)", in place of the numeric columns
        `estimate`, `sd`, `lower`, `upper` and, for maximum likelihood and GEE, the test.

    Returns
    -------
    DataFrame
        A row for each term and statistic.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> hb.coefficient_table(fits, text=True).columns.tolist()
    ['linear']
    """
    compared = compare(fits)
    statistics = compared.filter(_STATISTICS).dropna(axis=1, how="all").add_prefix("fit: ")
    regressions = [fit for fit in fits.values() if fit.definition.kind != "choice"]
    terms = [term for fit in regressions for term in fit.inputs.terms]
    parts = {}
    for name, fit in fits.items():
        summary = pd.DataFrame(fit.summary()).drop(columns=["r_hat", "ess_bulk", "ess_tail"], errors="ignore")
        terms += list(summary.index)
        parts[name] = pd.concat([summary, statistics.loc[name].dropna().to_frame("estimate")])
    index = pd.Index([*dict.fromkeys(terms), *statistics.columns], name="term")
    if text:
        cells = {name: part[COLUMNS].apply(_cell, axis=1) for name, part in parts.items()}
        table = pd.DataFrame(cells).reindex(index).fillna("").rename_axis(columns="model")
    else:
        table = pd.concat(
            {name: part.reindex(index) for name, part in parts.items()}, axis=1, names=["model", None]
        )
    notes = compared.attrs.get("notes", [])
    if logit := [str(name) for name, fit in fits.items() if fit.definition.link == "logit"]:
        notes = [f"On the logit scale: {', '.join(logit)}.", *notes]
    return with_notes(table, notes)


def _cell(row: pd.Series) -> str:
    if row.name == "fit: n":
        return f"{row['estimate']:,.0f}"
    if pd.isna(row["lower"]):
        return f"{row['estimate']:.{1 if abs(row['estimate']) >= 100 else 3}f}"
    form = ".2g" if 0 < row["sd"] < 0.001 and abs(row["estimate"]) < 0.01 else ".3f"
    return f"{row['estimate']:{form}} ({row['lower']:{form}}, {row['upper']:{form}})"


def _beside_observed(
    results: Mapping[str, Any], columns: list[str], figures: Mapping[str, Any]
) -> pd.DataFrame:
    """The observed means, once if all models share them; each model's columns; its figures as last rows."""
    first = next(iter(results.values())).table["observed"]
    shared = "observed" not in results and all(
        result.table["observed"].equals(first) for result in results.values()
    )
    own_columns = columns if shared else ["observed", *columns]
    parts = {name: pd.DataFrame(result.table[own_columns]) for name, result in results.items()}
    observed = {"observed": first.to_frame("mean")} if shared else {}
    last = {name: pd.Series(own).to_frame("estimate") for name, own in figures.items()}
    body, foot = pd.concat(observed | parts, axis=1), pd.concat(last, axis=1)
    if body.index.nlevels > 1:
        foot.index = pd.MultiIndex.from_product([foot.index, [""]])
    table = pd.concat([body, foot])
    notes = [f"{name}: {caveat}" for name, result in results.items() for caveat in result.caveats]
    return with_notes(table.rename_axis(index=first.index.names, columns=["model", None]), notes)


def _of_regressions(fits: Mapping[str, Any], *kinds: type) -> dict[str, Any]:
    checked = named(fits, *kinds)
    for name, fit in checked.items():
        if isinstance(fit, BaseFit) and fit.definition.kind == "choice":
            raise ModelError(
                f"{name!r} is a choice model, which has no values to hold against. See fit.shares()."
            )
    return checked


def _states(fits: Mapping[str, BaseFit]) -> dict[str, residuals.StateTable]:
    return {name: residuals.state_table(fit) for name, fit in _of_regressions(fits).items()}


def state_table(fits: Mapping[str, BaseFit]) -> pd.DataFrame:
    """Each valued state's observed mean, each model's prediction and SD, and last `MPE` and `RMSE`.

    Parameters
    ----------
    fits : mapping
        From names to fits.

    Returns
    -------
    DataFrame
        Its columns have two levels: the model, and the figure.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> hb.state_table(fits).index[-2:].tolist()
    ['MPE', 'RMSE']
    """
    results = _states(fits)
    figures = {name: {c: result.errors[c] for c in ("MPE", "RMSE")} for name, result in results.items()}
    return _beside_observed(results, ["estimate", "sd"], figures)


def plot_states(fits: Mapping[str, BaseFit]) -> "Figure":
    """Predicted against observed means of the valued states, a panel for each fit.

    Parameters
    ----------
    fits : mapping
        From names to fits.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> figure = hb.plot_states(fits)
    """
    return panels.side_by_side(_states(fits), lambda axes, result: result.panel(axes))


def _left_out(fits: Mapping[str, Any], options: dict[str, Any]) -> dict[str, CrossValidation]:
    fits = _of_regressions(fits, CrossValidation)
    if any(value is not None for value in options.values()) and not all(
        isinstance(f, BaseFit) for f in fits.values()
    ):
        raise ModelError(
            "A finished cross-validation takes no options. Give them to cross_validate, or pass fits."
        )
    return {name: cross_validate(f, **options) if isinstance(f, BaseFit) else f for name, f in fits.items()}


def left_out_table(
    fits: Mapping[str, BaseFit | CrossValidation], *, only: Any = None, **options: Any
) -> pd.DataFrame:
    """Each left-out fold's observed mean, and each model's prediction, SD and standardised residual.

    The last rows, `MPE`, `RMSE` and `coverage`, are over the folds that every model can estimate.

    Parameters
    ----------
    fits : mapping
        From names to fits, or to finished results of `cross_validate`.
    only : list, optional
        The states, people or groups to score.
    **options : optional
        As for `fit.cross_validate`.

    Returns
    -------
    DataFrame
        Its columns have two levels: the model, and the figure.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> hb.left_out_table(fits, only=["645655"]).index.tolist()
    ['645655', 'MPE', 'RMSE', 'coverage']
    """
    results = _left_out(fits, {"only": only, **options})
    common = on_common_folds(results)
    figures = {name: {"MPE": cv.mpe, "RMSE": cv.rmse, "coverage": cv.coverage} for name, cv in common.items()}
    noted = {name: replace(cv, caveats=common[name].caveats) for name, cv in results.items()}
    return _beside_observed(noted, ["estimate", "sd", "standardised_residual"], figures)


def plot_left_out(
    fits: Mapping[str, BaseFit | CrossValidation], *, only: Any = None, **options: Any
) -> "Figure":
    """For each fit, left-out predictions against observed means, above the Q-Q plot of their residuals.

    Parameters
    ----------
    fits : mapping
        From names to fits, or to finished results of `cross_validate`.
    only : list, optional
        The states, people or groups to score.
    **options : optional
        As for `fit.cross_validate`.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> figure = hb.plot_left_out(fits, folds=5)
    """
    return panels.side_by_side(
        _left_out(fits, {"only": only, **options}),
        lambda axes, cv: panels.against_observed(axes, cv.table),
        lambda axes, cv: panels.normal_quantiles(axes, cv.table["standardised_residual"]),
    )


def plot_residuals(fits: Mapping[str, BaseFit]) -> "Figure":
    """Mean residuals by decile of the linear predictor, a panel for each fit.

    Parameters
    ----------
    fits : mapping
        From names to fits.

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fits = {"linear": hb.linear_regression(hb.load_example("sf6d")).maximize()}
    >>> figure = hb.plot_residuals(fits)
    """
    results = {name: residuals.residuals(fit) for name, fit in _of_regressions(fits).items()}
    return panels.side_by_side(results, lambda axes, result: result.panel(axes))

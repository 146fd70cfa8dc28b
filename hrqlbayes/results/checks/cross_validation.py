"""Cross-validation: how well a model predicts the states, people or groups that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Ints
from hrqlbayes.arguments import check_choice
from hrqlbayes.caveats import UNCONVERGED, Caveat
from hrqlbayes.data.cells import listing
from hrqlbayes.display import Printable, count, new_figure, progress_bar
from hrqlbayes.errors import ConvergenceWarning, ModelError, warn
from hrqlbayes.evaluation.errors import interval_score, prediction_errors
from hrqlbayes.models.inputs import ValuationInputs
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.fold_plan import plan_folds
from hrqlbayes.results.checks.folds import Folds
from hrqlbayes.results.checks.reweighting import Reweighting
from hrqlbayes.results.scores.kind_of_answer import is_robust

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLUMNS = ["observed", "estimate", "sd", "lower", "upper", "standardised_residual"]
_EXTRAS = ["sd_estimate", "sd_observed", "n", "ess_bulk", "refitted", "converged", "note"]


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Printable):
    """How well a model predicts what it has not seen. Each estimable row counts once in the figures.

    Attributes
    ----------
    table : DataFrame
        By state, person or group: the `observed` mean of `n` rows; the `estimate` of their population mean
        without them; `sd`, which joins the estimate's SD (`sd_estimate`) and the sampling error of the
        observed mean (`sd_observed`); a 95% interval for the observed mean; `standardised_residual`, which is
        (observed - estimate) / sd; for MCMC the estimate's `ess_bulk`, and whether the model was `refitted`
        or its draws reweighted; `converged`; and a `note`. A group of valuations has a row for each state.
    robust : bool
        Whether the predictions are robust, or the model's own.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("eq5d")).maximize()
    >>> fit.cross_validate(only=["55555"]).table.index.tolist()
    ['55555']
    """

    table: pd.DataFrame
    leave_out: str
    observed: str
    caveats: tuple[str, ...] = ()
    robust: bool = True
    folds: int | None = None
    """How many folds were run, where that differs from the rows of `table`."""

    @property
    def _scored(self) -> pd.DataFrame:
        # Where no fold is estimable, the empty cells make every figure NaN.
        scored = self.table.dropna(subset="estimate")
        return scored if len(scored) else self.table

    @property
    def rmse(self) -> float:
        """The root mean squared error."""
        return prediction_errors(self._scored["observed"], self._scored["estimate"])["RMSE"]

    @property
    def mpe(self) -> float:
        """The mean absolute error."""
        return prediction_errors(self._scored["observed"], self._scored["estimate"])["MPE"]

    @property
    def coverage(self) -> float:
        """The share of observed means within their 95% intervals."""
        t = self._scored
        return float(t["observed"].between(t["lower"], t["upper"]).where(t["estimate"].notna()).mean())

    @property
    def interval_score(self) -> float:
        """The mean width of the intervals, plus 40 times the mean distance by which they miss."""
        return interval_score(self._scored["observed"], self._scored["lower"], self._scored["upper"])

    def plot(self) -> "Figure":
        """Predicted against observed means, and the normal Q-Q plot of the standardised residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("eq5d")).maximize()
        >>> figure = fit.cross_validate(folds=5).plot()
        """
        figure, axes = new_figure(1, 2)
        panels.against_observed(axes[0, 0], self.table)
        panels.normal_quantiles(axes[0, 1], self.table["standardised_residual"])
        axes[0, 0].set_title(f"Each {self.leave_out} left out: RMSE {self.rmse:.3g}", fontsize=10)
        axes[0, 1].set_title(f"Coverage {self.coverage:.0%}", fontsize=10)
        return panels.mark_unconverged(figure, self)

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        adjusted = ", observed means adjusted for the respondents" if self.observed == "adjusted" else ""
        folds = count(self.folds or len(self.table), "fold")
        kind = "robust intervals" if self.robust else "the model's own intervals"
        figures = (
            f"RMSE {self.rmse:.3g}, MPE {self.mpe:.3g}, coverage of 95% intervals {self.coverage:.0%}, "
            f"interval score {self.interval_score:.3g}."
        )
        title = f"Cross-validation by {self.leave_out}: {folds}, {kind}{adjusted}"
        columns = [*_COLUMNS, "n", "note"] if self.table["note"].ne("").any() else [*_COLUMNS, "n"]
        lines = [title, figures] if np.isfinite(self.rmse) else [title]
        return [*lines, *self.caveats, self.table[columns]]


def cross_validate(
    fit: BaseFit,
    *,
    leave_out: str | None = None,
    only: Sequence[str | int | float] | str | int | None = None,
    folds: int | None = None,
    observed: Literal["raw", "adjusted"] = "raw",
    robust: bool | None = None,
    exact: bool = False,
    n_jobs: int = -1,
    progress: bool = True,
) -> CrossValidation:
    """Leave out each state, person or group in turn, and predict the mean of what was left out.

    Parameters
    ----------
    leave_out : str, optional
        "state" (the default for valuations), "respondent" or "subject" (the default for scores), or a column.
        In a valuation study, each state of a column's group is scored. The paired choices of a left-out
        state or person go too.
    only : list, optional
        The states, people or groups to score. Each gives the same result as it does among all.
    folds : int, optional
        Deal them at random into so many folds, and leave out a fold at a time. Each is still scored by
        itself. Ten folds make a study of thousands of people quick. The deal is the same for every model.
    observed : {"raw", "adjusted"}
        "adjusted" is for valuations: each respondent's tendency to value high or low, estimated from the
        training rows, is subtracted from their left-out values. It is the same for every model.
    robust : bool, optional
        Predict as `predict` does by default, or with False as the model itself does.
    exact : bool
        Refit every fold. Otherwise a model with a state effect leaves out a state by reweighting its draws,
        and refits only where the weights fail their checks. Other models are always refitted.
    n_jobs : int
        How many folds run at once; -1 uses every core. They run on threads, unless `joblib.parallel_config`
        selects another backend, such as "dask". The results depend on neither.
    progress : bool
        Show a progress bar in a terminal or notebook.

    Returns
    -------
    CrossValidation
        `.table`, `.rmse`, `.mpe`, `.coverage`, `.interval_score` and `.plot()`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("eq5d")).maximize()
    >>> fit.cross_validate(leave_out="respondent", folds=5).table.shape[0]
    300
    """
    from joblib import Parallel, delayed

    inputs, valuations = fit.inputs, isinstance(fit.inputs, ValuationInputs)
    check_choice("observed", observed, "raw", "adjusted")
    check_choice("robust", robust, None, True, False)
    check_choice("exact", exact, True, False)
    if observed == "adjusted" and not valuations:
        raise ModelError(
            "observed='adjusted' corrects for who valued a state, so it needs a valuation study."
        )
    if not isinstance(n_jobs, Integral) or not n_jobs:
        raise ModelError(f"n_jobs={n_jobs!r} must be a number of folds to run at once, or -1 for every core.")
    if leave_out is None:
        leave_out = "state" if valuations else inputs.study.person_kind
    robust = robust is not False if valuations else is_robust(fit, robust)
    plan = plan_folds(inputs, leave_out, only=only, folds=folds)
    parts = []
    with one_blas_thread(), progress_bar(len(plan.numbers), "Cross-validating", "fold", progress) as bar:
        one_state_each = plan.kind == "state" and not plan.dealt
        run = Folds(
            fit=fit,
            refit=fit.refitter(),
            plan=plan,
            adjusted=observed == "adjusted",
            robust=robust,
            shortcut=Reweighting.of(fit, robust=robust) if one_state_each and not exact else None,
        )
        for part in Parallel(n_jobs, prefer="threads", return_as="generator")(
            map(delayed(run), plan.numbers)
        ):
            parts.append(part)
            bar.update()

    table = _gathered(parts, plan.index)
    if fit.method != "MCMC":
        table = table.drop(columns=["ess_bulk", "refitted"])
    caveats = [*fit.caveats, *_caveats(table)]
    if unassigned := int(np.sum(plan.fold < 0)):
        caveats.append(f"Never left out, for want of a {leave_out}: {count(unassigned, 'row')}.")
    return CrossValidation(
        table=with_notes(table, caveats),
        leave_out=leave_out,
        observed=observed,
        caveats=tuple(caveats),
        robust=robust,
        folds=len(plan.numbers),
    )


def _gathered(parts: list[tuple[Ints, dict[str, Any]]], index: pd.Index) -> pd.DataFrame:
    blanks = {"n": 0, "refitted": True, "converged": True, "note": None}
    columns = {name: np.full(len(index), blanks.get(name, np.nan)) for name in _COLUMNS + _EXTRAS}
    for places, own in parts:
        for name, values in own.items():
            columns[name][places] = values
    return pd.DataFrame(columns, index).astype({"note": "str"})


def _caveats(table: pd.DataFrame) -> list[str]:
    caveats: list[str] = []
    labels = table.index.get_level_values(0)
    if lost := labels[table["estimate"].isna()].unique().tolist():
        caveats.append(
            f"Not estimable, and left out of the figures: {count(len(lost), 'fold')} ({listing(lost)})."
        )
    if failed := labels[~table["converged"]].unique().tolist():
        sentence = (
            f"NOT CONVERGED in {count(len(failed), 'fold')} ({listing(failed)}), counted in the figures "
            "all the same. Simplify the model, or pick the other folds with only=."
        )
        caveats.append(Caveat(sentence, UNCONVERGED))
        warn(sentence, ConvergenceWarning)
    return caveats

"""Cross-validation by true refits."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Ints
from hrqlbayes.arguments import check_choice
from hrqlbayes.caveats import UNCONVERGED, Caveat
from hrqlbayes.data.cells import listing, matching_columns
from hrqlbayes.display import Printable, count, new_figure, progress_bar
from hrqlbayes.errors import ConvergenceWarning, ModelError, warn
from hrqlbayes.evaluation.errors import interval_score, prediction_errors
from hrqlbayes.models.design import Design
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.native.libraries import one_blas_thread
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.folds import Folds

_COLUMNS = ["observed", "estimate", "sd", "lower", "upper", "standardised_residual"]
_EXTRAS = ["sd_estimate", "sd_observed", "n", "ess_bulk", "converged", "note"]


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Printable):
    """How well a model predicts what it has not seen. Each fold that is estimable counts once in the figures.

    Attributes
    ----------
    table
        By fold: the `observed` mean of its `n` rows; the `estimate` of their population mean from a refit
        without them; `sd`, which joins the estimate's SD (`sd_estimate`) and the sampling error of the
        observed mean (`sd_observed`); a 95% interval for the observed mean; `standardised_residual`, which is
        (observed - estimate) / sd; for MCMC the estimate's `ess_bulk`; `converged`; and a `note`.
    """

    table: pd.DataFrame
    leave_out: str
    observed: str
    caveats: tuple[str, ...] = ()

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

    def plot(self) -> Any:
        """Predicted against observed means, and the normal Q-Q plot of the standardised residuals."""
        figure, axes = new_figure(1, 2)
        panels.against_observed(axes[0, 0], self.table)
        panels.normal_quantiles(axes[0, 1], self.table["standardised_residual"])
        axes[0, 0].set_title(f"Each {self.leave_out} left out: RMSE {self.rmse:.3g}", fontsize=10)
        axes[0, 1].set_title(f"Coverage {self.coverage:.0%}", fontsize=10)
        return panels.mark_unconverged(figure, self)

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        adjusted = ", observed means adjusted for the respondents" * (self.observed == "adjusted")
        figures = (
            f"RMSE {self.rmse:.3g}, MPE {self.mpe:.3g}, coverage of 95% intervals {self.coverage:.0%}, "
            f"interval score {self.interval_score:.3g}."
        )
        title = f"Cross-validation by {self.leave_out}: {count(len(self.table), 'fold')}{adjusted}"
        columns = [*_COLUMNS, "n", *["note"] * bool(self.table["note"].ne("").any())]
        return [title, *[figures] * bool(np.isfinite(self.rmse)), *self.caveats, self.table[columns]]


def folds_of(design: Design, leave_out: str) -> tuple[str, Ints, pd.Index]:
    """The kind of fold, the fold of each fitted row, and the folds' labels."""
    study = design.study
    if not isinstance(leave_out, str):
        raise ModelError(f"leave_out={leave_out!r} must name a column. To pick some folds, use only=.")
    if leave_out == "state" and isinstance(design, ValuationDesign):
        return "state", design.state, pd.Index(design.state_labels)
    synonym = leave_out in ("respondent", "subject") and not matching_columns(study.frame.columns, leave_out)
    if synonym or leave_out in (study.person_kind, study.person):
        return "person", design.person, pd.Index(design.people)
    fold, labels = pd.factorize(study.column(leave_out).iloc[design.rows], sort=True)
    if len(labels) < 2:
        raise ModelError(
            f"leave_out={leave_out!r} has one value, so nothing would remain. Choose another column."
        )
    values = np.asarray(labels)
    whole = values.dtype.kind == "f" and bool(np.all(values % 1 == 0))
    return "column", fold, pd.Index(values.astype(np.int64) if whole else values)


def picked_folds(design: Design, kind: str, labels: pd.Index, only: Any, leave_out: str) -> list[int]:
    if only is None:
        return list(range(len(labels)))
    asked = list(only) if pd.api.types.is_list_like(only) else [only]
    if not asked:
        raise ModelError("only= is empty. Name some folds, or leave it out for all of them.")
    if kind == "state" and isinstance(design, ValuationDesign):
        known = pd.Index(design.instrument.index(design.state_levels))
        found = known.get_indexer(design.instrument.index(design.instrument.parse(asked)))
    else:
        found = labels.get_indexer(pd.Index(asked, dtype=object))
        found = np.where(found < 0, labels.astype(str).get_indexer(pd.Index(map(str, asked))), found)
    if (found < 0).any():
        raise ModelError(
            f"only= names {asked[int(found.argmin())]!r}, but no fitted row has that {leave_out}. "
            f"Choose from {listing(labels.tolist())}."
        )
    return list(dict.fromkeys(found.tolist()))


def cross_validate(
    fit: BaseFit,
    *,
    leave_out: str | None = None,
    only: Any = None,
    observed: str = "raw",
    n_jobs: int = -1,
    progress: bool = True,
) -> CrossValidation:
    """Leave out each state, person or group in turn, refit, and predict the mean of what was left out.

    The result has `.table`, `.rmse`, `.mpe`, `.coverage`, `.interval_score` and `.plot()`.

    Parameters
    ----------
    leave_out
        "state" (the default for valuations), "respondent" or "subject" (the default for scores), or a column.
        The paired choices of a left-out state or person go too.
    only
        The folds to run. Each gives the same result as it does among all.
    observed
        "raw", or for valuations "adjusted": each respondent's tendency to value high or low, estimated from
        the training rows, is subtracted from their left-out values. It is the same for every model.
    n_jobs
        How many folds run at once; -1 uses every core. They run on threads, unless `joblib.parallel_config`
        selects another backend, such as "dask". The results depend on neither.
    progress
        Show a progress bar in a terminal or notebook.
    """
    from joblib import Parallel, delayed

    design, valuations = fit.design, isinstance(fit.design, ValuationDesign)
    check_choice("observed", observed, "raw", "adjusted")
    if observed == "adjusted" and not valuations:
        raise ModelError(
            "observed='adjusted' corrects for who valued a state, so it needs a valuation study."
        )
    if not isinstance(n_jobs, Integral) or not n_jobs:
        raise ModelError(f"n_jobs={n_jobs!r} must be a number of folds to run at once, or -1 for every core.")
    if leave_out is None:
        leave_out = "state" if valuations else design.study.person_kind
    kind, fold, labels = folds_of(design, leave_out)
    numbers = picked_folds(design, kind, labels, only, leave_out)
    run, rows = Folds(design, fit.refitter(), fold, kind, observed == "adjusted"), []
    with one_blas_thread(), progress_bar(len(numbers), "Cross-validating", "fold", progress) as bar:
        for row in Parallel(n_jobs, prefer="threads", return_as="generator")(map(delayed(run), numbers)):
            rows.append(row)
            bar.update()

    columns = [name for name in _COLUMNS + _EXTRAS if name != "ess_bulk" or fit.method == "MCMC"]
    table = pd.DataFrame(rows, index=labels[numbers].rename(leave_out), columns=columns)
    caveats = fit.caveats
    if lost := table.index[table["estimate"].isna()].tolist():
        caveats.append(
            f"Not estimable, and left out of the figures: {count(len(lost), 'fold')} ({listing(lost)})."
        )
    if failed := table.index[~table["converged"]].tolist():
        sentence = (
            f"NOT CONVERGED in {count(len(failed), 'fold')} ({listing(failed)}), counted in the figures "
            "all the same. Simplify the model, or pick the other folds with only=."
        )
        caveats.append(Caveat(sentence, UNCONVERGED))
        warn(caveats[-1], ConvergenceWarning)
    if unassigned := int(np.sum(fold < 0)):
        caveats.append(f"Never left out, for want of a {leave_out}: {count(unassigned, 'row')}.")
    return CrossValidation(with_notes(table, caveats), leave_out, observed, tuple(caveats))

"""Fits side by side, with criteria only where they can be compared."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes.arguments import check_choice
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.criteria import difference
from hrqlbayes.models.design import Design
from hrqlbayes.models.valuation_design import ValuationDesign
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.criteria import criteria, high_pareto_k, scored_points
from hrqlbayes.results.checks.cross_validation import CrossValidation, cross_validate
from hrqlbayes.results.checks.expected import recorded
from hrqlbayes.results.checks.residuals import errors

_CRITERIA = {
    "MCMC": [
        "DIC",
        "pD",
        "WAIC",
        "p_WAIC",
        "LOO",
        "d_WAIC",
        "se_d_WAIC",
        "d_LOO",
        "se_d_LOO",
        "high_pareto_k",
    ],
    "ML": ["logLik", "AIC", "BIC", "pseudo_R2", "d_AIC", "d_BIC"],
}


def named(fits: Any, *kinds: type) -> dict[str, Any]:
    """The fits by name, checked. `kinds` are what may stand in for a fit."""
    if not isinstance(fits, Mapping) or not fits:
        raise ModelError("Give the fits by name, as in {'beta': beta_fit, 'linear': linear_fit}.")
    for name, fit in fits.items():
        if not isinstance(fit, (BaseFit, *kinds)):
            raise ModelError(
                f"{name!r} is a {type(fit).__name__}, not a fit. Call sample() or maximize() on a model."
            )
    return dict(fits)


def _same_rows(a: Design, b: Design) -> bool:
    def keys(design: Design) -> list[Any]:
        within = design.state_labels[design.state] if isinstance(design, ValuationDesign) else []
        return [design.observed, design.people, design.person, within]

    return a is b or all(map(np.array_equal, keys(a), keys(b)))


def _same_choices(a: Design, b: Design) -> bool:
    def keys(design: Design) -> Any:
        choices = getattr(design, "choices", None)
        return [] if choices is None else choices[[design.study.person, "state_a", "state_b", "choice"]]

    return np.array_equal(keys(a), keys(b))


def _obstacle(fit: BaseFit, other: BaseFit) -> str:
    """Why the criteria of two fits cannot be compared and how to mend it, or "" if they can."""
    a, b = fit.design, other.design
    if not _same_rows(a, b):
        sizes = f" ({len(a.y):,} against {len(b.y):,})" if len(a.y) != len(b.y) else ""
        return (
            f"they cover different rows{sizes}. Fit both to the same data; if a covariate is missing for "
            "some people (see fit.dropped), exclude them first."
        )
    if not _same_choices(a, b):
        return "they cover different rows: the paired choices differ. Use hybrid=True in both or neither."
    sides = a.family.side(a.y), b.family.side(b.y)
    if not np.array_equal(*sides):
        return (
            "one gives some scores a point mass (censoring, or a bound of the ordered beta) where the other "
            "has a density. Give both the same boundary= shift and censoring, or compare by leave_out=."
        )
    if not np.array_equal(a.y[sides[0] == 0], b.y[sides[0] == 0]):
        return (
            f"their boundary shifts differ (boundary={a.spec.boundary!r} against {b.spec.boundary!r}), and "
            "the likelihood moves with the shift. Give both the same boundary=."
        )
    if fit.method != other.method:
        return "MCMC and maximum likelihood have different criteria. Fit both by sample(), or by maximize()."
    return ""


def _comparable(fits: dict[str, BaseFit], notes: dict[str, list[str]]) -> list[list[str]]:
    """The groups whose criteria are shown: the largest of each method. The other fits get a note."""
    groups: list[list[str]] = []
    for name, fit in fits.items():
        if fit.method == "GEE":
            notes[name].append("A GEE has no likelihood, so it has no criteria: compare its errors.")
        elif fit.diagnostics().converged:
            if home := next((group for group in groups if not _obstacle(fit, fits[group[0]])), None):
                home.append(name)
            else:
                groups.append([name])
    groups.sort(key=len, reverse=True)
    shown: dict[str, list[str]] = {}
    for group in groups:
        fit = fits[group[0]]
        if fit.method not in shown and (len(group) > 1 or len(groups) == 1):
            shown[fit.method] = group
            continue
        rivals = [other[0] for other in groups if other is not group]
        rival = next((name for name in rivals if fits[name].method == fit.method), rivals[0])
        for name in group:
            notes[name].append(f"Criteria not comparable with {rival!r}: {_obstacle(fit, fits[rival])}")
    if len(shown) > 1:
        for name in shown["ML"]:
            notes[name].append("ML criteria compare only with each other, not with those of MCMC.")
    return list(shown.values())


def _criteria(
    group: dict[str, BaseFit], unit: str, notes: dict[str, list[str]]
) -> dict[str, dict[str, float]]:
    rows = {name: criteria(fit, unit=unit).to_dict() for name, fit in group.items()}

    def best(criterion: str) -> str:
        return min(rows, key=lambda name: rows[name][criterion])

    for name, fit in group.items():
        row = rows[name]
        if fit.method == "ML":
            row |= {f"d_{c}": row[c] - rows[best(c)][c] for c in ("AIC", "BIC")}
            continue
        for criterion, field in (("WAIC", "elpd_waic"), ("LOO", "elpd_loo")):
            pair = (getattr(scored_points(one, unit)[0], field) for one in (fit, group[best(criterion)]))
            row[f"d_{criterion}"], row[f"se_d_{criterion}"] = difference(*pair)
        row["high_pareto_k"], warning = high_pareto_k(fit, unit)
        notes[name] += filter(None, [warning])
    return rows


def on_common_folds(results: Mapping[str, CrossValidation]) -> dict[str, CrossValidation]:
    """The results on the folds that all of them could estimate, so that none gains by missing a hard one."""
    estimable = [result.table.dropna(subset="estimate").index for result in results.values()]
    common = reduce(pd.Index.intersection, [index for index in estimable if len(index)] or estimable)
    kept = {}
    for (name, result), own in zip(results.items(), estimable, strict=True):
        lost = len(own.difference(common))
        note = f"The left-out figures omit {count(lost, 'fold')} that another model lacks or cannot estimate."
        table = (
            result.table[result.table.index.isin(common)]
            if len(common)
            else result.table.assign(estimate=np.nan, lower=np.nan)
        )
        kept[name] = replace(result, table=table, caveats=(*result.caveats, note)) if lost else result
    return kept


def compare(
    fits: Mapping[str, BaseFit],
    *,
    leave_out: str | None = None,
    unit: str = "observation",
    only: Any = None,
    observed: str = "raw",
    n_jobs: int = -1,
    progress: bool = True,
) -> pd.DataFrame:
    """Criteria and prediction errors of several fits, a row for each in the order given.

    Criteria are shown only for converged fits of the same rows, with the same kind of likelihood and the same
    boundary shift. Otherwise their cells are empty, and `note` says why and how to mend it. Errors are always
    shown, and are measured on the scores as they were read.

    Parameters
    ----------
    fits
        A mapping from names to fits.
    leave_out
        Cross-validate each fit by "state", by person or by a column, and add `cv_RMSE`, `cv_MPE`,
        `cv_coverage` and `cv_interval_score`, over the folds that every model can estimate.
    unit
        As for `fit.criteria`.
    only, observed, n_jobs, progress
        As for `fit.cross_validate`.

    Returns
    -------
    DataFrame
        `d_LOO` and the like are distances from the best model, and `se_d_LOO` their standard errors. `MPE`
        and `RMSE` are by observation, `state_MPE` and `state_RMSE` by state.
    """
    fits = named(fits)
    check_choice("unit", unit, "observation", "person")
    if leave_out is None and (only is not None or observed != "raw"):
        raise ModelError(
            "only= and observed= belong to cross-validation. Give leave_out= too, such as 'state'."
        )
    notes: dict[str, list[str]] = defaultdict(list)
    rows: dict[str, dict[str, Any]] = {name: {"n": len(fit.design.y)} for name, fit in fits.items()}
    if leave_out is not None:
        options = {"leave_out": leave_out, "only": only, "observed": observed, "n_jobs": n_jobs}
        results = {name: cross_validate(fit, **options, progress=progress) for name, fit in fits.items()}
        for name, cv in on_common_folds(results).items():
            rows[name] |= {"cv_RMSE": cv.rmse, "cv_MPE": cv.mpe, "cv_coverage": cv.coverage}
            rows[name]["cv_interval_score"] = cv.interval_score
            notes[name] += cv.caveats
    for name, fit in fits.items():
        notes[name] += fit.caveats
    for group in _comparable(fits, notes):
        for name, row in _criteria({name: fits[name] for name in group}, unit, notes).items():
            rows[name] |= row
    first_name, first = next(iter(fits.items()))
    for name, fit in fits.items():
        for level, row in errors(fit).to_dict("index").items():
            rows[name] |= {f"{'state_' * (level == 'state')}{c}": row[c] for c in ("MPE", "RMSE")}
        if not _same_rows(fit.design, first.design):
            notes[name].append(f"Its errors are over different rows from those of {first_name!r}.")
        elif not np.array_equal(recorded(fit.design), recorded(first.design)):
            notes[name].append(
                f"Its errors are over scores censored differently from those of {first_name!r}."
            )
        rows[name]["note"] = " ".join(dict.fromkeys(notes[name]))

    methods = {fit.method for fit in fits.values()}
    figures = [
        "MPE",
        "RMSE",
        "state_MPE",
        "state_RMSE",
        "cv_RMSE",
        "cv_MPE",
        "cv_coverage",
        "cv_interval_score",
    ]
    columns = [c for method, own in _CRITERIA.items() if method in methods for c in own]
    columns += [c for c in figures if any(c in row for row in rows.values())]
    index = pd.Index(list(rows), name="model", tupleize_cols=False)
    table = pd.DataFrame(list(rows.values()), index, ["n", *columns, "note"])
    # pandas cuts long cells short, so the notes also print in full beneath the table.
    return with_notes(table, [f"{name}: {note}" for name, note in table["note"].items() if note])

"""Fits side by side, with criteria only where they can be compared."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_choice
from hrqlbayes.display import count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.criteria import difference
from hrqlbayes.models.inputs import Inputs, ValuationInputs
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.criteria import criteria, high_pareto_k, scored_points
from hrqlbayes.results.checks.cross_validation import CrossValidation, cross_validate
from hrqlbayes.results.checks.residuals import errors

_CRITERIA = {
    "MCMC": [
        "DIC",
        "pD",
        "pV",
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
_PER_LOG_LIKELIHOOD = {"logLik": 1, "AIC": -2, "BIC": -2, "DIC": -2, "WAIC": -2, "LOO": -2}
_IN_SCORE_UNITS = ["MPE", "RMSE", "state_MPE", "state_RMSE", "cv_RMSE", "cv_MPE", "cv_interval_score"]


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


def _on_unit_scale(inputs: Inputs, scores: Floats) -> Floats:
    low, high = inputs.study.bounds
    return (scores - low) / (high - low)


def _rescaled(a: Inputs, b: Inputs) -> bool:
    """Whether the scores are the same but for their units, such as 0-100 and 0-1."""
    if a.observed.shape != b.observed.shape or np.array_equal(a.observed, b.observed):
        return False
    return np.allclose(_on_unit_scale(a, a.observed), _on_unit_scale(b, b.observed), rtol=0, atol=1e-9)


def _in_units_of(a: Inputs, b: Inputs) -> float:
    """What turns a difference between the scores of `a` into the units of `b`."""
    return float(np.ptp(b.study.bounds) / np.ptp(a.study.bounds)) if _rescaled(a, b) else 1.0


def _same_scores(a: Inputs, b: Inputs, of_a: Floats, of_b: Floats) -> bool:
    if not _rescaled(a, b):
        return np.array_equal(of_a, of_b)
    return np.allclose(_on_unit_scale(a, of_a), _on_unit_scale(b, of_b), rtol=0, atol=1e-9)


def _same_rows(a: Inputs, b: Inputs) -> bool:
    def keys(inputs: Inputs) -> list[Any]:
        within = inputs.state_labels[inputs.state] if isinstance(inputs, ValuationInputs) else []
        return [inputs.people, inputs.person, within]

    return a is b or (
        all(map(np.array_equal, keys(a), keys(b))) and _same_scores(a, b, a.observed, b.observed)
    )


def _same_choices(a: Inputs, b: Inputs) -> bool:
    def keys(inputs: Inputs) -> Any:
        choices = getattr(inputs, "choices", None)
        return [] if choices is None else choices[[inputs.study.person, "state_a", "state_b", "choice"]]

    return np.array_equal(keys(a), keys(b))


def _same_weights(a: Inputs, b: Inputs) -> bool:
    return np.allclose(1.0 if a.weights is None else a.weights, 1.0 if b.weights is None else b.weights)


def _same_reml(fit: BaseFit, other: BaseFit) -> bool:
    both = all(getattr(one, "reml", False) for one in (fit, other))
    return both and fit.inputs.terms == other.inputs.terms and not _rescaled(fit.inputs, other.inputs)


def _obstacle(fit: BaseFit, other: BaseFit) -> str:
    """Why the criteria of two fits cannot be compared and how to mend it, or "" if they can."""
    a, b = fit.inputs, other.inputs
    if not _same_rows(a, b):
        sizes = f" ({len(a.y):,} against {len(b.y):,})" if len(a.y) != len(b.y) else ""
        return (
            f"they cover different rows{sizes}. Fit both to the same data; if a covariate is missing for "
            "some people (see fit.dropped), exclude them first."
        )
    if not _same_choices(a, b):
        return "they cover different rows: the paired choices differ. Use hybrid=True in both or neither."
    if not _same_weights(a, b):
        return "their survey weights differ. Read both studies with the same weights=, or without."
    masses = fit.definition.point_masses
    if not np.array_equal(masses, other.definition.point_masses):
        return (
            "one gives some scores a point mass (censoring, or a bound of the ordered beta) where the other "
            "has a density. Give both the same boundary= shift and censoring, or compare by leave_out=."
        )
    if not _same_scores(a, b, a.y[~masses], b.y[~masses]):
        own, others = (one.spec.to_dict().get("boundary") for one in (fit, other))
        return (
            f"their boundary shifts differ (boundary={own!r} against {others!r}), and "
            "the likelihood moves with the shift. Give both the same boundary=."
        )
    if any(getattr(one, "reml", False) for one in (fit, other)) and not _same_reml(fit, other):
        return "a REML likelihood compares only with that of the same terms. Fit both with reml=False."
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


def _change_of_units(fit: BaseFit, first: BaseFit, unit: str) -> Floats:
    """What each point's log-likelihood gains when the scores are put in the units of the first fit."""
    inputs = fit.inputs
    by_row = np.where(fit.definition.point_masses, 0, -np.log(_in_units_of(inputs, first.inputs)))
    if inputs.weights is not None:
        by_row = by_row * inputs.weights[inputs.person]
    return np.bincount(inputs.person, by_row) if unit == "person" else by_row


def _criteria(
    group: dict[str, BaseFit],
    first: BaseFit,
    unit: Literal["observation", "person"],
    notes: dict[str, list[str]],
) -> dict[str, dict[str, float]]:
    rows = {name: criteria(fit, unit=unit).to_dict() for name, fit in group.items()}
    if not _same_rows(first.inputs, next(iter(group.values())).inputs):
        first = next(iter(group.values()))
    gains = {name: _change_of_units(fit, first, unit) for name, fit in group.items()}
    for name, row in rows.items():
        row |= {c: row[c] + by * gains[name].sum() for c, by in _PER_LOG_LIKELIHOOD.items() if c in row}

    def elpd(name: str, field: str) -> Floats:
        points = getattr(scored_points(group[name], unit)[0], field)
        return points + np.pad(gains[name], (0, len(points) - len(gains[name])))  # Choices have no units.

    def best(criterion: str) -> str:
        return min(rows, key=lambda name: rows[name][criterion])

    for name, fit in group.items():
        row = rows[name]
        if fit.method == "ML":
            row |= {f"d_{c}": row[c] - rows[best(c)][c] for c in ("AIC", "BIC")}
            continue
        for criterion, field in (("WAIC", "elpd_waic"), ("LOO", "elpd_loo")):
            pair = elpd(name, field), elpd(best(criterion), field)
            row[f"d_{criterion}"], row[f"se_d_{criterion}"] = difference(*pair)
        row["high_pareto_k"], warning = high_pareto_k(fit, unit)
        notes[name] += filter(None, [warning])
    return rows


def on_common_folds(results: Mapping[str, CrossValidation]) -> dict[str, CrossValidation]:
    """The results on the folds that all of them could estimate, so that none gains by missing a hard one."""
    estimable = [result.table.dropna(subset="estimate").index for result in results.values()]
    common = reduce(lambda a, b: a.intersection(b), [index for index in estimable if len(index)] or estimable)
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
    unit: Literal["observation", "person"] = "observation",
    only: Sequence[str | int | float] | str | int | None = None,
    folds: int | None = None,
    observed: Literal["raw", "adjusted"] = "raw",
    robust: bool | None = None,
    exact: bool = False,
    n_jobs: int = -1,
    progress: bool = True,
) -> pd.DataFrame:
    """Criteria and prediction errors of several fits, a row for each in the order given.

    Criteria are shown only for converged fits of the same rows, with the same kind of likelihood and the same
    boundary shift. Otherwise their cells are empty, and `note` says why and how to mend it. Errors are always
    shown, and are measured on the scores as they were read. Where the same scores were read in other
    units, such as 0-100 and 0-1, all figures are in those of the first fit.

    Parameters
    ----------
    fits : mapping
        A mapping from names to fits.
    leave_out : str, optional
        Cross-validate each fit by "state", by person or by a column, and add `cv_RMSE`, `cv_MPE`,
        `cv_coverage` and `cv_interval_score`, over the folds that every model can estimate.
    unit : {"observation", "person"}
        As for `fit.criteria`.
    only, folds, observed, robust, exact, n_jobs, progress : optional
        As for `fit.cross_validate`. Robust means of scores hardly depend on the model, so models of scores
        are compared by their own predictions unless `robust=True`.

    Returns
    -------
    DataFrame
        `d_LOO` and the like are distances from the best model, and `se_d_LOO` their standard errors. `MPE`
        and `RMSE` are by observation, `state_MPE` and `state_RMSE` by state.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> study = hb.load_example("eq5d")
    >>> fits = {"plain": hb.linear_regression(study, random_effects=False).maximize()}
    >>> fits["respondent effects"] = hb.linear_regression(study).maximize()
    >>> hb.compare(fits)["AIC"].idxmin()
    'respondent effects'
    """
    fits = named(fits)
    check_choice("unit", unit, "observation", "person")
    if any(fit.definition.kind == "choice" for fit in fits.values()):
        from hrqlbayes.results.choices.criteria import compare_choices

        if exact or observed != "raw" or any(own is not None for own in (only, folds, robust)):
            raise ModelError(
                "Choice models are compared without only=, folds=, observed=, robust= and exact=."
            )
        return compare_choices(fits, leave_out=leave_out, n_jobs=n_jobs, progress=progress)
    if leave_out is None and (
        exact or observed != "raw" or any(own is not None for own in (only, folds, robust))
    ):
        raise ModelError(
            "only=, folds=, observed=, robust= and exact= belong to cross-validation. Give leave_out= too, "
            "such as 'state'."
        )
    first_name, first = next(iter(fits.items()))
    notes: dict[str, list[str]] = defaultdict(list)
    rows: dict[str, dict[str, Any]] = {name: {"n": len(fit.inputs.y)} for name, fit in fits.items()}
    if leave_out is not None:
        validate = partial(
            cross_validate,
            leave_out=leave_out,
            only=only,
            folds=folds,
            observed=observed,
            robust=isinstance(first.inputs, ValuationInputs) if robust is None else robust,
            exact=exact,
            n_jobs=n_jobs,
            progress=progress,
        )
        results = {name: validate(fit) for name, fit in fits.items()}
        for name, cv in on_common_folds(results).items():
            rows[name] |= {"cv_RMSE": cv.rmse, "cv_MPE": cv.mpe, "cv_coverage": cv.coverage}
            rows[name]["cv_interval_score"] = cv.interval_score
            notes[name] += cv.caveats
    for name, fit in fits.items():
        notes[name] += fit.caveats
    for group in _comparable(fits, notes):
        for name, row in _criteria({name: fits[name] for name in group}, first, unit, notes).items():
            rows[name] |= row
    for name, fit in fits.items():
        for level, row in errors(fit).to_dict("index").items():
            prefix = "state_" if level == "state" else ""
            rows[name] |= {prefix + c: row[c] for c in ("MPE", "RMSE")}
        if (factor := _in_units_of(fit.inputs, first.inputs)) != 1:
            rows[name] |= {c: rows[name][c] * factor for c in _IN_SCORE_UNITS if c in rows[name]}
            notes[name].append(f"Its figures are converted to the units of {first_name!r}.")
        if not _same_rows(fit.inputs, first.inputs):
            notes[name].append(f"Its errors are over different rows from those of {first_name!r}.")
        elif not _same_scores(fit.inputs, first.inputs, fit.inputs.recorded, first.inputs.recorded):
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

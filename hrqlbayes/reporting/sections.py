"""The sections that every report has."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

import pandas as pd

from hrqlbayes.data.scores import Scores
from hrqlbayes.display import count, in_words
from hrqlbayes.engines.mcmc import MAX_R_HAT, MIN_ESS
from hrqlbayes.reporting.document import Figure, Item, Paragraph, ReportTable, by_model, merged_notes
from hrqlbayes.results.checks import tables
from hrqlbayes.results.checks.compare import on_common_folds
from hrqlbayes.results.checks.cross_validation import CrossValidation
from hrqlbayes.results.netcdf import versions
from hrqlbayes.results.storage import fitted_with
from hrqlbayes.results.uncertainty import COLUMNS

type Fits = Mapping[str, Any]


def _study(study: Any, suffix: str, lead: str) -> Iterator[Item]:
    described, kind = study.describe(), study.person_kind
    source, *rest = (text for text in described.sentences if not text.startswith(("Dropped", "Excluded")))
    dropped, excluded = study.dropped, study.exclusions
    losses = {"rows without an answer to analyse": dropped, f"{kind}s excluded": excluded}
    counts = {what: log["reason"].value_counts() for what, log in losses.items() if len(log)}
    none = ["No row was dropped."] * dropped.empty + [f"No {kind} was excluded."] * excluded.empty
    yield Paragraph(" ".join([f"{source}.", *rest, *none]), lead)
    if counts:
        table = pd.concat(counts, names=["left_out"]).to_frame("n")
        yield ReportTable(f"left_out{suffix}", "What was left out, and why.", table)
    for name, log in {"dropped_rows": dropped, "exclusions": excluded}.items():
        if len(log):
            yield ReportTable(name + suffix, "Each one that was left out, and why.", log, on_page=False)
    if not isinstance(study, Scores):
        yield ReportTable(
            f"observed{suffix}", "The values given to each state.", described.table, on_page=False
        )
        return
    # Visits at each person's own times make tables as long as the data.
    brief = len(described.table) <= 60
    yield ReportTable(f"observed{suffix}", "The observed scores.", described.table, on_page=brief)
    if study.time is not None:
        note = "A visit without a row counts as missing. Shares are among the living."
        yield ReportTable(
            f"missingness{suffix}", "Missing scores.", study.missingness().table, [note], on_page=brief
        )
    caption = "The scores, with beta and normal densities of the same mean and variance."
    yield Figure(f"scores{suffix}", caption, study.plot)


def data(fits: Fits) -> Iterator[Item]:
    users: dict[str, list[str]] = {}
    for name, fit in fits.items():
        users.setdefault(fit.data.fingerprint, []).append(name)
    for number, names in enumerate(users.values(), 1):
        suffix, lead = (f"_{number}", in_words(names)) if len(users) > 1 else ("", "")
        yield from _study(fits[names[0]].data, suffix, lead)
    if incomplete := {n: f.design.dropped.set_index("row") for n, f in fits.items() if len(f.design.dropped)}:
        sizes = in_words([f"{count(len(log), 'row')} from {name}" for name, log in incomplete.items()])
        yield Paragraph(f"For want of a covariate, {sizes} could not be fitted.")
        frame = pd.concat(incomplete, names=["model"])
        yield ReportTable("missing_covariates", "The rows that lack a covariate.", frame, on_page=False)


def convergence(fits: Fits) -> Iterator[Item]:
    rows, by_term, notes = {}, {}, {}
    for name, fit in fits.items():
        checks = fit.diagnostics()
        rows[name] = {"method": fit.method, "converged": checks.converged}
        notes[name] = [*checks.problems, *checks.notes]
        if fit.method == "MCMC":
            by_term[name] = table = checks.table
            worst = {"r_hat": table["r_hat"].max(), **table[["ess_bulk", "ess_tail"]].min().to_dict()}
            rows[name] |= worst | {"divergences": checks.divergences}
        else:
            rows[name]["iterations"] = checks.table.loc["iterations", "value"]
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    frame = frame.astype({name: "Int64" for name in ("divergences", "iterations") if name in frame})
    rule = (
        "R-hat (rank-normalised) is the largest, and each effective sample size (ESS) the smallest, over the "
        f"terms. A posterior passes with R-hat at most {MAX_R_HAT}, ESS at least {MIN_ESS}, no divergent "
        "transition, and chains that agree on any person effects."
    )
    yield ReportTable(
        "convergence", "Convergence checks.", frame, [rule] * bool(by_term) + merged_notes(notes)
    )
    if by_term:
        frame = pd.concat(by_term, names=["model"])
        yield ReportTable("convergence_by_term", "R-hat and effective sample sizes.", frame, on_page=False)


def coefficients(fits: Fits) -> Iterator[Item]:
    summaries = {name: fit.summary() for name, fit in fits.items()}
    scales = {
        name: [
            "Coefficients are on the logit scale."
            if fit.design.family.link == "logit"
            else "Coefficients are on the scale of the data."
        ]
        for name, fit in fits.items()
    }
    table = by_model("coefficients", "Estimates with 95% intervals.", summaries, *merged_notes(scales))
    terms = [term for fit in fits.values() for term in fit.design.terms]
    order = dict.fromkeys(["Intercept", *terms, *table.frame.index.get_level_values(1)])
    rows = [(name, term) for term in order for name in fits if term in summaries[name].index]
    yield ReportTable(table.name, table.caption, table.frame.loc[rows, COLUMNS], table.notes, across=True)


def comparison(compared: pd.DataFrame) -> Iterator[Item]:
    notes = [f"{name}: {note}" for name, note in compared["note"].items() if note]
    numbers = pd.DataFrame(compared).drop(columns="note").dropna(axis=1, how="all")
    yield ReportTable("comparison", "Criteria and errors.", pd.DataFrame(compared), on_page=False)
    errors = ["n", *numbers.filter(regex="MPE|RMSE")]
    meaning = (
        "MPE is the mean absolute error and RMSE the root mean squared error, of single answers with each "
    )
    meaning += "person's own effects" + ", and of the states' observed means" * ("state_MPE" in numbers) + "."
    criteria = numbers.drop(columns=errors).astype({c: "Int64" for c in ["high_pareto_k"] if c in numbers})
    bayesian = [c for c in criteria if c not in ("logLik", "AIC", "BIC", "pseudo_R2", "d_AIC", "d_BIC")]
    for name, part, text in (
        ("criteria", criteria[bayesian], "They are on the deviance scale, given any person effects."),
        ("ml_criteria", criteria.drop(columns=bayesian), "BIC counts people."),
    ):
        if not part.empty:
            note = f"Lower criteria are better. {text} Δ is the distance from the best model."
            yield ReportTable(name, "Information criteria.", part.dropna(how="all"), [note], exported=False)
    yield ReportTable(
        "errors", "Errors in the fitted data.", numbers[errors], [meaning, *notes], exported=False
    )


def _left_out(results: Mapping[str, CrossValidation], suffix: str) -> Iterator[Item]:
    first, common = next(iter(results.values())), on_common_folds(results)
    rows = {
        name: {
            "folds": int(cv.table["estimate"].count()),
            "RMSE": cv.rmse,
            "MPE": cv.mpe,
            "coverage": cv.coverage,
            "interval_score": cv.interval_score,
        }
        for name, cv in common.items()
    }
    adjusted = ", adjusted for who gave the answers" * (first.observed == "adjusted")
    yield Paragraph(
        f"In {count(len(first.table), 'fold')}, the answers of one {first.leave_out} were left out, the "
        "model was fitted again, and its predicted population mean was set against their observed mean"
        f"{adjusted}. The intervals and standardised residuals include the sampling error of that mean."
    )
    notes = merged_notes({name: cv.caveats for name, cv in common.items()})
    yield ReportTable(
        f"validation{suffix}",
        f"Prediction of a left-out {first.leave_out}.",
        pd.DataFrame.from_dict(rows, orient="index").rename_axis("model"),
        ["Coverage is that of 95% intervals. A lower interval score is better.", *notes],
    )
    folds = pd.concat({name: pd.DataFrame(cv.table) for name, cv in results.items()}, names=["model"])
    yield ReportTable(f"folds{suffix}", "Each fold's prediction.", folds, notes, on_page=False)
    if drawn := {name: cv for name, cv in results.items() if cv.table["estimate"].count()}:
        caption = (
            f"Each {first.leave_out} left out: predicted against observed means (above), and the normal "
            "Q-Q plot of the standardised residuals (below)."
        )
        yield Figure(f"left_out{suffix}", caption, partial(tables.plot_left_out, drawn))


def validation(fits: Fits, main: str, results: Mapping[str, CrossValidation]) -> Iterator[Item]:
    schemes: dict[tuple[str, str], dict[str, CrossValidation]] = {}
    for name, cv in results.items():
        schemes.setdefault((cv.leave_out, cv.observed), {})[name] = cv
    for number, own in enumerate(schemes.values(), 1):
        yield from _left_out(own, f"_{number}" * (len(schemes) > 1))
    if isinstance(fits[main].data, Scores):
        caption = "Mean residuals by decile of the linear predictor."
        if any(fit.design.effects for fit in fits.values()):
            caption += " It includes the person effects, whose shrinkage alone gives a rising trend."
        yield Figure("residuals", caption, partial(tables.plot_residuals, fits))
    if fits[main].method != "GEE" and fits[main].diagnostics().converged:
        check = fits[main].predictive_check()
        caption = f"The data beside studies replicated from {main}."
        yield ReportTable(
            "predictive_check", caption, pd.DataFrame(check.table), check.caveats, on_page=False
        )
        yield Figure("predictive_check", caption, check.plot)


def provenance(fits: Fits) -> Iterator[Item]:
    rows = [("Written", f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")]
    rows.append(("Written with", ", ".join(f"{name} {version}" for name, version in versions().items())))
    studies = {fit.data.fingerprint: fit.data.source for fit in fits.values()}
    rows += [
        ("Data", f"{source}, SHA-256 of the checked content {digest}") for digest, source in studies.items()
    ]
    for name, fit in fits.items():
        options = {key: value for key, value in fit.spec.to_dict().items() if value not in (None, [])}
        options = {key: value for key, value in options.items() if value is not False or "random" in key}
        if isinstance(options.get("priors"), dict) and "borrowed" in options["priors"]:
            options["priors"]["borrowed"] = options["priors"]["borrowed"]["source"]
        facts = [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in options.items()]
        facts += [fit.method, *([f"seed {fit.seed}"] if fit.method == "MCMC" else [])]
        facts += [f"data {fit.data.fingerprint[:8]}"] * (len(studies) > 1)
        if older := sorted(fitted_with(fit).items() - versions().items()):
            facts.append("fitted with " + ", ".join(map(" ".join, older)))
        rows.append((name, "; ".join(facts)))
    frame = pd.DataFrame(rows, columns=["item", "record"]).set_index("item")
    yield ReportTable("provenance", "What is needed to repeat the analysis.", frame)

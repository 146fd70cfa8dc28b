"""A whole analysis into a folder. A rerun reuses the fits and cross-validations that still hold."""

import hashlib
import json
import re
import secrets
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from hrqlbayes.caveats import Caveat, to_pairs
from hrqlbayes.display import printable
from hrqlbayes.reporting.analysis import Analysis, Plan, at
from hrqlbayes.reporting.document import Document, Figure, ReportTable
from hrqlbayes.reporting.folder import Folder, locked
from hrqlbayes.reporting.options import is_choice_model
from hrqlbayes.reporting.outline import assemble
from hrqlbayes.reporting.page import WIDTH, as_html, as_text
from hrqlbayes.reporting.spreadsheets import as_csv_files, as_workbook
from hrqlbayes.results.checks.cross_validation import CrossValidation
from hrqlbayes.results.netcdf import FORMAT, versions
from hrqlbayes.results.storage import load

_PRINTED = {
    "criteria",
    "ml_criteria",
    "errors",
    "validation",
    "value_sets",
    "contrasts",
    "qalys",
    "cost_effectiveness",
}
_DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d")  # Windows allows no file of these names.


def say(text: str) -> None:
    print(printable(text))


def _hash(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_stems(names: Iterable[str]) -> dict[str, str]:
    """For each model a distinct file name of letters, digits and hyphens."""
    stems = {name: "-".join(re.findall(r"[^\W_]+", name.casefold()))[:50] for name in names}
    taken = list(stems.values())
    return {
        name: stem
        if stem and taken.count(stem) == 1 and not _DEVICES.fullmatch(stem)
        else f"{stem or 'model'}_{_hash(name)[:8]}"
        for name, stem in stems.items()
    }


def _key(plan: Plan, seed: int) -> str:
    """All that a stored fit depends on. That includes what it says of its file, which the report repeats."""
    study = plan.model.data
    origin = study.source, study.source_rows.tolist(), study.dropped.to_csv()
    model = plan.model.spec.to_dict(), plan.method, plan.settings, seed if plan.method == "mcmc" else None
    return _hash(study.fingerprint, origin, model, versions(), FORMAT)


def _as_json(result: CrossValidation) -> bytes:
    parts = {"table": result.table.to_dict("tight"), "caveats": to_pairs(result.caveats)}
    return json.dumps(vars(result) | parts).encode()


def _from_json(content: bytes) -> CrossValidation:
    stored = json.loads(content)
    stored["table"] = pd.DataFrame.from_dict(stored["table"], "tight")
    stored["caveats"] = tuple(Caveat(*pair) for pair in stored["caveats"])
    return CrossValidation(**stored)


def _write(document: Document, folder: Folder, stems: Mapping[str, str]) -> None:
    for name, content in as_csv_files(document.exported).items():
        folder.write(f"tables/{name}", content)
    folder.write("tables.xlsx", as_workbook(document.exported))
    for name, values in document.value_sets.items():
        folder.write(f"value-sets/{stems[name]}.csv", values.to_csv)
    for figure in document.all(Figure):
        folder.write(f"figures/{figure.name}.png", figure.image[0])
    # It comes last, so a folder with a report holds a finished run.
    folder.write("report.html", as_html(document))


def _validated(
    name: str, fit: Any, options: Mapping[str, Any], folder: Folder, file: str | None, keys: Mapping[str, str]
) -> Any:
    """The cross-validation, from its file if it has one. That of a choice model has none."""
    say(f"{'Reusing the cross-validation of' if file and file in folder else 'Cross-validating'} {name}")
    if file is None:
        return fit.cross_validate(**options)
    if file not in folder:
        folder.write(file, _as_json(fit.cross_validate(**options)), keys[file])
    return _from_json((folder.root / file).read_bytes())


def _say_results(document: Document) -> None:
    """The main tables, and last what the report opens with, since a terminal shows the end."""
    for table in document.all(ReportTable):
        if table.name in _PRINTED:
            say(f"\n{as_text(table)}")
    say("\nFindings\n" + textwrap.fill(" ".join(document.findings), WIDTH))
    if document.failed:
        say("\nChecks that failed")
    for check in document.failed:
        say(textwrap.fill(f"- {check}", WIDTH, subsequent_indent="  "))


def run(analysis: Analysis, out: Path) -> list[str]:
    """Fit, validate and report, saying each step. Return a sentence for whatever did not converge."""
    with locked(out) as folder:
        return _run(analysis, folder)


def _run(analysis: Analysis, folder: Folder) -> list[str]:
    out, stems = folder.root, file_stems(analysis.models)
    # A seed that was drawn for this folder is kept, or no run without one could resume.
    seed = folder.seed = next(s for s in (analysis.seed, folder.seed, secrets.randbits(31)) if s is not None)
    fit_files = {name: f"fits/{stem}.nc" for name, stem in stems.items()}
    kept = [name for name in analysis.validation if not is_choice_model(analysis.models[name].model)]
    fold_files = {name: f"fits/{stems[name]}.folds.json" for name in kept}
    keys = {fit_files[name]: _key(plan, seed) for name, plan in analysis.models.items()}
    keys |= {fold_files[name]: _hash(keys[fit_files[name]], analysis.validation[name]) for name in kept}
    folder.check_free([*keys, "report.html", "tables.xlsx"])
    for path in folder.keep_only(keys):
        say(f"A file had changed since the last run. It is kept as {path}")
    source, size, *_ = analysis.study.describe().sentences
    say(f"{source}: {size} Seed {seed}.")

    fits, validated = {}, {}
    for number, (name, plan) in enumerate(analysis.models.items(), 1):
        file = fit_files[name]
        say(f"[{number}/{len(stems)}] {'Reusing' if file in folder else 'Fitting'} {name}")
        with at(f"[models.{name}]"):
            if file not in folder:
                folder.write(file, plan.fit(seed).save, keys[file])
            # Even a new fit is read back, so that a resumed run gives the same digits as an unbroken one.
            fits[name] = load(out / file)
    for name, options in analysis.validation.items():
        with at(f"[validation] of {name}"):
            validated[name] = _validated(name, fits[name], options, folder, fold_files.get(name), keys)

    say("Making the tables, figures and report")
    document = assemble(fits, validated, analysis.report)
    _write(document, folder, stems)
    _say_results(document)
    say(f"\nThe report is {out / 'report.html'}")
    return [str(check) for check in document.failed if check.unconverged]

"""What the sections of a report are written from."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd

from hrqlbayes.caveats import UNCONVERGED, of_kind
from hrqlbayes.display import in_words
from hrqlbayes.errors import ModelError, NotEstimableError, warn
from hrqlbayes.reporting.document import (
    FailedCheck,
    Item,
    Paragraph,
    ReportTable,
    failed_checks,
    merged_notes,
    stacked,
)
from hrqlbayes.reporting.formats import decimals_for
from hrqlbayes.reporting.options import ReportOptions


@dataclass(frozen=True)
class Scope:
    """The fits by name, the name of the main one, and the user's options."""

    fits: Mapping[str, Any]
    main: str
    options: ReportOptions

    @property
    def fit(self) -> Any:
        """The main fit."""
        return self.fits[self.main]

    @property
    def study(self) -> Any:
        """The data of the main fit."""
        return self.fit.data

    @property
    def by_main(self) -> str:
        """Ends a caption, where there is more than one model that it could be about."""
        return f", by the model “{self.main}”" if len(self.fits) > 1 else ""

    @property
    def decimals(self) -> int:
        """How many suit the scale of the scores."""
        return decimals_for(self.study.bounds)

    def with_fits(self, fits: Mapping[str, Any]) -> Self:
        return replace(self, fits=fits)

    def by_model(self, name: str, caption: str, tables: Mapping[str, pd.DataFrame]) -> ReportTable:
        """The models' answers side by side."""
        return ReportTable(name, caption, stacked(tables), self.notes(tables), across=True)

    def notes(self, tables: Mapping[str, pd.DataFrame]) -> list[str]:
        """The notes of the models' answers.

        A fit's own caveats stand once, beneath its coefficients. Only a failure to converge is repeated.
        """
        notes = {}
        for model, table in tables.items():
            caveats = self.fits[model].caveats
            said = set(caveats) - set(of_kind(caveats, UNCONVERGED))
            notes[model] = [note for note in table.attrs.get("notes", ()) if note not in said]
        return merged_notes(notes)

    def answers(self, subject: str, ask: Callable[[Any], Any]) -> Generator[Item, None, dict[str, Any]]:
        """Each fit's answer, to be taken with `yield from`. A model that cannot give one says why."""
        answers, reasons = {}, dict[str, list[str]]()
        for name, fit in self.fits.items():
            try:
                answers[name] = ask(fit)
            except (ModelError, NotEstimableError) as error:
                reasons.setdefault(str(error), []).append(name)
        for reason, names in reasons.items():
            lead = f"No {subject} from {in_words(names)}"
            warn(f"{lead}. {reason}")
            yield Paragraph(reason, lead)
            if self.main in names:
                yield FailedCheck(f"It gives no {subject}. {reason}", self.main)
        for name, answer in answers.items():
            notes = answer.attrs.get("notes", ()) if hasattr(answer, "attrs") else answer.caveats
            yield from failed_checks(notes, name)
        return answers

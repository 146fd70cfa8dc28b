"""What a report is made of. The page, the spreadsheets and `hrqlbayes run` all take it from here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False)
class ReportTable:
    #: Names its file and its sheet.
    name: str
    caption: str
    frame: pd.DataFrame
    notes: Sequence[str] = ()
    #: The first level of the index is the model, and the page sets the models side by side.
    across: bool = False
    #: False for a long listing, which is only exported.
    on_page: bool = True
    #: False for an extract of another table.
    exported: bool = True


@dataclass(frozen=True, eq=False)
class Figure:
    name: str
    caption: str
    draw: Callable[[], Any]

    @cached_property
    def image(self) -> tuple[bytes, float]:
        """A PNG, and its width in inches."""
        figure, image = self.draw(), BytesIO()
        figure.savefig(image, format="png", dpi=180)
        return image.getvalue(), figure.get_figwidth()


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""


type Item = Paragraph | ReportTable | Figure


@dataclass(frozen=True)
class Document:
    title: str
    subtitle: str
    #: A sentence for each fit or validation that did not converge.
    warnings: Sequence[str]
    sections: Mapping[str, Sequence[Item]]
    value_sets: Mapping[str, Any]

    @property
    def exported(self) -> list[ReportTable]:
        return [table for table in self.all(ReportTable) if table.exported]

    def all[T](self, kind: type[T]) -> Iterator[T]:
        return (item for items in self.sections.values() for item in items if isinstance(item, kind))


def merged_notes(notes: Mapping[str, Sequence[str]]) -> list[str]:
    """The models' notes, once each. Those that not all share come with the models' names."""
    holders: dict[str, list[str]] = {}
    for name, own in notes.items():
        for note in dict.fromkeys(own):
            holders.setdefault(note, []).append(name)
    lines: dict[tuple[str, ...], list[str]] = {tuple(notes): []}
    for note, names in holders.items():
        lines.setdefault(tuple(names), []).append(note)
    return [
        f"{', '.join(names)}: " * (len(names) < len(notes)) + " ".join(own)
        for names, own in lines.items()
        if own
    ]


def by_model(name: str, caption: str, tables: Mapping[str, pd.DataFrame], *notes: str) -> ReportTable:
    """One table from each model's own."""
    frame = pd.concat({model: pd.DataFrame(table) for model, table in tables.items()}, names=["model"])
    own = {model: table.attrs.get("notes", ()) for model, table in tables.items()}
    return ReportTable(name, caption, frame, [*notes, *merged_notes(own)], across=True)

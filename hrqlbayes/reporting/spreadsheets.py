"""Tables as CSV and Excel files, with every digit. Text stays text: nothing becomes a formula."""

import csv
import math
from collections.abc import Iterable
from io import BytesIO
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes.reporting.document import ReportTable

_EXCEL_ROWS = 1_048_576


def _sheets(tables: Iterable[ReportTable], most_rows: float = math.inf) -> dict[str, pd.DataFrame]:
    """Each table with its index as columns, and a last one with the captions and notes."""
    sheets, notes = {}, []
    for table in tables:
        frame = pd.DataFrame(table.frame)
        notes += [(table.name, text) for text in (table.caption, *table.notes)]
        if len(frame) > most_rows:
            notes.append((table.name, f"Left out: its {len(frame):,} rows exceed a sheet. Export to CSV."))
        else:
            sheets[table.name] = frame.reset_index(drop=frame.index.names == [None], allow_duplicates=True)
    return sheets | {"notes": pd.DataFrame(notes, columns=["table", "note"])}


def _inert(cell: Any) -> Any:
    # CSV has no types. A leading apostrophe is how spreadsheets are told that a cell is text.
    risky = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if risky else cell


def _as_csv(frame: pd.DataFrame) -> bytes:
    frame = frame.astype(object).map(_inert).rename(columns=_inert)
    # With text in quotes, a spreadsheet that splits at semicolons starts no new cell within it.
    return frame.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).encode()


def as_csv_files(tables: Iterable[ReportTable]) -> dict[str, bytes]:
    return {f"{name}.csv": _as_csv(frame) for name, frame in _sheets(tables).items()}


def _write(sheet: Any, row: int, column: int, cell: Any) -> None:
    if isinstance(cell, bool | np.bool_):
        sheet.write_boolean(row, column, bool(cell))
    elif isinstance(cell, Real) and math.isfinite(cell):
        sheet.write_number(row, column, cell)
    elif not pd.isna(cell):
        sheet.write_string(row, column, str(cell))


def as_workbook(tables: Iterable[ReportTable]) -> bytes:
    from xlsxwriter import Workbook

    content = BytesIO()
    with Workbook(content, {"in_memory": True}) as book:
        bold = book.add_format({"bold": True, "bottom": 1})
        for name, frame in _sheets(tables, _EXCEL_ROWS - 1).items():
            sheet = book.add_worksheet(name)
            for column, (heading, cells) in enumerate(frame.items()):
                sheet.write_string(0, column, str(heading), bold)
                for row, cell in enumerate(cells, 1):
                    _write(sheet, row, column, cell)
            sheet.freeze_panes(1, 0)
            sheet.autofit()
    return content.getvalue()

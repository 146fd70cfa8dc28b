"""From a file or a DataFrame to a grid of cells, with the row numbers that the user sees."""

import csv
import io
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Ints
from hrqlbayes.data.cells import fold, listing
from hrqlbayes.data.problems import at_rows
from hrqlbayes.errors import DataError

type Source = str | os.PathLike[str] | pd.DataFrame

#: How far down a header is looked for.
HEADER_ROWS = 200
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
LABELLED = {
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


@dataclass(frozen=True)
class FileOptions:
    """The arguments that settle what a file leaves open."""

    sep: str | None = None
    encoding: str | None = None
    header: int | None = None
    sheet: str | int | None = None


@dataclass(frozen=True)
class Grid:
    """Cells as they were stored, under the headers as they were written."""

    cells: pd.DataFrame
    rows: Ints
    source: str
    labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    #: What to try when the columns are not found.
    advice: str = ""


def load(source: Source, needed: Sequence[str], options: FileOptions) -> Grid:
    """Read a source. Its header is the first row that names the most of the ``needed`` columns."""
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, "DataFrame", first_row=None)
    if not isinstance(source, str | os.PathLike):
        raise DataError(f"The source must be a path or a pandas DataFrame, not {type(source).__name__}.")
    if re.match(r"[A-Za-z][\w+.-]+://", str(source)):
        raise DataError(f"{source} is a URL. Only local files are read: download it and give its path.")
    if options.header is not None and not (isinstance(options.header, int) and options.header >= 0):
        raise DataError(f"header= is the header's row number, counting from 1; got {options.header!r}.")
    path = Path(source).expanduser()
    if not os.path.isfile(path):
        raise DataError(f"There is no file {str(source)[:300]!r}.")
    suffix = path.suffix.lower()
    try:
        if suffix in SPREADSHEETS:
            return _read_workbook(path, needed, options)
        if suffix in LABELLED:
            return _read_labelled(path, LABELLED[suffix], options)
        if suffix in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(path.resolve()), path.name, first_row=1)
        return _read_text(path, needed, options)
    except DataError:
        raise
    except Exception as error:  # Each format's library has its own classes for a damaged file.
        raise DataError(f"{path.name} cannot be read as a {suffix or 'text'} file: {error}") from error


def _from_frame(frame: pd.DataFrame, source: str, first_row: int | None) -> Grid:
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if first_row is None and not named and frame.index.dtype.kind in "iu" and frame.index.is_unique:
        rows = frame.index.to_numpy(dtype=np.int64)
    else:
        rows = np.arange(len(frame)) + (first_row or 0)
    return Grid((frame.reset_index(named) if named else frame).reset_index(drop=True), rows, source)


def _find_header(rows: Iterable[Iterable[Any]], needed: Sequence[str], given: int | None) -> tuple[int, int]:
    """The position of the header, and how many of the needed columns it names."""
    wanted = {fold(name) for name in needed}
    names = [{fold(cell) for cell in row} - {""} for row in islice(rows, max(HEADER_ROWS, given or 0))]
    if not any(names):
        return 0, -1
    if given is None:
        position = max(range(len(names)), key=lambda i: (len(wanted & names[i]), min(len(names[i]), 2)))
    elif (position := max(given - 1, 0)) >= len(names):
        raise DataError(f"header={given} lies beyond the file's {len(names)} rows.")
    return position, len(wanted & names[position])


def _below_header(cells: pd.DataFrame, first_row: int, source: str, advice: str) -> Grid:
    body = cells.iloc[1:].reset_index(drop=True).set_axis(cells.iloc[0].fillna("").tolist(), axis=1)
    advice = f"Row {first_row} was taken as the header; {advice}"
    return Grid(body.infer_objects(), np.arange(len(body)) + first_row + 1, source, advice=advice)


def _decode(path: Path, encoding: str | None) -> str:
    if encoding is not None:
        return path.read_bytes().decode(encoding)
    from charset_normalizer import from_bytes

    # Left to choose among all code pages, it takes Western European text for Central European. Left to
    # score the text, it takes UTF-8 with a minus or a euro sign for Windows-1252. Scoring one byte, it takes
    # the first that decodes the whole file.
    match = from_bytes(
        path.read_bytes(),
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        threshold=np.inf,
        steps=1,
        chunk_size=1,
    ).best()
    if match is None:
        raise DataError(f"{path.name} is not UTF-8, UTF-16 or Windows-1252 text. Give its encoding=.")
    return str(match)


def _read_text(path: Path, needed: Sequence[str], options: FileOptions) -> Grid:
    content = _decode(path, options.encoding).lstrip("\ufeff").rstrip("\x1a")
    if "\0" in content:
        raise DataError(
            f"{path.name} is not text. Give its encoding= (such as 'utf-16-le'), or the extension of its "
            f"format: {', '.join([*SPREADSHEETS, *LABELLED, '.parquet'])}."
        )
    lines = list(islice(io.StringIO(content, newline=None), max(HEADER_ROWS, options.header or 0)))
    position, found = _find_header((re.split('[,;\t|"]', line) for line in lines), needed, options.header)
    if found < 0:
        raise DataError(f"{path.name} is empty.")
    sniffer = csv.Sniffer()
    # A comma is the likeliest of these to be part of a column's name.
    sniffer.preferred = ["\t", ";", "|", ","]
    try:
        sep = options.sep or sniffer.sniff(lines[position], delimiters="\t;|,").delimiter
    except csv.Error:
        raise DataError(
            f"{path.name}: row {position + 1} ({lines[position].strip()[:80]!r}) is not a header that names "
            f"{listing(needed)}. Give the separator as sep=, or the header's row number as header=."
        ) from None
    if len(sep) != 1:
        raise DataError(f"sep= must be one character, such as ';' or ' '; got {sep!r}.")
    body = io.StringIO(content, newline=None).read()[sum(map(len, lines[:position])) :]
    width = len(next(csv.reader(io.StringIO(body[:1_000_000]), delimiter=sep, skipinitialspace=True)))
    overflow = f"more cells than the header's {width}. Put quotes around cells that contain {sep!r}."
    try:
        # The spare column takes a separator at the end of each line.
        cells = pd.read_csv(
            io.StringIO(body), sep=sep, header=None, names=range(width + 1), dtype="str", na_filter=False,
            skip_blank_lines=False, skipinitialspace=True, low_memory=False,
        )  # fmt: skip
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise DataError(f"{path.name}: row {int(line[1]) + position}: {overflow}") from None
        if line := re.search(r"string starting at row (\d+)", str(error)):
            raise DataError(
                f"{path.name}: row {int(line[1]) + position + 1}: a quote is never closed."
            ) from None
        raise
    spilled = np.flatnonzero(cells.pop(width).fillna("").str.strip() != "")
    if len(spilled):
        raise DataError(f"{path.name}: {at_rows(spilled + position + 1)}: {overflow}")
    return _below_header(cells, position + 1, path.name, "header=, sep= and encoding= change how it is read.")


def _read_workbook(path: Path, needed: Sequence[str], options: FileOptions) -> Grid:
    with pd.ExcelFile(path, engine="calamine") as book:
        names = book.sheet_names
        if options.sheet is not None:
            chosen = [name for i, name in enumerate(names) if options.sheet in (name, i)]
            if not chosen:
                raise DataError(
                    f"{path.name} has no sheet {options.sheet!r}. Its sheets are {listing(names, 30)}."
                )
            names = chosen
        sheets = {
            name: pd.read_excel(book, name, header=None, dtype=object, keep_default_na=False)
            for name in names
        }
    headers = {
        name: _find_header(cells.itertuples(index=False), needed, options.header)
        for name, cells in sheets.items()
    }
    best = max(headers, key=lambda name: headers[name][1])
    complete = [name for name, (_, found) in headers.items() if found == len(set(needed))]
    if len(complete) > 1:
        raise DataError(
            f"{path.name}: the sheets {listing(complete)} all have the columns. Choose with sheet=."
        )
    position, found = headers[best]
    if found < 0:
        raise DataError(f"{path.name} is empty.")
    cells = sheets[best].iloc[position:]
    advice = f"header= and sheet= (now {best!r}) change that."
    return _below_header(cells.mask(cells == ""), position + 1, path.name, advice)


def _read_labelled(path: Path, kind: str, options: FileOptions) -> Grid:
    import pyreadstat

    encoding = {"encoding": options.encoding} if options.encoding else {}
    cells, meta = getattr(pyreadstat, f"read_{kind}")(str(path), **encoding)
    # Stata stores four-byte floats by default; `text` gives them back as they were typed.
    single = [name for name, stored in meta.readstat_variable_types.items() if stored == "float"]
    cells = cells.astype({name: np.float32 for name in single if cells[name].dtype.kind == "f"})
    return Grid(cells, np.arange(len(cells)) + 1, path.name, meta.variable_value_labels)

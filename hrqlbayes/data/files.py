"""From a file or a DataFrame to a grid of cells, with the row numbers that the user sees."""

import csv
import io
import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Ints
from hrqlbayes.data.archives import check_unpacked_size, gunzip, unzip
from hrqlbayes.data.cells import fold, listing, numbers, text
from hrqlbayes.data.labelled_files import LABELLED, read_labelled
from hrqlbayes.data.problems import at_rows
from hrqlbayes.errors import DataError

type Source = str | os.PathLike[str] | pd.DataFrame

#: How far down a header is looked for.
HEADER_ROWS = 200
SPREADSHEETS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".tab", *SPREADSHEETS, *LABELLED, *PARQUET)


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
    #: The columns that the file declares to be nominal.
    nominal: frozenset[str] = frozenset()
    #: What the study should say about how the file was read.
    notes: tuple[str, ...] = ()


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
    name = path.name
    try:
        if path.suffix.lower() == ".zip":
            name, content = unzip(path, options.sheet, TABLES)
            if options.sheet in (name, Path(name).name):
                options = replace(options, sheet=None)
        else:
            name, content = gunzip(path) if path.suffix.lower() == ".gz" else (name, path.read_bytes())
        return _read(content, name if name == path.name else f"{path.name}/{name}", needed, options)
    except DataError:
        raise
    except Exception as error:  # Each format's library has its own classes for a damaged file.
        raise DataError(f"{name} cannot be read as a {Path(name).suffix or 'text'} file: {error}") from error


def _read(content: bytes, name: str, needed: Sequence[str], options: FileOptions) -> Grid:
    suffix = Path(name).suffix.lower()
    if suffix in SPREADSHEETS:
        return _read_workbook(content, name, needed, options)
    if suffix in LABELLED:
        cells, labels, nominal = read_labelled(content, LABELLED[suffix], options.encoding)
        return Grid(cells, np.arange(len(cells)) + 1, name, labels, nominal=nominal)
    if suffix in PARQUET:
        # Without nullable types, one blank would turn 64-bit ids into floats.
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
        return _from_frame(frame, name, first_row=1)
    written, encoding = _decode(content, name, options.encoding)
    grid = _read_text(written, name, needed, options)
    if encoding == "cp1252" and options.encoding is None:
        note = "The file is not Unicode, and was read as Windows-1252 (cp1252). If it is not, give encoding=."
        return replace(grid, notes=(note, *grid.notes), advice=f"{grid.advice} It was read as Windows-1252.")
    return grid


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


def _further_header_rows(body: pd.DataFrame) -> int:
    """How many rows under the header describe the columns, as Qualtrics' questions and import ids do."""
    if len(body) < 3:
        return 0
    for row in (0, 1):
        if text(body.iloc[row]).str.startswith('{"ImportId"').any():
            return row + 1
    if np.isfinite(numbers(body.iloc[0])[0]).any() or text(body.iloc[0]).dropna().duplicated().any():
        return 0
    top = [text(cells) for _, cells in body.head(50).items()]
    if any(cells[1:].eq(cells[0]).any() for cells in top):
        return 0
    # The row holds no number and repeats no value. It must also name every column of numbers.
    named = [cells.notna()[0] for cells in top if cells[1:].notna().any() and not numbers(cells[1:])[1].any()]
    return int(len(named) > 1 and all(named))


def _below_header(cells: pd.DataFrame, first_row: int, source: str, advice: str) -> Grid:
    body = cells.iloc[1:].reset_index(drop=True).set_axis(cells.iloc[0].fillna("").tolist(), axis=1)
    further = _further_header_rows(body)
    rows = np.arange(len(body)) + first_row + 1
    return Grid(
        body.iloc[further:].reset_index(drop=True).infer_objects(),
        rows[further:],
        source,
        advice=f"Row {first_row} was taken as the header; {advice}",
        notes=(f"Taken as part of the header: {at_rows(rows[:further])}.",) if further else (),
    )


def _decode(content: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, and the encoding in which it was read."""
    if encoding is not None:
        return content.decode(encoding), encoding
    from charset_normalizer import from_bytes

    # Left to choose among all code pages, it takes Western European text for Central European. Left to
    # score the text, it takes UTF-8 with a minus or a euro sign for Windows-1252. Scoring one byte, it takes
    # the first that decodes the whole file.
    match = from_bytes(
        content,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        threshold=np.inf,
        steps=1,
        chunk_size=1,
    ).best()
    if match is None:
        raise DataError(f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Give its encoding=.")
    return str(match), match.encoding


def _read_text(content: str, name: str, needed: Sequence[str], options: FileOptions) -> Grid:
    content = content.lstrip("\ufeff").rstrip("\x1a")
    if "\0" in content:
        raise DataError(
            f"{name} is not text. Give its encoding= (such as 'utf-16-le'), or the extension of its "
            f"format: {', '.join([*SPREADSHEETS, *LABELLED, '.parquet'])}."
        )
    lines = list(islice(io.StringIO(content, newline=None), max(HEADER_ROWS, options.header or 0)))
    position, found = _find_header((re.split('[,;\t|"]', line) for line in lines), needed, options.header)
    if found < 0:
        raise DataError(f"{name} is empty.")
    sniffer = csv.Sniffer()
    # A comma is the likeliest of these to be part of a column's name.
    sniffer.preferred = ["\t", ";", "|", ","]
    one_column = (
        "\t" if len(needed) == 1 and fold(lines[position].replace('"', "")) == fold(needed[0]) else None
    )
    try:
        sep = options.sep or one_column or sniffer.sniff(lines[position], delimiters="\t;|,").delimiter
    except csv.Error:
        raise DataError(
            f"{name}: row {position + 1} ({lines[position].strip()[:80]!r}) is not a header that names "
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
            raise DataError(f"{name}: row {int(line[1]) + position}: {overflow}") from None
        if line := re.search(r"string starting at row (\d+)", str(error)):
            raise DataError(f"{name}: row {int(line[1]) + position + 1}: a quote is never closed.") from None
        raise
    spilled = np.flatnonzero(cells.pop(width).fillna("").str.strip() != "")
    if len(spilled):
        raise DataError(f"{name}: {at_rows(spilled + position + 1)}: {overflow}")
    return _below_header(cells, position + 1, name, "header=, sep= and encoding= change how it is read.")


def _read_workbook(content: bytes, name: str, needed: Sequence[str], options: FileOptions) -> Grid:
    sheets = _sheets(content, name, options.sheet)
    headers = {title: _find_header(rows, needed, options.header) for title, rows in sheets.items()}
    best = max(headers, key=lambda title: headers[title][1])
    complete = [title for title, (_, found) in headers.items() if found == len(set(needed))]
    if len(complete) > 1:
        raise DataError(f"{name}: the sheets {listing(complete)} all have the columns. Choose with sheet=.")
    position, found = headers[best]
    if found < 0:
        raise DataError(f"{name} is empty.")
    cells = pd.DataFrame(sheets[best][position:], dtype=object)
    cells.iloc[0] = text(cells.iloc[0], blanks=[""])
    advice = f"header= and sheet= (now {best!r}) change that."
    return _below_header(cells.mask(cells == ""), position + 1, name, advice)


def _sheets(content: bytes, name: str, chosen: str | int | None) -> dict[str, list[list[Any]]]:
    """The rows of each sheet, with an error such as #DIV/0! as the text that a CSV file would hold."""
    from python_calamine import CalamineWorkbook, CellError

    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_unpacked_size(sum(item.file_size for item in archive.infolist()), name)
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
        titles = [title for i, title in enumerate(book.sheet_names) if chosen in (None, title, i)]
        if not titles:
            raise DataError(
                f"{name} has no sheet {chosen!r}. Its sheets are {listing(book.sheet_names, 30)}."
            )
        sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
        return {
            title: [
                [cell.value if isinstance(cell, CellError) else cell for cell in row]
                for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
            ]
            for title, sheet in sheets.items()
        }

"""A tariff as a file for other programs: CSV, Excel, and scoring syntax for R, Stata and SPSS."""

import re
from collections.abc import Callable, Sequence
from io import BytesIO
from typing import NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_int
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import StorageError
from hrqlbayes.results.extensions import check_extension
from hrqlbayes.results.netcdf import PathLike, as_path, write_bytes

WRITERS = "A value set has to_csv (.csv), to_excel (.xlsx), to_syntax (.R, .do, .sps) and save (.nc)."
_EXCEL_STATES, _SYNTAX_STATES = 1_048_575, 100_000


def rounded(values: Floats, digits: int | None) -> Floats:
    """Halves go away from zero, as papers round them, whatever their error in binary."""
    if digits is None:
        return values
    unit = 10.0 ** check_int("digits", digits, 0, 12)
    return np.sign(values) * np.floor(np.abs(values) * unit + 0.5 + 1e-9) / unit + 0.0


def check_size(instrument: Instrument, *, syntax: bool) -> None:
    most, what = (_SYNTAX_STATES, "Scoring syntax") if syntax else (_EXCEL_STATES, "An Excel sheet")
    if instrument.n_states > most:
        raise StorageError(
            f"{what} holds up to {most:,} states, and {instrument.name} has {instrument.n_states:,}. "
            "Use to_csv, and merge that file with your data."
        )


def write_csv(path: PathLike, values: pd.Series, digits: int | None) -> None:
    check_extension(path, "CSV", WRITERS)
    write_bytes(path, values.to_csv(float_format=None if digits is None else f"%.{digits}f").encode())


def write_excel(path: PathLike, table: pd.DataFrame, about: Sequence[str], digits: int | None) -> None:
    check_extension(path, "Excel", WRITERS)
    content, as_text = BytesIO(), {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with pd.ExcelWriter(content, engine="xlsxwriter", engine_kwargs={"options": as_text}) as book:
        table.reset_index().to_excel(book, sheet_name="values", index=False, freeze_panes=(1, 0))
        if digits:
            shown = book.book.add_format({"num_format": "0." + "0" * digits})
            book.sheets["values"].set_column(1, len(table.columns), 10, shown)
        pd.DataFrame({"about": about}).to_excel(book, sheet_name="about", index=False)
    write_bytes(path, content.getvalue())


class _Lookup(NamedTuple):
    """What every language's syntax needs. A state's key is a number made from its levels."""

    variables: list[str]
    levels: tuple[int, ...]
    key: str
    keys: list[int]
    values: list[str]
    comments: list[str]


def _lookup(instrument: Instrument, values: Floats, about: Sequence[str], digits: int | None) -> _Lookup:
    variables = [re.sub(r"[^A-Za-z0-9]+", "_", code).strip("_")[:28] for code in instrument.dimensions]
    usable = all(re.match("[A-Za-z]", name) for name in variables)
    if not usable or len({name.lower() for name in variables}) < len(variables):
        variables = [f"dimension{number}" for number in range(1, len(variables) + 1)]
    sizes = instrument.levels
    # Where it can be, the key is the state as it is written.
    bases = (10,) * len(sizes) if max(sizes) < 10 and len(sizes) < 10 else sizes
    strides = np.cumprod([1, *bases[:0:-1]])[::-1]
    keys = instrument.levels_at(np.arange(instrument.n_states)) @ strides
    reads = ", ".join(
        name if name == code else f"{name} ({code})"
        for name, code in zip(variables, instrument.dimensions, strict=True)
    )
    lines = [*about, f"Reads the levels {reads}. A missing or impossible level gives a missing utility."]
    return _Lookup(
        variables=variables,
        levels=sizes,
        key=" + ".join(f"{stride} * {name}" for stride, name in zip(strides, variables, strict=True)),
        keys=keys.tolist(),
        values=[f"{value:.12g}" if digits is None else f"{value:.{digits}f}" for value in values],
        comments=[part for line in lines for part in _comment_lines(line)],
    )


def _comment_lines(line: str) -> list[str]:
    """Short lines in which nothing ends a comment, opens one, joins lines or calls a macro."""
    from textwrap import wrap

    printable = "".join(letter if letter.isprintable() else " " for letter in line)
    return wrap(re.sub(r"[`$!;]", " ", re.sub(r"/(?=[/*])", "/ ", printable)), 76)


def _in_rows(cells: Sequence[str], separator: str, each: int) -> str:
    rows = (separator.join(cells[start : start + each]) for start in range(0, len(cells), each))
    return f"{separator.rstrip()}\n".join(f"    {row}" for row in rows)


def _r(table: _Lookup) -> list[str]:
    names = ", ".join(f'"{name}"' for name in table.variables)
    return [
        *(f"# {line}" for line in table.comments),
        "# Use: source() this file, then data$utility <- utility(data)",
        "utility <- function(data) {",
        f"  dimensions <- c({names})",
        f"  sizes <- c({', '.join(map(str, table.levels))})",
        "  absent <- setdiff(dimensions, names(data))",
        '  if (length(absent)) stop("The data have no column ", paste(absent, collapse = ", "))',
        "  # In order of the states, the last dimension changing fastest.",
        f"  values <- c(\n{_in_rows(table.values, ', ', 5)}\n  )",
        "  position <- 0",
        "  for (d in seq_along(dimensions)) {",
        "    position <- position * sizes[d] + match(data[[dimensions[d]]], seq_len(sizes[d])) - 1",
        "  }",
        "  values[position + 1]",
        "}",
    ]


def _stata(table: _Lookup) -> list[str]:
    valid = " & ".join(
        f"inrange({name}, 1, {size}) & {name} == floor({name})"
        for name, size in zip(table.variables, table.levels, strict=True)
    )
    return [
        *(f"* {line}" for line in table.comments),
        "* Use: open your data, then do this file. It adds the variable utility.",
        "confirm new variable utility _state _order",
        "tempfile tariff",
        "preserve",
        "clear",
        "quietly input long _state double utility",
        *(f"{key} {value}" for key, value in zip(table.keys, table.values, strict=True)),
        "end",
        'quietly save "`tariff\'"',
        "restore",
        "generate long _order = _n",
        f"generate long _state = {table.key} if {valid}",
        'merge m:1 _state using "`tariff\'", keep(master match) nogenerate',
        "sort _order",
        "drop _state _order",
    ]


def _spss(table: _Lookup) -> list[str]:
    valid = "\n    AND ".join(
        f"RANGE({name}, 1, {size}) AND {name} = TRUNC({name})"
        for name, size in zip(table.variables, table.levels, strict=True)
    )
    pairs = [f"({key}={value})" for key, value in zip(table.keys, table.values, strict=True)]
    return [
        "* Encoding: UTF-8.",
        *(f"* {line.rstrip('.')}." for line in table.comments),
        "* Use: open your data, then run this file. It sets the variable utility.",
        "COMPUTE #state = 0.",
        f"IF ({valid})\n    #state = {table.key}.",
        f"RECODE #state\n{_in_rows(pairs, ' ', 3)}\n    (ELSE=SYSMIS) INTO utility.",
        "FORMATS utility (F10.4).",
        "EXECUTE.",
    ]


_LANGUAGES: dict[str, Callable[[_Lookup], list[str]]] = {".r": _r, ".do": _stata, ".sps": _spss}


def write_syntax(
    path: PathLike, instrument: Instrument, values: Floats, *, about: Sequence[str], digits: int | None
) -> None:
    language = _LANGUAGES.get(as_path(path).suffix.lower())
    if language is None:
        raise StorageError(
            f"Cannot write {path}: the name's ending gives the language. End it in .R for R, .do for Stata "
            f"or .sps for SPSS. {WRITERS}"
        )
    write_bytes(path, "\n".join([*language(_lookup(instrument, values, about, digits)), ""]).encode())

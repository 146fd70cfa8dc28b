"""A source's columns, tidied and ready to be checked by a reader."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.cells import find_column, listing, numbers, text
from hrqlbayes.data.covariates import compact, match_level, not_numbers
from hrqlbayes.data.decimals import with_decimal_points
from hrqlbayes.data.files import Grid
from hrqlbayes.data.problems import Problems
from hrqlbayes.display import count
from hrqlbayes.errors import DataError

type Missing = Iterable[Any] | Mapping[str, Any] | str | float
type Where = Mapping[str, Any]


class Table:
    """Columns of numbers or stripped text, with NaN for whatever is missing, and no empty rows.

    Parameters
    ----------
    grid
        The cells.
    needed
        The argument that asks for each needed column, by column. These columns take the spelling given here.
    ids, states
        Needed columns in which digits are no quantity. General missing codes do not apply to ``ids``.
    missing, decimal, where
        The readers' arguments.
    """

    def __init__(
        self,
        grid: Grid,
        needed: Mapping[str, str],
        *,
        ids: Sequence[str],
        states: Sequence[str] = (),
        missing: Missing = (),
        decimal: str | None = None,
        where: Where | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise DataError(f"decimal= must be '.' or ','; got {decimal!r}.")
        self.source = grid.source
        self.problems = Problems(grid.source)
        names = self._names(grid, needed)
        #: The order of levels, for columns that come with one; and the labels of codes.
        self.orders: dict[str, list[Any]] = {}
        self.labels: dict[str, dict[Any, str]] = {}
        columns = {}
        for name, (header, cells) in zip(names, grid.cells.items(), strict=True):
            columns[name] = _tidy(cells)
            if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
                self.orders[name] = compact(_tidy(pd.Series(cells.dtype.categories))).dropna().tolist()
            if header in grid.labels:
                self.labels[name] = grid.labels[str(header)]
        #: What was understood, for the study to print.
        self.notes: list[str] = []
        self.frame = frame = pd.DataFrame(columns)
        filled = self._selected(where, frame.notna().any(axis=1).to_numpy())
        # A column without header or content is a spreadsheet's margin.
        margin = [
            name
            for name, header in zip(names, grid.cells.columns, strict=True)
            if not str(header).strip() and frame[name].isna().all()
        ]
        self.frame = frame[filled].drop(columns=margin).reset_index(drop=True)
        self.rows = grid.rows[filled]
        written = {str(n): c for n, c in self.frame.items() if c.dtype == "str" and n not in (*ids, *states)}
        for name, cells in with_decimal_points(written, decimal).items():
            self.frame[name] = cells
        self._codes = self._missing_codes(missing, ids)
        for name, codes in self._codes.items():
            self.frame[name] = self.frame[name].mask(self._declared(name, codes))
        if self.frame.empty:
            raise DataError(f"{self.source} has no rows of data.")

    def _names(self, grid: Grid, needed: Mapping[str, str]) -> list[str]:
        headers = [" ".join(str(header).split()) for header in grid.cells.columns]
        names = [header or f"column {i + 1}" for i, header in enumerate(headers)]
        taken: dict[str, str] = {}
        for name, argument in needed.items():
            with self.problems.collect():
                found = find_column([h for h in headers if h], name, f"set by {argument}=")
                if taken.setdefault(found, argument) != argument:
                    raise DataError(f"{argument}= and {taken[found]}= both name the column {found!r}.")
                names[headers.index(found)] = name
        if self.problems.found and grid.advice:
            self.problems.found[-1] += " " + grid.advice
        self.problems.check()
        repeated = Counter(names)
        return [f"{name} (column {i + 1})" if repeated[name] > 1 else name for i, name in enumerate(names)]

    def _selected(self, where: Where | None, filled: Bools) -> Bools:
        """The rows that ``where`` keeps."""
        if where is None:
            return filled
        if not isinstance(where, Mapping):
            raise DataError(f"where= maps columns to values, as in {{'PARAMCD': 'INDEX'}}; got {where!r}.")
        kept = filled
        for given, values in where.items():
            name = self.find(given, "named in where=")
            cells, found = self.frame[name], np.zeros(len(filled), dtype=bool)
            for value in as_list(values) or [None]:
                blank = text(pd.Series([value], dtype=object)).isna().all()
                match = cells.isna().to_numpy() if blank else self._declared(name, [value])
                if not blank and not match.any():
                    raise DataError(
                        f"{self.source}: no row has {value!r} in {name!r} (where=), "
                        f"which has {listing(compact(cells.dropna()).unique(), 12)}."
                    )
                found |= match
            kept = kept & found
        if not kept.any():
            raise DataError(f"{self.source}: no row meets all of where={dict(where)!r}.")
        self.notes.append(f"where={dict(where)!r} kept {kept.sum():,} of {count(int(filled.sum()), 'row')}.")
        return kept

    def _missing_codes(self, missing: Missing, ids: Sequence[str]) -> dict[str, list[Any]]:
        if isinstance(missing, Mapping):
            return {self.find(name, "named in missing="): as_list(codes) for name, codes in missing.items()}
        codes = as_list(missing)
        return {name: codes for name in self.frame.columns if name not in ids} if codes else {}

    def _declared(self, name: str, codes: list[Any]) -> Bools:
        codes = codes + [code for code, label in self.labels.get(name, {}).items() if label in codes]
        given, cells = pd.Series(codes, dtype=object), self.frame[name]
        found = np.isin(numbers(cells)[0], numbers(given)[0])
        return found | cells.isin(text(given).dropna()).to_numpy() if cells.dtype == "str" else found

    def find(self, name: str, purpose: str) -> str:
        """The column that a name refers to."""
        try:
            return str(find_column(self.frame.columns, name, purpose))
        except DataError as error:
            raise DataError(f"{self.source}: {error}") from None

    def report(self, column: str, where: Any, message: str) -> None:
        """Note a fault in these rows, if any. ``{}`` in the message stands for their cells."""
        where = np.asarray(where)
        if where.any():
            cells = compact(self.frame[column][where]).dropna().unique()
            self.problems.add(message.replace("{}", listing(cells), 1), column, self.rows[where])

    def labelled(self, name: str) -> pd.Series:
        """A column with labels for its codes, if all of them have one."""
        cells, labels = self.frame[name], self.labels.get(name, {})
        present = sorted(cells.dropna().unique()) if labels else []
        if not present or not all(code in labels for code in present):
            return cells
        ordered = text(pd.Series([labels[code] for code in present], dtype=object))
        if numbers(ordered)[1].any():
            self.orders[name] = ordered.dropna().unique().tolist()
        return text(cells.map(labels))

    def coded(self, name: str) -> pd.Series:
        """A column as its codes, unless the labels are themselves numbers, as after Stata's ``encode``."""
        labelled = self.labelled(name)
        return self.frame[name] if name in self.labels and numbers(labelled)[1].any() else labelled

    def identifiers(self, name: str) -> pd.Series:
        """A column of ids as text."""
        ids = text(self.coded(name))
        # A column of whole numbers with one blank is written 1.0, 2.0 by pandas.
        whole = ids.str.endswith(".0").sum() == ids.count()
        return ids.str.removesuffix(".0") if whole else ids

    def numbers(self, name: str) -> Floats:
        """A column that must hold finite numbers or blanks."""
        cells = self.coded(name)
        values, words = numbers(cells)
        if words.any():
            self.problems.add(not_numbers(text(cells[words])), name, self.rows[words])
        self.report(name, np.isinf(values), "{} is not finite. Correct it or leave it blank.")
        return np.where(np.isinf(values), np.nan, values)

    def others(self, used: Iterable[str]) -> dict[str, pd.Series]:
        """The remaining columns, each as whole numbers, numbers or text."""
        return {
            name: compact(self.labelled(name))
            for name in self.frame.columns.difference(list(used), sort=False)
        }

    def reference(self, reference: Mapping[str, Any] | None, frame: pd.DataFrame) -> dict[str, Any]:
        """The ``reference`` argument with its columns and levels as they stand in ``frame``."""
        if reference is not None and not isinstance(reference, Mapping):
            raise DataError(
                f"reference= maps columns to levels, as in {{'group': 'control'}}; got {reference!r}."
            )
        found = {}
        for given, level in (reference or {}).items():
            with self.problems.collect():
                name = find_column(frame.columns, given, "named in reference=")
                levels = frame[name].dropna().unique().tolist()
                label = self.labels.get(name, {}).get(level)
                found[name] = match_level(label if label in levels else level, levels, name)
        return found


def as_list(codes: Any) -> list[Any]:
    """One value or several as a list."""
    return [] if codes is None else list(codes) if pd.api.types.is_list_like(codes) else [codes]


def _tidy(cells: pd.Series) -> pd.Series:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object).infer_objects()
    kind = cells.dtype.kind
    if kind == "i" and not cells.hasnans:
        return cells.astype(np.int64)
    if kind == "f":
        single = getattr(cells.dtype, "itemsize", 8) < 8
        values = cells.to_numpy(dtype=np.float32 if single else float, na_value=np.nan)
        return pd.Series((values.astype(str) if single else values).astype(float))
    return text(cells)

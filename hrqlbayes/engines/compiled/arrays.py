"""A model and its data as plain arrays: what the sampler and the quadrature both work on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.families.base import Family

_CHUNK = 2_000_000


@dataclass(frozen=True, eq=False)
class IndexedMatrix:
    """Columns of a design matrix, held once per distinct row: row r is `matrix[index[r]]`."""

    matrix: Floats
    index: Ints

    @classmethod
    def of(cls, matrix: Floats) -> Self:
        matrix = np.ascontiguousarray(matrix, dtype=np.float64)
        if not matrix.shape[1]:
            return cls(matrix[:1], np.zeros(len(matrix), dtype=np.int64))
        as_bytes = matrix.view(np.dtype((np.void, matrix.strides[0]))).ravel()
        _, first, index = np.unique(as_bytes, return_index=True, return_inverse=True)
        return cls(matrix[first], index)

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def rows(self, rows: Bools | Ints | slice = slice(None)) -> Floats:
        return self.matrix[self.index[rows]]

    def subset(self, rows: Bools | Ints) -> "IndexedMatrix":
        used, index = np.unique(self.index[rows], return_inverse=True)
        return IndexedMatrix(self.matrix[used], index)

    def counts(self) -> Ints:
        return np.bincount(self.index, minlength=len(self.matrix))

    def mean(self) -> Floats:
        return self.counts() @ self.matrix / len(self.index)

    def gram(self) -> Floats:
        return (self.matrix.T * self.counts()) @ self.matrix


class PairedChoices(NamedTuple):
    """Paired choices. `pairs` holds the design of A minus that of B, over all coefficients."""

    pairs: IndexedMatrix
    chose_a: Bools

    def tallies(self) -> tuple[Floats, Floats]:
        """How often A and B were chosen in each distinct pair."""
        for_a = np.bincount(self.pairs.index, self.chose_a, len(self.pairs.matrix))
        return for_a.astype(np.float64), (self.pairs.counts() - for_a).astype(np.float64)


class Layout(NamedTuple):
    """Where each kind of parameter lies in the vector of shared parameters. A slice may be empty."""

    dispersion: slice
    """Coefficients of log σ or log φ."""
    cuts: slice
    log_theta: slice
    person: slice
    """The SD of the person effects; with a slope, then its SD and the correlation."""
    scales: slice
    """The SD of each group of coefficients."""
    coefficients: slice
    """The groups, then the fixed coefficients."""


@dataclass(frozen=True, eq=False)
class ModelArrays:
    """Scores `y` with predictor `offset` + [parts] @ coefficients + the person's effect.

    Rows are sorted by `person`, which counts from 0 without gaps. `effects` is 0 without person effects, 1
    with an intercept, and 2 with a slope on `time` too. The first coefficients fall into `groups` of these
    sizes, all within the first part; each group is normal about zero with an SD of its own.
    """

    family: Family
    y: Floats
    person: Ints
    parts: tuple[IndexedMatrix, ...]
    dispersion: IndexedMatrix
    effects: int = 0
    time: Floats | None = None
    offset: float = 0.0
    groups: tuple[int, ...] = ()
    choices: PairedChoices | None = None

    @property
    def n_people(self) -> int:
        return int(self.person[-1]) + 1

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def size(self) -> int:
        return int(self.layout.coefficients.stop)

    @cached_property
    def layout(self) -> Layout:
        sizes = [
            self.dispersion.width,
            len(self.family.cut_names),
            self.choices is not None,
            (0, 1, 3)[self.effects],
            len(self.groups),
            self.width,
        ]
        return Layout(*consecutive(sizes))

    def loadings(self) -> Floats:
        """What multiplies a person's effects in each row, shape (effects, rows)."""
        ones = np.ones_like(self.y)
        return np.array([ones, ones if self.time is None else self.time])[: self.effects]

    def design(self, rows: Bools | Ints | slice = slice(None)) -> Floats:
        """The dense design matrix of some rows."""
        return np.hstack([part.rows(rows) for part in self.parts])

    def predictor(self, coefficients: Floats) -> Floats:
        """The linear predictor of every row without person effects, for one vector of coefficients."""
        spans = consecutive([part.width for part in self.parts])
        terms = ((p.matrix @ coefficients[s])[p.index] for p, s in zip(self.parts, spans, strict=True))
        return sum(terms, np.asarray(self.offset))

    def project(self, values: Floats) -> Floats:
        """The transposed design matrix times one value a row."""
        return np.concatenate([np.bincount(p.index, values, len(p.matrix)) @ p.matrix for p in self.parts])

    def blocks(self, size: int) -> Iterator[slice]:
        """Runs of about `size` rows that never split a person."""
        starts = np.unique(np.searchsorted(self.person, self.person[:: max(size, 1)]))
        return map(slice, starts, [*starts[1:], len(self.y)])

    def design_blocks(self) -> Iterator[tuple[slice, Floats]]:
        return ((rows, self.design(rows)) for rows in self.blocks(_CHUNK // max(self.width, 1)))

    @cached_property
    def gram(self) -> Floats:
        """The cross-product of the design matrix, that of the choices included."""
        if len(self.parts) == 1:
            gram = self.parts[0].gram()
        else:
            gram = sum((block.T @ block for _, block in self.design_blocks()), np.zeros((self.width,) * 2))
        return gram if self.choices is None else gram + self.choices.pairs.gram()

    def subset(self, rows: Bools, choices: Bools | None = None) -> "ModelArrays":
        """The same model on some rows and choices. People are numbered anew, in the same order."""
        kept = self.choices
        if kept is not None and choices is not None:
            kept = PairedChoices(kept.pairs.subset(choices), kept.chose_a[choices])
        return replace(
            self,
            y=self.y[rows],
            person=np.unique(self.person[rows], return_inverse=True)[1],
            parts=tuple(part.subset(rows) for part in self.parts),
            dispersion=self.dispersion.subset(rows),
            time=None if self.time is None else self.time[rows],
            choices=kept,
        )


def consecutive(sizes: list[int] | tuple[int, ...], start: int = 0) -> list[slice]:
    """Slices of these sizes, one after the other."""
    ends = np.cumsum([start, *sizes]).tolist()
    return list(map(slice, ends, ends[1:]))

"""Which rows each fold of a cross-validation leaves out, and which of their means are scored."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Ints
from hrqlbayes.arguments import check_int
from hrqlbayes.data.cells import listing, matching_columns
from hrqlbayes.errors import ModelError
from hrqlbayes.models.inputs import Inputs, ValuationInputs

type Kind = Literal["state", "person", "column"]


@dataclass(frozen=True, eq=False)
class FoldPlan:
    """A unit is what is left out whole: a state, a person or a group. A cell is a row of the result."""

    kind: Kind
    fold: Ints
    """For each fitted row, the number of the fold that leaves it out, or -1."""
    cell: Ints
    """For each fitted row, its place in `index`, or -1 if it is not scored."""
    index: pd.Index
    numbers: list[int]
    """The folds to run."""
    dealt: bool
    """Whether a fold holds several units. Otherwise its number is that of its unit."""

    def kept_choices(self, inputs: Inputs, kept: Bools) -> Bools | None:
        """The choices that stay: none by a person who is left out, and none that offers such a state."""
        if not isinstance(inputs, ValuationInputs) or inputs.choices is None:
            return None
        stays = np.ones(len(inputs.choices), dtype=bool)
        if self.kind != "state":
            gone = inputs.people[np.setdiff1d(inputs.person[~kept], inputs.person[kept])]
            stays &= ~inputs.choices[inputs.study.person].isin(gone).to_numpy()
        if self.kind != "person":
            states = inputs.instrument.index(inputs.state_levels)
            gone = states[np.setdiff1d(inputs.state[~kept], inputs.state[kept])]
            sides, pair = inputs.pair_levels
            stays &= ~np.isin([inputs.instrument.index(side) for side in sides], gone).any(axis=0)[pair]
        return stays


def _units(inputs: Inputs, leave_out: str) -> tuple[Kind, Ints, pd.Index]:
    """The kind of unit, the unit of each fitted row or -1, and the units' labels."""
    study = inputs.study
    if not isinstance(leave_out, str):
        raise ModelError(f"leave_out={leave_out!r} must name a column. To pick some folds, use only=.")
    if leave_out == "state" and isinstance(inputs, ValuationInputs):
        return "state", inputs.state, inputs.state_labels
    synonym = leave_out in ("respondent", "subject") and not matching_columns(study.frame.columns, leave_out)
    if synonym or leave_out in (study.person_kind, study.person):
        return "person", inputs.person, pd.Index(inputs.people)
    unit, labels = pd.factorize(study.column(leave_out).iloc[inputs.positions], sort=True)
    if len(labels) < 2:
        raise ModelError(
            f"leave_out={leave_out!r} has one value, so nothing would remain. Choose another column."
        )
    values = np.asarray(labels)
    whole = values.dtype.kind == "f" and bool(np.all(values % 1 == 0))
    return "column", unit, pd.Index(values.astype(np.int64) if whole else values)


def _picked(inputs: Inputs, kind: Kind, labels: pd.Index, only: Any, leave_out: str) -> Ints:
    if only is None:
        return np.arange(len(labels))
    asked = list(only) if pd.api.types.is_list_like(only) else [only]
    if not asked:
        raise ModelError("only= is empty. Name some folds, or leave it out for all of them.")
    if kind == "state" and isinstance(inputs, ValuationInputs):
        known = pd.Index(inputs.instrument.index(inputs.state_levels))
        found = known.get_indexer(inputs.instrument.index(inputs.instrument.parse(asked)))
    else:
        found = labels.get_indexer(pd.Index(asked, dtype=object))
        found = np.where(found < 0, labels.astype(str).get_indexer(pd.Index(map(str, asked))), found)
    if (found < 0).any():
        raise ModelError(
            f"only= names {asked[int(found.argmin())]!r}, but no fitted row has that {leave_out}. "
            f"Choose from {listing(labels.tolist())}."
        )
    return np.asarray(pd.unique(found))


def plan_folds(inputs: Inputs, leave_out: str, *, only: Any = None, folds: int | None = None) -> FoldPlan:
    """The plan for `cross_validate`'s arguments, which it checks."""
    kind, unit, labels = _units(inputs, leave_out)
    picked, fold_of = _picked(inputs, kind, labels, only, leave_out), np.arange(len(labels))
    dealt = folds is not None and check_int("folds", folds, 2) < len(labels)
    if folds is not None and dealt:
        # Models are to be compared on the same folds. NumPy freezes this stream.
        fold_of = np.random.RandomState(0).permutation(len(labels)) % folds
    place = np.full(len(labels) + 1, -1)  # The last is that of rows without a unit.
    place[picked] = np.arange(len(picked))
    cell, index = place[unit], labels[picked].rename(leave_out)
    if kind == "column" and isinstance(inputs, ValuationInputs):
        scored, states = cell >= 0, len(inputs.state_labels)
        pairs, cell[scored] = np.unique(cell[scored] * states + inputs.state[scored], return_inverse=True)
        both = [index[pairs // states], inputs.state_labels[pairs % states]]
        index = pd.MultiIndex.from_arrays(both, names=[leave_out, "state"])
    numbers = pd.unique(fold_of[picked]).tolist()
    return FoldPlan(
        kind=kind, fold=np.append(fold_of, -1)[unit], cell=cell, index=index, numbers=numbers, dealt=dealt
    )

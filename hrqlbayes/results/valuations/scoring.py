"""Patients' states, as they are given to a value set."""

from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Bools, Ints
from hrqlbayes.data.cells import find_column, text
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.errors import warn
from hrqlbayes.results.valuations.state_prediction import state_cells

# Even in a general population, few samples of this size have no severe problem in five-level answers.
_ENOUGH_ANSWERS = 50


def is_single(states: Any) -> bool:
    return isinstance(states, str) or not np.iterable(states)


def read_states(states: Any, instrument: Instrument) -> tuple[Ints, Bools]:
    """The levels of each state, and which are missing. A missing level is given as 1."""
    cells = state_cells(states)
    if not isinstance(cells, pd.Series | pd.DataFrame):
        cells = pd.Series([cells] if is_single(cells) else list(cells), dtype=object)
        if len(cells) and np.ndim(cells[0]) == 1 and len(cells[0]) == len(instrument.levels):
            cells = pd.DataFrame(cells.tolist(), columns=list(instrument.dimensions))
    if isinstance(cells, pd.DataFrame):
        purpose = f"a dimension of {instrument.name}"
        found = [cells[find_column(cells.columns, code, purpose)] for code in instrument.dimensions]
        written = pd.concat([text(own).reset_index(drop=True) for own in found], axis=1)
        missing, levels = written.isna().any(axis=1), instrument.parse(written.fillna("1"))
    else:
        written = text(cells)
        missing, levels = written.isna(), instrument.parse(written.fillna(instrument.full_health))
    _warn_of_three_levels(levels[~missing.to_numpy()], instrument)
    return levels, missing.to_numpy()


def _warn_of_three_levels(levels: Ints, instrument: Instrument) -> None:
    five_level = instrument.levels == (5,) * 5
    if five_level and len(levels) >= _ENOUGH_ANSWERS and levels.max() in (2, 3):
        warn(
            f"None of these {len(levels):,} states has a level above 3, so they may be answers to the "
            f"three-level EQ-5D. This value set is for {instrument.name}, where level 3 is moderate and not "
            "extreme, and would score them too high. Score three-level answers with an EQ-5D-3L set."
        )

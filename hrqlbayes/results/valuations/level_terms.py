"""A tariff that is no sum of level terms, summed up by level."""

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats
from hrqlbayes.data.instruments import Instrument


def single_problems(instrument: Instrument) -> pd.Series:
    """By level term, the position of the state that has that problem alone."""
    strides = np.cumprod([1, *instrument.levels[:0:-1]])[::-1]
    dimensions = zip(instrument.dimensions, instrument.levels, strides, strict=True)
    return pd.Series(
        {f"{code}{k + 1}": k * stride for code, size, stride in dimensions for k in range(1, size)}
    )


def level_terms(instrument: Instrument, values: Floats) -> pd.DataFrame:
    """The table of `ValueSet.level_terms`, from the value of every state."""
    lattice, rows = values.reshape(instrument.levels), {}
    additive = np.full(instrument.levels, lattice.mean())
    for axis, code in enumerate(instrument.dimensions):
        lines = np.moveaxis(lattice, axis, 0).reshape(instrument.levels[axis], -1)
        np.moveaxis(additive, axis, -1)[...] += lines.mean(axis=1) - lattice.mean()
        for level, losses in enumerate(lines[0] - lines[1:], 2):
            rows[f"{code}{level}"] = [losses[0], losses.mean(), *np.quantile(losses, [0.05, 0.95])]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["alone", "average", "low", "high"])
    errors = np.abs(additive - lattice).ravel()[1:]
    note = (
        "The loss from level 1 to each level: with no other problem (alone), and over all states (average; "
        f"nine in ten lie between low and high). Taking a state's average losses from {additive.flat[0]:.3f} "
        f"gives its value to within {errors.mean():.3f} on average and {errors.max():.3f} at worst."
    )
    return with_notes(table.rename_axis("term"), [note])

"""The example data that ship with the package. examples/README.md says where each came from."""

from pathlib import Path
from typing import Any

import pandas as pd

from hrqlbayes.data.cells import listing
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.errors import DataError

_FOLDER = Path(__file__).with_name("examples")
_PUBLISHED = ("lebanon_coefficients", "lebanon_fit", "lebanon_states", "lebanon_left_out")
_VALUATIONS: dict[str, dict[str, Any]] = {
    "sf6d": {"instrument": "SF-6D"},
    "eq5d": {"instrument": "EQ-5D-5L", "bounds": (-1, 1), "choices": _FOLDER / "eq5d_choices_simulated.csv"},
}
_SCORES: dict[str, dict[str, Any]] = {
    "cohort": {"time": "year", "score": "sf6d", "bounds": (0, 1), "time_unit": "years", "utility": True},
    "stroke": {
        "time": "day",
        "score": "mobility",
        "bounds": (0, 100),
        "time_unit": "days",
        "reference": {"phase": "D"},
    },
    "trial": {
        "time": "month",
        "score": "utility",
        "bounds": (-0.594, 1),
        "time_unit": "months",
        "utility": True,
        "arm": "arm",
        "death": "death_month",
        "reference": {"arm": "control"},
    },
}
EXAMPLES = (*_VALUATIONS, *_SCORES, "eq5d_choices", *_PUBLISHED)


def example_path(name: str = "sf6d") -> Path:
    """The CSV file of an example, named as for `load_example`."""
    if name not in EXAMPLES:
        raise DataError(f"There is no example {name!r}. Choose from {listing(EXAMPLES, len(EXAMPLES))}.")
    return _FOLDER / (f"{name}.csv" if name in _PUBLISHED else f"{name}_simulated.csv")


def load_example(name: str = "sf6d") -> Any:
    """An example study or table. All the studies are **simulated**: no real person's answers are in them.

    Parameters
    ----------
    name
        A valuation study:

        - "sf6d": 124 people, in the design and with the state means of the Lebanese SF-6D study;
        - "eq5d": EQ-5D-5L time trade-off, censored at −1, with paired choices, interviewers and weights.

        Scores over time:

        - "cohort": ``sf6d`` by ``year`` (0, 7) and ``diabetes``, in 1,225 people;
        - "stroke": ``mobility`` from 0 to 100 by ``day`` (0, 10, 190) and ``phase``, in 212 people;
        - "trial": ``utility`` by ``month`` (0, 3, 6, 12) and ``arm``, with drop-out and deaths.

        Or a table: "lebanon_coefficients", "lebanon_fit", "lebanon_states" and "lebanon_left_out" as
        published by Kharroubi (2020), or the simulated "eq5d_choices".

    Returns
    -------
    `Valuations`, `Scores` or a DataFrame.
    """
    path = example_path(name)
    if name in _VALUATIONS:
        return read_valuations(path, **_VALUATIONS[name])
    if name in _SCORES:
        return read_scores(path, **_SCORES[name])
    return pd.read_csv(path, dtype=dict.fromkeys(("state", "state_a", "state_b"), "str"))

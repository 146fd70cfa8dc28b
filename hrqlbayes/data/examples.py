"""The example data that ship with the package. examples/README.md says where each came from."""

from pathlib import Path
from typing import Any, Literal, overload

import pandas as pd

from hrqlbayes.data.cells import listing
from hrqlbayes.data.choice_reader import read_choices
from hrqlbayes.data.choices import Choices
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.valuations import Valuations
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
_CHOICES = {"dce": "EQ-5D-Y-3L", "dce_duration": "SF-6Dv2"}
EXAMPLES = (*_VALUATIONS, *_SCORES, *_CHOICES, "eq5d_choices", *_PUBLISHED)


def example_path(name: str = "sf6d") -> Path:
    """The CSV file of an example.

    Parameters
    ----------
    name : str
        As for `load_example`.

    Returns
    -------
    pathlib.Path
        Within the installed package.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> hb.example_path("trial").name
    'trial_simulated.csv'
    """
    if name not in EXAMPLES:
        raise DataError(f"There is no example {name!r}. Choose from {listing(EXAMPLES, len(EXAMPLES))}.")
    return _FOLDER / (f"{name}.csv" if name in _PUBLISHED else f"{name}_simulated.csv")


@overload
def load_example(name: Literal["sf6d", "eq5d"] = "sf6d") -> Valuations: ...
@overload
def load_example(name: Literal["cohort", "stroke", "trial"]) -> Scores: ...
@overload
def load_example(name: Literal["dce", "dce_duration"]) -> Choices: ...
@overload
def load_example(
    name: Literal[
        "eq5d_choices", "lebanon_coefficients", "lebanon_fit", "lebanon_states", "lebanon_left_out"
    ],
) -> pd.DataFrame: ...
@overload
def load_example(name: str) -> Valuations | Scores | Choices | pd.DataFrame: ...
def load_example(name: str = "sf6d") -> Valuations | Scores | Choices | pd.DataFrame:
    """An example study or table. All the studies are **simulated**: no real person's answers are in them.

    Parameters
    ----------
    name : str
        A valuation study:

        - "sf6d": 124 people, in the design and with the state means of the Lebanese SF-6D study;
        - "eq5d": EQ-5D-5L time trade-off, censored at −1, with paired choices, interviewers and weights.

        Choices:

        - "dce": 400 people, each with 15 pairs of EQ-5D-Y-3L states;
        - "dce_duration": 500 people, each with 12 pairs of SF-6Dv2 states that last up to 10 years.

        Scores over time:

        - "cohort": ``sf6d`` by ``year`` (0, 7) and ``diabetes``, in 1,225 people;
        - "stroke": ``mobility`` from 0 to 100 by ``day`` (0, 10, 190) and ``phase``, in 212 people;
        - "trial": ``utility`` by ``month`` (0, 3, 6, 12) and ``arm``, with drop-out and deaths.

        Or a table: "lebanon_coefficients", "lebanon_fit", "lebanon_states" and "lebanon_left_out" as
        published by Kharroubi (2020), or the simulated "eq5d_choices".

    Returns
    -------
    Valuations, Scores, Choices or pandas.DataFrame
        The study, already read and checked, or the table.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> hb.load_example("sf6d").n_people
    124
    """
    path = example_path(name)
    if name in _VALUATIONS:
        return read_valuations(path, **_VALUATIONS[name])
    if name in _SCORES:
        return read_scores(path, **_SCORES[name])
    if name in _CHOICES:
        return read_choices(path, instrument=_CHOICES[name])
    return pd.read_csv(path, dtype=dict.fromkeys(("state", "state_a", "state_b"), "str"))

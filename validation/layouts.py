"""Who is asked what in the small studies of the calibration. Only the answers change between data sets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import hrqlbayes as hb
from hrqlbayes._types import Floats, Ints

DIMENSIONS = ("MO", "SC", "UA", "PD", "AD")


@dataclass(frozen=True, eq=False)
class Layout:
    """`columns` holds the column of every term that a case may use, made without the package's formulas."""

    rows: pd.DataFrame
    columns: dict[str, Floats]
    person: Ints
    cluster: Ints | None = None
    #: The levels of the valued states, in sorted order, and each row's place among them.
    levels: Ints | None = None
    state: Ints | None = None
    #: For each paired choice, the places of A and B among the valued states.
    pairs: Ints = field(default_factory=lambda: np.empty((0, 2), dtype=np.int64))

    def arbitrary_answers(self, bounds: tuple[float, float]) -> tuple[Floats, Any]:
        """Scores and choices that any reader takes."""
        shares = np.random.default_rng(0).uniform(0.3, 0.5, len(self.person))
        return bounds[0] + (bounds[1] - bounds[0]) * shares, np.arange(len(self.pairs)) % 2 == 0

    def choices(self, chose_a: Any) -> pd.DataFrame:
        assert self.levels is not None
        a, b = labels(self.levels)[self.pairs.T]
        return pd.DataFrame(
            {"respondent": "P00", "state_a": a, "state_b": b, "choice": np.where(chose_a, "A", "B")}
        )

    def read(self, y: Floats, chose_a: Any, bounds: tuple[float, float]) -> Any:
        if self.levels is None:
            cluster = None if self.cluster is None else "cluster"
            rows = self.rows.assign(score=y)
            return hb.read_scores(rows, bounds=bounds, arm="arm", reference={"arm": "a"}, cluster=cluster)
        return hb.read_valuations(
            self.rows.assign(value=y),
            instrument="EQ-5D-3L",
            bounds=bounds,
            choices=self.choices(chose_a) if len(self.pairs) else None,
        )


def labels(levels: Ints) -> Any:
    return np.array(["".join(map(str, state)) for state in levels])


def state_columns(levels: Ints) -> dict[str, Floats]:
    columns = {f"{name}{k}": 1.0 * (levels[:, d] == k) for d, name in enumerate(DIMENSIONS) for k in (2, 3)}
    return columns | {
        "Intercept": np.ones(len(levels)),
        "N3": 1.0 * (levels == 3).any(axis=1),
        "severity": (levels - 1).sum(axis=1) / 10,
    }


def _ids(prefix: str, numbers: Ints) -> list[str]:
    return [f"{prefix}{number:02d}" for number in numbers]


def valuations(
    choices: int = 0, interviewers: int = 0, people: int = 20, states: int = 24, each: int = 6
) -> Layout:
    rng = np.random.default_rng(0)
    # 11111 and 33333 are left out, so that the worst state is there to be predicted.
    chosen = np.sort(rng.choice(np.arange(1, 242), states, replace=False))
    levels = np.column_stack(np.unravel_index(chosen, (3,) * 5)) + 1
    state = np.concatenate([rng.permutation(states) for _ in range(people * each // states)])
    person = np.repeat(np.arange(people), each)
    male = person % 3 == 0
    rows = {"respondent": _ids("P", person), "state": labels(levels)[state], "sex": np.where(male, "m", "f")}
    if interviewers:
        rows["interviewer"] = person % interviewers
    a = rng.integers(states, size=choices)
    pairs = np.column_stack([a, (a + rng.integers(1, states, size=choices)) % states])
    columns = state_columns(levels[state]) | {"sex[T.m]": 1.0 * male}
    return Layout(pd.DataFrame(rows), columns, person, levels=levels, state=state, pairs=pairs)


def trial(clusters: int = 0, people: int = 32, visits: int = 4) -> Layout:
    """A seventh of the visits are missed."""
    person, time = np.divmod(np.flatnonzero(np.arange(people * visits) % 7 != 6), visits)
    treated = person % 2
    rows = pd.DataFrame({"subject": _ids("P", person), "time": time, "arm": np.where(treated, "b", "a")})
    columns = {"Intercept": np.ones(len(time)), "time": 1.0 * time, "arm[T.b]": 1.0 * treated}
    columns["time:arm[T.b]"] = 1.0 * time * treated
    if not clusters:
        return Layout(rows, columns, person)
    return Layout(rows.assign(cluster=_ids("C", person % clusters)), columns, person, person % clusters)

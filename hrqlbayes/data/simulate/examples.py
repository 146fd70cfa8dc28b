"""The recipes of the example files. ``python -m hrqlbayes.data.simulate.examples DIR`` writes them."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from hrqlbayes.data.simulate import simulate_choices, simulate_scores, simulate_valuations
from hrqlbayes.data.simulate.common import Outcome, identifiers, words


def _long(people: dict[str, object], by_visit: dict[str, np.ndarray], seen: np.ndarray) -> pd.DataFrame:
    """A row for each visit that took place."""
    rows = pd.DataFrame(people).iloc[np.nonzero(seen)[0]].reset_index(drop=True)
    return rows.assign(**{name: np.broadcast_to(cells, seen.shape)[seen] for name, cells in by_visit.items()})


def _first(rng: np.random.Generator, n: int, weakness: np.ndarray) -> np.ndarray:
    """Marks n people, more often those with a high ``weakness``."""
    return np.argsort(np.argsort(-weakness - rng.logistic(size=len(weakness)))) < n


def cohort() -> pd.DataFrame:
    rng, n, wave = np.random.default_rng(1), 1225, np.arange(2)
    age, male = rng.integers(60, 75, n), rng.random(n) < 0.51
    diabetes = rng.random((n, 1)) < [0.089, 0.162]
    own = 1.0 - 0.02 * (age - 66) + 0.25 * male + rng.normal(0, 0.6, n)
    eta = own[:, None] - 0.15 * wave - diabetes * (0.25 + 0.15 * wave)
    sf6d = Outcome("beta", (0.345, 1), 9, (None, 4.2)).draw(rng, eta).round(3)
    seen = np.column_stack([np.ones(n, dtype=bool), ~_first(rng, n - 812, -3 * sf6d[:, 0])])
    people = {"subject": identifiers("S", n), "age": age, "sex": words(["female", "male"], male)}
    rows = _long(people, {"year": 7 * wave, "diabetes": np.where(diabetes, "yes", "no"), "sf6d": sf6d}, seen)
    rows.loc[rng.choice(len(rows), 91, replace=False), "sf6d"] = np.nan
    return rows


def stroke() -> pd.DataFrame:
    rng, n = np.random.default_rng(2), 212
    age, male = np.clip(rng.normal(57, 13, n), 22, 83).astype(int), rng.random(n) < 0.54
    phase_c = rng.random(n) < 0.325
    course = np.where(phase_c[:, None], [0.0, 0.5, 0.8], [1.6, 1.85, 1.8])
    eta = course + (-0.015 * (age - 57) + 0.2 * male + rng.normal(0, 0.9, n))[:, None]
    # Nine items of five levels give a score in steps of 100 / 36.
    mobility = ((Outcome("beta", (0, 36), 14, (None, 4.5)).draw(rng, eta)).round() * 100 / 36).round(1)
    seen = rng.permutation(n)[:, None] < [n, 183, 171]
    people = {"subject": identifiers("S", n), "age": age, "sex": words(["female", "male"], male)}
    people["phase"] = words(["D", "C"], phase_c)
    return _long(people, {"day": np.array([0, 10, 190]), "mobility": mobility}, seen)


def trial() -> pd.DataFrame:
    study = simulate_scores(
        people=300,
        bounds=(-0.594, 1),
        utility=True,
        intercept=1.6,
        age_effect=-0.008,
        time_effect=(0.1, 0.1, 0),
        arm_effect=(0.25, 0.35, 0.3),
        cutpoints=(None, 3.5),
        dropout=0.07,
        dropout_on_score=-0.5,
        deaths=(0.1, 0.07),
        seed=3,
    )
    rows = study.frame.rename(columns={"time": "month", "score": "utility", "death": "death_month"})
    rows = rows.assign(utility=rows["utility"].round(3), death_month=np.ceil(rows["death_month"] * 10) / 10)
    return rows[["subject", "arm", "age", "sex", "month", "utility", "death_month"]]


def eq5d() -> tuple[pd.DataFrame, pd.DataFrame]:
    falls = {
        "MO": (0.04, 0.07, 0.22, 0.33),
        "SC": (0.04, 0.07, 0.20, 0.28),
        "UA": (0.04, 0.06, 0.19, 0.25),
        "PD": (0.06, 0.10, 0.36, 0.50),
        "AD": (0.06, 0.13, 0.35, 0.47),
    }
    levels = {f"{code}{i}": -fall for code, row in falls.items() for i, fall in enumerate(row, 2)}
    study = simulate_valuations(
        "EQ-5D-5L",
        people=300,
        states_per_person=10,
        states=86,
        family="linear",
        bounds=(-1, 1),
        censored_below=-1,
        coefficients={"Intercept": 0.92, "age": 0.001, **levels},
        sigma=0.3,
        sd_respondent=0.25,
        sd_state=0.04,
        choices_per_person=7,
        seed=4,
    )
    rows, rng = study.frame, np.random.default_rng(4)
    person = pd.factorize(rows["respondent"])[0]
    weight = np.where(rows["age"] < 40, 1.3, 0.85) * np.where(rows["sex"] == "male", 1.05, 0.95)
    rows = rows.assign(
        value=(rows["value"] * 20).round() / 20 + 0.0,
        interviewer=identifiers("I", 8).take(rng.integers(8, size=300)[person]),
        weight=(weight / weight.mean()).round(3),
    )
    return rows, study.choices


def dce() -> pd.DataFrame:
    falls = {
        "MO": (0.06, 0.2),
        "SC": (0.05, 0.16),
        "UA": (0.09, 0.24),
        "PD": (0.15, 0.45),
        "AD": (0.11, 0.35),
    }
    levels = {f"{code}{i}": -fall for code, row in falls.items() for i, fall in enumerate(row, 2)}
    return simulate_choices(people=400, tasks=120, coefficients=levels, correlation=0.25, seed=5).frame


def dce_duration() -> pd.DataFrame:
    study = simulate_choices(
        "SF-6Dv2",
        people=500,
        tasks_per_person=12,
        tasks=240,
        durations=(1, 4, 7, 10),
        scale=1.5,
        variation=0.4,
        sd_log_scale=0.3,
        discount_rate=0.1,
        seed=6,
    )
    return study.frame


def tables() -> dict[str, pd.DataFrame]:
    """The examples by file name."""
    values, choices = eq5d()
    made = {"cohort": cohort(), "stroke": stroke(), "trial": trial(), "eq5d": values, "eq5d_choices": choices}
    made |= {"dce": dce(), "dce_duration": dce_duration()}
    return {f"{name}_simulated.csv": table for name, table in made.items()}


if __name__ == "__main__":
    for name, table in tables().items():
        table.to_csv(Path(sys.argv[1]) / name, index=False, lineterminator="\n")

"""A simulated valuation study and trial, as tables that a test can recode before it reads them."""

import functools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

import hrqlbayes as hb


@dataclass(frozen=True, eq=False)
class Tables:
    """A study before it is read. The last three fields undo a recoding, so that questions stay the same."""

    rows: pd.DataFrame
    choices: pd.DataFrame | None = None
    reference: dict | None = None
    scale: float = 1.0
    ages: tuple[float, float] = (40.0, 70.0)
    ids: dict | None = None

    @property
    def person(self):
        return "subject" if self.choices is None else "respondent"

    def read(self, **options):
        reference = self.reference or {}
        if self.choices is not None:
            options = {"instrument": "EQ-5D-3L", "choices": self.choices, **options}
            return hb.read_valuations(
                self.rows, bounds=(-self.scale, self.scale), reference=reference, **options
            )
        options = {"arm": "arm", "time_unit": "months", "utility": self.scale == 1, **options}
        reference = {"arm": "control", **reference}
        return hb.read_scores(self.rows, bounds=(0, self.scale), reference=reference, **options)


def _with_region(frame, person):
    """A nominal factor of three levels and unequal sizes."""
    return frame.assign(
        region=np.array(["north", "south", "north", "west"])[pd.factorize(frame[person])[0] % 4]
    )


@functools.cache
def valuations(seed=1):
    """Time trade-off values, with some on each bound, and paired choices."""
    study = hb.simulate_valuations(
        "EQ-5D-3L",
        people=60,
        states_per_person=6,
        family="linear",
        bounds=(-1, 1),
        sigma=0.35,
        sd_state=0.05,
        censored_below=-1,
        choices_per_person=4,
        seed=seed,
    )
    return Tables(_with_region(study.frame, "respondent"), study.choices)


@functools.cache
def trial():
    """Utilities with some on each bound, drop-out, deaths and clusters."""
    study = hb.simulate_scores(
        people=72,
        times=(0, 3, 6, 12),
        utility=True,
        cutpoints=(-2.5, 3),
        sd_slope=0.08,
        clusters=12,
        dropout=0.15,
        deaths=0.08,
        seed=2,
    )
    return Tables(_with_region(study.frame, "subject"))


def _each_table(tables, change):
    choices = None if tables.choices is None else change(tables.choices)
    return replace(tables, rows=change(tables.rows), choices=choices)


def shuffled(tables):
    return _each_table(tables, lambda table: table.sample(frac=1, random_state=3).iloc[:, ::-1])


def renamed(tables):
    old = tables.rows[tables.person].unique()
    ids = dict(zip(old, (f"p{n}" for n in np.random.default_rng(4).permutation(len(old))), strict=True))
    tables = _each_table(tables, lambda table: table.assign(**{tables.person: table[tables.person].map(ids)}))
    return replace(tables, ids=ids)


def other_reference(tables):
    return replace(tables, reference={"sex": "male", "region": "west"})


def other_unit(tables):
    """Age in days."""
    rows = tables.rows.assign(age=tables.rows["age"] * 365.25)
    return replace(tables, rows=rows, ages=tuple(age * 365.25 for age in tables.ages))


def other_origin(tables):
    """Age as it will be in 2,000 years, which is as far from zero as a year of birth."""
    rows = tables.rows.assign(age=tables.rows["age"] + 2000)
    return replace(tables, rows=rows, ages=tuple(age + 2000 for age in tables.ages))


def percent(tables):
    outcome = "score" if tables.choices is None else "value"
    return replace(tables, rows=tables.rows.assign(**{outcome: tables.rows[outcome] * 100}), scale=100.0)


RECODINGS = [shuffled, renamed, other_reference, other_unit, other_origin, percent]


def fit(tables, method, family="beta", *, cluster=None, death=None, seed=1, **options):
    """`method` is "sample", "maximize" or "gee". A censoring limit is given on the unit scale."""
    study = tables.read(**{name: c for name, c in {"cluster": cluster, "death": death}.items() if c})
    if method == "gee":
        return hb.beta_gee(study, **options)
    if options.get("censored_below") is not None:
        options["censored_below"] *= tables.scale
    model = {"beta": hb.beta_regression, "linear": hb.linear_regression}[family](study, **options)
    return model.sample(seed=seed) if method == "sample" else model.maximize()

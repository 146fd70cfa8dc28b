"""Writes the files of the current format that every later release must open, from simulated examples.

Run it once for each new format: `python tests/stored/make.py`. It leaves an existing format alone.
"""

import json
import warnings
from pathlib import Path

import pandas as pd
import pymc as pm

import hrqlbayes as hb
from hrqlbayes.data.examples import example_path
from hrqlbayes.results.netcdf import FORMAT

STATES = ["111111", "122233", "222222", "645655"]
PEOPLE = {"month": [0, 6, 12], "arm": ["control", "treatment", "treatment"], "age": [50, 60, 70]}


def student(rows):
    beta = pm.Normal("beta", 0, 1, dims="term")
    effect = pm.Normal("effect", 0, pm.HalfNormal("sd", 0.5), dims="person")
    mean = pm.Deterministic("mean", rows.X @ beta + effect[rows.person], dims="row")
    pm.StudentT("y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma", 0.5), observed=rows.y, dims="row")


def load(path):
    return hb.load(path, model=student if path.stem == "custom" else None)


def answers(stored):
    """The tables that must not change, as lists of rows."""
    if isinstance(stored, hb.ValueSet):
        tables = {"prediction": stored.table.loc[STATES]}
    elif isinstance(stored, hb.ChoiceFit):
        tables = {"summary": stored.summary()}
    else:
        new = STATES if isinstance(stored.data, hb.Valuations) else pd.DataFrame(PEOPLE)
        tables = {"prediction": stored.predict(new, robust=False), "summary": stored.summary()}
    return {name: table[["estimate", "sd"]].fillna(0).to_numpy().tolist() for name, table in tables.items()}


def examples():
    values = pd.read_csv(example_path("sf6d"), usecols=["respondent", "state", "value", "age", "sex"])
    study = hb.read_valuations(values.query("respondent <= 35"), instrument="SF-6D").exclude(ids=[2])
    scores = pd.read_csv(example_path("trial")).query("subject <= 'S080'")
    roles = {"time": "month", "score": "utility", "arm": "arm", "death": "death_month"}
    trial = hb.read_scores(scores, bounds=(-0.594, 1), reference={"arm": "control"}, **roles)
    with warnings.catch_warnings(action="ignore", category=hb.ConvergenceWarning):
        model = hb.beta_regression(study, covariates="age + sex", state_effect="independent")
        mcmc = model.sample(draws=25, chains=2, seed=1)
        model = hb.linear_regression(study, state_effect="smooth", monotone=True, dispersion="severity")
        smooth = model.sample(draws=10, chains=2, seed=1)
        custom = hb.custom_model(study, student).sample(draws=10, chains=2, seed=1)
    choices = pd.read_csv(example_path("dce"))
    choices = hb.read_choices(choices.head(1500), instrument="EQ-5D-Y-3L")
    return {
        "custom": custom,
        "scale": hb.linear_regression(study, random_effects="scale").maximize(),
        "mmrm": hb.linear_regression(trial, covariates="age + C(month) * arm", covariance="ar1").maximize(
            reml=True
        ),
        "choice": hb.choice_model(choices, random_effects=False).maximize(),
        "smooth": smooth,
        "mcmc": mcmc,
        "value_set": mcmc.value_set(),
        "ml": hb.beta_regression(trial, covariates="age + C(month) * arm").maximize(),
        "gee": hb.beta_gee(trial, covariates="age + C(month) * arm", correlation="ar1"),
    }


if __name__ == "__main__":
    folder, made = Path(__file__).with_name(f"format-{FORMAT}"), examples()
    expected = {name: answers(stored) for name, stored in made.items()}
    folder.mkdir()
    for name, stored in made.items():
        stored.save(folder / f"{name}.nc")
        (folder / f"{name}.json").write_text(json.dumps(expected[name]) + "\n")

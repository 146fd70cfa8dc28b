"""Writes each study as a plain table, with trial scores on 0-1 and moved off the bounds by 0.005."""

import json

import pandas as pd

import hrqlbayes as hb
from benchmarks.studies import REFERENCE_DATA, STUDIES, Study


def _third_party(study: Study, source: str) -> pd.DataFrame:
    folder = REFERENCE_DATA / source
    if study.instrument:
        names = {"ID": "respondent", "healthstate": "state", "tto": "value"}
        return pd.read_csv(folder / "valuations.csv").rename(columns=names)[["respondent", "state", "value"]]
    reference, frame = json.loads((folder / "reference.json").read_text()), pd.read_csv(folder / "scores.csv")
    frame = frame if reference["rows"] == "none" else frame.query(reference["rows"])
    frame = frame.assign(
        subject=frame["id"], score=(frame[reference["score"]] / 100).replace({0: 0.005, 1: 0.995})
    )
    return frame.filter(["subject", "time", "score", "age", "sex", "group"]).dropna()


def write(name: str, path: str, quick: bool) -> None:
    study = STUDIES[name]
    if study.source:
        frame = _third_party(study, study.source)
    elif study.people is None:
        frame = hb.load_example("sf6d").frame
    else:
        people = max(study.people // 20, 200) if quick else study.people
        states = 50 if study.instrument == "SF-6D" else None
        frame = (
            hb.simulate_valuations(study.instrument, people=people, states=states, seed=1)
            if study.instrument
            else hb.simulate_scores(people=people, seed=1)
        ).frame
    frame.to_csv(path, index=False)

"""One small model of every structure that the sampler treats differently."""

import functools

import numpy as np

import hrqlbayes as hb

beta, linear = hb.beta_regression, hb.linear_regression


@functools.cache
def valuations(**options):
    return hb.simulate_valuations("EQ-5D-3L", people=40, states_per_person=6, seed=1, **options)


@functools.cache
def scores(**options):
    return hb.simulate_scores(people=48, times=(0, 3, 12), dropout=0.15, seed=2, **options)


def time_trade_off():
    return valuations(family="linear", bounds=(-1, 1), sigma=0.45, censored_below=-1, choices_per_person=5)


@functools.cache
def survey(weighted=True, instrument="EQ-5D-5L"):
    """A time trade-off with choices, interviewers, waves and, if wanted, survey weights."""
    options = {"family": "linear", "bounds": (-1, 1), "sigma": 0.45, "censored_below": -1}
    study = hb.simulate_valuations(
        instrument, people=40, states_per_person=6, choices_per_person=5, seed=3, **options
    )
    person = study.frame["respondent"].factorize()[0]
    frame = study.frame.assign(interviewer=person % 5, wave=np.arange(len(person)) % 4, weight=1 + person % 3)
    weights = "weight" if weighted else None
    return hb.read_valuations(
        frame, instrument=instrument, bounds=(-1, 1), choices=study.choices, weights=weights
    )


@functools.cache
def weighted_scores(**options):
    study = scores(**options)
    frame = study.frame.assign(weight=1 + study.frame["subject"].factorize()[0] % 3)
    return hb.read_scores(
        frame, bounds=study.bounds, arm="arm", reference={"arm": "control"}, weights="weight"
    )


def few_states():
    options = {"family": "linear", "bounds": (-1, 1), "sigma": 0.6, "censored_below": -1}
    return hb.simulate_valuations("EQ-5D-3L", people=70, states=14, states_per_person=14, seed=4, **options)


def borrowed():
    earlier = hb.simulate_valuations("EQ-5D-3L", people=60, family="linear", seed=5)
    return hb.borrow(linear(earlier).sample(seed=1), discount=0.5)


OWN_PRIORS = {
    "MO2": {"dist": "TruncatedNormal", "mu": 0, "sigma": 0.5, "upper": 0},
    "age": {"dist": "StudentT", "nu": 4, "mu": 0, "sigma": 0.01},
    "phi": {"dist": "Uniform", "lower": 0, "upper": 4, "on": "root"},
    "sd_respondent": {"dist": "Gamma", "alpha": 2, "beta": 1, "on": "precision"},
}

STRUCTURES = {
    "linear": lambda: linear(valuations(), covariates="age + sex", state_terms=["N3"]),
    "linear, plain and vague": lambda: linear(valuations(), random_effects=False, priors="vague"),
    "beta": lambda: beta(valuations(), covariates="age"),
    "beta, gelman": lambda: beta(valuations(), priors="gelman", dispersion="severity"),
    "beta, own priors": lambda: beta(valuations(), covariates="age", priors=OWN_PRIORS),
    "ordered beta": lambda: beta(scores(cutpoints=(-1, 3), bounds=(0, 100), clusters=8)),
    "upper bound only": lambda: beta(scores(cutpoints=(None, 3)), dispersion="age + sex"),
    "beta slope": lambda: beta(scores(sd_slope=0.05), random_effects="slope"),
    "linear slope": lambda: linear(scores(sd_slope=0.05), random_effects="slope", dispersion="sex"),
    "censored monotone": lambda: linear(
        time_trade_off(), censored_below=-1, monotone=True, dispersion="severity", covariates="sex"
    ),
    "anchored hybrid": lambda: linear(
        time_trade_off(), anchored=True, hybrid=True, state_effect="independent"
    ),
    "smooth": lambda: linear(valuations(sd_state=0.2), state_effect="smooth", merge_levels={"UA": [2, 3]}),
    "smooth monotone beta": lambda: beta(valuations(sd_state=0.2), state_effect="smooth", monotone=True),
    "borrowed": lambda: linear(valuations(family="linear"), priors=borrowed(), covariates="age"),
    "borrowed smooth": lambda: linear(valuations(family="linear"), priors=borrowed(), state_effect="smooth"),
    "shared levels": lambda: linear(survey(False), shared_levels=True, covariates="age"),
    "shared levels, scale": lambda: linear(
        survey(False), shared_levels=True, random_effects="scale", censored_below=-1, groups=["wave"]
    ),
    "shared monotone hybrid": lambda: linear(
        survey(False), shared_levels=True, monotone=True, hybrid=True, state_effect="independent"
    ),
    "smooth scale hybrid": lambda: linear(
        survey(False),
        state_effect="smooth",
        random_effects="scale",
        hybrid=True,
        censored_below=-1,
        dispersion="severity",
        covariates="sex",
    ),
    "few cells": lambda: linear(few_states(), censored_below=-1, covariates="sex", dispersion="severity"),
    "few cells, smooth scale": lambda: linear(
        few_states(),
        censored_below=-1,
        state_effect="smooth",
        random_effects="scale",
        merge_levels={name: [2, 3] for name in ("MO", "SC", "UA")},
    ),
    "groups": lambda: beta(survey(False), groups=["interviewer", "wave"], boundary=0.005),
    "weighted linear": lambda: linear(survey(), groups=["interviewer"]),
    "weighted, no effects": lambda: linear(survey(), random_effects=False, censored_below=-1),
    "weighted scale hybrid": lambda: linear(
        survey(),
        shared_levels=True,
        random_effects="scale",
        hybrid=True,
        anchored=True,
        censored_below=-1,
        dispersion="severity",
    ),
    "weighted ordered beta": lambda: beta(weighted_scores(cutpoints=(-1, 3), bounds=(0, 100))),
    "weighted slope": lambda: beta(weighted_scores(sd_slope=0.05), random_effects="slope"),
}

"""Seeded simulators of each kind of study, which keep the truth that they were drawn from."""

from hrqlbayes.data.simulate.choices import ChoiceTruth, SimulatedChoices, simulate_choices
from hrqlbayes.data.simulate.scores import ScoreTruth, SimulatedScores, simulate_scores
from hrqlbayes.data.simulate.valuations import SimulatedValuations, ValuationTruth, simulate_valuations

__all__ = [
    "ChoiceTruth",
    "ScoreTruth",
    "SimulatedChoices",
    "SimulatedScores",
    "SimulatedValuations",
    "ValuationTruth",
    "simulate_choices",
    "simulate_scores",
    "simulate_valuations",
]

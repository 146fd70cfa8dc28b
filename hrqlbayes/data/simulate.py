"""Seeded simulators of both kinds of study, which keep the truth that they were drawn from."""

from hrqlbayes.data.simulate_scores import ScoreTruth, SimulatedScores, simulate_scores
from hrqlbayes.data.simulate_valuations import SimulatedValuations, ValuationTruth, simulate_valuations

__all__ = [
    "ScoreTruth",
    "SimulatedScores",
    "SimulatedValuations",
    "ValuationTruth",
    "simulate_scores",
    "simulate_valuations",
]

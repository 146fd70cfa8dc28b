"""Instruments, readers, study tables and simulators."""

from hrqlbayes.data.gamble import chain_standard_gamble
from hrqlbayes.data.instruments import Instrument, get_instrument
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.study import Study
from hrqlbayes.data.valuations import Valuations

__all__ = [
    "Instrument",
    "Scores",
    "Study",
    "Valuations",
    "chain_standard_gamble",
    "get_instrument",
    "read_scores",
    "read_valuations",
]

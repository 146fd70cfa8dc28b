"""Instruments, readers, study tables and simulators."""

from hrqlbayes.data.choice_reader import read_choices
from hrqlbayes.data.choices import Choices
from hrqlbayes.data.gamble import chain_standard_gamble
from hrqlbayes.data.instruments import Instrument, get_instrument
from hrqlbayes.data.readers import read_scores, read_valuations
from hrqlbayes.data.scores import Scores
from hrqlbayes.data.study import Study
from hrqlbayes.data.valuations import Valuations

__all__ = [
    "Choices",
    "Instrument",
    "Scores",
    "Study",
    "Valuations",
    "chain_standard_gamble",
    "get_instrument",
    "read_choices",
    "read_scores",
    "read_valuations",
]

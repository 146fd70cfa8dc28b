import numpy as np
import pandas as pd
import pytest

from hrqlbayes.data import Instrument, chain_standard_gamble, get_instrument
from hrqlbayes.errors import DataError


@pytest.mark.parametrize(
    ("name", "states"),
    [("SF-6D", 18000), ("eq5d5l", 3125), ("HUI3", 972000), ("QLU-C10D", 4**10), ("FACT-8D", 5**8)],
)
def test_published_numbers_of_states(name, states):
    assert get_instrument(name).n_states == states


def test_every_form_of_a_state():
    sf6d = get_instrument("SF-6D")
    columns = pd.DataFrame([{"vit": 1, "MH": 2, "Pain": 6, "SF": 1, "RL": 1, "PF": 1}])
    for state in ("111621", 111621, 111621.0, "111621.0", "111,621", columns):
        assert sf6d.parse(state).tolist() == [[1, 1, 1, 6, 2, 1]]
    with pytest.raises(DataError, match="1 to 4 for RL"):
        sf6d.parse("151111")


def test_many_levels_and_the_limit():
    mine = Instrument("mine", {"a": 12, "b": 3})
    positions = np.arange(36)
    assert (mine.index(mine.parse(mine.labels(mine.levels_at(positions)))) == positions).all()
    assert mine.worst == "12-3"
    assert Instrument.from_dict(mine.to_dict()) == mine
    with pytest.raises(DataError, match="10 million"):
        Instrument("huge", dict.fromkeys("abcdefghijkl", 10))


def test_chained_gamble():
    assert chain_standard_gamble([0.5, 0.25], [0.5, -4]).tolist() == [0.75, -0.5]

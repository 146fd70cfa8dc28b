"""Which states each simulated respondent values."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hrqlbayes._types import Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.data.simulate.common import check_counts
from hrqlbayes.errors import ModelError


class Blocks(NamedTuple):
    levels: Ints
    """Those of the distinct states."""
    blocks: list[Ints]
    """The states in each block, as positions among them."""
    names: list[str] | None
    """The blocks' names, if the user gave the design."""


def valuation_blocks(
    rng: np.random.Generator, instrument: Instrument, states: Any, *, per_person: int, people: int
) -> Blocks:
    """The design for the argument `states` of `simulate_valuations`."""
    if not pd.api.types.is_list_like(states):
        levels = _random_states(rng, instrument, states, per_person, people)
        return Blocks(levels, _dealt(levels, per_person), None)
    given = list(states.values() if isinstance(states, Mapping) else states)
    nested = [pd.api.types.is_list_like(own) for own in given]
    if isinstance(states, pd.DataFrame) or not given or any(nested) != all(nested):
        raise ModelError(
            "states= must be a number, a list of states, or a list or mapping of blocks of states."
        )
    parts = [instrument.index(instrument.parse(list(own))) for own in (given if all(nested) else [given])]
    for part in parts:
        if not len(part) or len(np.unique(part)) < len(part):
            raise ModelError(
                "In states=, a list is empty or has a state twice. Only different blocks may share one."
            )
    positions = np.unique(np.concatenate(parts))
    levels = instrument.levels_at(positions)
    blocks: list[Ints]
    if all(nested):
        blocks = [np.searchsorted(positions, part) for part in parts]
    else:
        blocks = _dealt(levels, min(per_person, len(levels)))
    if people < len(blocks):
        raise ModelError(f"The design has {len(blocks)} blocks, so it needs as many people; got {people}.")
    names = states if isinstance(states, Mapping) and all(nested) else range(1, len(blocks) + 1)
    return Blocks(levels, blocks, [str(name) for name in names])


def _dealt(levels: Ints, per_person: int) -> list[Ints]:
    """Blocks that each run from mild to severe. Some states are in two, so that all blocks are full."""
    slots = -(-len(levels) // per_person) * per_person
    dealt = (np.arange(slots) * len(levels) // slots).reshape(per_person, -1).T
    return list(np.argsort(levels.sum(axis=1), kind="stable")[dealt])


def _random_states(
    rng: np.random.Generator, instrument: Instrument, n_states: int | None, per_person: int, people: int
) -> Ints:
    """The levels of states from mild to severe, from which every level is estimable."""
    sizes, total = np.array(instrument.levels), instrument.n_states
    terms = int(1 + (sizes - 1).sum())
    least, most = max(terms, per_person), min(total, people * per_person)
    if least > most:
        raise ModelError(
            f"{instrument.name} needs at least {terms} values in all, and has {total:,} states. "
            "Change people= or states_per_person=."
        )
    n_states = max(least, min(2 * terms, most, total - 1)) if n_states is None else n_states
    check_counts(1, states=n_states)
    if not least <= n_states <= most:
        raise ModelError(
            f"states= must be from {least:,} to {most:,}, so that every level is estimable and every "
            f"state is valued; got {n_states:,}."
        )
    # A shared severity spreads the states from mild to severe. The uniform draw, and last the states
    # with one problem and full health, make sure that there are enough and that they span all levels.
    graded = 1 + rng.binomial(sizes - 1, rng.random((2 * n_states, 1)))
    dimension = np.repeat(np.arange(len(sizes)), sizes - 1)
    level = np.concatenate([np.arange(2, n + 1) for n in sizes])
    single = np.where(dimension[:, None] == np.arange(len(sizes)), level[:, None], 1)
    uniform = rng.choice(total, n_states, replace=False)
    pool = np.concatenate([[total - 1], instrument.index(graded), uniform, instrument.index(single)])
    candidates = instrument.levels_at(np.append(pd.unique(pool[pool > 0]), 0))
    spanning: list[int] = []
    basis = np.zeros((terms, terms))
    for i, candidate in enumerate(candidates):
        rest = np.append(1.0, candidate[dimension] == level)
        rest -= basis.T @ (basis @ rest)
        if (length := np.linalg.norm(rest)) > 1e-6:
            basis[len(spanning)] = rest / length
            spanning.append(i)
        if len(spanning) == terms:
            break
    return candidates[pd.unique(np.append(spanning, np.arange(n_states)))[:n_states]]

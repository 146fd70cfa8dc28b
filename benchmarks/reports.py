"""Time `hb.report`. It runs under the released package too, so it keeps to the calls that both have."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import hrqlbayes as hb
from benchmarks.runner import CORES
from benchmarks.worker import timed
from hrqlbayes.data.instruments import get_instrument

#: The released report refits the model without each of this many states.
RELEASED_FOLDS = 100


def _study(states: int) -> Any:
    """Simulated here, so that both packages get the same values: ten a respondent, some twelve a state."""
    rng, instrument = np.random.default_rng(0), get_instrument("EQ-5D-5L")
    levels = instrument.levels_at(1 + rng.choice(instrument.n_states - 1, states, replace=False))
    loss = (levels - 1) ** 1.3 @ np.array([0.035, 0.035, 0.025, 0.06, 0.06])
    means = 1 - loss + 0.1 * loss**2 + rng.normal(0, 0.03, states)
    state = np.concatenate([rng.permutation(states) for _ in range(12)])
    person = np.arange(len(state)) // 10
    values = means[state] + rng.normal(0, 0.2, person[-1] + 1)[person] + rng.normal(0, 0.3, len(state))
    table = {"respondent": person, "state": instrument.labels(levels)[state], "value": values.clip(-1, 1)}
    return hb.read_valuations(pd.DataFrame(table), instrument=instrument, bounds=(-1, 1))


def _model(states: int) -> Any:
    warnings.simplefilter("ignore", hb.HrqlWarning)
    return hb.linear_regression(_study(states), monotone=True, state_effect="smooth")


def smooth(study: str, path: str, states: int) -> Iterator[dict[str, Any]]:
    """The default report of a smooth fit."""
    fit = _model(states).sample(seed=1)
    with tempfile.TemporaryDirectory() as folder:
        yield {"seconds": timed(hb.report, fit, Path(folder) / "report.html")[1]}


def released_refits(study: str, path: str, states: int) -> Iterator[dict[str, Any]]:
    """The refits of the released report, scaled from one on each core. The rest of its time is left out.

    A refit starts afresh, so the fit that it is called on can be a token one.
    """
    fit = _model(states).sample(seed=1, chains=1, tune=1, draws=4)
    some = fit.data.frame["state"].unique()[:CORES].tolist()
    yield {"seconds": timed(fit.cross_validate, only=some)[1] * RELEASED_FOLDS / len(some)}

"""Means and SDs by arm and visit, and correlations between visits, summed over runs of people."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.evaluation.dropout import dropout_evidence
from hrqlbayes.models.inputs import ScoreInputs
from hrqlbayes.results.scores.levels import label

#: More visits than this are joined into a few periods. Up to the last number, every pair has a correlation.
_MOST_VISITS, _PERIODS, _ALL_PAIRS = 24, 8, 6
#: A statistic needs this many scores.
_LEAST = 8


class VisitStatistics:
    def __init__(self, inputs: ScoreInputs) -> None:
        study, self._person = inputs.study, inputs.person
        self._centre = float(inputs.recorded.mean())
        period, names = _periods(inputs)
        arm, arms = np.zeros_like(period), ["all"]
        if study.arm is not None:
            arm, levels = pd.factorize(study.column(study.arm).iloc[inputs.positions], sort=True)
            arms = [label(level) for level in levels]
        cell = np.where(arm >= 0, arm * len(names) + period, -1)
        cells = np.flatnonzero(np.bincount(cell[cell >= 0]) >= _LEAST)
        row_at = np.full((len(inputs.people), len(names)), -1)
        row_at[inputs.person, period] = np.arange(len(period))
        visits = range(len(names))
        pairs = list(combinations(visits, 2))
        if len(names) > _ALL_PAIRS:
            pairs = sorted({*pairwise(visits), *((0, later) for later in visits[1:])})
        both = {pair: row_at[:, pair][(row_at[:, pair] >= 0).all(axis=1)] for pair in pairs}
        both = {pair: rows for pair, rows in both.items() if len(rows) >= _LEAST}

        #: For each cell, and then each pair of visits: the rows of the earlier and of the later scores.
        self._members = [np.tile(np.flatnonzero(cell == own), (2, 1)) for own in cells]
        self._members += [rows.T for rows in both.values()]
        self._cells = len(cells)
        places = [(arms[own // len(names)], names[own % len(names)]) for own in cells]
        labels = [(kind, *place) for kind in ("mean", "sd") for place in places]
        labels += [("correlation", "all", f"{names[a]} and {names[b]}") for a, b in both]
        # Levels in the order of first appearance keep the index sorted, which pandas needs to look up fast.
        codes, levels = zip(
            *(pd.factorize(pd.Series([own[k] for own in labels])) for k in range(3)), strict=True
        )
        self.index = pd.MultiIndex(levels, codes, names=["statistic", "arm", "visit"])
        self._dropout = dropout_evidence(
            inputs.recorded, inputs.person, inputs.visit, len(study.visits), for_good=True
        )

    def weights(self, rows: Ints, scores: Floats) -> Floats:
        """How likely replicated people were to stay until each row, relative to people in general."""
        if self._dropout is None or not np.isfinite(self._dropout.slope):
            return np.ones_like(scores)
        staying = self._dropout.relative_staying(rows, scores)
        weights, person = np.ones_like(scores), self._person[rows]
        order = np.arange(len(rows)) - np.searchsorted(person, person)
        for place in range(1, order.max() + 1):
            now = np.flatnonzero(order == place)
            weights[now] = weights[now - 1] * staying[now - 1]
        return weights

    def sums(self, rows: Ints, scores: Floats, weights: Floats) -> Floats:
        """Over a run of rows that splits no person: the sums of 1, x, y, x², y² and xy, by replicate."""
        sums, centred = np.zeros((6, len(self._members), scores.shape[1])), scores - self._centre
        for number, members in enumerate(self._members):
            earlier, later = (
                members[:, slice(*np.searchsorted(members[0], [rows[0], rows[-1] + 1]))] - rows[0]
            )
            x, y, weight = centred[earlier], centred[later], weights[later]
            wx, wy = weight * x, weight * y
            sums[:, number] = [terms.sum(axis=0) for terms in (weight, wx, wy, wx * x, wy * y, wx * y)]
        return sums

    def of(self, sums: Floats) -> Floats:
        """The statistics of `index`, by replicate."""
        n, (x, y, xx, yy, xy), cells = sums[0], sums[1:] / sums[0], self._cells
        sd_x, sd_y = np.sqrt(np.maximum([xx - x**2, yy - y**2], 1e-30))
        sd = sd_x * np.sqrt(n / np.maximum(n - 1, 1))
        return np.vstack([self._centre + x[:cells], sd[:cells], ((xy - x * y) / (sd_x * sd_y))[cells:]])


def _periods(inputs: ScoreInputs) -> tuple[Ints, list[str]]:
    """Each fitted row's visit or run of visits, and their names."""
    labels, visit = inputs.study.visits, inputs.visit
    starts = np.unique(visit)
    if len(starts) > _MOST_VISITS:
        starts = np.unique([starts[1], *np.quantile(visit, np.arange(_PERIODS) / _PERIODS, method="lower")])
    period = np.searchsorted(starts, visit, side="right") - 1
    ends = pd.Series(visit).groupby(period).max()

    def name(visit: int) -> str:
        return f"{labels[visit]:.4g}" if isinstance(labels[visit], float) else str(labels[visit])

    return period, [
        name(a) if a == b else f"{name(a)} to {name(b)}" for a, b in zip(starts, ends, strict=True)
    ]

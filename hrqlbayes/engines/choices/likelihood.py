"""Lays a model's tasks out for the compiled likelihood, and calls it."""

from dataclasses import replace
from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.engines.choices import kernels
from hrqlbayes.engines.choices.arrays import TIME_PREFERENCES, ChoiceArrays
from hrqlbayes.native.lanes import LANES
from hrqlbayes.native.routines import Call


def aligned(size: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(size + 8)
    start = -spare.ctypes.data % 64 // 8
    return spare[start : start + size]


class ChoiceLikelihood:
    """The tasks in blocks of people. Those with as many tasks share a block, so that few lanes lie idle."""

    def __init__(self, arrays: ChoiceArrays) -> None:
        self.arrays = arrays
        each = np.bincount(arrays.person)
        order = np.argsort(-each, kind="stable")
        #: Each person's lane, counting through the blocks.
        self.lane = np.argsort(order)
        self._depth = each[order][::LANES]
        self.blocks = len(self._depth)
        self._first_task = np.r_[0, np.cumsum(self._depth)].astype(np.int64)
        by_person = np.argsort(arrays.person, kind="stable")
        self._turn = np.empty(len(by_person), dtype=np.int64)
        self._turn[by_person] = np.arange(len(by_person)) - np.repeat(np.cumsum(each) - each, each)

        tasks, options = arrays.offered.shape
        task = np.arange(tasks)[:, None]
        chosen_last = (arrays.chosen[:, None] + 1 + np.arange(options)) % options
        columns, left = arrays.columns[task, chosen_last], (chosen_last == 0).astype(np.int8)
        distinct, duration_at = np.zeros(0), np.zeros(0, dtype=np.int64)
        if arrays.duration is None:
            columns = columns[:, :-1] - columns[:, -1:]
        else:
            distinct, at = np.unique(arrays.duration[task, chosen_last], return_inverse=True)
            duration_at = self._laid_out(at.astype(np.int64))
        self._data = {
            "columns": self._laid_out(columns),
            "offered": self._laid_out(arrays.offered[task, chosen_last[:, :-1]].astype(np.int8)),
            "left": self._laid_out(left[:, :-1] - left[:, -1:]),
            "count": self._laid_out(arrays.count[:, None]),
            "duration": distinct,
            "duration_at": duration_at,
        }

    def _laid_out(self, values: Any) -> Any:
        """An array of shape (tasks, rows, ...) in the kernel's order, with zeros where a lane is idle."""
        rows = values.shape[1]
        block, lane = np.divmod(self.lane[self.arrays.person], LANES)
        first = self._first_task[block] * rows + self._turn
        packed = np.zeros((self._first_task[-1] * rows, LANES, *values.shape[2:]), dtype=values.dtype)
        packed[first[:, None] + self._depth[block, None] * np.arange(rows), lane[:, None]] = values
        return np.ascontiguousarray(np.moveaxis(packed, 1, -1))

    @property
    def own_size(self) -> int:
        """The length of z."""
        return self.blocks * self.arrays.varying * LANES

    def by_person(self, values: Floats) -> Floats:
        """An array of shape (blocks, ..., lanes) as one of shape (people, ...)."""
        return np.moveaxis(values, -1, 1).reshape(self.blocks * LANES, *values.shape[1:-1])[self.lane]

    def call(self, z: Floats | None = None, d_z: Floats | None = None, *, scores: bool = False) -> Call:
        """The kernel with work arrays of its own. With `scores` it keeps each person's gradient."""
        arrays = self.arrays
        options, tastes, varying = arrays.offered.shape[1], arrays.tastes, arrays.varying
        rows, durations = options * int(self._depth.max()) * LANES, len(self._data["duration"])
        table = kernels.Tasks(
            blocks=self.blocks,
            first_task=self._first_task,
            rivals=options - 1,
            terms=arrays.terms,
            tastes=tastes,
            varying=varying,
            correlated=int(arrays.correlated),
            left_at=tastes - 1 if arrays.left_constant else -1,
            durations=durations,
            time_preference=TIME_PREFERENCES.index(arrays.time_preference),
            worth=np.zeros(durations),
            d_worth=np.zeros(durations),
            mean=np.zeros(tastes),
            d_mean=np.zeros(tastes),
            factor=np.zeros((varying, varying)),
            d_factor=np.zeros((varying, varying)),
            z=aligned(self.own_size) if z is None else z,
            d_z=aligned(self.own_size) if d_z is None else d_z,
            with_density=np.ones(1, dtype=np.int64),
            total=np.zeros(1),
            log_likelihood=np.zeros((self.blocks, LANES)),
            score=aligned((self.blocks if scores else 1) * tastes * LANES).reshape(-1, tastes, LANES),
            score_stride=tastes * LANES if scores else 0,
            own=aligned(tastes * LANES),
            **{name: aligned(rows) for name in ("value", "weight", "d_weight", "utility", "odds")},
            **self._data,
        )
        return Call(kernels.choice_density, table)


def choice_probabilities(arrays: ChoiceArrays, tastes: Floats) -> Floats:
    """The probability of each option of each task, averaged over the rows of `tastes`."""
    first, kind = arrays.distinct(with_choice=False)
    offered = arrays.offered[first]
    task, option = np.nonzero(offered[:, :-1])
    as_if = replace(
        arrays.take(first[task]),
        chosen=option,
        person=np.arange(len(task)),
        count=np.ones(len(task)),
        varying=0,
        correlated=False,
    )
    likelihood = ChoiceLikelihood(as_if)
    call = likelihood.call()
    total = np.zeros_like(call.table.log_likelihood)
    for row in tastes:
        call.table.mean[:] = row
        call()
        total += np.exp(call.table.log_likelihood)
    shares = np.zeros(offered.shape)
    shares[task, option] = likelihood.by_person(total) / len(tastes)
    shares[:, -1] = np.maximum(1 - shares.sum(axis=1), 0) * offered[:, -1]
    return shares[kind]

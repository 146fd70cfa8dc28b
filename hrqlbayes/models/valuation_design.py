"""The design of a valuation study."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.bounds import full_health_on
from hrqlbayes.data.valuations import Valuations
from hrqlbayes.engines.compiled.arrays import IndexedMatrix, ModelArrays, PairedChoices
from hrqlbayes.errors import ModelError
from hrqlbayes.models.design import Design
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_coding import severity
from hrqlbayes.models.state_effects import step_deviations
from hrqlbayes.models.state_model import StateModel


class ValuationDesign(Design):
    study: Valuations
    _remedy = "Value more states, merge levels with merge_levels=, or drop the terms."

    def __init__(self, study: Valuations, spec: Specification) -> None:
        if spec.random_effects == "slope":
            raise ModelError(
                "random_effects='slope' needs scores over time. For valuations choose True, False or 'scale'."
            )
        if spec.covariance is not None:
            raise ModelError("covariance= is about visits, so it needs data from read_scores.")
        if spec.hybrid and (study.choices is None or study.choices.empty):
            raise ModelError("hybrid=True needs paired choices. Give them to read_valuations as choices=.")
        super().__init__(study, spec, spec.covariates)
        self.instrument = study.instrument
        self.full_health = full_health_on(study.bounds)
        self.offset = self.full_health if spec.anchored else 0.0

        #: The labels of the valued states, their levels, and for each fitted row its place among them.
        self.state, self.state_labels = pd.factorize(self.table["state"], sort=True)
        self.state_levels = self.instrument.parse(self.state_labels)
        #: The paired choices of a hybrid model.
        self.choices = study.choices if spec.hybrid else None
        known = self.instrument.index(np.vstack([self.state_levels, *self.pair_levels[0]]))
        self.states = StateModel(
            self.instrument, spec, np.unique(known), self.offset if spec.anchored else None
        )
        self.leading_terms = self.states.terms
        self.leading = IndexedMatrix(self.states.matrix(self.state_levels), self.state)
        self._check_size()
        self.group_columns = self.states.features(self.state_levels)
        self._map_steps()
        self._refuse_state_covariates()
        if spec.anchored or spec.monotone:
            # Full health is then pinned for the average respondent, whatever the units and reference levels.
            self.centre = self.person_weights @ self.covariates.matrix(self.frame)
        self._check()

    def _check_size(self) -> None:
        if self.states.departs and len(self.states.known) > 2000:
            raise ModelError(
                f"A state effect serves up to 2,000 distinct states, not {len(self.states.known):,}."
            )

    def _map_steps(self) -> None:
        coding, first = self.states.coding, int(not self.spec.anchored)
        self.groups = {name: columns.shape[1] for name, columns in self.group_columns.items()}
        own, departures = (
            np.eye(len(self.leading_terms)),
            np.zeros((len(self.leading_terms), sum(self.groups.values()))),
        )
        if self.spec.monotone:
            own[first:, first:] = -coding.accumulation()
        elif self.spec.state_effect == "smooth":
            n = len(coding.level_terms)
            levels = own[:, first : first + n] @ coding.accumulation()[:n, :n]
            deviations = levels @ step_deviations(coding)
            self.groups = {"steps": deviations.shape[1], **self.groups}
            departures = np.hstack([deviations, departures])
            own = np.column_stack([own[:, :first], levels.sum(axis=1), own[:, first + n :]])
        self.leading_map = np.hstack([departures, own])

    def _refuse_state_covariates(self) -> None:
        for name, column in self.frame.items():
            by_state = column.groupby(self.state).agg(["nunique", "size"])
            of_state = by_state["nunique"].max() == 1 and by_state["size"].min() > 1
            if of_state and column.groupby(self.person).nunique().max() > 1:
                raise ModelError(
                    f"{name!r} describes the state, not the respondent, so it would be unknown for the "
                    "states that nobody valued. Use state_terms=, state_effect= or dispersion='severity'."
                )

    @cached_property
    def pair_levels(self) -> tuple[tuple[Ints, ...], Ints]:
        """The levels of A and of B in each distinct pair, and for each choice its place among the pairs."""
        if self.choices is None:
            return (), np.zeros(0, dtype=np.int64)
        index, pairs = pd.MultiIndex.from_frame(self.choices[["state_a", "state_b"]]).factorize()
        return tuple(self.instrument.parse(pairs.get_level_values(side)) for side in (0, 1)), index

    def _pairs(self, a: Floats, b: Floats) -> PairedChoices:
        assert self.choices is not None
        difference = np.hstack([a - b, np.zeros((len(a), len(self.covariates.names)))])
        return PairedChoices(
            IndexedMatrix(difference, self.pair_levels[1]), (self.choices["choice"] == "A").to_numpy()
        )

    def _choices(self) -> PairedChoices | None:
        return None if self.choices is None else self._pairs(*map(self.states.matrix, self.pair_levels[0]))

    @cached_property
    def problem(self) -> ModelArrays:
        sides = [
            self._own_columns(self.states.matrix(s), self.states.features(s)) for s in self.pair_levels[0]
        ]
        return replace(super().problem, choices=self._pairs(*sides) if sides else None)

    @property
    def dispersion_terms(self) -> tuple[str, ...]:
        return ("Intercept", "severity") if self.spec.dispersion == "severity" else super().dispersion_terms

    def _dispersion_part(self) -> IndexedMatrix:
        if self.spec.dispersion != "severity":
            return super()._dispersion_part()
        by_state = severity(self.instrument, self.state_levels)
        return IndexedMatrix(np.column_stack([np.ones_like(by_state), by_state]), self.state)

"""The part of the linear predictor that depends on the health state alone."""

from functools import lru_cache

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_coding import StateCoding
from hrqlbayes.models.state_effects import smooth_components


@lru_cache(maxsize=2)
def _normals(seed: int, count: int) -> Floats:
    # NumPy freezes the stream of RandomState, but not of Generator, and a stored fit must not change.
    return np.random.RandomState(np.random.PCG64(seed)).standard_normal(count)


class StateModel:
    """It holds no respondent's answers. `known` are the sorted positions of the states in the study.

    `anchor` is the fixed intercept of an anchored model; otherwise the intercept is the first coefficient.
    """

    def __init__(
        self, instrument: Instrument, spec: Specification, known: Ints, anchor: float | None
    ) -> None:
        self.instrument, self.known, self.anchor = instrument, known, anchor
        self.coding = StateCoding(instrument, spec.state_terms, spec.merge_levels)
        self.components = smooth_components(instrument) if spec.state_effect == "smooth" else []
        self.departs = spec.state_effect is not None
        self.terms = ("Intercept",) * (anchor is None) + self.coding.names
        # Ordered steps would mean little if the components could undo them, and would be hard to sample.
        # So under `monotone` each component loses the part that `terms` can fit over the states in the study.
        self._overlap: dict[str, Floats] = {}
        if spec.monotone:
            levels = instrument.levels_at(known)
            for component in self.components:
                self._overlap[component.name] = np.linalg.lstsq(
                    self.matrix(levels), component.features(levels)
                )[0]

    def matrix(self, levels: Ints) -> Floats:
        """The columns of `terms`."""
        return np.hstack([np.ones((len(levels), int(self.anchor is None))), self.coding.matrix(levels)])

    def features(self, levels: Ints) -> dict[str, Floats]:
        """The columns of each group of departures, for states in the study."""
        features = {component.name: component.features(levels) for component in self.components}
        for name, overlap in self._overlap.items():
            features[name] = features[name] - self.matrix(levels) @ overlap
        if self.departs:
            features["state"] = (self.instrument.index(levels)[:, None] == self.known).astype(np.float64)
        return features

    def predictor(self, levels: Ints, parameters: Parameters) -> Floats:
        """The predictor of any states without covariates and person effects, shape (states, draws)."""
        columns = [self.matrix(levels), *(component.features(levels) for component in self.components)]
        weights = [
            parameters.beta[:, : len(self.terms)],
            *(parameters.weights[c.name] for c in self.components),
        ]
        for name, overlap in self._overlap.items():
            weights[0] = weights[0] - parameters.weights[name] @ overlap.T
        eta = np.hstack(columns) @ np.hstack(weights).T
        if self.anchor is not None:
            eta += self.anchor
        if self.departs:
            eta += self._own_departures(self.instrument.index(levels), parameters)
        return eta

    def _own_departures(self, positions: Ints, parameters: Parameters) -> Floats:
        # A state outside the study reads its draws from its own place in one long run of normals, so it has
        # the same ones in every call. The multiplier is a prime beyond `n_states`, so no place is shared.
        n_states, draws = self.instrument.n_states, len(parameters)
        windows = np.lib.stride_tricks.sliding_window_view(_normals(parameters.seed, n_states + draws), draws)
        departures = (
            windows[positions.astype(np.int64) * 2_654_435_761 % n_states] * parameters.scales["state"]
        )
        place = np.minimum(np.searchsorted(self.known, positions), len(self.known) - 1)
        found = self.known[place] == positions
        departures[found] = parameters.weights["state"][:, place[found]].T
        return departures

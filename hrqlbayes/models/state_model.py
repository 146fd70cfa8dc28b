"""The part of the linear predictor that depends on the health state alone."""

from functools import lru_cache

import numpy as np

from hrqlbayes._types import Floats, Ints
from hrqlbayes.data.instruments import Instrument
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification
from hrqlbayes.models.state_coding import StateCoding, severity
from hrqlbayes.models.state_effects import smooth_components


@lru_cache(maxsize=2)
def _normals(seed: int, count: int) -> Floats:
    # NumPy freezes the stream of RandomState, but not of Generator, and a stored fit must not change.
    return np.random.RandomState(np.random.PCG64(seed)).standard_normal(count)


def state_normals(positions: Ints, *, n_states: int, draws: int, seed: int) -> Floats:
    """Standard normals of shape (states, draws). A state has the same ones in any company."""
    windows = np.lib.stride_tricks.sliding_window_view(_normals(seed, n_states + draws), draws)
    return windows[_places(positions, n_states)]


def _places(positions: Ints, n_states: int) -> Ints:
    # Each state reads from its own place in one long run. The multiplier is a prime beyond `n_states`.
    return positions.astype(np.int64) * 2_654_435_761 % n_states


class StateModel:
    """It holds no respondent's answers. `known` are the sorted positions of the states in the study.

    `anchor` is the fixed intercept of an anchored model; otherwise the intercept is the first coefficient.
    """

    def __init__(
        self, instrument: Instrument, spec: Specification, known: Ints, anchor: float | None
    ) -> None:
        self.instrument, self.spec, self.known, self.anchor = instrument, spec, known, anchor
        self.coding = StateCoding(instrument, spec.state_terms, spec.merge_levels)
        self.components = smooth_components(instrument) if spec.state_effect == "smooth" else []
        self.departs = spec.state_effect is not None
        self._taper = spec.state_taper if spec.state_effect == "smooth" else 0.0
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
            is_state = self.instrument.index(levels)[:, None] == self.known
            features["state"] = is_state * self.own_scale(levels)[:, None]
        return features

    def own_scale(self, levels: Ints) -> Floats:
        """The SD of each state's own departure, as a multiple of `sd_state`: 1 at middle severity."""
        return (2 * severity(self.instrument, levels)) ** self._taper

    def predictor(self, levels: Ints, parameters: Parameters) -> Floats:
        """The predictor of any states without covariates and person effects, shape (states, draws)."""
        eta = self._shared(levels, parameters)
        if self.departs:
            positions = self.instrument.index(levels)
            own = state_normals(
                positions, n_states=self.instrument.n_states, draws=len(parameters), seed=parameters.seed
            )
            own *= parameters.scales["state"]
            place = np.minimum(np.searchsorted(self.known, positions), len(self.known) - 1)
            found = self.known[place] == positions
            own[found] = parameters.weights["state"][:, place[found]].T
            own *= self.own_scale(levels)[:, None]
            eta += own
        return eta

    def mean_predictor(self, parameters: Parameters) -> Floats:
        """The mean of `predictor` over the draws for every state, without working out each draw."""
        n_states, mean = self.instrument.n_states, parameters.map(lambda a: a.mean(axis=0, keepdims=True))
        positions, eta = np.arange(n_states), np.empty(n_states)
        normals = _normals(parameters.seed, n_states + len(parameters))
        own = np.correlate(normals, parameters.scales["state"] / len(parameters))[
            _places(positions, n_states)
        ]
        own[self.known] = mean.weights["state"][0]
        for block in blocks(n_states, 32):
            levels = self.instrument.levels_at(positions[block])
            eta[block] = self._shared(levels, mean)[:, 0] + own[block] * self.own_scale(levels)
        return eta

    def _shared(self, levels: Ints, parameters: Parameters) -> Floats:
        """The predictor without the states' own departures."""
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
        return eta

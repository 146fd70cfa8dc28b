"""The models written a second time, in NumPy and SciPy, to simulate answers and to score them.

`Values` are named as in `fit.idata.posterior`, and have the sets of values along their first axis.
"""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import expit, log_expit

from hrqlbayes._types import Floats, Ints
from validation.cases import Case
from validation.layouts import state_columns

type Values = dict[str, Floats]

#: Closer than this to a bound, a beta score may be rounded onto it.
_MARGIN = 1e-6


class Generative:
    """Of the package's `design` it uses the order of the terms and the smooth state effect's basis."""

    def __init__(self, case: Case, design: Any) -> None:
        self.case, self.layout = case, case.layout
        self.terms, self.dispersion_terms = design.terms, design.dispersion_terms[1:]
        self.states: Any = getattr(design, "states", None)
        self.kind = design.study.person_kind
        self.anchor = float(case.options.get("anchored", False))
        self.limit = case.options.get("censored_below", -np.inf)

    def _linear(self, columns: dict[str, Floats], beta: Floats) -> Any:
        return self.anchor + sum(
            np.outer(b, columns.get(t, 0)) for t, b in zip(self.terms, beta.T, strict=True)
        )

    def _departures(self, v: Values, levels: Ints) -> Any:
        return sum(v[f"{name}_effect"] @ basis.T for name, basis in self.states.features(levels).items())

    def state_predictor(self, v: Values, levels: Ints) -> Floats:
        """It lacks the own departure of a state that nobody valued."""
        return self._linear(state_columns(levels), v["beta"]) + self._departures(v, levels)

    def _predictors(self, v: Values) -> tuple[Floats, Floats, Floats]:
        """The predictor and σ or φ of each row, and the log odds of each choice."""
        layout = self.layout
        eta, own = self._linear(layout.columns, v["beta"]), v[f"{self.kind}_effect"][:, layout.person]
        if self.case.options.get("random_effects") == "scale":
            assert layout.levels is not None
            own = own * (self.state_predictor(v, layout.levels)[:, layout.state] - v["beta"][:, :1])
        eta += own
        if "interviewer_effect" in v:
            eta += v["interviewer_effect"][:, layout.rows["interviewer"]]
        if "slope_effect" in v:
            eta += v["slope_effect"][:, layout.person] * layout.columns["time"]
        if layout.cluster is not None:
            eta += v["cluster_effect"][:, layout.cluster]
        if layout.levels is not None and "state_effect" in v:
            eta += self._departures(v, layout.levels)[:, layout.state]
        spread = v["phi" if self.case.family == "beta" else "sigma"][:, None]
        for k, term in enumerate(self.dispersion_terms):
            spread = spread * np.exp(np.outer(v["dispersion"][:, k], layout.columns[term]))
        if layout.levels is None or "theta" not in v:
            return eta, spread, np.empty((len(eta), 0))
        worth = self.state_predictor(v, layout.levels)[:, layout.pairs]
        return eta, spread, v["theta"][:, None] * (worth[..., 0] - worth[..., 1])

    def _on_bounds(self, v: Values, eta: Floats) -> tuple[Floats, Floats]:
        if not self.case.ordered:
            return np.zeros(eta.shape), np.zeros(eta.shape)
        return expit(v["cut_lower"][:, None] - eta), expit(eta - v["cut_upper"][:, None])

    def simulate(self, v: Values, rng: np.random.Generator) -> tuple[Floats, Any]:
        """The scores and choices of one data set for each set of values."""
        eta, spread, log_odds = self._predictors(v)
        chose_a = rng.random(log_odds.shape) < expit(log_odds)
        if self.case.family == "linear":
            return np.maximum(rng.normal(eta, spread), self.limit), chose_a
        (low, high), (lower, upper), u = self._on_bounds(v, eta), self.case.bounds, rng.random(eta.shape)
        inside = rng.beta(spread * expit(eta), spread * expit(-eta))
        inside[(inside < _MARGIN) | (inside > 1 - _MARGIN)] = np.nan
        return lower + (upper - lower) * np.select([u < low, 1 - u < high], [0, 1], inside), chose_a

    def usable(self, y: Floats) -> bool:
        """Whether the package reads these scores and fits this very model to them.

        It looks at the scores alone. That leaves each posterior as it is, and so the ranks uniform.
        """
        lower, upper = self.case.bounds
        if self.case.unbounded:
            return True
        if not np.all((lower <= y) & (y <= upper)) or np.mean(y == self.limit) > 0.5:
            return False
        if self.case.ordered and not (y.min() == lower and y.max() == upper):
            return False
        # The reader takes these for a wrong coding: values that rise with severity, or lie mostly above 1.
        return self.layout.levels is None or bool(
            np.corrcoef(self.layout.columns["severity"], y)[0, 1] < 0.2 and np.median(y) <= 1
        )

    def log_likelihood(self, v: Values, y: Floats, chose_a: Any) -> Floats:
        """Given the random effects, and up to a constant."""
        eta, spread, log_odds = self._predictors(v)
        if self.case.family == "linear":
            censored = stats.norm.logcdf(y, eta, spread)
            rows = np.where(y == self.limit, censored, stats.norm.logpdf(y, eta, spread))
        else:
            (low, high), (lower, upper) = self._on_bounds(v, eta), self.case.bounds
            share = (y - lower) / (upper - lower)
            density = stats.beta.logpdf(share, spread * expit(eta), spread * expit(-eta))
            mass = np.select([y == lower, y == upper], [low, high], 1 - low - high)
            rows = np.log(mass) + np.where((lower < y) & (y < upper), density, 0)
        return rows.sum(axis=1) + log_expit(np.where(chose_a, log_odds, -log_odds)).sum(axis=1)

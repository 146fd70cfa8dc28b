"""The normal likelihood, optionally censored from below."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.families.base import Curve, Family
from hrqlbayes.native.arithmetic import HALF_LOG_TWO_PI, clip, exp, log, log1p, mills_ratio
from hrqlbayes.native.routines import inline


@inline
def normal_tail(z: float) -> tuple[float, float]:
    """log Φ(z) and its derivative."""
    log_density, ratio = -0.5 * z * z - HALF_LOG_TWO_PI, mills_ratio(abs(z))
    density = exp(clip(log_density, 700.0))
    # Below zero Φ is the density times the ratio, which stay two factors lest their product underflow.
    below, above = log_density + log(ratio), log1p(-density * ratio)
    return (below if z < 0 else above), (1 / ratio if z < 0 else density / (1 - density * ratio))


def normal_rows(table: Any) -> None:
    t = table[0]
    for repeat in range(t.repeats):
        at = repeat * t.n
        if t.varying:
            for r in range(t.n):
                t.scratch[t.n + r] = clip(t.log_dispersion[at + r], 300.0)
                t.scratch[r] = exp(-t.scratch[t.n + r])
        else:
            log_sigma = clip(t.log_dispersion[repeat], 300.0)
            precision = exp(-log_sigma)
            for r in range(t.n):
                t.scratch[r], t.scratch[t.n + r] = precision, log_sigma
        censored = 0
        for r in range(t.n):
            precision = t.scratch[r]
            z = (t.u[r] - t.eta[at + r]) * precision
            censored += t.side[r] < 0
            t.log_density[at + r] = -0.5 * z * z - t.scratch[t.n + r] - HALF_LOG_TWO_PI
            t.d_eta[at + r] = z * precision
            t.d_dispersion[at + r] = z * z - 1
        # The censored rows are gathered side by side, so that the costly loop vectorises.
        for k in range(censored):
            r = int(t.v[k])
            t.scratch[t.n + k] = (t.u[r] - t.eta[at + r]) * t.scratch[r]
        for k in range(censored):
            t.scratch[2 * t.n + k], t.scratch[3 * t.n + k] = normal_tail(t.scratch[t.n + k])
        for k in range(censored):
            r, hazard = int(t.v[k]), t.scratch[3 * t.n + k]
            t.log_density[at + r] = t.scratch[2 * t.n + k]
            t.d_eta[at + r] = -hazard * t.scratch[r]
            t.d_dispersion[at + r] = -hazard * t.scratch[t.n + k]


@dataclass(frozen=True)
class Normal(Family):
    """Scores normal about `eta`. One at or below `censored_below` says only that it is no higher."""

    censored_below: float | None = None

    name = "linear"
    link = "identity"
    dispersion_name = "sigma"
    information_power = -2.0
    usual_information = 1.0
    routine = staticmethod(normal_rows)

    def _recorded(self, y: Floats) -> Floats:
        return y if self.censored_below is None else np.maximum(y, self.censored_below)

    def side(self, y: Floats) -> Floats:
        return np.zeros(len(y)) if self.censored_below is None else -1.0 * (y <= self.censored_below)

    def statistics(self, y: Floats) -> tuple[Floats, Floats]:
        """The recorded scores, and the positions of the censored ones."""
        return np.array(self._recorded(y), dtype=np.float64), np.flatnonzero(self.side(y)).astype(np.float64)

    def linearised(self, y: Floats) -> Floats:
        return self._recorded(y)

    def start(self, y: Floats, eta: Floats) -> Floats:
        return np.log([max(np.sqrt(np.mean((self._recorded(y) - eta) ** 2)), 1e-4 * self.range)])

    def mean_curve(self, cuts: Floats, sd: Floats, span: tuple[float, float], points: int) -> Curve:
        return np.asarray

    def observable_mean(self, eta: Floats, log_dispersion: Floats, cuts: Floats, sd: Floats) -> Floats:
        if self.censored_below is None:
            return eta
        from scipy.special import ndtr

        spread = np.hypot(np.exp(log_dispersion), sd)
        z = (eta - self.censored_below) / spread
        return self.censored_below + spread * (z * ndtr(z) + np.exp(-0.5 * z * z - HALF_LOG_TWO_PI))

    def draw(self, rng: np.random.Generator, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Floats:
        return self._recorded(eta + np.exp(log_dispersion) * rng.standard_normal(eta.shape))

    def observe(
        self, name: str, y: Floats, eta: Any, dispersion: Any, cuts: list[Any], dims: str | None
    ) -> None:
        import pymc as pm

        if self.censored_below is None:
            pm.Normal(name, eta, dispersion, observed=y, dims=dims)
        else:
            latent = pm.Normal.dist(eta, dispersion)
            pm.Censored(name, latent, lower=self.censored_below, observed=self._recorded(y), dims=dims)

"""The beta likelihood with a logit link, and its ordered form for scores on a bound (Kubinec, 2023)."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.families.base import Curve, Family, Rows
from hrqlbayes.native.arithmetic import clip, exp, log, log1p, rising, stirling
from hrqlbayes.native.chebyshev import Series, terms_needed
from hrqlbayes.native.routines import inline

# Within these limits on the predictor and on log φ, no product below overflows or vanishes.
_ETA_LIMIT, _LOG_PHI_LIMIT = 300.0, 35.0


@inline
def _precision(log_phi: float) -> tuple[float, float, float]:
    """φ, log Γ(φ) and φ ψ(φ)."""
    phi = exp(clip(log_phi, _LOG_PHI_LIMIT))
    product, slope = rising(phi)
    log_gamma, digamma = stirling(phi + 8, 1 / (phi + 8))
    return phi, log_gamma - log(product), phi * (digamma - slope / product)


def beta_rows(table: Any) -> None:
    t = table[0]
    n = t.n
    for repeat in range(t.repeats):
        at = repeat * n
        if t.varying:
            for r in range(n):
                t.scratch[r], t.scratch[n + r], t.scratch[2 * n + r] = _precision(t.log_dispersion[at + r])
        else:
            constant = _precision(t.log_dispersion[repeat])
            for r in range(n):
                t.scratch[r], t.scratch[n + r], t.scratch[2 * n + r] = constant
        # Two short loops keep more rows in flight than one. The first parks μ and 1 - μ in the results.
        for r in range(n):
            odds = exp(clip(t.eta[at + r], _ETA_LIMIT))
            rest = 1 / (1 + odds)
            t.d_eta[at + r], t.d_dispersion[at + r] = odds * rest, rest
        for r in range(n):
            phi, rest, u, v = t.scratch[r], t.d_dispersion[at + r], t.u[r], t.v[r]
            a, b = phi * t.d_eta[at + r], phi * rest
            product_a, slope_a = rising(a)
            product_b, slope_b = rising(b)
            products, shifted = product_a * product_b, (a + 8) * (b + 8)
            inverse = 1 / (products * shifted)
            gamma_a, digamma_a = stirling(a + 8, (b + 8) * (products * inverse))
            gamma_b, digamma_b = stirling(b + 8, (a + 8) * (products * inverse))
            score_a = u - digamma_a + slope_a * product_b * (shifted * inverse)
            score_b = v - digamma_b + slope_b * product_a * (shifted * inverse)
            normaliser = t.scratch[n + r] - gamma_a - gamma_b + log(products) - t.log_range
            t.log_density[at + r] = normaliser + (a - 1) * u + (b - 1) * v
            t.d_eta[at + r] = a * rest * (score_a - score_b)
            t.d_dispersion[at + r] = t.scratch[2 * n + r] + a * score_a + b * score_b


def ordered_beta_rows(table: Any) -> None:
    _interior(table)
    t: Rows = table[0]
    size = t.repeats * t.n
    lower_at, upper_at = (0, size) if t.has_lower_cut else (size, 0)
    for repeat in range(t.repeats):
        at, first = repeat * t.n, repeat * t.n_cuts
        low = math.exp(t.cuts[first]) if t.has_lower_cut else 0.0
        high = math.exp(-t.cuts[first + t.n_cuts - 1]) if t.n_cuts > t.has_lower_cut else 0.0
        in_order = low * high < 1
        log_gap = math.log1p(-low * high) if in_order else -1e300
        d_gap = low * high / (1 - low * high) if in_order else 0.0
        for r in range(t.n):
            odds = exp(clip(t.eta[at + r], _ETA_LIMIT))
            odds_low, odds_high = low / odds, high * odds
            not_low, not_high = 1 / (1 + odds_low), 1 / (1 + odds_high)
            at_low, at_high = max(-t.side[r], 0.0), max(t.side[r], 0.0)
            inside = 1 - at_low - at_high
            against = inside * (odds_low + odds_high + low * high)
            against += (at_low + at_high) / (inside + at_low * odds_low + at_high * odds_high)
            t.scratch[r] = log1p(against)
            t.scratch[t.n + r] = at_low * not_low - inside * (odds_low * not_low + d_gap)
            t.scratch[2 * t.n + r] = inside * (odds_high * not_high + d_gap) - at_high * not_high
        for r in range(t.n):
            inside = 1 - abs(t.side[r])
            t.log_density[at + r] = inside * t.log_density[at + r] + (inside * log_gap - t.scratch[r])
            t.d_eta[at + r] = inside * t.d_eta[at + r] - t.scratch[t.n + r] - t.scratch[2 * t.n + r]
            t.d_dispersion[at + r] *= inside
        for r in range(t.n):
            t.d_cuts[lower_at + at + r] = t.scratch[t.n + r]
            t.d_cuts[upper_at + at + r] = t.scratch[2 * t.n + r]


_interior = inline(beta_rows)


def _logistic(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-np.maximum(x, -700)))


@dataclass(frozen=True)
class Beta(Family):
    """Scores, mapped from `bounds` to (0, 1), beta with mean logistic(`eta`) and precision φ."""

    name = "beta"
    link = "logit"
    dispersion_name = "phi"
    information_power = 1.0
    usual_information = 0.2
    routine = staticmethod(beta_rows)

    def _unit(self, y: Floats) -> Floats:
        return (y - self.bounds[0]) / self.range

    def side(self, y: Floats) -> Floats:
        return 1.0 * (y >= self.bounds[1]) - (y <= self.bounds[0])

    def statistics(self, y: Floats) -> tuple[Floats, Floats]:
        """The logarithms of the distances to the two bounds, as shares of the range."""
        y = np.where(self.side(y) == 0, y, sum(self.bounds) / 2)
        return np.log(self._unit(y)), np.log((self.bounds[1] - y) / self.range)

    def linearised(self, y: Floats) -> Floats:
        unit = 0.02 + 0.96 * self._unit(y)
        return np.log(unit / (1 - unit))

    def start(self, y: Floats, eta: Floats) -> Floats:
        mean = _logistic(eta)
        variance = np.mean((0.02 + 0.96 * self._unit(y) - mean) ** 2) + 1e-8
        return np.log([max(np.mean(mean * (1 - mean)) / variance - 1, 0.5)])

    def _unit_mean(self, eta: Floats, cuts: Floats) -> Floats:
        return _logistic(eta)

    def mean_curve(self, cuts: Floats, sd: Floats, span: tuple[float, float], points: int) -> Curve:
        # The trapezoid rule converges geometrically here: this step gives about 1e-8 for any SD.
        step = 0.9 / math.hypot(np.max(sd), 0.8)
        reach = int(6.3 / step) if np.any(sd) else 0
        nodes = step * np.arange(-reach, reach + 1)
        weights = np.exp(-0.5 * nodes**2)
        weights *= self.range / weights.sum()

        def exact(eta: Floats) -> Floats:
            terms = (w * self._unit_mean(eta + z * sd, cuts) for z, w in zip(nodes, weights, strict=True))
            return sum(terms, np.asarray(self.bounds[0]))

        terms = terms_needed(*span)
        return Series(exact, *span, len(cuts)) if points > 2 * terms and terms < 20 * len(nodes) else exact

    def draw(self, rng: np.random.Generator, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Floats:
        phi = np.exp(log_dispersion)
        y = self.bounds[0] + self.range * rng.beta(phi * _logistic(eta), phi * _logistic(-eta))
        return np.clip(y, np.nextafter(self.bounds[0], np.inf), np.nextafter(self.bounds[1], -np.inf))

    def observe(
        self, name: str, y: Floats, eta: Any, dispersion: Any, cuts: list[Any], dims: str | None
    ) -> None:
        import pymc as pm

        low, width = self.bounds[0], self.range

        def scaled(a: Any, b: Any, size: Any) -> Any:
            return low + width * pm.Beta.dist(a, b, size=size)

        shapes = dispersion * pm.math.sigmoid(eta), dispersion * pm.math.sigmoid(-eta)
        if (low, width) == (0, 1):
            pm.Beta(name, *shapes, observed=y, dims=dims)
        else:
            pm.CustomDist(name, *shapes, dist=scaled, observed=y, dims=dims)


@dataclass(frozen=True)
class OrderedBeta(Beta):
    """The beta, with a point mass on each bound that has a cutpoint.

    P(lower bound) = logistic(cut_lower - eta) and P(upper bound) = logistic(eta - cut_upper).
    """

    lower: bool = True
    upper: bool = True

    name = "ordered beta"
    routine = staticmethod(ordered_beta_rows)

    @property
    def cut_names(self) -> tuple[str, ...]:
        return ("cut_lower",) * self.lower + ("cut_upper",) * self.upper

    def start(self, y: Floats, eta: Floats) -> Floats:
        side = self.side(y)
        cuts = []
        for sign in (-1,) * self.lower + (1,) * self.upper:
            share = (np.sum(side == sign) + 0.5) / (len(y) + 1.5)
            cuts.append(eta.mean() + sign * np.log((1 - share) / share) * np.sqrt(1 + 0.35 * eta.var()))
        inside = side == 0 if np.any(side == 0) else slice(None)
        return np.concatenate([super().start(y[inside], eta[inside]), cuts])

    def _shares(self, eta: Floats, cuts: Floats) -> tuple[Any, Any]:
        low = _logistic(cuts[:, 0] - eta) if self.lower else 0.0
        return low, _logistic(eta - cuts[:, -1]) if self.upper else 0.0

    def _unit_mean(self, eta: Floats, cuts: Floats) -> Floats:
        low, high = self._shares(eta, cuts)
        return high + (1 - low - high) * _logistic(eta)

    def draw(self, rng: np.random.Generator, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Floats:
        low, high = self._shares(eta, cuts)
        inside, u = super().draw(rng, eta, log_dispersion, cuts), rng.random(eta.shape)
        return np.where(u < low, self.bounds[0], np.where(u >= 1 - high, self.bounds[1], inside))

    def observe(
        self, name: str, y: Floats, eta: Any, dispersion: Any, cuts: list[Any], dims: str | None
    ) -> None:
        import pymc as pm
        import pytensor.tensor as pt

        def logp(value: Any, eta: Any, phi: Any, *cuts: Any) -> Any:
            unit = self._unit(value)
            inside = pt.switch((unit > 0) & (unit < 1), unit, 0.5)
            beta = pm.Beta.dist(phi * pt.sigmoid(eta), phi * pt.sigmoid(-eta))
            result = pm.logp(beta, inside) - np.log(self.range)
            excesses = [(0, cuts[0] - eta)] if self.lower else []
            if self.upper:
                excesses.append((1, eta - cuts[-1]))
            result -= sum(pt.softplus(excess) for _, excess in excesses)
            if len(cuts) == 2:
                result += pt.log1mexp(cuts[0] - cuts[1])
            for end, excess in excesses:
                result = pt.switch(pt.eq(value, self.bounds[end]), -pt.softplus(-excess), result)
            return result

        def random(eta: Floats, phi: Floats, *cuts: Floats, rng: np.random.Generator, size: Any) -> Floats:
            eta, phi, *each = (a.ravel() for a in np.broadcast_arrays(eta, phi, *cuts, np.empty(size)))
            return self.draw(rng, eta, np.log(phi), np.column_stack(each[:-1])).reshape(size)

        pm.CustomDist(name, eta, dispersion, *cuts, logp=logp, random=random, observed=y, dims=dims)

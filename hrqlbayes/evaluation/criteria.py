"""DIC, WAIC and leave-one-out by Pareto-smoothed importance sampling (PSIS).

PSIS follows Vehtari, Simpson, Gelman, Yao and Gabry (2024), and takes the length of the tail as the R
package loo does.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from math import ceil, isqrt, log10, sqrt
from typing import Self

import numpy as np
from scipy.special import exprel

from hrqlbayes._types import Floats
from hrqlbayes.evaluation.quantiles import blocks

MIN_TAIL = 5
# The weak prior on the Pareto shape: worth ten draws, centred on 0.5.
PRIOR_DRAWS, PRIOR_SHAPE = 10, 0.5
FACTORS = 4


@dataclass(frozen=True, eq=False)
class Pointwise:
    """What the criteria need from each point (an observation or a person), on the log scale.

    Attributes
    ----------
    mean_log_lik
        The posterior mean of the log-likelihood.
    lppd
        The log of the posterior mean of the likelihood.
    p_waic
        The posterior variance of the log-likelihood (ddof 1).
    elpd_loo
        The log predictive density with the point left out.
    pareto_k
        The shape of the weights' tail; above `pareto_limit`, `elpd_loo` is unreliable. Where no tail can be
        fitted it is 0 if the weights are nearly equal, and otherwise infinite. It is never NaN.
        A shape above about 10 may overflow to infinity; `elpd_loo` then comes from the raw weights.
    """

    mean_log_lik: Floats
    lppd: Floats
    p_waic: Floats
    elpd_loo: Floats
    pareto_k: Floats

    @property
    def elpd_waic(self) -> Floats:
        """WAIC's estimate of each point's log predictive density."""
        return self.lppd - self.p_waic

    @classmethod
    def concatenate(cls, chunks: Iterable[Self]) -> Self:
        """Join the results for consecutive chunks of points."""
        parts = list(chunks)
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def pointwise(log_lik: Floats, r_eff: float = 1.0) -> Pointwise:
    """Reduce a chunk of log-likelihoods to a few numbers a point.

    Parameters
    ----------
    log_lik : array of shape (points, draws)
        Left unchanged. Fastest in C order. The work is done in float64, a few points at a time.
    r_eff
        The effective sample size over the number of draws. Correlated draws get a longer tail.
    """
    points, draws = log_lik.shape
    tail_size = tail_length(draws, r_eff)
    table = np.empty((len(fields(Pointwise)), points))
    # Fresh memory for each block would cost a quarter of the time in page faults.
    work = np.empty((2, 0, draws))
    with np.errstate(all="ignore"):
        for block in blocks(points, draws):
            chunk = log_lik[block]
            if work.shape[1:] != chunk.shape:
                work = np.empty((2, *chunk.shape))
            work[0] = chunk
            table[:, block] = _reduce(work[0], work[1], tail_size)
    return Pointwise(*table)


def information_criteria(pointwise: Pointwise, plug_in_log_lik: float | Floats) -> dict[str, float]:
    """The criteria on the deviance scale, where lower is better, and their effective numbers of parameters.

    Parameters
    ----------
    pointwise
        The results for all the points.
    plug_in_log_lik
        The log-likelihood at the posterior means of the parameters: its total, or a value for each point.

    Returns
    -------
    dict
        `DIC`, `pD`, `mean_deviance`, `WAIC`, `p_WAIC`, `LOO` and `p_LOO`.
    """
    mean_deviance = -2 * float(pointwise.mean_log_lik.sum())
    p_d = mean_deviance + 2 * float(np.sum(plug_in_log_lik))
    return {
        "DIC": mean_deviance + p_d,
        "pD": p_d,
        "mean_deviance": mean_deviance,
        "WAIC": -2 * float(pointwise.elpd_waic.sum()),
        "p_WAIC": float(pointwise.p_waic.sum()),
        "LOO": -2 * float(pointwise.elpd_loo.sum()),
        "p_LOO": float((pointwise.lppd - pointwise.elpd_loo).sum()),
    }


def difference(a: Floats, b: Floats) -> tuple[float, float]:
    """Model a's criterion minus model b's on the deviance scale, and its standard error.

    `a` and `b` hold the elpd of the same points in the same order. A positive difference favours b.
    """
    if a.shape != b.shape:
        raise ValueError(f"The two models must score the same points, but have {a.size} and {b.size}.")
    gaps = 2 * (b - a)
    error = np.sqrt(gaps.size * gaps.var(ddof=1)) if gaps.size > 1 else np.nan
    return float(gaps.sum()), float(error)


def pareto_limit(n_draws: int) -> float:
    """The largest Pareto k at which this many draws give a reliable estimate."""
    return min(1 - 1 / log10(n_draws), 0.7) if n_draws > 1 else -np.inf


def tail_length(draws: int, r_eff: float = 1.0) -> int:
    """How many of the largest weights are smoothed. At least one draw stays outside, as the cutoff."""
    return min(ceil(min(draws / 5, 3 * sqrt(draws / r_eff))), draws - 1)


def _reduce(rows: Floats, scratch: Floats, tail_size: int) -> tuple[Floats, ...]:
    """The fields of `Pointwise`. Overwrites both arrays."""
    draws = rows.shape[1]
    # The lowest likelihoods carry the largest weights.
    rows.partition(tail_size, axis=1)
    tail = np.sort(rows[:, : tail_size + 1], axis=1)[:, ::-1]
    lowest, highest = tail[:, -1:], rows.max(axis=1, keepdims=True)

    mean = rows.mean(axis=1)
    np.subtract(rows, mean[:, None], out=scratch)
    variance = np.vecdot(scratch, scratch) / (draws - 1)
    np.exp(np.subtract(rows, highest, out=scratch), out=scratch)
    lppd = highest[:, 0] + np.log(scratch.mean(axis=1))

    # Weights are relative to the largest, so each unsmoothed draw has weight × likelihood = exp(lowest).
    np.exp(np.subtract(lowest, rows, out=scratch), out=scratch)
    body_weight = scratch[:, tail_size:].sum(axis=1)
    raw = lowest - tail
    smoothed, shape = _smooth(raw)
    total_weight = body_weight + np.exp(smoothed).sum(axis=1)
    gains = smoothed - raw[:, 1:]
    top = gains.max(axis=1, initial=0)
    scaled_sum = (draws - tail_size) * np.exp(-top) + np.exp(gains - top[:, None]).sum(axis=1)
    elpd = lowest[:, 0] + top + np.log(scaled_sum / total_weight)

    nearly_equal = (total_weight > draws / 2) & (tail_size >= MIN_TAIL)
    shape = np.where(np.isfinite(shape), shape, np.where(nearly_equal, 0, np.inf))
    shape[~np.isfinite(mean)] = np.inf
    # A draw under which the point is impossible takes all the weight.
    impossible = np.isneginf(mean)
    variance[impossible], elpd[impossible] = np.inf, -np.inf
    lppd[np.isneginf(highest[:, 0])] = -np.inf
    return mean, lppd, variance, elpd, shape


def _smooth(log_weights: Floats) -> tuple[Floats, Floats]:
    """The tail's smoothed log-weights and Pareto shape; the raw weights and NaN where no fit exists.

    Each row rises to 0 and starts with the cutoff, the last weight before the tail.
    """
    raw = log_weights[:, 1:]
    size = raw.shape[1]
    if size < MIN_TAIL:
        return raw, np.full(len(raw), np.nan)
    cutoff = np.exp(log_weights[:, :1])
    shape, scale = _fit_pareto(np.exp(raw) - cutoff)
    exponential = -np.log1p(-(np.arange(size) + 0.5) / size)
    quantiles = cutoff + scale[:, None] * exponential * exprel(shape[:, None] * exponential)
    return np.where(np.isfinite(shape)[:, None], np.minimum(np.log(quantiles), 0), raw), shape


def _fit_pareto(excess: Floats) -> tuple[Floats, Floats]:
    """The generalised Pareto shape and scale of each sorted row, by Zhang and Stephens (2009)."""
    size = excess.shape[1]
    nodes = 30 + isqrt(size)
    quartile = excess[:, int(size / 4 - 0.5), None]
    rates = (np.sqrt(nodes / (np.arange(nodes) + 0.5)) - 1) / (3 * quartile) - 1 / excess[:, -1:]
    shapes = _sum_log1p(rates, excess) / size
    profile = size * (np.log(rates / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = np.vecdot(weights, rates) / weights.sum(axis=1)
    shape = np.log1p(rate[:, None] * excess).mean(axis=1)
    shrunk = (size * shape + PRIOR_DRAWS * PRIOR_SHAPE) / (size + PRIOR_DRAWS)
    return np.where(quartile[:, 0] > excess[:, 0], shrunk, np.nan), shape / rate


def _sum_log1p(rates: Floats, excess: Floats) -> Floats:
    """The sum over a row's excesses x of log(1 + rate × x), for each of the row's rates.

    Logarithms are most of the cost of PSIS. So four factors are multiplied out, as a polynomial in the rate,
    and share one. Each comes from another quarter of the sorted row, which keeps cancellation small.
    """
    points, size = excess.shape
    groups = -(-size // FACTORS)
    # Units of the largest excess keep the powers in range when the weights are nearly equal.
    unit = excess[:, -1:]
    padded = np.zeros((points, FACTORS * groups))
    padded[:, :size] = excess / unit
    coefficients = np.zeros((FACTORS + 1, points, groups))
    coefficients[0] = 1
    for factor in np.split(padded, FACTORS, axis=1):
        coefficients[1:] += factor * coefficients[:-1]
    powers = np.cumprod([rates * unit] * FACTORS, axis=0)
    terms = powers.transpose(1, 2, 0) @ coefficients[1:].transpose(1, 0, 2)
    return np.einsum("png->pn", np.log1p(terms, out=terms))

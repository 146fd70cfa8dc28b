"""R-hat and effective sample sizes, after Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Inside this module draws have the shape (columns, half-chains, draws), so that each series is contiguous.
"""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from hrqlbayes._types import Bools, Floats
from hrqlbayes.evaluation.quantiles import blocks, select_quantile

MIN_DRAWS = 4
TAIL_PROBABILITIES = (0.05, 0.95)
# Geyer's rule stops within this many lags for a chain that mixes well. Only the others pay for an FFT.
DIRECT_LAGS = 24


def convergence(draws: Floats) -> tuple[Floats, Floats, Floats]:
    """Rank-normalised split R-hat, bulk ESS and tail ESS of each column.

    Parameters
    ----------
    draws : array of shape (chains, draws, k)

    Returns
    -------
    r_hat, ess_bulk, ess_tail : arrays of shape (k,)
        R-hat is the larger of the bulk and folded forms, and tail ESS the smaller of those at 5% and 95%.
        All are NaN for a column that is constant or not finite, and with fewer than four draws a chain.
        R-hat is NaN for a single chain, as in ArviZ.
    """
    chains, length, columns = draws.shape
    table = np.full((3, columns), np.nan)
    if length >= MIN_DRAWS:
        with np.errstate(invalid="ignore", divide="ignore"):
            for block in blocks(columns, 6 * chains * length):
                series = np.ascontiguousarray(draws[:, :, block].transpose(2, 0, 1), dtype=float)
                spread = np.ptp(series, axis=(1, 2))
                usable = np.isfinite(spread) & (spread > 0)
                if usable.any():
                    table[:, block][:, usable] = _diagnose(series[usable])
    if chains < 2:
        table[0] = np.nan
    return table[0], table[1], table[2]


def split_r_hat(draws: Floats) -> Floats:
    """Split R-hat without ranks: a cheap screen for thousands of columns.

    Parameters
    ----------
    draws : array of shape (chains, draws, k)
        float32 is used as it is.

    Returns
    -------
    array of shape (k,)
        NaN in the same cases as the R-hat of `convergence`.
    """
    chains, length, columns = draws.shape
    if length < MIN_DRAWS or chains < 2:
        return np.full(columns, np.nan)
    half = length // 2
    halves = [part for chain in draws for part in (chain[:half], chain[-half:])]
    sums, squares = np.zeros((2, len(halves), columns))
    with np.errstate(invalid="ignore", divide="ignore"):
        for index, part in enumerate(halves):
            for block in blocks(half, columns // 4):
                # Sums about a draw of the same half-chain lose few digits, even in float32.
                offsets = part[block] - part[-1]
                sums[index] += offsets.sum(axis=0)
                squares[index] += np.einsum("ij,ij->j", offsets, offsets)
        means = np.array([part[-1] for part in halves], dtype=float) - draws[0, -1] + sums / half
        within = np.maximum(squares - sums**2 / half, 0).mean(axis=0) / (half - 1)
        return _variance_ratio(means.T, within, half)


def _diagnose(series: Floats) -> tuple[Floats, Floats, Floats]:
    halves = _split(series)
    columns = len(halves)
    size = halves[0].size
    row_starts = np.arange(columns)[:, None] * size
    order = halves.reshape(columns, size).argsort(axis=1) + row_starts
    ordered = halves.take(order)
    bulk = np.empty(halves.shape)
    bulk.ravel()[order] = _normal_scores(ordered)

    # Distances from the median are two sorted runs, once the lower is reversed: a stable sort merges them.
    middle = size // 2
    median = (ordered[:, middle - 1] + ordered[:, middle]) / 2
    distances = np.abs(ordered - median[:, None])
    for array in (distances, order):
        array[:, :middle] = array[:, middle - 1 :: -1]
    merged = distances.argsort(axis=1, kind="stable") + row_starts
    folded = np.empty(halves.shape)
    folded.ravel()[order.take(merged)] = _normal_scores(distances.take(merged))

    # The tails' limits also count the middle draw of a chain of odd length, which the halves leave out.
    pooled = series.reshape(columns, -1).copy()
    tails = [_ess(halves <= select_quantile(pooled, p)[:, None, None]) for p in TAIL_PROBABILITIES]
    return np.fmax(_r_hat(bulk), _r_hat(folded)), _ess(bulk), np.minimum(*tails)


def _split(series: Floats) -> Floats:
    columns, chains, length = series.shape
    half = length // 2
    even = np.delete(series, half, axis=2) if length % 2 else series
    return even.reshape(columns, 2 * chains, half)


@lru_cache(maxsize=2)
def _score_table(size: int) -> Floats:
    """Blom's normal scores of the ranks 1, 1.5, 2, ..., size."""
    return ndtri((np.arange(2, 2 * size + 1) / 2 - 3 / 8) / (size + 1 / 4))


def _normal_scores(ordered: Floats) -> Floats:
    """The normal scores of sorted rows. Ties share their mean rank."""
    columns, size = ordered.shape
    table = _score_table(size)
    scores = np.tile(table[::2], (columns, 1))
    tied = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=tied[:, :-1])
    # A link joins a flat position to the next, so a run of consecutive links is one group of ties.
    links = np.flatnonzero(tied)
    if links.size:
        starts = np.flatnonzero(np.diff(links, prepend=-2) > 1)
        counts = np.diff(starts, append=links.size)
        shared = np.repeat(table[2 * (links[starts] % size) + counts], counts)
        scores.ravel()[links] = scores.ravel()[links + 1] = shared
    return scores


def _variance_ratio(means: Floats, within: Floats, length: int) -> Floats:
    return np.sqrt(means.var(axis=1, ddof=1) / within + (length - 1) / length)


def _r_hat(halves: Floats) -> Floats:
    length = halves.shape[2]
    means = halves.mean(axis=2)
    centred = halves - means[:, :, None]
    return _variance_ratio(means, np.vecdot(centred, centred).mean(axis=1) / (length - 1), length)


def _ess(halves: Floats | Bools) -> Floats:
    columns, chains, length = halves.shape
    size = chains * length
    lags = min(DIRECT_LAGS, length)
    # Zeros after each half-chain let one dot product a lag serve all the chains.
    padded = np.zeros((columns, chains, length + lags))
    centred = padded[:, :, :length]
    centred[:] = halves
    means = centred.mean(axis=2)
    centred -= means[:, :, None]
    between = means.var(axis=1, ddof=1)
    flat = padded.reshape(columns, -1)
    shifted = sliding_window_view(flat, flat.shape[1] - lags + 1, axis=1)
    covariances = np.vecdot(shifted[:, :1], shifted) / size
    time, finished = _autocorrelation_time(covariances, between, length)

    constant = covariances[:, 0] + between == 0
    slow = ~(finished | constant)
    if slow.any():
        time[slow], _ = _autocorrelation_time(_autocovariances(centred[slow]), between[slow], length)
    return np.where(constant, size, size / np.maximum(time, 1 / np.log10(size)))


def _autocovariances(centred: Floats) -> Floats:
    """Autocovariances at every lag, averaged over the chains."""
    length = centred.shape[2]
    padded_length = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded_length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    return np.fft.irfft(power, padded_length)[:, :length] / length


def _autocorrelation_time(covariances: Floats, between: Floats, length: int) -> tuple[Floats, Bools]:
    """Geyer's initial monotone sequence estimate, and whether the lags given were enough for it."""
    variance = covariances[:, :1]
    rho = 1 - (variance * length / (length - 1) - covariances) / (variance + between[:, None])
    rho[:, 0] = 1
    most_pairs = max(1, (length - 1) // 2)
    count = min(most_pairs, rho.shape[1] // 2)
    even = rho[:, 0 : 2 * count : 2]
    pairs = even + rho[:, 1 : 2 * count : 2]
    ends = pairs <= 0
    ends[:, -1] |= count == most_pairs
    stop = ends.argmax(axis=1)
    kept = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(count) < stop[:, None])
    # Counting the next even lag once steadies the estimate for antithetic chains.
    at_stop = np.arange(len(stop)), stop
    extra = np.where((even[at_stop] > 0) | (pairs[at_stop] >= 0), even[at_stop], 0)
    return 2 * kept - 1 + extra, ends[at_stop]

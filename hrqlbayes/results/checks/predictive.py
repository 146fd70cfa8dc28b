"""Whether studies drawn from a fit look like the real one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_int
from hrqlbayes.display import PALETTE, Printable, new_figure
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import summarise
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.expected import new_scores, parameter_draws, recorded
from hrqlbayes.results.uncertainty import COLUMNS

REPLICATES, BINS = 1000, 20
_STATISTICS = ["mean", "sd", "skewness", "share_at_lower", "share_at_upper", "share_outside"]


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveCheck(Printable):
    """The study beside its replicates.

    Attributes
    ----------
    table
        By statistic: its `observed` value; its mean (`estimate`), SD and 95% range over the replicates; and
        `p`, the share of replicates with a higher value, ties counting half. Near 0 or 1 it marks a misfit.
    histogram
        The same for the share of scores in each of 20 bins strictly between the bounds, by the bin's centre.
    """

    table: pd.DataFrame
    histogram: pd.DataFrame
    caveats: tuple[str, ...] = ()

    def plot(self) -> Any:
        """The observed shares of scores, between the bounds and on them, with the replicates' 95% ranges."""
        figure, axes = new_figure(1, 2, width_ratios=[2.4, 1], sharey=True)
        ends = self.table.iloc[3:].set_axis(["Lower\nbound", "Upper\nbound", "Outside\nthe scale"])
        widths = 0.94 * np.diff(self.histogram.index)[0], 0.6
        for panel, table, width in zip(axes[0], (self.histogram, ends), widths, strict=True):
            panel.bar(table.index, table["observed"], width, color=PALETTE[5], alpha=0.6, label="Observed")
            panel.vlines(table.index, table["lower"], table["upper"], color=PALETTE[1], lw=1.5)
            panel.plot(
                table.index, table["estimate"], "o", color=PALETTE[1], ms=4, label="Replicated, 95% range"
            )
        axes[0, 0].set(xlabel="Score between the bounds", ylabel="Share of scores")
        figure.legend(
            *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
        return panels.mark_unconverged(figure, self)

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        missed = ", ".join(self.table.index[(self.table["p"] - 0.5).abs() > 0.475])
        verdict = (
            f"The model does not reproduce: {missed}." if missed else "The model reproduces these statistics."
        )
        return [
            f"Predictive check against {REPLICATES:,} replicated studies",
            verdict,
            *self.caveats,
            self.table,
        ]


def _sums(y: Floats, low: float, high: float) -> Floats:
    """For each column of scores: three sums of powers, three counts at the ends, and each bin's count."""
    unit, studies = (y - low) / (high - low), y.shape[1]
    inside = np.where((y > low) & (y < high), 3 + np.clip(unit * BINS, 0, BINS - 1).astype(np.int64), 2)
    place = np.where(y == low, 0, np.where(y == high, 1, inside)) * studies + np.arange(studies)
    counts = np.bincount(place.ravel(), minlength=(BINS + 3) * studies).reshape(-1, studies)
    square = unit * unit
    return np.vstack([unit.sum(axis=0), square.sum(axis=0), (square * unit).sum(axis=0), counts])


def _statistics(sums: Floats, n: int, low: float, high: float) -> Floats:
    mean, square, cube, *shares = sums / n
    sd = np.sqrt(np.maximum(square - mean**2, 1e-100))
    skewness = (cube - 3 * mean * square + 2 * mean**3) / sd**3
    return np.array([low + (high - low) * mean, (high - low) * sd * np.sqrt(n / (n - 1)), skewness, *shares])


def predictive_check(fit: BaseFit, *, seed: int = 0) -> PredictiveCheck:
    """Replicate the study from the fit; compare moments and the share at each bound: `.table`, `.plot()`.

    Each replicate takes one draw of the parameters (under maximum likelihood, from the distribution of the
    estimates) and new people with the same covariates. A censored model's lower bound is its limit.

    Parameters
    ----------
    seed
        The same seed gives the same replicates.
    """
    if fit.method == "GEE":
        raise ModelError(
            "A GEE has no distribution to draw scores from. Use residuals(), or beta_regression."
        )
    if fit.method != "MCMC" and np.isnan(fit.uncertainty.deviations(fit.parameters.beta.T)).any():
        raise ModelError(
            "This fit has no standard errors, so no studies can be replicated from it. "
            "See fit.diagnostics(), or use sample()."
        )
    check_int("seed", seed, 0)
    design, (low, high), n = fit.design, fit.data.bounds, len(fit.design.y)
    low = low if design.spec.censored_below is None else max(low, design.spec.censored_below)
    draws, rng = parameter_draws(fit.uncertainty, REPLICATES, [seed]), np.random.default_rng([seed, 1])
    chunks = (_sums(y, low, high) for _, y in new_scores(design, draws, np.arange(n), rng))
    replicated = _statistics(sum(chunks, np.zeros(1)), n, low, high)
    observed = _statistics(_sums(recorded(design)[:, None], low, high), n, low, high)
    table = pd.DataFrame(np.hstack([observed, summarise(replicated.T)]), columns=["observed", *COLUMNS])
    table["p"] = (np.sign(replicated - observed).mean(axis=1) + 1) / 2
    centres = pd.Index(low + (high - low) * (np.arange(BINS) + 0.5) / BINS, name="score")
    statistics = table.iloc[:-BINS].set_axis(pd.Index(_STATISTICS, name="statistic"))
    return PredictiveCheck(fit.annotate(statistics), table.iloc[-BINS:].set_axis(centres), tuple(fit.caveats))

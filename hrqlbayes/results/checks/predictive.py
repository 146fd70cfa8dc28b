"""Whether studies drawn from a fit look like the real one."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.arguments import check_int
from hrqlbayes.caveats import FAILED_CHECK, Caveat
from hrqlbayes.display import PALETTE, Printable, legend_above, new_figure
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.quantiles import summarise
from hrqlbayes.models.inputs import ScoreInputs
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.checks.expected import parameter_draws
from hrqlbayes.results.checks.visit_statistics import VisitStatistics
from hrqlbayes.results.uncertainty import COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPLICATES, BINS = 1000, 20
#: The chance that a true model fails on any statistic.
_LEVEL = 0.05
#: A smaller gap between cumulative shares is no misfit: the rounding of scores alone can give it.
_LEAST_GAP = 0.05
#: Nor is a difference smaller than these, however many people show it. Means and SDs count in SDs.
_LEAST = {"mean": 0.03, "sd": 0.03, "skewness": 0.1, "correlation": 0.03}
_LEAST_SHARE = 0.01
_WORDS = {
    "mean": "the mean",
    "sd": "the SD",
    "skewness": "the skewness",
    "share_at_lower": "the share at the lower bound",
    "share_at_upper": "the share at the upper bound",
    "share_outside": "the share outside the scale",
    "share_at_zero": "the share at 0",
}
_BY_VISIT = {"mean": "means by visit", "sd": "SDs by visit", "correlation": "correlations between visits"}
_SHARES = {
    "share_at_lower": "Lower\nbound",
    "share_at_upper": "Upper\nbound",
    "share_outside": "Outside",
    "share_at_zero": "At 0",
}


@dataclass(frozen=True, repr=False, eq=False)
class PredictiveCheck(Printable):
    """The study beside its replicates.

    Attributes
    ----------
    table : DataFrame
        By statistic: its `observed` value; its mean (`estimate`), SD and 95% range over the replicates; `p`,
        the share of replicates with a higher value, ties counting half; and `misfit`, whether it lies further
        out than chance allows among so many statistics.
    by_visit : DataFrame or None
        For repeated scores, the same for the mean and SD in each arm at each visit, and for correlations
        between visits.
    histogram : DataFrame
        The same for the share of scores in each of 20 bins strictly between the bounds, by the bin's centre.
    passed : bool
        Whether there is no misfit.
    verdict : str
        The result in words.
    """

    table: pd.DataFrame
    by_visit: pd.DataFrame | None
    histogram: pd.DataFrame
    passed: bool
    verdict: str
    caveats: tuple[str, ...] = ()

    def plot(self) -> "Figure":
        """The observed shares of scores and the statistics by visit, with the replicates' 95% ranges.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> figure = hb.linear_regression(hb.load_example("stroke")).maximize().predictive_check().plot()
        """
        kinds = [] if self.by_visit is None else list(self.by_visit.index.unique("statistic"))
        ratios = {"width_ratios": [2, 1.2], "figsize": (9.6, 3.6 + 2.3 * len(kinds))}
        figure, axes = new_figure(1 + len(kinds), 2, **ratios)
        ends = self.table.filter(list(_SHARES), axis=0).rename(index=_SHARES)
        widths = 0.94 * np.diff(self.histogram.index)[0], 0.6
        axes[0, 1].sharey(axes[0, 0])
        for panel, table, width in zip(axes[0], (self.histogram, ends), widths, strict=True):
            panel.bar(table.index, table["observed"], width, color=PALETTE[5], alpha=0.6, label="Observed")
            _replicated(panel, table.index, table)
        axes[0, 0].set(xlabel="Score between the bounds", ylabel="Share of scores")
        for (panel, spare), kind in zip(axes[1:], kinds, strict=True):
            assert self.by_visit is not None
            spare.remove()
            panel.set_subplotspec(panel.get_gridspec()[panel.get_subplotspec().rowspan.start, :])
            _by_visit(panel, pd.DataFrame(self.by_visit.xs(kind)))
            panel.set_ylabel("SD" if kind == "sd" else kind.capitalize())
            panel.set_xlabel("Visits" if kind == "correlation" else "Visit")
        legend_above(panels.mark_unconverged(figure, self), *axes[0, 0].get_legend_handles_labels())
        return figure

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        title = f"Predictive check against {REPLICATES:,} replicated studies"
        tables = [self.table] if self.by_visit is None else [self.table, self.by_visit]
        return [title, *dict.fromkeys([self.verdict, *self.caveats]), *tables]


def _replicated(panel: Any, x: Any, table: pd.DataFrame) -> None:
    panel.vlines(x, table["lower"], table["upper"], color=PALETTE[1], lw=1.5)
    panel.plot(x, table["estimate"], "o", color=PALETTE[1], ms=4, label="Replicated, 95% range")


def _by_visit(panel: Any, table: pd.DataFrame) -> None:
    """The arms side by side, each with its visits in order."""
    arm, arms = pd.factorize(table.index.get_level_values("arm"))
    x, step = np.arange(len(table)) + arm, 1 + len(table) // 25
    panel.plot(x, table["observed"], "_", color=PALETTE[0], ms=12, mew=2.5)
    _replicated(panel, x, table)
    visits = table.index.get_level_values("visit")
    long = sum(map(len, visits[::step])) > 80
    panel.set_xticks(x[::step], visits[::step], **({"rotation": 45, "ha": "right"} if long else {}))
    if len(arms) > 1:
        above = panel.secondary_xaxis("top")
        above.set_xticks(np.bincount(arm, x) / np.bincount(arm), arms)
        above.tick_params(length=0, labelsize=9)
        above.spines["top"].set_visible(False)


def _sums(y: Floats, weights: Floats, low: float, high: float) -> Floats:
    """For each column of scores: four sums of powers, three counts at the ends, that at 0, and each bin's."""
    unit, studies = (y - low) / (high - low), y.shape[1]
    inside = np.where((y > low) & (y < high), 3 + np.clip(unit * BINS, 0, BINS - 1).astype(np.int64), 2)
    place = np.where(y == low, 0, np.where(y == high, 1, inside)) * studies + np.arange(studies)
    counts = np.bincount(place.ravel(), weights.ravel(), (BINS + 3) * studies).reshape(-1, studies)
    powers = [weights]
    for _ in range(3):
        powers.append(powers[-1] * unit)
    at_zero = np.sum(weights, axis=0, where=y == 0)
    return np.vstack([*(power.sum(axis=0) for power in powers), counts[:3], at_zero, counts[3:]])


def _statistics(sums: Floats, low: float, high: float) -> Floats:
    n, (mean, square, cube, *shares) = sums[0], sums[1:] / sums[0]
    sd = np.sqrt(np.maximum(square - mean**2, 1e-100))
    skewness = (cube - 3 * mean * square + 2 * mean**3) / sd**3
    return np.array([low + (high - low) * mean, (high - low) * sd * np.sqrt(n / (n - 1)), skewness, *shares])


def _compared(observed: Floats, replicated: Floats, index: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame(np.hstack([observed, summarise(replicated.T)]), index, ["observed", *COLUMNS])
    return table.assign(p=(np.sign(replicated - observed).mean(axis=1) + 1) / 2)


def _judged(table: pd.DataFrame, statistics: int, sd: float) -> pd.DataFrame:
    """Bonferroni's rule. Beyond the reach of the replicates, it is applied to a normal approximation."""
    tail = _LEVEL / (2 * statistics)
    rare = np.minimum(table["p"], 1 - table["p"]) <= max(tail, 1 / REPLICATES)
    kind, gap = table.index.get_level_values("statistic"), (table["observed"] - table["estimate"]).abs()
    least = np.array([_LEAST.get(own, _LEAST_SHARE) for own in kind]) * np.where(
        kind.isin(["mean", "sd"]), sd, 1
    )
    return table.assign(misfit=rare & (gap > NormalDist().inv_cdf(1 - tail) * table["sd"]) & (gap > least))


def _shape_gap(observed: Floats, replicated: Floats) -> float:
    """The largest gap between the cumulative shares of the bins, if it is beyond chance; else 0."""
    expected = replicated.mean(axis=1, keepdims=True)
    gap, by_chance = (np.abs(np.cumsum(own - expected, axis=0)).max(axis=0) for own in (observed, replicated))
    return float(gap[0]) if gap[0] > max(_LEAST_GAP, np.quantile(by_chance, 0.995)) else 0.0


def _misfits(table: pd.DataFrame, by_visit: pd.DataFrame | None, gap: float) -> list[str]:
    missed = [f"{_WORDS[str(name)]} ({_figures(row)})" for name, row in table[table["misfit"]].iterrows()]
    if gap:
        missed.append(f"the shape of the histogram (cumulative shares differ by up to {gap:.0%})")
    if by_visit is not None:
        for kind, own in by_visit[by_visit["misfit"]].groupby("statistic", sort=False):
            _, arm, visit = worst = ((own["observed"] - own["estimate"]).abs() / own["sd"]).idxmax()
            where = f"visits {visit}" if kind == "correlation" else f"visit {visit}"
            where += "" if arm == "all" else f" in {arm}"
            share = f"{len(own)} of the {len(by_visit.xs(kind))}"
            missed.append(f"{share} {_BY_VISIT[kind]} (worst at {where}: {_figures(own.loc[worst])})")
    return missed


def _verdict(missed: list[str], *, repeated: bool) -> str:
    if not missed:
        return "The model reproduces these statistics."
    verdict = f"The model does not reproduce {'; '.join(missed)}."
    if repeated:
        verdict += " Its own answers may therefore be wrong; robust answers do not rest on these features."
    return Caveat(verdict, FAILED_CHECK)


def _figures(row: pd.Series) -> str:
    style = ".1%" if row.name in _SHARES else ".3g"
    return f"{row['observed']:{style}} observed, {row['estimate']:{style}} replicated"


def predictive_check(fit: BaseFit, *, seed: int = 0) -> PredictiveCheck:
    """Replicate the study from the fit, and say which features of the data the model fails to reproduce.

    Each replicate takes one draw of the parameters (under maximum likelihood, from the distribution of the
    estimates) and new people with the same covariates. Where drop-out depends on earlier scores, replicated
    people are weighted to drop out likewise. A censored model's lower bound is its limit.

    Parameters
    ----------
    seed : int
        The same seed gives the same replicates.

    Returns
    -------
    PredictiveCheck
        With `.verdict`, `.passed`, `.table`, `.by_visit` and `.plot()`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> hb.linear_regression(hb.load_example("stroke")).maximize().predictive_check().passed
    False
    """
    if fit.method == "GEE":
        raise ModelError(
            "A GEE has no distribution to draw scores from. Use residuals(), or beta_regression."
        )
    reported = fit.definition.reported(fit.parameters).T
    if fit.method != "MCMC" and np.isnan(fit.uncertainty.deviations(reported)).all():
        raise ModelError(
            "This fit has no standard errors, so no studies can be replicated from it. "
            "See fit.diagnostics(), or use sample()."
        )
    check_int("seed", seed, 0)
    inputs, (low, high) = fit.inputs, fit.data.bounds
    low = low if inputs.censored_below is None else max(low, inputs.censored_below)
    visits = VisitStatistics(inputs) if isinstance(inputs, ScoreInputs) and np.ptp(inputs.visit) else None

    everyone, y = np.arange(len(inputs.y)), inputs.recorded[:, None]
    observed = _sums(y, np.ones_like(y), low, high)
    observed_by_visit: Floats = np.zeros(1)
    replicated: Floats = np.zeros(1)
    replicated_by_visit: Floats = np.zeros(1)
    predictor = fit.definition.predictor(parameter_draws(fit.uncertainty, REPLICATES, [seed]))
    for rows, scores in predictor.simulate(everyone, np.random.default_rng([seed, 1])):
        weights = np.ones_like(scores) if visits is None else visits.weights(rows, scores)
        replicated = replicated + _sums(scores, weights, low, high)
        if visits is not None:
            replicated_by_visit = replicated_by_visit + visits.sums(rows, scores, weights)
            observed_by_visit = observed_by_visit + visits.sums(rows, y[rows], np.ones_like(y[rows]))

    observed, replicated = _statistics(observed, low, high), _statistics(replicated, low, high)
    table = _compared(observed[:-BINS], replicated[:-BINS], pd.Index(list(_WORDS), name="statistic"))
    table = table if low < 0 < high else table.drop(index="share_at_zero")
    centres = pd.Index(low + (high - low) * (np.arange(BINS) + 0.5) / BINS, name="score")
    by_visit, statistics = None, len(table)
    if visits is not None and len(visits.index):
        by_visit = _compared(visits.of(observed_by_visit), visits.of(replicated_by_visit), visits.index)
        statistics += len(by_visit)
        by_visit = _judged(by_visit, statistics, float(y.std()))
    table = _judged(table, statistics, float(y.std()))
    missed = _misfits(table, by_visit, _shape_gap(observed[-BINS:], replicated[-BINS:]))
    verdict = _verdict(missed, repeated=visits is not None)
    return PredictiveCheck(
        table=fit.annotate(table),
        by_visit=by_visit,
        histogram=_compared(observed[-BINS:], replicated[-BINS:], centres),
        passed=not missed,
        verdict=verdict,
        caveats=(verdict, *fit.caveats) if missed else tuple(fit.caveats),
    )

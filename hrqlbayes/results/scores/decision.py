"""The arithmetic and the figures of a choice between arms, given their costs and QALYs."""

from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.display import PALETTE, legend_above, new_figure
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.results.panels import GREY
from hrqlbayes.results.scores.influence import t_draws

#: With these, and their mirror images, a probability has a Monte Carlo error below 0.002.
_DRAWS = 25_000
_QUADRANTS = {
    (True, True): "more effective, more costly",
    (True, False): "dominant",
    (False, True): "dominated",
    (False, False): "less effective, less costly",
}


def ratios(qalys: pd.Series, cost: pd.Series, comparisons: pd.Index) -> tuple[pd.Series, pd.Series]:
    """Each later arm's ratio of mean differences from the first, and its quadrant."""
    gain, extra = ((own.iloc[1:] - own.iloc[0]).set_axis(comparisons) for own in (qalys, cost))
    quadrants = [_QUADRANTS[pair] for pair in zip(gain > 0, extra > 0, strict=True)]
    return (extra / gain).rename("icer"), pd.Series(quadrants, comparisons, name="quadrant")


def frontier(qalys: pd.Series, cost: pd.Series) -> pd.DataFrame:
    """The fully incremental analysis."""
    table = pd.DataFrame({"qalys": qalys, "cost": cost}).sort_values(
        ["cost", "qalys"], ascending=[True, False]
    )
    table["status"] = np.where(
        table["qalys"] <= table["qalys"].cummax().shift(), "dominated", "on the frontier"
    )
    while True:
        kept = table[table["status"] == "on the frontier"]
        icer = kept["cost"].diff() / kept["qalys"].diff()
        if not (passed := icer > icer.shift(-1)).any():
            return table.assign(icer=icer)[["qalys", "cost", "icer", "status"]]
        table.loc[passed.idxmax(), "status"] = "extendedly dominated"


def curves(
    estimates: Floats, deviations: Floats, df: float, thresholds: pd.Index, arms: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """By threshold: each arm's probability of the highest net benefit, and the value of perfect information.

    `estimates` holds the arms' QALYs and then their costs, with the covariance D D'.
    """
    errors = t_draws(
        np.zeros(len(estimates)), np.linalg.qr(deviations.T, mode="r").T, df, _DRAWS, np.random.default_rng(0)
    )
    qalys, cost = np.split(estimates[:, None] + np.hstack([errors, -errors]), 2)
    chances, worth = np.empty((len(thresholds), len(arms))), np.empty(len(thresholds))
    for block in blocks(len(thresholds), qalys.size):
        benefit = thresholds.to_numpy()[block, None, None] * qalys - cost
        best = benefit.max(axis=1)
        chances[block] = (benefit == best[:, None]).mean(axis=2)
        worth[block] = np.maximum(best.mean(axis=1) - benefit.mean(axis=2).max(axis=1), 0)
    return pd.DataFrame(chances, thresholds, arms), pd.Series(worth, thresholds, name="evpi")


def plot(
    qalys: pd.DataFrame,
    cost: pd.DataFrame,
    acceptability: pd.Series | pd.DataFrame,
    evpi: pd.Series,
    threshold: float,
) -> Any:
    """The plane from draws by arm, and the two curves."""
    figure, ((plane, chances, worth),) = new_figure(1, 3, figsize=(11.5, 3.9))
    reference, *others = qalys.columns
    colours = {arm: PALETTE[number % len(PALETTE)] for number, arm in enumerate(qalys.columns)}
    for arm in others:
        gain, extra = qalys[arm] - qalys[reference], cost[arm] - cost[reference]
        plane.plot(gain, extra, ".", color=colours[arm], alpha=0.25, ms=3)
        plane.plot(gain.mean(), extra.mean(), "o", color=colours[arm], mec="black", label=arm, zorder=4)
    plane.axhline(0, color=GREY, lw=1)
    plane.axvline(0, color=GREY, lw=1)
    plane.axline((0, 0), slope=threshold, color="black", lw=1, ls="--", label=f"{threshold:,.0f} per QALY")
    plane.set(xlabel=f"QALYs against {reference}", ylabel=f"Cost against {reference}")
    for arm, curve in pd.DataFrame(acceptability).items():
        chances.plot(curve.index, curve, color=colours[arm], label=arm)
    chances.set(ylim=(-0.02, 1.02), ylabel="Probability of the highest net benefit")
    worth.plot(evpi.index, evpi, color="black")
    worth.set(ylabel="Value of perfect information per person")
    for panel in chances, worth:
        panel.axvline(threshold, color=GREY, lw=1, ls="--")
        panel.set_xlabel("Willingness to pay per QALY")
        panel.locator_params(axis="x", nbins=4)
    for axis in chances.xaxis, worth.xaxis, plane.yaxis:
        axis.set_major_formatter("{x:,.10g}")
    legend_above(plane)
    legend_above(chances)
    return figure

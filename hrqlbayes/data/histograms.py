"""Histograms with fitted densities, after Figure 1 of Hunger, Döring and Holle (2012)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.display import PALETTE, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_BINS = 200
MAX_PANELS = 36


def plot_histograms(
    panels: Mapping[str, Floats], bounds: tuple[float, float], label: str, bins: int
) -> Figure:
    """One histogram a panel. The densities match mean and variance, which needs no shift off the bounds."""
    from scipy import stats

    lower, upper = bounds
    width = upper - lower
    ncols = len(panels) if len(panels) <= 3 else 2 if len(panels) == 4 else 3 if len(panels) <= 9 else 4
    nrows = -(-len(panels) // ncols)
    figure, axes = new_figure(nrows, ncols, sharey=True, figsize=(1.5 + 3 * ncols, 1 + 2.6 * nrows))
    inside = np.linspace(lower, upper, 402)[1:-1]
    # The normal density goes past the bounds, which is the point of the figure.
    beyond = np.linspace(lower - 0.15 * width, upper + 0.15 * width, 400)
    tallest = 1 / width
    for panel, (title, scores) in zip(axes.flat, panels.items(), strict=False):
        panel.set(title=f"{title} (n = {len(scores):,})", xlabel=label, xlim=(beyond[0], beyond[-1]))
        panel.locator_params(axis="x", nbins=5)
        for bound in bounds:
            panel.axvline(bound, color="#999999", linewidth=0.7)
        if not len(scores):
            continue
        heights, *_ = panel.hist(scores, bins, range=bounds, density=True, color="#CFD8DF", edgecolor="white")
        tallest = max(tallest, heights.max())
        if np.ptp(scores) > 0:
            mean, variance = (scores.mean() - lower) / width, scores.var() / width**2
            if (phi := mean * (1 - mean) / variance - 1) > 1e-9:
                beta = stats.beta.pdf(inside, mean * phi, (1 - mean) * phi, lower, width)
                panel.plot(inside, beta, color=PALETTE[0], label="Beta")
            normal = stats.norm.pdf(beyond, scores.mean(), scores.std())
            panel.plot(beyond, normal, "--", color=PALETTE[1], label="Normal")
    for panel in axes.flat[len(panels) :]:
        panel.set_visible(False)
    for panel in axes[:, 0]:
        panel.set(ylabel="Density", ylim=(0, 1.15 * tallest))
    lines = {line.get_label(): line for panel in axes.flat for line in panel.get_legend_handles_labels()[0]}
    if lines:
        figure.legend(handles=list(lines.values()), loc="outside lower center", ncols=2, frameon=False)
    return figure

"""Who gave a score at each visit, who did not, and who had died."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hrqlbayes.display import PALETTE, Printable, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from hrqlbayes.data.scores import Scores


@dataclass(frozen=True, repr=False, eq=False)
class Missingness(Printable):
    """Missing scores by arm and visit.

    Attributes
    ----------
    table : pandas.DataFrame
        Counts the people ``enrolled``, and splits them into ``observed``, ``missing`` and ``dead``.
        ``share_missing`` is among the living. ``dropped_out`` counts the missing who gave no later score.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> hb.load_example("trial").missingness().table.shape
    (8, 6)
    """

    table: pd.DataFrame

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return [
            "Missing scores",
            "A visit without a row counts as missing. Shares are among the living.",
            self.table,
        ]

    def plot(self) -> Figure:
        """Stacked bars of the shares observed, missing and dead at each visit, with a panel for each arm.

        Returns
        -------
        matplotlib.figure.Figure
            The figure.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> figure = hb.load_example("trial").missingness().plot()
        """
        arms = {"": self.table}
        if self.table.index.nlevels > 1:
            arms = {str(arm): self.table.xs(arm) for arm in self.table.index.unique(0)}
        figure, axes = new_figure(1, len(arms), sharey=True)
        colours = {"observed": PALETTE[0], "missing": PALETTE[4], "dead": "#444444"}
        for panel, (arm, table) in zip(axes.flat, arms.items(), strict=True):
            places, bottom = np.arange(len(table)), np.zeros(len(table))
            for status, colour in colours.items():
                if self.table[status].any():
                    share = 100 * (table[status] / table["enrolled"]).to_numpy()
                    panel.bar(places, share, 0.7, bottom, color=colour, label=status.capitalize())
                    bottom = bottom + share
            step = -(-len(table) // 10)
            names = [
                f"{visit:.4g}" if isinstance(visit, float) else str(visit) for visit in table.index[::step]
            ]
            crowded = sum(map(len, names)) > 32
            panel.set_xticks(
                places[::step], names, rotation=35 if crowded else 0, ha="right" if crowded else "center"
            )
            panel.set(
                title=f"{arm} (n = {table['enrolled'].iloc[0]:,})".strip(),
                xlabel=table.index.name,
                ylim=(0, 100),
            )
            panel.grid(False, axis="x")
        axes[0, 0].set_ylabel("% of those enrolled")
        figure.legend(
            *axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
        )
        return figure


def tabulate_missingness(study: Scores) -> Missingness:
    """Count without a table of people by visits, which is huge where everyone has their own times."""
    frame, visit, size = study.frame, study.visit_index, len(study.visits)
    person = pd.factorize(frame[study.subject])[0]
    seen = frame[study.score].notna().to_numpy()
    last_seen = np.full(study.n_people, -1)
    np.maximum.at(last_seen, person[seen], visit[seen])
    times = study.visit_times
    first_dead = np.full(study.n_people, size) if times is None else np.searchsorted(times, study.death_times)
    first_dead = np.maximum(first_dead, last_seen + 1)
    arm = study.column(study.arm) if study.arm else pd.Series("", index=frame.index, dtype="category")
    tables = {}
    for level in arm.cat.categories:
        rows = (arm == level).to_numpy()
        people = np.unique(person[rows])
        observed = np.bincount(visit[rows & seen], minlength=size)
        dead, gone = (
            np.bincount(at[people], minlength=size + 1).cumsum()[:size] for at in (first_dead, last_seen + 1)
        )
        table = pd.DataFrame(
            {
                "enrolled": len(people),
                "observed": observed,
                "missing": len(people) - observed - dead,
                "dead": dead,
            },
            index=pd.Index(study.visits, name=study.time or "visit"),
        )
        tables[level] = table.assign(
            dropped_out=gone - dead, share_missing=table["missing"] / (len(people) - table["dead"])
        )
    return Missingness(pd.concat(tables, names=[study.arm]) if study.arm else tables[""])

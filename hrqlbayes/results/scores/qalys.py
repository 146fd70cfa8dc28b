"""Quality-adjusted life years: the area under the mean utility curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_int
from hrqlbayes.display import Printable, new_figure
from hrqlbayes.errors import ModelError
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.panels import GREY, mark_unconverged
from hrqlbayes.results.scores.enrolled import Enrolled
from hrqlbayes.results.scores.levels import By, Levels, chosen_levels, difference_labels, label
from hrqlbayes.results.scores.mean_tables import draw_curves
from hrqlbayes.results.scores.means import require_time
from hrqlbayes.results.scores.score_prediction import Standardiser
from hrqlbayes.results.scores.utility_curve import UtilityCurve, area_weights
from hrqlbayes.results.uncertainty import Uncertainty
from hrqlbayes.results.valuations.value_set import ValueSet

MAX_DRAWS = 1_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Qalys(Printable):
    """QALYs per person.

    Attributes
    ----------
    table
        `estimate`, `sd`, `lower` and `upper` for each group, then for each difference, "A - B".
    curve
        The same columns for the undiscounted height of the curve, by time and group, and the chance `alive`.
    adjusted
        Whether they are adjusted for baseline.
    """

    table: pd.DataFrame
    curve: pd.DataFrame
    adjusted: bool
    horizon: float
    title: str
    notes: list[str]
    caveats: list[str]
    _values: Floats
    _uncertainty: Uncertainty

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return [self.title, pd.DataFrame(self.table), *self.notes, *self.caveats]

    def draws(self, n: int = 1000, *, seed: int | None = None) -> pd.DataFrame:
        """Joint draws for a cost-effectiveness model: a row a draw, a column for each row of `table`.

        They come from the posterior, and repeat only if it has fewer than `n`; or, for maximum likelihood and
        the GEE, from the estimates' normal or t distribution.
        """
        check_int("n", n, 1)
        check_int("seed", 0 if seed is None else seed, 0)
        if n > MAX_DRAWS:
            raise ModelError(f"n={n:,} exceeds the limit of {MAX_DRAWS:,} draws.")
        drawn = self._uncertainty.draws(self._values, n, np.random.default_rng(seed))
        return with_notes(
            pd.DataFrame(drawn.T, pd.RangeIndex(n, name="draw"), self.table.index), self.caveats
        )

    def to_csv(self, path: str | PathLike[str], n: int = 1000, *, seed: int | None = None) -> None:
        """Write `draws`, under the headings "draw", then "QALYs: " and each row of `table`."""
        # The prefix also keeps a spreadsheet from reading a group's name as a formula.
        self.draws(n, seed=seed).add_prefix("QALYs: ").to_csv(path)

    def plot(self) -> Any:
        """The curves with their 95% intervals, and the horizon if it comes before their end."""
        figure, axes = new_figure()
        panel = axes[0, 0]
        draw_curves(panel, self.curve)
        if self.horizon < self.curve.index.get_level_values(0).max():
            panel.axvline(self.horizon, color=GREY, lw=1, ls="--")
        dead = ", the dead at 0" * bool((self.curve["alive"] < 1).any())
        panel.set_ylabel(f"Mean utility{dead}")
        panel.set_title(self.title + "\nAdjusted for baseline" * self.adjusted, fontsize=10)
        return mark_unconverged(figure, self)


def qalys(
    fit: BaseFit,
    by: By = None,
    *,
    horizon: float | None = None,
    discount: float = 0.0,
    adjust_baseline: bool | None = None,
    deaths_traced: bool | None = None,
    value_set: ValueSet | None = None,
    states: str | None = None,
) -> Qalys:
    """QALYs per person in each group, and their differences from the reference.

    The curve joins the population means at the visits by straight lines. With deaths, its height is the
    chance of being alive times the mean among the living. It needs `utility=True` and a `time_unit`.

    Parameters
    ----------
    by
        One variable of the model. By default the arm.
    horizon
        Where the area ends, in the study's unit of time. By default, and at the latest, the last visit.
    discount
        A yearly rate, such as 0.035. It applies continuously from baseline, as (1 + rate) ** -years.
    adjust_baseline
        As for `contrast`: by default, the declared arms are compared as if equal at baseline.
    deaths_traced
        True if deaths are known also after drop-out, so that anyone without one is alive; False to censor
        those lost at their last score. By default True if the data show such deaths at a plausible rate.
    value_set, states
        The value set that gave the scores, and the column of the patients' states. The intervals and draws
        then carry the value set's own uncertainty too.

    Returns
    -------
    `Qalys`, with `.table`, `.curve`, `.draws(n, seed=)`, `.to_csv(path)` and `.plot()`.
    """
    enrolled = Enrolled(fit, "qalys()")
    *_, title = span(enrolled, horizon, discount)
    levels = one_variable(enrolled, by)
    curve = UtilityCurve.of(Standardiser(enrolled), levels, adjust_baseline, deaths_traced, value_set, states)
    times, *_ = span(enrolled, horizon, discount, curve.visits)
    name, groups = next(iter(levels.items()), (None, ["all"]))
    areas = curve.areas(fit, horizon, discount)
    values = np.vstack([areas, areas[1:] - areas[0]])
    index = pd.Index([*map(label, groups), *difference_labels(groups)], name=name)
    cells = pd.MultiIndex.from_product([times, groups], names=[enrolled.study.time_unit, name])
    heights = fit.uncertainty.table(curve.heights.swapaxes(0, 1).reshape(len(cells), -1), cells)
    return Qalys(
        table=fit.annotate(fit.uncertainty.table(values, index), f"{title}.", *curve.notes),
        curve=heights.assign(alive=curve.survival.alive[:, curve.visits].T.ravel()),
        adjusted=curve.adjusted,
        horizon=float(times[-1] if horizon is None else horizon),
        title=title,
        notes=curve.notes,
        caveats=fit.caveats,
        _values=values,
        _uncertainty=fit.uncertainty,
    )


def span(
    enrolled: Enrolled, horizon: float | None, discount: float, visits: Ints | None = None
) -> tuple[Floats, Floats, str]:
    """The times of the curve, their weights in its area, and a title. It refuses a study without QALYs."""
    study = enrolled.study
    if not study.utility:
        raise ModelError(
            "QALYs need utilities, on which 1 is full health and 0 is dead; a rescaled SF-36 score is not "
            "one. If these are, read them with utility=True."
        )
    require_time(enrolled, "A QALY")
    if study.visit_times is None or study.years_per_unit is None:
        raise ModelError(
            "QALYs need the times of the visits. Give read_scores a time_unit= and, for visits that are "
            "words, visits={name: time, ...}."
        )
    times = study.visit_times[
        enrolled.visits[enrolled.visits >= enrolled.baseline] if visits is None else visits
    ]
    weights = area_weights(times, study.years_per_unit, horizon, discount)
    rate = f"discounted at {100 * discount:g}% a year" if discount else "undiscounted"
    end = times[-1] if horizon is None else horizon
    return times, weights, f"QALYs from {times[0]:g} to {end:g} {study.time_unit}, {rate}"


def one_variable(enrolled: Enrolled, by: By) -> Levels:
    levels = chosen_levels(enrolled, enrolled.study.arm if by is None else by)
    if len(levels) > 1 or any(name in enrolled.fixed_at(enrolled.baseline) for name in levels):
        raise ModelError(f"by= names one variable that tells groups apart, such as the arm; got {by!r}.")
    return levels

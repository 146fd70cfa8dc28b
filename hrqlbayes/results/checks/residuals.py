"""How far a fit lies from the data that it was fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.display import PALETTE, Printable, count
from hrqlbayes.errors import ModelError
from hrqlbayes.evaluation.errors import prediction_errors
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.inputs import ValuationInputs, cell_numbers
from hrqlbayes.models.predictor import Cases, People
from hrqlbayes.results import panels
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.uncertainty import COLUMNS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: This many draws leave a Monte Carlo error of 3% of a fitted value's SD.
_ENOUGH_DRAWS = 1000
_fitted: WeakKeyDictionary[BaseFit, Floats] = WeakKeyDictionary()


def _fitted_values(fit: BaseFit) -> Floats:
    """The predictor and the mean of each fitted row with the person's own effects, shape (2, rows)."""
    if fit not in _fitted:
        step = max(len(fit.parameters) // _ENOUGH_DRAWS, 1)
        sets = slice(None, None, step) if fit.method == "MCMC" else slice(1)
        p, effects = fit.parameters.map(lambda a: a[sets]), None if fit.effects is None else fit.effects[sets]
        predictor, values = fit.definition.predictor(p, effects), np.empty((2, len(fit.inputs.y)))
        for rows in blocks(len(fit.inputs.y), len(p)):
            values[0, rows] = predictor.linear_predictor(rows).mean(axis=1)
            values[1, rows] = predictor.fitted_mean(rows, "own").mean(axis=1)
        _fitted[fit] = values
    return _fitted[fit]


@dataclass(frozen=True, repr=False, eq=False)
class StateTable(Printable):
    """The valued states, as observed and as predicted.

    Attributes
    ----------
    table
        By state: the number `n` of values, their mean `observed` and SD `observed_sd`, and the predicted
        population mean with its SD and 95% interval. A censored model predicts the censored mean.
    """

    table: pd.DataFrame
    caveats: tuple[str, ...] = ()

    @property
    def errors(self) -> dict[str, float]:
        """`MPE`, `RMSE` and `bias`, with each state counting once."""
        return prediction_errors(self.table["observed"], self.table["estimate"])

    def panel(self, axes: "Axes") -> None:
        """Draw the plot in a figure of your own.

        Parameters
        ----------
        axes : matplotlib.axes.Axes
            Where to draw it.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> from matplotlib.figure import Figure
        >>> fit.state_table().panel(Figure().add_subplot())
        """
        panels.against_observed(axes, self.table)
        axes.text(0.04, 0.94, f"RMSE {self.errors['RMSE']:.3g}", transform=axes.transAxes, fontsize=9)

    def plot(self) -> "Figure":
        """Predicted against observed means, with the line of equality.

        Returns
        -------
        matplotlib.figure.Figure
            Save it with `savefig`.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> figure = fit.state_table().plot()
        """
        return panels.side_by_side({"Valued states": self}, lambda axes, own: own.panel(axes))

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        figures = ", ".join(f"{name} {value:.3f}" for name, value in self.errors.items())
        return [
            f"Observed and predicted means of {count(len(self.table), 'state')}",
            f"{figures}.",
            *self.caveats,
            self.table,
        ]


def state_table(fit: BaseFit) -> StateTable:
    """The observed and the predicted mean of each valued state: `.table` and `.plot()`.

    Returns
    -------
    StateTable
        Its `errors` count each state once.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> list(fit.state_table().errors)
    ['MPE', 'RMSE', 'bias']
    """
    inputs = fit.inputs
    if not isinstance(inputs, ValuationInputs):
        raise ModelError(
            "state_table() needs a valuation study. For scores use adjusted_means() or residuals()."
        )
    if inputs.censored_below is None:
        frame = inputs.frame[list(inputs.variables)]
        cell = cell_numbers(frame)
        people = People(
            frame.iloc[np.unique(cell, return_index=True)[1]], np.bincount(cell, inputs.row_shares)
        )
        states = Cases(pd.DataFrame(index=inputs.state_labels), inputs.state_levels)
        predicted = fit.uncertainty.summarise(fit.predictor.mean(states, people), fit.definition.limits)
    else:
        predicted = fit.uncertainty.summarise(fit.predictor.recorded_state_means())
    table = pd.Series(inputs.recorded).groupby(inputs.state).agg(n="size", observed="mean", observed_sd="std")
    table[COLUMNS] = predicted
    return StateTable(
        fit.annotate(table.set_axis(pd.Index(inputs.state_labels, name="state"))), tuple(fit.caveats)
    )


def errors(fit: BaseFit) -> pd.DataFrame:
    """The mean absolute error `MPE`, the `RMSE` and the `bias` (predicted minus observed) in the fitted data.

    Row `observation` uses each person's own random effect. For valuations, row `state` holds each state's
    observed mean against its predicted population mean. Scores count as they were read, before any shift.

    Returns
    -------
    DataFrame
        A row for each level, and a column for each measure.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> list(fit.errors().index)
    ['observation', 'state']
    """
    rows = {"observation": prediction_errors(fit.inputs.recorded, _fitted_values(fit)[1])}
    if isinstance(fit.inputs, ValuationInputs):
        rows["state"] = state_table(fit).errors
    return fit.annotate(pd.DataFrame(rows).T)


@dataclass(frozen=True, repr=False, eq=False)
class Residuals(Printable):
    """Observed minus fitted scores, with each person's own effects.

    Attributes
    ----------
    table
        By row of the file: whose it is, `observed`, the linear `predictor`, `fitted` and `residual`.
    outside_scale
        How many fitted values lie beyond the bounds.
    """

    table: pd.DataFrame
    outside_scale: int
    caveats: tuple[str, ...] = ()

    @property
    def by_decile(self) -> pd.DataFrame:
        """The mean residual and its standard error by decile of the predictor. Tied rows share a decile."""
        predictor = self.table["predictor"].round(10)
        decile = ((predictor.rank().to_numpy() - 0.5) * 10 // len(predictor)).astype(np.int64) + 1
        means = {name: (name, "mean") for name in ("predictor", "fitted", "observed", "residual")}
        table = self.table.groupby(decile).agg(n=("residual", "size"), **means, se=("residual", "sem"))
        return table.rename_axis("decile")

    def panel(self, axes: "Axes") -> None:
        """Draw the plot in a figure of your own.

        Parameters
        ----------
        axes : matplotlib.axes.Axes
            Where to draw it.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> from matplotlib.figure import Figure
        >>> fit.residuals().panel(Figure().add_subplot())
        """
        table = self.by_decile
        axes.axhline(0, color=panels.GREY, lw=1)
        axes.errorbar(table.index, table["residual"], 1.96 * table["se"], fmt="o", color=PALETTE[0], lw=1)
        axes.set(
            xlabel="Decile of the linear predictor", ylabel="Mean residual ± 1.96 SE", xticks=range(1, 11)
        )

    def plot(self) -> "Figure":
        """The mean residual by decile of the linear predictor.

        Returns
        -------
        matplotlib.figure.Figure
            Save it with `savefig`.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> figure = fit.residuals().plot()
        """
        return panels.side_by_side({"Residuals": self}, lambda axes, own: own.panel(axes))

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        outside = f"Outside the scale: {count(self.outside_scale, 'fitted value')}."
        return [f"Residuals of {count(len(self.table), 'row')}", outside, *self.caveats, self.by_decile]


def residuals(fit: BaseFit) -> Residuals:
    """Raw residuals at the individual level: `.table`, `.by_decile`, `.outside_scale` and `.plot()`.

    A model without person effects, such as a GEE, has its population mean as the fitted value.

    Returns
    -------
    Residuals
        It prints the mean residual by decile.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> len(fit.residuals().table)
    992
    """
    inputs, study, (predictor, fitted) = fit.inputs, fit.data, _fitted_values(fit)
    within = "state" if isinstance(inputs, ValuationInputs) else getattr(study, "time", None)
    keys, observed = inputs.table[[study.person, *filter(None, [within])]], inputs.recorded
    own = {"observed": observed, "predictor": predictor, "fitted": fitted, "residual": observed - fitted}
    table = keys.assign(**own).set_axis(pd.Index(study.source_rows[inputs.positions], name="row"))
    outside = int(np.sum((fitted < study.bounds[0]) | (fitted > study.bounds[1])))
    return Residuals(fit.annotate(table.sort_index(kind="stable")), outside, tuple(fit.caveats))


def person_effects(fit: BaseFit) -> pd.DataFrame:
    """Each person's effect on the scale of the linear predictor, with its SD and 95% interval.

    With a random slope the index is (`effect`, person), for the effects "intercept" and "slope". Under
    maximum likelihood the SD takes the other parameters as known.

    Returns
    -------
    DataFrame
        A row for each person.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
    >>> fit.person_effects().shape
    (124, 4)
    """
    _ = fit.predictor  # A custom fit that was opened without its code says so here.
    if fit.effects is None or not fit.definition.effect_names:
        raise ModelError("This model has no person effects. Fit a regression with random_effects=True.")
    index = pd.Index(fit.inputs.people, name=fit.data.person_kind)
    if len(names := fit.definition.effect_names) > 1:
        index = pd.MultiIndex.from_product([pd.Index(names, name="effect"), index])
    values = fit.definition.person_effects(fit.parameters, fit.effects).reshape(len(fit.effects), -1)
    if fit.method == "MCMC":
        table = fit.uncertainty.table(values.T, index)
    else:
        mode, sd = values[0], fit.effect_sd.ravel()  # type: ignore[attr-defined]
        table = pd.DataFrame(
            np.column_stack([mode, sd, mode - 1.959964 * sd, mode + 1.959964 * sd]), index, COLUMNS
        )
    if fit.definition.link == "logit":
        return fit.annotate(table, "The effects are on the logit scale.")
    return fit.annotate(table)

"""Whether the valuations and the paired choices of a hybrid model tell the same story."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from hrqlbayes._types import Floats
from hrqlbayes.display import PALETTE, Printable, count, new_figure
from hrqlbayes.errors import ModelError, NotEstimableError
from hrqlbayes.evaluation.quantiles import blocks
from hrqlbayes.models.inputs import ValuationInputs
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.panels import GREY, mark_unconverged
from hrqlbayes.results.valuations.state_prediction import valuation_inputs

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BANDS = 10


@dataclass(frozen=True, repr=False, eq=False)
class TaskAgreement(Printable):
    """The two tasks of a hybrid model, held against each other.

    Attributes
    ----------
    table
        By valued state: the number of values `n`, their mean (`valuations`), the value from the `choices`
        alone, and the `difference`. Choices have no scale of their own, so a least-squares line puts them on
        that of the valuations.
    calibration
        The choices in up to ten bands of the hybrid model's probability of choosing A: their number `n`, and
        the `predicted` and `observed` shares that chose A.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("eq5d"), hybrid=True).maximize()
    >>> fit.task_agreement().calibration.columns.tolist()
    ['n', 'predicted', 'observed']
    """

    table: pd.DataFrame
    calibration: pd.DataFrame
    correlation: float
    """Between the states' mean valuations and their values from the choices alone."""
    caveats: tuple[str, ...]

    @property
    def rmse(self) -> float:
        """The root mean square of `difference`, each state counting once."""
        return float(np.sqrt(np.mean(self.table["difference"] ** 2)))

    def plot(self) -> "Figure":
        """The states by each task, and the observed against the predicted choices.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("eq5d"), hybrid=True).maximize()
        >>> figure = fit.task_agreement().plot()
        """
        figure, ((states, choices),) = new_figure(1, 2)
        states.plot(self.table["choices"], self.table["valuations"], "o", markersize=4, alpha=0.8)
        centre = self.table["valuations"].mean()
        states.axline((centre, centre), slope=1, color=GREY, lw=1)
        states.set(xlabel="Value from the choices alone, rescaled", ylabel="Mean valuation")
        states.set_title(f"Valued states: correlation {self.correlation:.2f}", fontsize=10)
        n, predicted, observed = (self.calibration[name] for name in ("n", "predicted", "observed"))
        reach = 1.96 * np.sqrt(observed * (1 - observed) / n)
        choices.errorbar(predicted, observed, reach, fmt="o", markersize=4, lw=1, color=PALETTE[0])
        choices.axline((0.5, 0.5), slope=1, color=GREY, lw=1)
        choices.set(xlabel="Hybrid model's probability of A", ylabel="Share that chose A, with 95% interval")
        choices.set_title("Paired choices", fontsize=10)
        return mark_unconverged(figure, self)

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return [
            "Agreement of valuations and paired choices",
            f"Over {count(len(self.table), 'valued state')}, mean valuations and values from the choices "
            f"alone have a correlation of {self.correlation:.3f} and differ by {self.rmse:.3f} (RMSE).",
            *self.caveats,
            self.table,
            "Choices of A, by the hybrid model's probability:",
            self.calibration,
        ]


def _choices_alone(inputs: ValuationInputs, n: Floats, chose_a: Floats) -> Floats:
    """The valued states on the scale of a logit model of the choices, by Newton's method."""
    a, b = map(inputs.state_matrix, inputs.pair_levels[0])
    x, states = a - b, inputs.state_matrix(inputs.state_levels)
    states = states - states.mean(axis=0)
    if np.allclose(states @ np.linalg.pinv(x.T @ x) @ (x.T @ x), states, atol=1e-6):
        beta = np.zeros(x.shape[1])
        for _ in range(50):
            p = 0.5 + 0.5 * np.tanh(x @ beta / 2)
            step = np.linalg.lstsq((x.T * (n * p * (1 - p))) @ x, x.T @ (chose_a - n * p))[0]
            beta += step
            if np.abs(beta).max() > 20:  # Some level always wins or loses.
                break
            if np.abs(step).max() < 1e-8:
                return states @ beta
    raise NotEstimableError(
        "The choices alone cannot value the states, so the tasks cannot be compared: some level is never "
        "traded against another, or always decides the choice. Add pairs, or merge levels with merge_levels=."
    )


def task_agreement(fit: BaseFit) -> TaskAgreement:
    """How well the valuations and the paired choices of a hybrid model agree.

    Returns
    -------
    TaskAgreement
        `.correlation`, `.rmse`, `.table`, `.calibration` and `.plot()`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.linear_regression(hb.load_example("eq5d"), hybrid=True).maximize()
    >>> fit.task_agreement().correlation > 0.9
    True
    """
    inputs, p = valuation_inputs(fit, "task_agreement()"), fit.parameters
    if inputs.choices is None:
        raise ModelError("task_agreement() needs both tasks. Fit linear_regression(study, hybrid=True).")
    if len(inputs.state_labels) < 3:
        raise NotEstimableError("Comparing the two tasks needs at least three valued states.")
    (a, b), pair = inputs.pair_levels
    n, chose_a = (np.bincount(pair, w) for w in (np.ones(len(pair)), inputs.choices["choice"] == "A"))

    answers = np.bincount(inputs.state)
    means, latent = np.bincount(inputs.state, inputs.recorded) / answers, _choices_alone(inputs, n, chose_a)
    rescaled = np.polyval(np.polyfit(latent, means, 1), latent)
    table = pd.DataFrame(
        {"n": answers, "valuations": means, "choices": rescaled, "difference": means - rescaled},
        pd.Index(inputs.state_labels, name="state"),
    )

    chance = np.empty(len(n))
    for block in blocks(len(n), len(p) // 8):
        log_odds = fit.predictor.choice_log_odds(a[block], b[block])
        chance[block] = fit.uncertainty.estimate(0.5 + 0.5 * np.tanh(log_odds / 2))
    band = np.searchsorted(np.quantile(chance[pair], np.arange(1, _BANDS) / _BANDS), chance)
    totals = pd.DataFrame({"n": n, "predicted": n * chance, "observed": chose_a}).groupby(band).sum()
    calibration = totals.div(totals["n"], axis=0).assign(n=totals["n"].astype(int))
    calibration.index = pd.RangeIndex(1, len(totals) + 1, name="band")

    censored = inputs.censored_below is not None
    notes = ["Mean valuations are censored, which lifts the worst states."] if censored else []
    return TaskAgreement(table, calibration, float(np.corrcoef(latent, means)[0, 1]), (*notes, *fit.caveats))

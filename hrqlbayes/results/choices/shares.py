"""Observed against predicted shares of the options, for the fitted choices or for left-out ones."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Floats, Ints
from hrqlbayes.arguments import check_int
from hrqlbayes.caveats import FAILED_CHECK, UNCONVERGED, Caveat
from hrqlbayes.data.cells import find_column, fold, matching_columns
from hrqlbayes.data.choice_rows import unanswered_tasks
from hrqlbayes.data.options import SIDES, Options, option_columns
from hrqlbayes.display import Printable, count, legend_above, new_figure, progress_bar
from hrqlbayes.engines.choices.arrays import ChoiceArrays
from hrqlbayes.engines.choices.likelihood import choice_probabilities
from hrqlbayes.errors import DataError, ModelError, NotEstimableError
from hrqlbayes.evaluation.errors import prediction_errors
from hrqlbayes.models.choices.definition import ChoiceModel
from hrqlbayes.native.libraries import one_blas_thread, usable_cores
from hrqlbayes.results.choices.base import BaseChoiceFit
from hrqlbayes.results.uncertainty import Posterior

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: A task's share is judged only if this many people answered it.
_LEAST = 10
_PEOPLE, _POSTERIOR_DRAWS = 4096, 256


@dataclass(frozen=True, repr=False, eq=False)
class ChoiceShares(Printable):
    """How well a model predicts choices, from ``fit.shares()`` or ``fit.cross_validate()``.

    Predictions are for a respondent drawn from the population, whose own tastes are unknown.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each distinct task and option, but for B in a pair: the number of choices ``n``, the
        ``observed`` and ``predicted`` share, and ``z``, their difference in binomial standard errors.
    log_score : float
        The mean log-probability of the choices that were made. Higher is better; a coin scores -0.693.
    hit_rate : float
        The share of choices that went to the likeliest option.
    left_out : str or None
        What cross-validation left out, such as "respondents".

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> shares = hb.choice_model(hb.load_example("dce"), random_effects=False).maximize().shares()
    >>> list(shares.table.columns), shares.rmse < 0.1
    (['n', 'observed', 'predicted', 'z'], True)
    """

    title: str
    table: pd.DataFrame
    log_score: float
    hit_rate: float
    caveats: tuple[str, ...]
    left_out: str | None = None

    @property
    def rmse(self) -> float:
        """The root mean squared error of the shares."""
        return prediction_errors(self.table["observed"], self.table["predicted"])["RMSE"]

    @property
    def mpe(self) -> float:
        """The mean absolute error of the shares."""
        return prediction_errors(self.table["observed"], self.table["predicted"])["MPE"]

    @property
    def chance_rmse(self) -> float:
        """The `rmse` that sampling alone would give, were the predictions right."""
        table = self.table
        return float(np.sqrt((table["predicted"] * (1 - table["predicted"]) / table["n"]).mean()))

    def plot(self) -> "Figure":
        """Observed against predicted shares.

        Returns
        -------
        matplotlib.figure.Figure
            Where most tasks have fewer than 10 answers, they are pooled in 20 groups by predicted share.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.choice_model(hb.load_example("dce"), random_effects=False).maximize()
        >>> figure = fit.shares().plot()
        """
        table, noun = self.table, "Tasks"
        if table["n"].median() < _LEAST:
            groups = np.argsort(np.argsort(table["predicted"].to_numpy())) * 20 // len(table)
            sums = (
                table[["observed", "predicted"]]
                .mul(table["n"], axis=0)
                .assign(n=table["n"])
                .groupby(groups)
                .sum()
            )
            table, noun = _with_z(sums.div(sums["n"], axis=0).assign(n=sums["n"])), "Groups of tasks"
        figure, ((panel,),) = new_figure(figsize=(5.2, 5.2))
        panel.plot([0, 1], [0, 1], color="#999999", linewidth=1)
        far = table["z"].abs() > 3
        for rows, label in ((table[~far], noun), (table[far], "More than 3 standard errors off")):
            if len(rows):
                panel.scatter(rows["predicted"], rows["observed"], s=16, alpha=0.75, label=label)
        panel.set(xlabel="Predicted share", ylabel="Observed share", xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        legend_above(panel)
        return figure

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        return [
            self.title,
            *self.caveats,
            f"The shares have an RMSE of {self.rmse:.3f}, where sampling alone would give "
            f"{self.chance_rmse:.3f}. The likeliest option was taken in {self.hit_rate:.1%} of choices, and "
            f"the log score is {self.log_score:.4f} a choice.",
            pd.DataFrame(self.table),
        ]


def _with_z(table: pd.DataFrame) -> pd.DataFrame:
    variance = np.maximum(table["predicted"] * (1 - table["predicted"]), 1e-12) / table["n"]
    return table.assign(z=(table["observed"] - table["predicted"]) / np.sqrt(variance))


def _population(model: ChoiceModel, x: Floats, seed: int) -> Floats:
    """The tastes of many people, under rows of x in turn."""
    layout = model.layout
    x = x[np.linspace(0, len(x) - 1, min(len(x), _POSTERIOR_DRAWS)).astype(int)]
    if not layout.varying:
        return layout.means(x)
    half = np.random.default_rng([seed, 2]).standard_normal(
        (len(x), _PEOPLE // len(x) // 2, len(layout.varying))
    )
    z = np.hstack([half, -half])
    tastes = np.repeat(layout.means(x)[:, None], z.shape[1], axis=1)
    tastes[..., : z.shape[2]] += z @ layout.factor(x).mT
    return tastes.reshape(-1, tastes.shape[2])


def _probabilities(fit: BaseChoiceFit, arrays: ChoiceArrays) -> Floats:
    x = fit.parameters.x if isinstance(fit.uncertainty, Posterior) else fit.estimate[None]
    return choice_probabilities(arrays, _population(fit.definition, x, fit.parameters.seed))


def _scored(model: ChoiceModel, probabilities: Floats, title: str, caveats: Sequence[str]) -> ChoiceShares:
    """Tasks whose probabilities are NaN are left out."""
    tasks, arrays = model.choices.tasks, model.choices.arrays
    known = ~np.isnan(probabilities[:, 0])
    task, option = np.nonzero(arrays.offered & known[:, None])
    shown = (option == 0) | (arrays.offered.sum(axis=1) > 2)[task]
    task, option = task[shown], option[shown]
    rows = tasks.iloc[task].assign(
        option=np.array(SIDES)[option],
        observed=arrays.chosen[task] == option,
        predicted=probabilities[task, option],
    )
    table = rows.groupby([*option_columns(tasks), "option"], dropna=False).agg(
        n=("observed", "size"), observed=("observed", "mean"), predicted=("predicted", "mean")
    )
    made, chosen = probabilities[known], arrays.chosen[known]
    return ChoiceShares(
        title=title,
        table=with_notes(_with_z(table), caveats),
        log_score=float(np.log(np.maximum(made[np.arange(len(made)), chosen], 1e-300)).mean()),
        hit_rate=float(np.mean(made.argmax(axis=1) == chosen)),
        caveats=tuple(caveats),
    )


def shares(fit: BaseChoiceFit) -> ChoiceShares:
    """The observed and the predicted share of each option in each distinct task.

    Returns
    -------
    ChoiceShares
        It carries a failed check if the shares miss by over one and a half times what sampling would give.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.choice_model(hb.load_example("dce"), random_effects=False).maximize()
    >>> len(fit.shares().table)
    120
    """
    model = fit.definition
    probabilities = _probabilities(fit, model.choices.arrays)
    result = _scored(model, probabilities, f"Observed and predicted shares: {fit.title}", fit.caveats)
    judged = result.table.loc[result.table["n"] >= _LEAST, "z"]
    if len(judged) >= _LEAST and (ratio := np.sqrt((judged**2).mean())) > 1.5:
        text = (
            f"The model misses the tasks' shares by {ratio:.1f} times what sampling would give, so people do "
            "not choose quite as it says. Its intervals do not cover that misfit."
        )
        return replace(result, caveats=(*result.caveats, Caveat(text, FAILED_CHECK)))
    return result


def predict_choices(fit: BaseChoiceFit, tasks: pd.DataFrame) -> pd.DataFrame:
    """The probability of each option in the user's tasks."""
    model, design = fit.definition, fit.definition.choices
    options = Options.of(
        unanswered_tasks(tasks, model.instrument, durations=design.has_durations), model.instrument
    )
    if options.dead.any() and not (design.has_dead or design.has_durations):
        raise ModelError("Dead was no option in the fitted tasks, so its probability is unknown.")
    probabilities = _probabilities(fit, design.with_options(options))
    table = pd.DataFrame(
        probabilities, tasks.index, [f"share_{side.lower()}" for side in SIDES[: probabilities.shape[1]]]
    )
    return fit.annotate(table)


def _units(fit: BaseChoiceFit, leave_out: str) -> tuple[Ints, str]:
    """The unit that each task belongs to, and what the units are called."""
    arrays, tasks = fit.definition.choices.arrays, fit.definition.choices.tasks
    if fold(leave_out) in ("respondent", "person"):
        return arrays.person, "respondents"
    if fold(leave_out) in ("pair", "task"):
        # The same options in another order are the same task.
        options = fit.definition.choices.options
        states = fit.definition.instrument.index(options.levels.reshape(-1, options.levels.shape[2]))
        keys = np.where(options.alive, states.reshape(options.alive.shape), -1.0 - options.offered)
        keys = np.sort(keys + 1j * (0.0 if options.years is None else options.years), axis=1)
        return np.unique(np.hstack([keys.real, keys.imag]), axis=0, return_inverse=True)[1], "tasks"
    frame = fit.data.frame
    if len(frame) != len(tasks) or "choice" not in frame or not matching_columns(frame.columns, leave_out):
        raise ModelError(
            f"leave_out={leave_out!r} has no meaning for choices. Choose 'respondent', 'pair', or a column "
            "of the table of choices, such as 'block'."
        )
    cells = frame[find_column(frame.columns, leave_out)]
    return pd.factorize(cells, sort=True, use_na_sentinel=False)[0], f"values of {leave_out}"


@one_blas_thread()
def cross_validate(
    fit: BaseChoiceFit,
    *,
    leave_out: str = "respondent",
    folds: int = 5,
    progress: bool = True,
    n_jobs: int = -1,
    robust: bool = True,
) -> ChoiceShares:
    """Refit without some respondents or tasks, and predict their choices.

    Parameters
    ----------
    leave_out : str
        "respondent" (or "person"), "pair" (or "task"), or a column of the choices such as "block".
    folds : int
        The left-out units are dealt into this many groups, which depend on the data alone. So all models of
        one study get the same groups.
    progress : bool
        Show a progress bar in a terminal or notebook, if it lasts.
    n_jobs : int
        How many folds are fitted at once; -1 for as many as there are cores.
    robust : bool
        It changes nothing, since predicted shares have no intervals.

    Returns
    -------
    ChoiceShares
        Of the left-out choices. A fold that cannot estimate the model is left out, and named in a caveat.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> fit = hb.choice_model(hb.load_example("dce"), random_effects=False).maximize()
    >>> fit.cross_validate(leave_out="pair").log_score > -0.693
    True
    """
    model, arrays = fit.definition, fit.definition.choices.arrays
    unit, noun = _units(fit, str(leave_out))
    folds = min(check_int("folds", folds, 2), int(unit.max()) + 1)
    if folds < 2:
        raise ModelError(f"leave_out={leave_out!r} is the same for all choices, so nothing can be left out.")
    group = (np.random.default_rng(0).permutation(unit.max() + 1) % folds)[unit]
    probabilities = np.full(arrays.offered.shape, np.nan)

    def predict(number: int) -> bool | None:
        """Whether the refit converged; None if there can be none."""
        out = group == number
        try:
            model.choices.estimable(arrays.take(~out))
        except DataError:
            return None
        x, converged = fit.fold(~out, number)
        probabilities[out] = choice_probabilities(
            arrays.take(out), _population(model, x, fit.parameters.seed)
        )
        return converged

    workers = usable_cores() if check_int("n_jobs", n_jobs, -1) < 1 else n_jobs
    outcomes: list[Any] = []
    with (
        ThreadPoolExecutor(workers) as pool,
        progress_bar(folds, "Cross-validating", "fold", progress) as bar,
    ):
        for outcome in pool.map(predict, range(folds)):
            outcomes.append(outcome)
            bar.update()
    caveats = list(fit.caveats)
    if (lost := outcomes.count(None)) == folds:
        raise NotEstimableError(
            f"Without the left-out {noun}, no fold can estimate the model. Use more folds."
        )
    if lost:
        caveats.append(f"{lost} of {folds} folds cannot estimate the model, and are not scored.")
    if failed := outcomes.count(False):
        caveats.append(Caveat(f"NOT CONVERGED in {failed} of {count(folds, 'fold')}.", UNCONVERGED))
    title = f"Left-out {noun} in {folds} folds: {fit.title}"
    return replace(_scored(model, probabilities, title, caveats), left_out=noun)

"""How much the exclusion of respondents matters to a value set."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from hrqlbayes.display import Printable, count
from hrqlbayes.errors import ModelError
from hrqlbayes.models.predictor import Mean
from hrqlbayes.results.base_fit import BaseFit
from hrqlbayes.results.valuations.from_fit import value_set
from hrqlbayes.results.valuations.people import Weights
from hrqlbayes.results.valuations.state_prediction import valuation_inputs
from hrqlbayes.results.valuations.value_set import ValueSet

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class ExclusionSensitivity(Printable):
    """The value set `as_fitted`, and that of `everyone`, with every exclusion undone.

    Attributes
    ----------
    excluded, excluded_rows : int
        The numbers of respondents, and of single answers, that were put back.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> study = hb.load_example("eq5d")
    >>> fit = hb.linear_regression(study.exclude(ids=study.people[:5])).maximize()
    >>> fit.exclusion_sensitivity().table.columns.tolist()
    ['as_fitted', 'everyone', 'change']
    """

    as_fitted: ValueSet
    everyone: ValueSet
    excluded: int
    excluded_rows: int
    caveats: tuple[str, ...]

    @property
    def table(self) -> pd.DataFrame:
        """By state: the value `as_fitted`, that from `everyone`, and the `change` between them."""
        before, after = (own.table[own.column] for own in (self.as_fitted, self.everyone))
        return pd.DataFrame({"as_fitted": before, "everyone": after, "change": after - before})

    @property
    def mean_change(self) -> float:
        """The mean absolute change over all states."""
        return float(self.table["change"].abs().mean())

    @property
    def largest_change(self) -> float:
        """The largest absolute change of any state."""
        return float(self.table["change"].abs().max())

    def plot(self) -> "Figure":
        """The two value sets, side by side and against each other.

        Returns
        -------
        matplotlib.figure.Figure

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> study = hb.load_example("eq5d")
        >>> fit = hb.linear_regression(study.exclude(ids=study.people[:5])).maximize()
        >>> figure = fit.exclusion_sensitivity().plot()
        """
        return self.as_fitted.plot(self.everyone, labels=("As fitted", "Exclusions undone"))

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        sets = {"as_fitted": self.as_fitted, "everyone": self.everyone}
        figures = {
            name: [own.table[own.column].mean(), own.range[0], own.share_below_zero]
            for name, own in sets.items()
        }
        what = "The ordered tariff moves" if self.as_fitted.column == "tariff" else "Values move"
        undone = {"excluded respondent": self.excluded, "excluded answer": self.excluded_rows}
        return [
            f"The value set with {' and '.join(count(n, noun) for noun, n in undone.items() if n)} put back",
            f"{what} by {self.mean_change:.3f} on average, and by at most {self.largest_change:.3f} "
            f"(state {self.table['change'].abs().idxmax()}).",
            *self.caveats,
            pd.DataFrame(figures, ["mean value", "lowest value", "share below zero"]),
        ]


def exclusion_sensitivity(
    fit: BaseFit, *, mean: Mean = "population", weights: Weights = None
) -> ExclusionSensitivity:
    """Refit with every excluded respondent and answer put back, and show how far the value set moves.

    Parameters
    ----------
    mean : {"population", "median_person"}
        As for `value_set`.
    weights : str, Series or DataFrame, optional
        As for `value_set`. Weights by respondent must cover those who were excluded too.

    Returns
    -------
    ExclusionSensitivity
        `.table`, `.mean_change`, `.largest_change` and `.plot()`.

    Examples
    --------
    >>> import hrqlbayes as hb
    >>> study = hb.load_example("eq5d")
    >>> fit = hb.linear_regression(study.exclude(ids=study.people[:5])).maximize()
    >>> fit.exclusion_sensitivity().excluded
    5
    """
    study = valuation_inputs(fit, "exclusion_sensitivity()").study
    if study.exclusions.empty and study.excluded_rows.empty:
        raise ModelError(
            "Nobody was excluded from this study. Fit the model to the result of study.exclude()."
        )
    before = value_set(fit, mean=mean, weights=weights)
    refit = fit.refit(fit.definition.on(study.unexcluded()))
    others = [f"{text} (With everyone.)" for text in refit.caveats if text not in fit.caveats]
    after = value_set(refit, mean=mean, weights=weights)
    return ExclusionSensitivity(
        as_fitted=before,
        everyone=after,
        excluded=len(study.exclusions),
        excluded_rows=len(study.excluded_rows),
        caveats=(*fit.caveats, *others),
    )

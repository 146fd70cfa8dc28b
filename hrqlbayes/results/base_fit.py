"""What every fit holds. The functions that answer questions work on this; `Fit` offers them as methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Bools, Floats
from hrqlbayes.data.study import Study
from hrqlbayes.display import Printable
from hrqlbayes.errors import ConvergenceWarning, warn
from hrqlbayes.models.definition import Definition
from hrqlbayes.models.inputs import Inputs
from hrqlbayes.models.predictor import Predictor
from hrqlbayes.models.specification import Specification
from hrqlbayes.results.diagnostics import Diagnostics
from hrqlbayes.results.uncertainty import Uncertainty

if TYPE_CHECKING:
    from xarray import DataTree

#: Refits a model on some of its rows and choices, given a number that tells the folds apart.
#: It returns the result and whether it converged, and can be sent to another process.
type Refitter = Callable[[Bools, Bools | None, int], tuple[Uncertainty, bool]]

_INTERNAL = frozenset(
    {
        "annotate",
        "groups",
        "maximize",
        "refit",
        "refitter",
        "restore",
        "sample",
        "solve",
        "warn_if_unconverged",
    }
)


class BaseFit(Printable, ABC):
    method: ClassVar[str]
    """"MCMC", "ML" or "GEE"."""

    def __init__(
        self,
        definition: Definition,
        uncertainty: Uncertainty,
        effects: Floats | None,
        diagnostics: Diagnostics,
    ) -> None:
        self.definition, self.uncertainty = definition, uncertainty
        self._diagnostics = diagnostics
        #: The person effects, shape (draws, effects, people); a single row of predictions for ML.
        self.effects = effects

    def __dir__(self) -> list[str]:
        """What completion offers: the answers that apply, and not what the package calls for itself."""
        hidden = _INTERNAL if self.definition.link == "logit" else {*_INTERNAL, "odds_ratios"}
        return [name for name in super().__dir__() if name not in hidden]

    @property
    def inputs(self) -> Inputs:
        """The rows that were fitted."""
        return self.definition.inputs

    @cached_property
    def predictor(self) -> Predictor:
        """What the model predicts under each set of `parameters`."""
        return self.definition.predictor(self.parameters, self.effects)

    @property
    def data(self) -> Study:
        """The study that was fitted."""
        return self.definition.study

    @property
    def spec(self) -> Specification:
        """The model's options. A choice, custom or extended model has a class of its own for them."""
        return cast(Specification, self.definition.spec)

    @property
    def parameters(self) -> Any:
        return self.uncertainty.parameters

    @property
    def dropped(self) -> pd.DataFrame:
        """Every row that was not fitted: `row`, `person` and `reason`."""
        logs = [log for log in (self.data.dropped, self.definition.dropped) if len(log)] or [
            self.data.dropped
        ]
        return pd.concat(logs).sort_values("row", ignore_index=True)

    @property
    def title(self) -> str:
        """The model and the method, in words."""
        title = self.definition.title
        return title if self.method in title else f"{title}, by {self.method}"

    def diagnostics(self) -> Diagnostics:
        """The convergence checks: `.converged`, `.table`, and a sentence for each problem.

        Returns
        -------
        Diagnostics
            It prints the verdict and what to do.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> fit.diagnostics().converged
        True
        """
        return replace(self._diagnostics, table=self._diagnostics.table.copy())

    def warn_if_unconverged(self) -> Self:
        if not self._diagnostics.converged:
            warn(self._diagnostics.warning, ConvergenceWarning)
        return self

    @property
    def caveats(self) -> list[str]:
        """What belongs beside every result: a failure to converge, lost rows, the handling of the bounds."""
        caveats: list[str] = []
        if not self._diagnostics.converged:
            caveats.append(self._diagnostics.warning)
        return [*caveats, *self.data.caveats, *self.definition.caveats, *self._fitted_caveats]

    @cached_property
    def _fitted_caveats(self) -> list[str]:
        return self.definition.caveats_of(self.parameters, self.effects)

    def annotate(self, table: pd.DataFrame, *notes: str) -> pd.DataFrame:
        """The table, printing with these notes and the fit's caveats beneath it."""
        return with_notes(table, [*notes, *self.caveats])

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The estimate, SD and 95% interval of each term.

        Returns
        -------
        DataFrame
            A row for each term.

        Examples
        --------
        >>> import hrqlbayes as hb
        >>> fit = hb.linear_regression(hb.load_example("sf6d")).maximize()
        >>> fit.summary().index[0]
        'Intercept'
        """

    @abstractmethod
    def refit(self, definition: Any, /) -> Self:
        """Another definition, fitted in the same way."""

    def refitter(self) -> Refitter:
        """What cross-validation calls for each fold."""
        raise NotImplementedError

    @abstractmethod
    def groups(self) -> dict[str, Any]:
        """The estimates as `xarray.Dataset`s by group name, from which `restore` rebuilds the fit."""

    @classmethod
    @abstractmethod
    def restore(cls, definition: Any, groups: dict[str, Any], /) -> Self:
        """The inverse of `groups`."""

    @cached_property
    def idata(self) -> "DataTree":
        """The fit as a tree that ArviZ and xarray take as it is."""
        import xarray as xr

        return xr.DataTree.from_dict({**self.groups(), "observed_data": self.definition.observed_data()})

    def _details(self) -> list[str]:
        return []

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        checks = self._diagnostics
        text = [
            self.title,
            checks.warning,
            *self.definition.sentences(),
            *self._details(),
            *checks.notes,
        ]
        return [*filter(None, text), pd.DataFrame(self.summary())]

"""What every fit holds. The functions that answer questions work on this; `Fit` offers them as methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from hrqlbayes._table import with_notes
from hrqlbayes._types import Bools, Floats, Ints
from hrqlbayes.data.study import Study
from hrqlbayes.display import Printable
from hrqlbayes.errors import ConvergenceWarning, warn
from hrqlbayes.models import description
from hrqlbayes.models.design import Design
from hrqlbayes.models.parameters import Parameters
from hrqlbayes.models.specification import Specification
from hrqlbayes.results.diagnostics import Diagnostics
from hrqlbayes.results.uncertainty import Uncertainty

if TYPE_CHECKING:
    from xarray import DataTree

#: Refits a model on some of its rows and choices, given a number that tells the folds apart.
#: It returns the result and whether it converged, and can be sent to another process.
type Refitter = Callable[[Bools, Bools | None, int], tuple[Uncertainty, bool]]


class BaseFit(Printable, ABC):
    method: ClassVar[str]
    """"MCMC", "ML" or "GEE"."""

    def __init__(
        self, design: Design, uncertainty: Uncertainty, effects: Floats | None, diagnostics: Diagnostics
    ) -> None:
        self.design, self.uncertainty, self._diagnostics = design, uncertainty, diagnostics
        #: The person effects, shape (draws, effects, people); a single row of predictions for ML.
        self.effects = effects

    @property
    def data(self) -> Study:
        """The study that was fitted."""
        return self.design.study

    @property
    def spec(self) -> Specification:
        """The model's options."""
        return self.design.spec

    @property
    def parameters(self) -> Parameters:
        return self.uncertainty.parameters

    @property
    def dropped(self) -> pd.DataFrame:
        """Every row that was not fitted: `row`, `person` and `reason`."""
        logs = [log for log in (self.data.dropped, self.design.dropped) if len(log)] or [self.data.dropped]
        return pd.concat(logs).sort_values("row", ignore_index=True)

    @property
    def title(self) -> str:
        return f"{description.title(self.design)}, by {self.method}" if self.method != "GEE" else "Beta GEE"

    def diagnostics(self) -> Diagnostics:
        """The convergence checks: `.converged`, `.table`, and a sentence for each problem."""
        return replace(self._diagnostics, table=self._diagnostics.table.copy())

    def warn_if_unconverged(self) -> Self:
        if not self._diagnostics.converged:
            warn(self._diagnostics.warning, ConvergenceWarning)
        return self

    @property
    def caveats(self) -> list[str]:
        """What belongs beside every result: a failure to converge, and the handling of the bounds."""
        return [text for text in (self._diagnostics.warning, self.design.boundary_note) if text]

    def annotate(self, table: pd.DataFrame, *notes: str) -> pd.DataFrame:
        """The table, printing with these notes and the fit's caveats beneath it."""
        return with_notes(table, [*notes, *self.caveats])

    def predictor(
        self, rows: Ints | slice, parameters: Parameters | None = None, effects: Floats | None = None
    ) -> Floats:
        """The predictor of fitted rows with each person's own effect, shape (rows, sets)."""
        design, effects = self.design, self.effects if effects is None else effects
        eta = design.fitted_predictor(self.parameters if parameters is None else parameters, rows)
        if effects is not None:
            people, index = np.unique(design.person[rows], return_inverse=True)
            own = np.ascontiguousarray(effects[:, :, people].T)
            eta += own[index, 0]
            if design.time is not None:
                eta += own[index, 1] * design.time[rows, None]
        return eta

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """The estimate, SD and 95% interval of each term."""

    @abstractmethod
    def refit(self, design: Design) -> Self:
        """Another design, fitted in the same way."""

    @abstractmethod
    def refitter(self) -> Refitter:
        """What cross-validation calls for each fold."""

    @abstractmethod
    def groups(self) -> dict[str, Any]:
        """The estimates as `xarray.Dataset`s by group name, from which `restore` rebuilds the fit."""

    @classmethod
    @abstractmethod
    def restore(cls, design: Design, groups: dict[str, Any]) -> Self:
        """The inverse of `groups`."""

    @cached_property
    def idata(self) -> "DataTree":
        """The fit as a tree that ArviZ and xarray take as it is."""
        import xarray as xr

        observed = xr.Dataset({"y": ("row", self.design.y.copy())}, {"row": self.design.rows})
        return xr.DataTree.from_dict({**self.groups(), "observed_data": observed})

    def _details(self) -> list[str]:
        return []

    def _parts(self) -> Sequence[str | pd.DataFrame]:
        checks = self._diagnostics
        text = [
            self.title,
            checks.warning,
            *description.sentences(self.design),
            *self._details(),
            *checks.notes,
        ]
        return [*filter(None, text), pd.DataFrame(self.summary())]

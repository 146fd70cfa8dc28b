"""What every likelihood provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from hrqlbayes._types import Floats
from hrqlbayes.native.routines import Call, Doubles

type Curve = Callable[[Floats], Floats]


class Rows(NamedTuple):
    """The table of a likelihood's routine: `n` rows, evaluated under `repeats` sets of parameters.

    `eta` and the results have shape (repeats, n). So has `log_dispersion` if `varying`; otherwise it holds
    one value a repeat. `side` is -1 or 1 for a point mass at the lower or upper end and 0 elsewhere.
    """

    n: int
    repeats: int
    varying: int
    n_cuts: int
    has_lower_cut: int
    log_range: float
    u: Doubles
    v: Doubles
    side: Doubles
    eta: Doubles
    log_dispersion: Doubles
    cuts: Doubles
    log_density: Doubles
    d_eta: Doubles
    d_dispersion: Doubles
    d_cuts: Doubles
    scratch: Doubles


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood for scores within `bounds`, given a linear predictor `eta`.

    Methods other than `bind` and `evaluate` take `eta` of shape (points, draws), `log_dispersion` and `sd`
    that broadcast against it, and `cuts` of shape (draws, len(cut_names)).
    """

    bounds: tuple[float, float]

    name: ClassVar[str]
    link: ClassVar[str]
    dispersion_name: ClassVar[str]
    information_power: ClassVar[float]
    """The information on `eta` is about proportional to the dispersion parameter to this power."""
    usual_information: ClassVar[float]
    """The factor of that proportion, for a typical score."""

    @property
    def range(self) -> float:
        return self.bounds[1] - self.bounds[0]

    @property
    def cut_names(self) -> tuple[str, ...]:
        return ()

    @staticmethod
    @abstractmethod
    def routine(table: Any) -> None:
        """The compiled log-density with its derivatives, over `Rows`."""

    @abstractmethod
    def side(self, y: Floats) -> Floats:
        """-1 or 1 where a score falls on a point mass at the lower or upper end, else 0."""

    @abstractmethod
    def statistics(self, y: Floats) -> tuple[Floats, Floats]:
        """The two numbers a row that `routine` needs."""

    @abstractmethod
    def linearised(self, y: Floats) -> Floats:
        """The scores on the scale of `eta`, for least-squares starting values."""

    @abstractmethod
    def start(self, y: Floats, eta: Floats) -> Floats:
        """Rough values of the log dispersion and the cutpoints, given rough `eta`."""

    @abstractmethod
    def mean_curve(self, cuts: Floats, sd: Floats, span: tuple[float, float], points: int) -> Curve:
        """The mean score as a function of `eta`, over a normal random effect with this `sd` (draws,).

        It will be used on about `points` points within `span`. A censored score has its uncensored mean.
        """

    def mean(self, eta: Floats, cuts: Floats, sd: Floats) -> Floats:
        """`mean_curve`, applied once."""
        span = (float(eta.min()), float(eta.max())) if eta.size else (0.0, 0.0)
        return self.mean_curve(cuts, sd, span, len(eta))(eta)

    def observable_mean(self, eta: Floats, log_dispersion: Floats, cuts: Floats, sd: Floats) -> Floats:
        """The mean of the score as it is recorded: censored, if the family censors."""
        return self.mean(eta, cuts, sd)

    @abstractmethod
    def draw(self, rng: np.random.Generator, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Floats:
        """Scores drawn from the likelihood."""

    @abstractmethod
    def observe(
        self, name: str, y: Floats, eta: Any, dispersion: Any, cuts: list[Any], dims: str | None
    ) -> None:
        """Add the likelihood to the current PyMC model."""

    def bind(self, y: Floats, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Call:
        """The routine, reading these arrays at each call and writing to its `table`.

        `eta` has shape (repeats, n), `log_dispersion` (repeats, n) or (repeats, 1), `cuts` (repeats, cuts).
        """
        repeats, n = eta.shape
        if len(y) != n or log_dispersion.shape not in ((repeats, 1), (repeats, n)):
            raise ValueError("the scores, predictors and dispersions differ in shape")
        if cuts.shape != (repeats, len(self.cut_names)):
            raise ValueError("the cutpoints have the wrong shape")
        u, v = self.statistics(y)
        table = Rows(
            n=n,
            repeats=repeats,
            varying=log_dispersion.shape[1] > 1,
            n_cuts=len(self.cut_names),
            has_lower_cut="cut_lower" in self.cut_names,
            log_range=np.log(self.range),
            u=u,
            v=v,
            side=self.side(y),
            eta=eta,
            log_dispersion=log_dispersion,
            cuts=cuts,
            log_density=np.empty_like(eta),
            d_eta=np.empty_like(eta),
            d_dispersion=np.empty_like(eta),
            d_cuts=np.empty((2 if self.cut_names else 0, repeats, n)),
            scratch=np.empty(4 * n),
        )
        return Call(self.routine, table)

    def evaluate(self, y: Floats, eta: Floats, log_dispersion: Floats, cuts: Floats) -> Rows:
        """The log-density and its derivatives, for arguments as in `bind`.

        `d_cuts[k]` belongs to `cut_names[k]`.
        """
        arrays = (np.ascontiguousarray(array, dtype=np.float64) for array in (eta, log_dispersion, cuts))
        call = self.bind(y, *arrays)
        call()
        table: Rows = call.table
        return table

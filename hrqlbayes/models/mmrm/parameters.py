"""The parameters of an MMRM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from hrqlbayes._types import Floats


@dataclass(frozen=True, eq=False)
class MMRMParameters:
    """Sets of the coefficients, and of θ as in `gls.covariance.Scheduled`."""

    beta: Floats
    theta: Floats
    seed: int = 0

    def __len__(self) -> int:
        return len(self.beta)

    def map(self, function: Callable[[Floats], Floats]) -> Self:
        return replace(self, beta=function(self.beta), theta=function(self.theta))

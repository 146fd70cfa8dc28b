"""A model's parameters under the names that users see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from hrqlbayes._types import Floats


@dataclass(frozen=True, eq=False)
class Parameters:
    """Several sets of values along the first axis: posterior draws, or the points of the delta method."""

    beta: Floats
    """The coefficients, in the order of `Design.terms`."""
    dispersion: Floats
    """The coefficients of log σ or log φ, the intercept first."""
    cuts: Floats
    log_theta: Floats
    """One column in a hybrid model, otherwise none."""
    person: Floats
    """No column, the SD of the person effects, or the SDs of intercept and slope and their correlation."""
    scales: Mapping[str, Floats] = field(default_factory=dict)
    """The SD of each group of effects (clusters, or a kind of state departure), by the group's name."""
    weights: Mapping[str, Floats] = field(default_factory=dict)
    """The effects in each group."""
    seed: int = 0
    """Fixes the departures of states that nobody valued."""

    def __len__(self) -> int:
        return len(self.beta)

    def map(self, function: Callable[[Floats], Floats]) -> "Parameters":
        """The parameters with `function` applied to every array, for instance to pick draws."""
        plain = {
            name: function(getattr(self, name))
            for name in ("beta", "dispersion", "cuts", "log_theta", "person")
        }
        return replace(
            self,
            **plain,  # type: ignore[arg-type]
            scales={name: function(array) for name, array in self.scales.items()},
            weights={name: function(array) for name, array in self.weights.items()},
        )

"""What a user asked of a choice model, checked and fit for JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.engines.choices.arrays import TIME_PREFERENCES
from hrqlbayes.errors import ModelError
from hrqlbayes.models.specification import Specification

type Tastes = bool | Literal["correlated"]
type TimePreference = Literal["linear", "exponential", "power"]
type AnchorChoice = Literal["mapping", "worst_state", "dead"] | float | None


@dataclass(frozen=True, kw_only=True)
class ChoiceSpecification:
    """The arguments of `choice_model`, which describes them."""

    random_effects: Tastes = True
    time_preference: TimePreference = "exponential"
    anchor: AnchorChoice = None
    anchor_sd: float | None = None
    censored_below: float | None = None
    left_constant: bool = False
    state_terms: Sequence[str] = ()
    merge_levels: Any = None
    monotone: bool = False
    shared_levels: bool = False
    priors: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        check_choice("random_effects", self.random_effects, True, False, "correlated")
        check_choice("time_preference", self.time_preference, *TIME_PREFERENCES)
        check_choice("left_constant", self.left_constant, True, False)
        self._check_anchor()
        if self.priors is not None and (not isinstance(self.priors, Mapping) or "borrowed" in self.priors):
            raise ModelError(
                "A choice model takes priors= only by term, as in {'MO2': {'dist': 'Normal', 'mu': 0, "
                "'sigma': 1}}. Presets such as 'vague', and borrow(), are for the regressions."
            )
        if self.shared_levels and self.monotone:
            raise ModelError("A choice model takes shared_levels=True or monotone=True, not both.")
        common = "state_terms", "merge_levels", "monotone", "shared_levels", "priors", "censored_below"
        checked = Specification("linear", **{name: getattr(self, name) for name in common})
        for name in common:
            object.__setattr__(self, name, getattr(checked, name))

    def _check_anchor(self) -> None:
        anchor: Any = self.anchor
        if is_number(anchor) and anchor < 1:
            object.__setattr__(self, "anchor", float(anchor))
        elif anchor is not None and str(anchor) not in ("mapping", "worst_state", "dead"):
            raise ModelError(
                f"anchor={anchor!r} has no meaning. Choose 'mapping', 'worst_state', 'dead', or the value of "
                "the worst state as a number below 1."
            )
        if self.anchor_sd is not None:
            if not (is_number(anchor) and is_number(self.anchor_sd) and self.anchor_sd >= 0):
                raise ModelError(
                    f"anchor_sd={self.anchor_sd!r} is the standard error of a number given as anchor=, as in "
                    "anchor=-0.4, anchor_sd=0.03."
                )
            object.__setattr__(self, "anchor_sd", float(self.anchor_sd))

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"state_terms": list(self.state_terms)}

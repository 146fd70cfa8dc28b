"""What a user asked of a model, checked and fit for JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal, Self

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.errors import ModelError

_VALUATION_OPTIONS = ("state_terms", "merge_levels", "monotone", "state_effect", "anchored", "hybrid")


@dataclass(frozen=True)
class Specification:
    """The arguments of `linear_regression`, `beta_regression` or `beta_gee`, which describe them."""

    family: Literal["linear", "beta", "gee"]
    covariates: str | None = None
    random_effects: bool | str = True
    dispersion: str | None = None
    priors: str | Mapping[str, Any] | None = None
    boundary: str | float | None = None
    censored_below: float | None = None
    state_terms: Sequence[str] = ()
    merge_levels: Any = None
    monotone: bool = False
    state_effect: str | None = None
    anchored: bool = False
    hybrid: bool = False

    def __post_init__(self) -> None:
        check_choice("family", self.family, "linear", "beta", "gee")
        check_choice("random_effects", self.random_effects, True, False, "slope")
        check_choice("state_effect", self.state_effect, None, "independent", "smooth")
        for flag in ("monotone", "anchored", "hybrid"):
            check_choice(flag, getattr(self, flag), True, False)
        unshifted = "ordered" if self.family == "beta" else None
        shifts = is_number(self.boundary) and 0 < float(self.boundary or 0) < 0.5
        if not shifts and self.boundary not in (unshifted, "compress"):
            raise ModelError(
                f"boundary={self.boundary!r} has no meaning here. Choose {unshifted!r}, 'compress', or the "
                "share of the range, between 0 and 0.5, by which to move scores off a bound (such as 0.005)."
            )
        if self.censored_below is not None and not is_number(self.censored_below):
            raise ModelError(f"censored_below={self.censored_below!r} must be a number, such as -1.")
        given: Any = () if self.state_terms is None or self.state_terms is False else self.state_terms
        terms = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
        if not all(isinstance(term, str) for term in terms):
            raise ModelError(f"state_terms={given!r} must list names, such as ['N3'].")
        object.__setattr__(self, "state_terms", terms)
        # A copy through JSON cuts the tie to the caller's objects, and shows now that the fit can be saved.
        for name in ("priors", "merge_levels", "boundary", "censored_below"):
            try:
                text = json.dumps(getattr(self, name), allow_nan=False, default=lambda value: value.tolist())
            except (AttributeError, TypeError, ValueError):
                raise ModelError(
                    f"{name} may hold only text, finite numbers, lists and dicts, so that it can be stored. "
                    "A prior is written as {'PF2': {'dist': 'Normal', 'mu': 0, 'sigma': 0.1}}."
                ) from None
            object.__setattr__(self, name, json.loads(text))

    def __hash__(self) -> int:
        return hash(json.dumps(self.to_dict(), sort_keys=True))

    @property
    def valuation_options(self) -> list[str]:
        """The options in use that only a valuation study can have."""
        return [name for name in _VALUATION_OPTIONS if getattr(self, name)]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"state_terms": list(self.state_terms)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(stored) - set(known)):
            raise ModelError(f"There is no model option {unknown[0]!r}. Choose from {', '.join(known)}.")
        return cls(**stored)

"""What a user asked of a model, checked and fit for JSON."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields
from typing import Any, Literal, Self

from hrqlbayes.arguments import check_choice, is_number
from hrqlbayes.errors import ModelError

type RandomEffects = bool | Literal["slope", "scale"]
type StateEffect = Literal["independent", "smooth"] | None
type Covariance = Literal["unstructured", "toeplitz", "ar1", "exchangeable"] | None

_VALUATION_OPTIONS = (
    "state_terms",
    "merge_levels",
    "shared_levels",
    "monotone",
    "state_effect",
    "anchored",
    "hybrid",
)


@dataclass(frozen=True)
class Specification:
    """The arguments of `linear_regression`, `beta_regression` or `beta_gee`, which describe them."""

    family: Literal["linear", "beta", "gee"]
    covariates: str | None = None
    random_effects: RandomEffects = True
    _: KW_ONLY
    groups: Sequence[str] = ()
    covariance: Covariance = None
    dispersion: str | None = None
    priors: str | Mapping[str, Any] | None = None
    boundary: str | float | None = None
    censored_below: float | None = None
    state_terms: Sequence[str] = ()
    merge_levels: Any = None
    shared_levels: bool = False
    monotone: bool = False
    state_effect: StateEffect = None
    anchored: bool = False
    hybrid: bool = False
    #: Under the smooth state effect, a state's own departure has the SD `sd_state` (2 severity) ** this.
    #: Fits that were stored in format 1 have 0.
    state_taper: float = 1.0

    def __post_init__(self) -> None:
        check_choice("family", self.family, "linear", "beta", "gee")
        check_choice("random_effects", self.random_effects, True, False, "slope", "scale")
        check_choice("covariance", self.covariance, None, "unstructured", "toeplitz", "ar1", "exchangeable")
        check_choice("state_effect", self.state_effect, None, "independent", "smooth")
        for flag in ("shared_levels", "monotone", "anchored", "hybrid"):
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
        object.__setattr__(self, "state_terms", _names("state_terms", self.state_terms, example="N3"))
        object.__setattr__(self, "groups", _names("groups", self.groups, example="interviewer"))
        self._check_combinations()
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

    def _check_combinations(self) -> None:
        linear_only = {
            "shared_levels": self.shared_levels,
            "random_effects='scale'": self.random_effects == "scale",
            "covariance": self.covariance is not None,
        }
        for name, used in linear_only.items():
            if used and self.family != "linear":
                raise ModelError(f"{name} is an option of linear_regression only.")
        if self.shared_levels and self.merge_levels:
            raise ModelError(
                "shared_levels=True gives all dimensions the same levels, so it does not combine with "
                "merge_levels. Use monotone=True to keep the levels in order."
            )
        if self.covariance is not None:
            others = {
                f"random_effects={self.random_effects!r}": isinstance(self.random_effects, str),
                "dispersion": self.dispersion not in (None, "1"),
                "censored_below": self.censored_below is not None,
                "groups": bool(self.groups),
            }
            for name, used in others.items():
                if used:
                    raise ModelError(
                        f"covariance={self.covariance!r} describes all the spread of a person's scores, so "
                        f"it does not combine with {name}. Leave out one of them."
                    )

    def __hash__(self) -> int:
        return hash(json.dumps(self.to_dict(), sort_keys=True))

    @property
    def valuation_options(self) -> list[str]:
        """The options in use that only a valuation study can have."""
        used = [name for name in _VALUATION_OPTIONS if getattr(self, name)]
        if self.random_effects == "scale":
            used.append("random_effects='scale'")
        if self.dispersion == "severity":
            used.append("dispersion='severity'")
        return used

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"state_terms": list(self.state_terms), "groups": list(self.groups)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        known = [field.name for field in fields(cls)]
        if unknown := sorted(set(stored) - set(known)):
            raise ModelError(f"There is no model option {unknown[0]!r}. Choose from {', '.join(known)}.")
        return cls(**stored)


def _names(argument: str, given: Any, example: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if given is None or given is False:
        return ()
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise ModelError(f"{argument}={given!r} must list names, such as [{example!r}].")
    return names

"""Checks of the arguments that users give."""

import math
from numbers import Integral, Real
from typing import Any

from hrqlbayes.errors import ModelError


def check_choice(name: str, value: Any, *allowed: Any) -> None:
    """Refuse a value that is not one of those allowed."""
    if not any(value is option or (isinstance(value, str) and value == option) for option in allowed):
        *others, last = map(repr, allowed)
        raise ModelError(f"{name}={value!r} has no meaning. Choose {', '.join(others)} or {last}.")


def check_int(name: str, value: Any, least: int, most: int = 2**63 - 1) -> int:
    """Refuse anything but a whole number within the limits."""
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        limits = f"from {least} to {most:,}" if most < 2**63 - 1 else f"of {least} or more"
        raise ModelError(f"{name}={value!r} must be a whole number {limits}.")
    return int(value)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

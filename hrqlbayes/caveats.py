"""The reservations that are shown beside a result."""

from collections.abc import Iterable
from typing import Self

#: The kind of a fit, or a cross-validation, that failed its convergence checks.
UNCONVERGED = "unconverged"
#: The kind of any other failed check or large reservation. A report opens with these and with the above.
FAILED_CHECK = "failed_check"


class Caveat(str):
    """A sentence with a `kind`, so that no code has to read the sentence to learn what it is about."""

    kind: str

    def __new__(cls, text: str, kind: str = "note") -> Self:
        caveat = super().__new__(cls, text)
        caveat.kind = kind
        return caveat


def of_kind(caveats: Iterable[str], kind: str) -> list[Caveat]:
    return [caveat for caveat in caveats if isinstance(caveat, Caveat) and caveat.kind == kind]


def to_pairs(caveats: Iterable[str]) -> list[tuple[str, str]]:
    """Each sentence with its kind, for JSON. `Caveat(*pair)` is the way back."""
    return [(str(text), text.kind if isinstance(text, Caveat) else "note") for text in caveats]

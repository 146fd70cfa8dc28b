"""The reservations that are shown beside a result."""

from collections.abc import Iterable
from typing import Self


class Caveat(str):
    """A sentence with a `kind`, so that no code has to read the sentence to learn what it is about."""

    kind: str

    def __new__(cls, text: str, kind: str = "note") -> Self:
        caveat = super().__new__(cls, text)
        caveat.kind = kind
        return caveat


def of_kind(caveats: Iterable[str], kind: str) -> list[Caveat]:
    return [caveat for caveat in caveats if isinstance(caveat, Caveat) and caveat.kind == kind]

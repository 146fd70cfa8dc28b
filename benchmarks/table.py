"""The rows of the Markdown table."""

from dataclasses import dataclass

from benchmarks.runner import Measurement

_COLUMNS = ["Work", "Peer", "Our s", "Peer's s", "Result", "Must", "Aim", "Verdict"]
_COLUMNS += ["Our ESS (bulk / tail)", "Peer's ESS", "Our MB", "Peer's MB", "Note"]
HEADER = f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _ess(side: Measurement | None) -> str:
    if side is None:
        return ""
    return " / ".join(f"{side.median(kind):,.0f}" for kind in ("bulk", "tail") if kind in side.runs[0])


@dataclass(frozen=True)
class Row:
    work: str
    ours: Measurement | None = None
    peer: str = ""
    theirs: Measurement | None = None
    result: float | None = None
    must: float | None = None
    aim: float | None = None
    unit: str = "×"
    at_most: bool = False
    """The targets are upper limits."""
    note: str = ""

    def _verdict(self) -> str:
        if self.ours and not all(run.get("converged", True) for run in self.ours.runs):
            return "**not converged**"
        if self.result is None or self.must is self.aim is None:
            return ""
        sign = -1 if self.at_most else 1
        if self.must is not None and sign * self.result < sign * self.must:
            return "**missed**"
        if self.aim is not None and sign * self.result >= sign * self.aim:
            return "aim met"
        return "below the aim" if self.must is None else "met"

    def markdown(self) -> str:
        sides, limit = (self.ours, self.theirs), "≤ " * self.at_most
        cells = [
            self.work,
            self.peer,
            *(figure(side.seconds) if side else "" for side in sides),
            "" if self.result is None else figure(self.result) + self.unit,
            *(
                "" if target is None else limit + figure(target) + self.unit
                for target in (self.must, self.aim)
            ),
            self._verdict(),
            *map(_ess, sides),
            *(f"{side.megabytes:,.0f}" if side else "" for side in sides),
            self.note.replace("|", "\\|"),
        ]
        return f"| {' | '.join(cells)} |"

"""Time hrqlbayes and its peers in turn, each in its own process, and print a Markdown table."""

import argparse
import platform
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from benchmarks.cases import all_cases
from benchmarks.runner import CORES, Failed, Runner, Skipped
from benchmarks.table import HEADER, Row

CASES = all_cases()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default all: {', '.join(CASES)}")
    parser.add_argument("--seeds", type=int, default=3, help="runs behind each median (default: 3)")
    parser.add_argument("--thorough", action="store_true", help="give slow peers every seed, form and fold")
    parser.add_argument("--quick", action="store_true", help="tiny runs, only to see that each case works")
    parser.add_argument("--output", type=Path, help="also write the table here, a row at a time")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.cases if name not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}; choose from {', '.join(CASES)}")
    if arguments.seeds < 1:
        parser.error("--seeds must be at least 1")
    return arguments


def _lines(runner: Runner, names: list[str], failed: list[str]) -> Iterator[str]:
    versions = ", ".join(f"{name} {version(name)}" for name in ("hrqlbayes", "pymc", "nutpie", "numba"))
    yield f"{CORES} cores ({platform.machine()}), Python {platform.python_version()}, {versions}."
    yield f"Wall-clock medians of {len(runner.seeds)} seeds, unless a note says otherwise."
    if runner.quick:
        yield "**A quick run: its figures mean nothing.**"
    yield f"\n{HEADER}"
    start = time.perf_counter()
    for name in names:
        try:
            for row in CASES[name](runner):
                yield row.markdown()
        except Skipped as reason:
            yield Row(name, note=f"Skipped: {reason}").markdown()
        except Failed as reason:
            failed.append(name)
            yield Row(name, note=f"FAILED: {reason}").markdown()
    yield f"\nThe run took {(time.perf_counter() - start) / 60:.1f} minutes."


def main() -> int:
    arguments, written = _arguments(), ""
    failed: list[str] = []
    with tempfile.TemporaryDirectory(prefix="hrqlbayes-benchmark-") as folder:
        runner = Runner(Path(folder), arguments.seeds, arguments.quick, arguments.thorough)
        for line in _lines(runner, arguments.cases or list(CASES), failed):
            print(line, flush=True)
            written += line + "\n"
            if arguments.output:
                arguments.output.write_text(written, encoding="utf-8")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""Run the checks and print their results. The exit status is 1 if any fails."""

import argparse
import sys
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from validation import calibration, coverage
from validation.cases import CASES
from validation.checks import all_checks
from validation.coverage import SCENARIOS

#: The chance that a correct package fails any case of the calibration.
LEVEL = 0.05


def _calibration(names: list[str], data_sets: int, jobs: int) -> pd.DataFrame:
    rows = {name: calibration.summarise(calibration.calibrate(name, data_sets, jobs)) for name in names}
    table = pd.DataFrame.from_dict(rows, orient="index")
    # A case with a mistake in it fails if the mistake goes unnoticed.
    mistaken = [bool(CASES[name].mistake) for name in names]
    return table.assign(fails=(table["p"] < LEVEL / len(CASES)) != mistaken)


def _coverage(names: list[str], data_sets: int, jobs: int) -> pd.DataFrame:
    return pd.concat(
        {name: coverage.summarise(name, coverage.replicate(name, data_sets, jobs)) for name in names}
    )


def main(arguments: Sequence[str] | None = None) -> int:
    checks = all_checks()
    known = [*CASES, *SCENARIOS, *checks]
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=known, default=known, metavar="CASE", help=", ".join(known)
    )
    parser.add_argument("--data-sets", type=int, default=500, help="for each case (default 500)")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one for each core)")
    options, failed = parser.parse_args(arguments), False
    if options.data_sets < 2 or options.jobs == 0:
        parser.error("--data-sets must be 2 or more, and --jobs cannot be 0")
    runs: dict[str, Callable[[int, int], pd.DataFrame]] = {}
    for title, own, run in (("Calibration", CASES, _calibration), ("Coverage", SCENARIOS, _coverage)):
        if names := [name for name in own if name in options.cases]:
            runs[title] = partial(run, names)
    runs |= {name: check for name, check in checks.items() if name in options.cases}
    for title, check in runs.items():
        table = check(options.data_sets, options.jobs)
        print(title, table.to_string(float_format="{:.3g}".format), "", sep="\n", flush=True)
        failed |= bool(table["fails"].any())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())

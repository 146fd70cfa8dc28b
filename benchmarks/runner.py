"""Runs each measurement in a process of its own.

This process imports nothing heavy: a child's peak memory starts from its parent's.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.studies import REFERENCE_DATA, STUDIES

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
HERE = Path(__file__).resolve().parent

type Run = dict[str, Any]


class Skipped(Exception):
    """Something that the case needs is absent."""


class Failed(Exception):
    """A measurement ended in an error."""


@dataclass(frozen=True)
class Measurement:
    runs: list[Run]
    """One for each seed."""
    wall: float
    """The seconds from the start of the process to its end."""
    megabytes: float

    def median(self, key: str) -> float:
        return float(median(run[key] for run in self.runs))

    @property
    def seconds(self) -> float:
        return self.median("seconds")

    @property
    def rate(self) -> float:
        """Bulk ESS per second."""
        return float(median(run["bulk"] / run["seconds"] for run in self.runs))


class Runner:
    def __init__(self, folder: Path, seeds: int, quick: bool, thorough: bool) -> None:
        self.folder, self.quick, self.thorough = folder, quick, thorough
        self.seeds = list(range(1, 2 if quick else seeds + 1))
        #: The seeds of a peer that takes minutes.
        self.few_seeds = self.seeds if thorough else self.seeds[:1]
        #: What replaces each sampler's defaults.
        self.lengths = {"draws": 50, "tune": 50} if quick else {}
        self._done: dict[str, Measurement] = {}

    def path(self, study: str) -> str:
        """The study's table, written on first use."""
        path, source = self.folder / f"{study}.csv", STUDIES[study].source
        if source and not (REFERENCE_DATA / source).is_dir():
            raise Skipped(f"it needs the third-party data in ../shared/data/{source}.")
        if not path.exists():
            self.python("tables.write", study, quick=self.quick, path=str(path))
        return str(path)

    def python(self, function: str, study: str, cache: str | None = None, **options: Any) -> Measurement:
        """Call `function(study, path, **options)` in a new process. The same call is measured only once.

        `cache` names a temporary folder, empty at first, for all compiled code.
        """
        needs = {"with_bambi": "bambi", "with_statsmodels": "statsmodels"}.get(function.partition(".")[0])
        if needs and not find_spec(needs):
            raise Skipped(f"it needs {needs}; install hrqlbayes[bench].")
        if "path" not in options:
            options["path"] = self.path(study)
        environment = {}
        if cache:
            flags = (
                f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={self.folder / cache / 'pytensor'}"
            )
            environment = {
                "HRQLBAYES_CACHE": str(self.folder / cache / "hrqlbayes"),
                "NUMBA_CACHE_DIR": str(self.folder / cache / "numba"),
                "PYTENSOR_FLAGS": flags.lstrip(","),
            }
        command = [sys.executable, "-m", "benchmarks.worker", function, study, json.dumps(options)]
        key = json.dumps([command, cache])
        if key not in self._done:
            self._done[key] = self._measure(command, environment)
        return self._done[key]

    def glmmtmb(self, study: str, formula: str) -> Measurement:
        rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
        if not rscript:
            raise Skipped("it needs Rscript, on the PATH or named by RSCRIPT.")
        if subprocess.run([rscript, "-e", "find.package('glmmTMB')"], capture_output=True).returncode:
            raise Skipped("it needs the R package glmmTMB.")
        return self._measure(
            [rscript, str(HERE / "glmmtmb.R"), self.path(study), formula, str(len(self.seeds))], {}
        )

    def _measure(self, command: list[str], environment: dict[str, str]) -> Measurement:
        """Run a command, whose last argument is then the file for its results."""
        result, log = self.folder / "result.json", self.folder / "log.txt"
        with log.open("w") as stream:
            start = time.perf_counter()
            process = subprocess.Popen(
                [*command, str(result)],
                stdout=stream,
                stderr=stream,
                cwd=HERE.parent,
                env=os.environ | environment,
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            text = log.read_text(errors="replace").strip()
            print(text, file=sys.stderr)
            raise Failed(text.rpartition("\n")[2] or f"exit status {process.returncode}")
        megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        return Measurement(json.loads(result.read_text()), wall, megabytes)

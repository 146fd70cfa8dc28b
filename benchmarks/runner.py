"""Runs each measurement in a process of its own.

This process imports nothing heavy: a child's peak memory starts from its parent's.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.studies import REFERENCE_DATA, STUDIES

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
HERE = Path(__file__).resolve().parent
#: The last release, which is the baseline where we have no peer.
RELEASED = "c46ffd5"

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
        """The smaller of bulk and tail ESS, per second."""
        return float(median(min(run["bulk"], run["tail"]) / run["seconds"] for run in self.runs))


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
        return self._call(function, study, options, environment)

    def released(self, function: str, study: str, **options: Any) -> Measurement:
        """As `python`, with the package as it was at the commit `RELEASED`."""
        folder = self.folder / "released"
        if not folder.exists():
            command = ["git", "archive", RELEASED, "hrqlbayes"]
            archive = subprocess.run(command, cwd=HERE.parent, capture_output=True)
            if archive.returncode:
                raise Skipped(f"it needs a clone that has the commit {RELEASED}.")
            with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
                files.extractall(folder, filter="data")
        environment = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join([str(folder), str(HERE.parent)])}
        return self._call(function, study, options, environment)

    def _call(self, function: str, study: str, options: Run, environment: dict[str, str]) -> Measurement:
        if "path" not in options:
            options = options | {"path": self.path(study)}
        command = [sys.executable, "-m", "benchmarks.worker", function, study, json.dumps(options)]
        key = json.dumps([command, environment])
        if key not in self._done:
            self._done[key] = self._measure(command, environment)
        return self._done[key]

    def rscript(self, script: str, package: str, *arguments: str) -> Measurement:
        """Run an R script of this folder, which writes its runs as JSON to the file that is named last."""
        rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
        if not rscript:
            raise Skipped("it needs Rscript, on the PATH or named by RSCRIPT.")
        if subprocess.run([rscript, "-e", f"find.package('{package}')"], capture_output=True).returncode:
            raise Skipped(f"it needs the R package {package}.")
        return self._measure([rscript, str(HERE / script), *arguments], {})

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

"""Compile C callbacks once, and keep them in the user's cache folder."""

import contextlib
import functools
import hashlib
import os
import shutil
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numba
from platformdirs import user_cache_path

# Without the runtime there is no reference counting; NumPy's error model lets divisions vectorise.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract"}}

_SOURCES = ("native/*.py", "families/*.py", "engines/compiled/kernels/*.py")
_LIBRARIES = ("numba", "llvmlite", "numpy", "pymc", "pytensor")
_lock = threading.RLock()
_compiled: dict[str, Any] = {}


def cache_folder() -> Path:
    """The folder of compiled code: `HRQLBAYES_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("HRQLBAYES_CACHE") or user_cache_path("hrqlbayes"))


@functools.cache
def code_key() -> str:
    """A digest of all that shapes the compiled code. numba adds the processor to it."""
    package = Path(__file__).parents[1]
    digest = hashlib.sha256(repr([sys.version, *map(version, _LIBRARIES)]).encode())
    for path in sorted(path for pattern in _SOURCES for path in package.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def address_of(function: Callable[..., Any], signature: Any, variant: str = "") -> int:
    """The address of `function` as a C callback, compiled or read from the cache on first use."""
    name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}{variant}"
    with _lock:
        if name not in _compiled:
            entry = cache_folder() / code_key() / name
            try:
                _compiled[name] = _through_cache(function, signature, entry)
            except OSError:  # The folder is read-only, or another process is clearing the entry.
                _compiled[name] = numba.cfunc(signature, **OPTIONS)(function)
        return int(_compiled[name].address)


def _through_cache(function: Callable[..., Any], signature: Any, entry: Path) -> Any:
    # numba would run a damaged entry as machine code, so an entry counts only if its checksum holds.
    seal = entry / "checksum"
    if not (seal.is_file() and seal.read_bytes() == _checksum(entry)):
        shutil.rmtree(entry, ignore_errors=True)
        entry.mkdir(parents=True, exist_ok=True)
        seal.write_bytes(b"")
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(entry)
    try:
        callback = numba.cfunc(signature, cache=True, **OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = previous
    if not callback.cache_hits:
        with contextlib.suppress(OSError):
            seal.write_bytes(_checksum(entry))
    return callback


def _checksum(entry: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(entry.glob("*/*.nb[ic]")))).digest()

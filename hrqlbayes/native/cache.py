"""Compile C callbacks once, and keep them in the user's cache folder."""

import contextlib
import functools
import hashlib
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numba
from numba.core.ccallback import CFunc
from numba.core.sigutils import normalize_signature
from platformdirs import user_cache_path

# Without the runtime there is no reference counting; NumPy's error model lets divisions vectorise.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": {"contract"}}

_LIBRARIES = ("numba", "llvmlite", "numpy", "pymc", "pytensor")
_IMPORT = re.compile(r"^\s*from (hrqlbayes[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_lock = threading.RLock()
_compiled: dict[str, Any] = {}


def cache_folder() -> Path:
    """The folder of compiled code: `HRQLBAYES_CACHE`, or else the user's cache folder."""
    return Path(os.environ.get("HRQLBAYES_CACHE") or user_cache_path("hrqlbayes"))


@functools.cache
def _source(module: str) -> str | None:
    """The text of one of our modules; None for any other name, such as a function's."""
    stem = Path(__file__).parents[2].joinpath(*module.split("."))
    for path in (stem.with_suffix(".py"), stem / "__init__.py"):
        if path.is_file():
            return path.read_text(encoding="utf-8")
    return None


@functools.cache
def _library_versions() -> str:
    return repr([sys.version, *map(version, _LIBRARIES)])


@functools.cache
def code_key(module: str) -> str:
    """A digest of all that shapes a module's routines. numba adds the processor to it.

    That is the libraries, the module, and all that it imports from this package, directly or not. So a
    routine's module must define or import the table that the routine takes.
    """
    sources: dict[str, str] = {}
    waiting = [module, __name__]
    while waiting:
        name = waiting.pop()
        if name not in sources and (text := _source(name)) is not None:
            sources[name] = text
            for parent, children in _IMPORT.findall(text):
                waiting += [parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", children))]
    return hashlib.sha256(repr([module, _library_versions(), sorted(sources.items())]).encode()).hexdigest()[
        :16
    ]


def address_of(function: Callable[..., Any], signature: Any, variant: str = "") -> int:
    """The address of `function` as a C callback, compiled or read from the cache on first use."""
    module, routine = function.__module__, function.__name__ + variant
    name = f"{module}.{routine}"
    with _lock:
        if name not in _compiled:
            entry = cache_folder() / f"{module.rpartition('.')[2]}-{code_key(module)}" / routine
            try:
                _compiled[name] = _through_cache(function, signature, entry)
            except OSError:  # The folder is read-only, or another process is clearing the entry.
                _compiled[name] = numba.cfunc(signature, **OPTIONS)(function)
        return int(_compiled[name].address)


class EntryLocator:
    """Tells numba to use one entry of our cache and no other folder.

    Its own locators pass over a folder that cannot be written to, even to read from it, and go on to
    folders that know nothing of `code_key`.
    """

    #: The entry that the next locator is for. It is set under `_lock`.
    next_entry: Path

    def __init__(self, entry: Path) -> None:
        self._entry = entry

    @classmethod
    def from_function(cls, *_: Any) -> Self:
        return cls(cls.next_entry)

    def get_cache_path(self) -> str:
        return str(self._entry)

    def ensure_cache_path(self) -> None:
        self._entry.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self._entry.parent.name

    def get_disambiguator(self) -> str:
        return "0"


def _through_cache(function: Callable[..., Any], signature: Any, entry: Path) -> Any:
    # numba would run a damaged entry as machine code, so an entry counts only if its checksum holds.
    seal = entry / "checksum"
    if not (seal.is_file() and seal.read_bytes() == _checksum(entry)):
        shutil.rmtree(entry, ignore_errors=True)
        entry.mkdir(parents=True, exist_ok=True)
        seal.write_bytes(b"")
    callback = CFunc(function, normalize_signature(signature), locals={}, options=dict(OPTIONS))
    EntryLocator.next_entry = entry
    locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{EntryLocator.__name__}"
    try:
        callback.enable_caching()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = locators
    callback.compile()
    if not callback.cache_hits:
        with contextlib.suppress(OSError):
            seal.write_bytes(_checksum(entry))
    return callback


def _checksum(entry: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(entry.glob("*.nb[ic]")))).digest()

"""The file that holds a fit or a value set. docs/file-format.md describes it."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from hrqlbayes._version import __version__
from hrqlbayes.errors import StorageError

if TYPE_CHECKING:
    from xarray import Dataset

type PathLike = str | os.PathLike[str]

FORMAT = 2
#: This and a SHA-256 follow the end of the HDF5 data, where other readers do not look.
_SEAL = b"\nhrqlbayes-sha256:"
_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "nutpie", "pymc", "pytensor", "formulaic", "xarray")


@cache
def versions() -> Mapping[str, str]:
    """The versions of this package, of Python and of the libraries that bear on a result."""
    libraries = {name: metadata.version(name) for name in _LIBRARIES}
    return {"hrqlbayes": __version__, "python": platform.python_version(), **libraries}


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise StorageError(f"A file is named by text or a Path, not by a {type(path).__name__}.")
    return Path(path).expanduser()


def writable(path: PathLike) -> Path:
    """The file that a path leads to, if one can be written there."""
    target = Path(os.path.realpath(as_path(path)))
    if not target.parent.is_dir():
        raise StorageError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise StorageError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise StorageError(f"Cannot write {path}: the file is read-only. Choose another name.")
    return target


def write_bytes(path: PathLike, *content: bytes | memoryview) -> None:
    """Write a file so that, whatever happens, it has either its old content or all of the new."""
    target = writable(path)
    # Not from tempfile, whose files only their owner may read.
    partial = target.with_name(f".hrqlbayes-{secrets.token_hex(6)}.tmp")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.writelines(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged.") from None
    finally:
        if partial.exists():
            partial.unlink()


def _digest(description: str, groups: Mapping[str, Dataset], names: list[list[str]]) -> str:
    """A SHA-256 of the description and of the named arrays, which outlives a rewrite by another program."""
    digest = hashlib.sha256(description.encode())
    for group, name in names:
        values = groups[group][name].to_numpy()
        for part in np.array_split(values.ravel(), values.size // 2**20 + 1):
            digest.update(part.astype("<f8").tobytes())
    return digest.hexdigest()


def write_tree(path: PathLike, kind: str, meta: Mapping[str, Any], groups: Mapping[str, Dataset]) -> None:
    """Write groups of arrays, and a description fit for JSON, as one NetCDF file. The write is atomic."""
    import xarray as xr

    writable(path)
    description = json.dumps(meta)
    names = [[g, str(name)] for g in groups for name, a in groups[g].items() if a.dtype.kind in "fiub"]
    attrs = {
        "hrqlbayes_format": FORMAT,
        "hrqlbayes_kind": kind,
        "hrqlbayes_meta": description,
        "hrqlbayes_digest": json.dumps([_digest(description, groups, names), names]),
        "hrqlbayes_versions": json.dumps(versions()),
    }
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})
    encoding = {
        node.path: {
            # Draws do not shrink, but codes and row numbers do.
            name: {"_FillValue": None} if array.dtype.kind == "f" else {"zlib": array.size > 500}
            for name, array in node.to_dataset(inherit=False).variables.items()
            if array.dtype.kind in "fiu"
        }
        for node in tree.subtree
    }
    # The file is made in memory, because HDF5 cannot recover from a failed write, as on a full disk.
    # The view is released here: if an error's traceback kept it, collecting its buffer would crash Python.
    with tree.to_netcdf(engine="h5netcdf", encoding=encoding) as content:
        write_bytes(path, content, _SEAL, hashlib.sha256(content).hexdigest().encode())


@contextmanager
def as_storage_error(path: PathLike, fault: str) -> Iterator[None]:
    """Turn any failure into a StorageError: a bad file can make the libraries raise anything."""
    try:
        yield
    except (StorageError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise StorageError(f"{path} {fault} The cause: {error}") from error


def _is_sealed(source: Path, remedy: str) -> bool:
    """Whether the file ends in a checksum. A wrong one is refused here, since HDF5 can hang on damage."""
    with source.open("rb") as file:
        size = file.seek(max(source.stat().st_size - len(_SEAL) - 64, 0))
        seal, digest = file.read(), hashlib.sha256()
        if _SEAL not in seal:
            return False
        file.seek(0)
        while block := file.read(min(size - file.tell(), 2**22)):
            digest.update(block)
    if seal != _SEAL + digest.hexdigest().encode():
        raise StorageError(f"{source} is damaged or truncated: it has changed since it was saved. {remedy}")
    return True


def _checked_format(source: Path) -> int:
    import h5py

    origin = "hb.load opens files from fit.save and value_set.save"
    if source.stat().st_size and not h5py.is_hdf5(source):
        raise StorageError(
            f"{source} is not a NetCDF-4 file. {origin}; for data use hb.read_valuations or hb.read_scores."
        )
    with h5py.File(source, "r") as file:
        found = file.attrs.get("hrqlbayes_format")
    if found is None:
        raise StorageError(f"{source} was not saved by hrqlbayes. {origin}; try xarray.open_datatree.")
    if (found := np.asarray(found).item()) > FORMAT:
        raise StorageError(
            f"{source} has format {found}, from a newer release; hrqlbayes {__version__} reads up to format "
            f"{FORMAT}. Upgrade hrqlbayes."
        )
    return int(found)


def read_tree(path: PathLike) -> tuple[str, dict[str, Any], dict[str, Dataset]]:
    """The kind, description and groups given to `write_tree`. All is in memory, and the file is closed.

    The description gains the key "format": the number of the format that the file was written in.
    """
    import xarray as xr

    source, remedy = as_path(path), "Copy it again from its origin, or fit and save again."
    if not os.path.isfile(source):
        raise StorageError(f"There is no file {path}.")
    if not os.access(source, os.R_OK):
        raise StorageError(f"Cannot read {path}: permission denied.")
    with as_storage_error(path, f"is truncated or damaged. {remedy}"):
        sealed = _is_sealed(source, remedy)
        found = _checked_format(source)
        with xr.open_datatree(source, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            groups = {node.path[1:]: node.to_dataset().load() for node in tree.descendants}
        description, (digest, names) = (
            tree.attrs["hrqlbayes_meta"],
            json.loads(tree.attrs["hrqlbayes_digest"]),
        )
        if not sealed and digest != _digest(description, groups, names):
            raise StorageError(f"{path} cannot be loaded: another program has changed its contents. {remedy}")
        return tree.attrs["hrqlbayes_kind"], json.loads(description) | {"format": found}, groups

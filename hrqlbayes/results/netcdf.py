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

FORMAT = 1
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


def write_bytes(path: PathLike, content: bytes | memoryview) -> None:
    """Write a file so that, whatever happens, it has either its old content or all of the new."""
    target = Path(os.path.realpath(as_path(path)))
    if not target.parent.is_dir():
        raise StorageError(f"Cannot write {path}: there is no folder {target.parent}. Create it first.")
    if target.exists() and not target.is_file():
        raise StorageError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if target.exists() and not os.access(target, os.W_OK):
        raise StorageError(f"Cannot write {path}: the file is read-only. Choose another name.")
    # Not from tempfile, whose files only their owner may read.
    partial = target.with_name(f".hrqlbayes-{secrets.token_hex(6)}.tmp")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror}. Any earlier file is unchanged.") from None
    finally:
        if partial.exists():
            partial.unlink()


def _checksum(group: Dataset) -> str:
    """A SHA-256 of what NetCDF keeps of a group. HDF5 itself would not notice a changed number."""

    def plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
        return {name: np.ravel(value).tolist() for name, value in sorted(attrs.items())}

    digest = hashlib.sha256(json.dumps(plain(group.attrs)).encode())
    for name in sorted(group.variables, key=str):
        variable = group.variables[name]
        values = variable.to_numpy()
        digest.update(json.dumps([name, variable.dims, variable.shape, plain(variable.attrs)]).encode())
        if values.dtype.kind in "OUT":
            digest.update(json.dumps(values.tolist()).encode())
        else:
            digest.update(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)
    return digest.hexdigest()


def _checksums(kind: str, meta: str, groups: Mapping[str, Dataset]) -> dict[str, str]:
    root = hashlib.sha256(f"{kind} {meta}".encode()).hexdigest()
    return {"/": root} | {name: _checksum(group) for name, group in groups.items()}


def write_tree(path: PathLike, kind: str, meta: Mapping[str, Any], groups: Mapping[str, Dataset]) -> None:
    """Write groups of arrays, and a description fit for JSON, as one NetCDF file. The write is atomic."""
    import xarray as xr

    text = json.dumps(meta)
    attrs = {
        "hrqlbayes_format": FORMAT,
        "hrqlbayes_kind": kind,
        "hrqlbayes_meta": text,
        "hrqlbayes_versions": json.dumps(versions()),
        "hrqlbayes_checksums": json.dumps(_checksums(kind, text, groups)),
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
    write_bytes(path, tree.to_netcdf(engine="h5netcdf", encoding=encoding))


@contextmanager
def blaming(path: PathLike, fault: str) -> Iterator[None]:
    """Turn any failure into a StorageError: a bad file can make the libraries raise anything."""
    try:
        yield
    except (StorageError, MemoryError, ImportError):
        raise
    except Exception as error:
        raise StorageError(f"{path} {fault} The cause: {error}") from error


def _check_root(path: PathLike, attrs: Mapping[str, Any]) -> None:
    if "hrqlbayes_format" not in attrs:
        raise StorageError(
            f"{path} was not saved by hrqlbayes. hb.load opens files from fit.save and value_set.save; "
            "for others use xarray.open_datatree."
        )
    if (found := np.asarray(attrs["hrqlbayes_format"]).item()) > FORMAT:
        raise StorageError(
            f"{path} has format {found}, from a newer release; hrqlbayes {__version__} reads up to format "
            f"{FORMAT}. Upgrade hrqlbayes."
        )


def read_tree(path: PathLike) -> tuple[str, dict[str, Any], dict[str, Dataset]]:
    """The kind, description and groups given to `write_tree`. All is in memory, and the file is closed."""
    import h5py
    import xarray as xr

    source, remedy = as_path(path), "Copy it again from its origin, or fit and save again."
    if not source.is_file():
        raise StorageError(f"There is no file {path}.")
    if not os.access(source, os.R_OK):
        raise StorageError(f"Cannot read {path}: permission denied.")
    if source.stat().st_size and not h5py.is_hdf5(source):
        raise StorageError(
            f"{path} is not a NetCDF-4 file. hb.load opens files from fit.save and value_set.save; "
            "for data use hb.read_valuations or hb.read_scores."
        )
    with blaming(path, f"is truncated or damaged. {remedy}"):
        with h5py.File(source, "r") as file:
            attrs = dict(file.attrs)
        _check_root(path, attrs)
        kind, text, expected = (attrs[f"hrqlbayes_{name}"] for name in ("kind", "meta", "checksums"))
        expected = json.loads(expected)
        with xr.open_datatree(source, engine="h5netcdf", decode_times=False, decode_timedelta=False) as tree:
            groups = {name: tree[name].to_dataset().load() for name in expected if name != "/"}
        for name, found in _checksums(kind, text, groups).items():
            if found != expected[name]:
                part = "its description" if name == "/" else f"the group {name!r}"
                raise StorageError(f"{path} is damaged: {part} has changed since it was saved. {remedy}")
        return kind, json.loads(text), groups

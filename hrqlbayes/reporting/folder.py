"""The folder of a run, with a record of the files that the run wrote. It changes no others."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hrqlbayes.errors import StorageError
from hrqlbayes.results.netcdf import as_storage_error, write_bytes

RECORD, LOCK = "hrqlbayes-run.json", ".hrqlbayes-run.lock"


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Folder:
    """For each file the record has a `key`, which says what it was made from, and its `sha256`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.seed: int | None = None
        self._files: dict[str, dict[str, Any]] = {}
        if (root / RECORD).exists():
            with as_storage_error(
                root / RECORD, "is not the record of a run. Choose another folder with --out."
            ):
                record = json.loads((root / RECORD).read_bytes())
                self.seed = int(record["seed"])
                for name, entry in record["files"].items():
                    if (root / name).resolve().is_relative_to(root.resolve()):
                        self._files[name] = {"key": entry["key"], "sha256": entry["sha256"]}

    def _record(self) -> None:
        record = {"seed": self.seed, "files": self._files}
        write_bytes(self.root / RECORD, json.dumps(record, indent=1).encode())

    def check_free(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self._files and (self.root / name).exists(follow_symlinks=False):
                raise StorageError(
                    f"{self.root / name} was not written by hrqlbayes, and is left as it is. "
                    "Move it, or choose another folder with --out."
                )

    def keep_only(self, keys: Mapping[str, str]) -> list[Path]:
        """Remove the earlier files, but for those with these keys. Return where edited ones were moved."""
        moved = []
        for name, entry in list(self._files.items()):
            path = self.root / name
            if path.is_file():
                if entry["sha256"] not in (None, _digest(path)):
                    moved.append(self._set_aside(path))
                elif entry["sha256"] and name in keys and keys[name] == entry["key"]:
                    continue
                else:
                    path.unlink()
            del self._files[name]
        self._record()
        return moved

    def _set_aside(self, path: Path) -> Path:
        (self.root / "edited").mkdir(exist_ok=True)
        places = (self.root / "edited" / f"{path.stem}-{n}{path.suffix}" for n in count(1))
        return path.rename(next(place for place in places if not place.exists()))

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def write(self, name: str, content: bytes | Callable[[Path], None], key: str | None = None) -> None:
        """Write a file from its bytes, or through a function of its path."""
        self.check_free([name])
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # The name is claimed first, so that a run that is killed still knows the file as its own.
        self._files[name] = {"key": key, "sha256": None}
        self._record()
        if isinstance(content, bytes):
            write_bytes(path, content)
        else:
            content(path)
        self._files[name]["sha256"] = _digest(path)
        self._record()


@contextmanager
def locked(root: Path) -> Iterator[Folder]:
    """The folder, made if need be, for one run at a time. The system frees the lock of a run that dies."""
    if root.exists() and not root.is_dir():
        raise StorageError(f"{root} is a file. Give --out the name of a folder.")
    root.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(root / LOCK).acquire(blocking=False)
    except Timeout:
        raise StorageError(
            f"Another run is writing to {root}. Wait for it to end, or choose another folder with --out."
        ) from None
    with held:
        yield Folder(root)

"""The one table in a zip or gzip file, unpacked in memory and within a limit."""

import gzip
import zipfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import IO

from hrqlbayes.data.cells import listing
from hrqlbayes.errors import DataError

MAX_UNPACKED = 500_000_000


def check_unpacked_size(size: int, name: str) -> None:
    """Refuse what would unpack to more than the limit."""
    if size > MAX_UNPACKED:
        raise DataError(
            f"{name} unpacks to more than the limit of {MAX_UNPACKED // 10**6} MB. "
            "Give the table as a plain CSV or Parquet file."
        )


def _read(stream: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    content = bytearray()
    while piece := stream.read(2**24):
        content += piece
        check_unpacked_size(len(content), name)
    return bytes(content)


def gunzip(path: Path) -> tuple[str, bytes]:
    """The name and the content of a gzipped file."""
    with gzip.open(path) as stream:
        return path.stem, _read(stream, path.name)


def unzip(path: Path, chosen: str | int | None, suffixes: Collection[str]) -> tuple[str, bytes]:
    """The name and the content of the file ``chosen``, or of the only one that has one of ``suffixes``."""
    with zipfile.ZipFile(path) as archive:
        members = [PurePosixPath(item.filename) for item in archive.infolist() if not item.is_dir()]
        # A Mac adds a hidden twin of each file.
        members = [m for m in members if "__MACOSX" not in m.parts and not m.name.startswith(".")]
        named = [member for member in members if chosen in (str(member), member.name)]
        found = named or [member for member in members if member.suffix.lower() in suffixes] or members
        if not found:
            raise DataError(f"{path.name} is empty.")
        if len(found) > 1:
            raise DataError(f"{path.name} holds {listing(map(str, found), 12)}. Choose one with sheet=.")
        check_unpacked_size(archive.getinfo(str(found[0])).file_size, path.name)
        with archive.open(str(found[0])) as stream:
            return str(found[0]), _read(stream, path.name)

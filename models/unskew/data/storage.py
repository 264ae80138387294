"""Where files lie. The core reads this machine's disks and zip archives; `score` adds remote file systems."""

# Locations stay strings: they may be URLs, and pathlib costs more than a stat for each of millions of files.
# ruff: noqa: PTH110, PTH112, PTH123

import os
import re
from typing import IO, NamedTuple, Protocol, TypeAlias

from unskew.data.sources import HeldImage

_URL = re.compile(r"[a-z][a-z0-9_+]+://")

# A file's size, and a text that changes when it is rewritten.
Stamp: TypeAlias = tuple[int, str]
# An image's location, or the image if it is no file of its own.
Located: TypeAlias = str | HeldImage


class Node(NamedTuple):
    """A file or folder. `stamp` is there if the listing gave it for free."""

    location: str
    is_folder: bool
    stamp: Stamp | None = None

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]


class Storage(Protocol):
    def children(self, folder: str) -> list[Node]:
        """What a folder holds, sorted by name."""

    def exists(self, location: str) -> bool: ...

    def is_folder(self, location: str) -> bool: ...

    def open(self, location: str) -> IO[bytes]:
        """A seekable file."""

    def image(self, location: str) -> Located: ...


class LocalStorage:
    def children(self, folder: str) -> list[Node]:
        with os.scandir(folder) as entries:
            return sorted(Node(entry.path, _is_folder(entry)) for entry in entries)

    def exists(self, location: str) -> bool:
        return os.path.exists(location)

    def is_folder(self, location: str) -> bool:
        return os.path.isdir(location)

    def open(self, location: str) -> IO[bytes]:
        return open(location, "rb")

    def image(self, location: str) -> Located:
        return location


LOCAL = LocalStorage()


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def printable(location: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which Parquet cannot hold as text."""
    return location.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # A link that leads round in a circle.
        return False

"""Where files lie, and the one folder walker. The core reads this machine's disks; `score` adds remote ones."""

# Locations stay strings: they may be URLs, and pathlib costs more than a stat for each of millions of files.
# ruff: noqa: PTH110, PTH112, PTH123

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import IO, NamedTuple, TypeAlias

from unskew.data.images import is_image_name
from unskew.data.sources import HeldImage
from unskew.support.notices import notice

_URL = re.compile(r"[a-z][a-z0-9_+]+://")

# A file's size, and a text that changes when it is rewritten.
Stamp: TypeAlias = tuple[int, str]
# An image's location, or the image if it is no file of its own.
Located: TypeAlias = str | HeldImage

# Where file servers, operating systems and photo programs keep thumbnails, old versions and deleted files.
_STORES = frozenset(
    {"@eadir", "@__thumb", "@recycle", "@recently-snapshot", "@transcode", "#recycle", "#snapshot", "~snapshot"}
    | {"__macosx", "$recycle.bin", "recycler", "system volume information", "lost+found", "__pycache__"}
)
_STORE_SUFFIXES = (".lrdata", ".cosessiondb")
# So that a notice stays one line.
_MAX_KINDS = 8


class Node(NamedTuple):
    """A file or folder. `stamp` is there if the listing gave it for free."""

    location: str
    is_folder: bool
    stamp: Stamp | None = None

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]


class Storage:
    """This machine's disks. A zip archive and fsspec's remote file systems each have a subclass.

    fsspec's own class for local files asks for the status of every file that it lists, which a million images feel.
    """

    def children(self, folder: str) -> list[Node]:
        """What a folder holds, sorted by name."""
        with os.scandir(folder) as entries:
            return sorted(Node(entry.path, _is_folder(entry)) for entry in entries)

    def exists(self, location: str) -> bool:
        return os.path.exists(location)

    def is_folder(self, location: str) -> bool:
        return os.path.isdir(location)

    def open(self, location: str) -> IO[bytes]:
        """A seekable file."""
        return open(location, "rb")

    def image(self, location: str) -> Located:
        return location


LOCAL = Storage()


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


class Skipped:
    """Counts by suffix, so that lost pictures stand out from `.DS_Store`."""

    def __init__(self) -> None:
        self._files: Counter[str] = Counter()
        self._folders: Counter[str] = Counter()

    def add(self, node: Node) -> None:
        if node.is_folder:
            self._folders[node.name] += 1
        elif node.name.startswith("."):
            self._files["hidden"] += 1
        else:
            self._files[posixpath.splitext(node.name)[1].lower() or "without a suffix"] += 1

    def describe(self, wanted: str = "images") -> str:
        kinds = {f"file(s) that are hidden or not {wanted}": self._files, "hidden or system folder(s)": self._folders}
        return " and ".join(f"{each.total():,} {kind} ({_counted(each)})" for kind, each in kinds.items() if each)

    def report(self, where: str) -> None:
        if described := self.describe():
            notice(f"{where}: skipped {described}.")


def is_passed_over(folder_name: str) -> bool:
    name = folder_name.lower()
    return name.startswith(".") or name in _STORES or name.endswith(_STORE_SUFFIXES)


def subfolders(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if node.is_folder and not is_passed_over(node.name)]


def walk(
    folder: str,
    skipped: Skipped,
    storage: Storage = LOCAL,
    is_wanted: Callable[[str], bool] = is_image_name,
    above: tuple[str, ...] = (),
) -> Iterator[Node]:
    """The wanted files anywhere below a folder, in a fixed order, holding one folder's names at a time.

    Unlike `os.walk`, this reports a folder that it cannot read, and follows links but not in circles.
    """
    real = folder if is_url(folder) else os.path.realpath(folder)
    if real in above:
        return
    for node in storage.children(folder):
        if node.is_folder and not is_passed_over(node.name):
            yield from walk(node.location, skipped, storage, is_wanted, (*above, real))
        elif not node.is_folder and is_wanted(node.name):
            yield node
        else:
            skipped.add(node)


def _counted(counts: Counter[str]) -> str:
    shown = [f"{count:,} {printable(kind)}" for kind, count in counts.most_common(_MAX_KINDS)]
    return ", ".join(shown) + (", and others" if len(counts) > _MAX_KINDS else "")

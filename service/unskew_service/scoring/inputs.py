"""INPUT: folders, globs, files or a table, as a stream of entries in a fixed order."""

# Locations stay strings: they may be URLs, and pathlib costs more than a stat for each of millions of files.
# ruff: noqa: PTH111, PTH112, PTH118, PTH207, PTH208

import glob
import os
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
from braceexpand import braceexpand

from unskew.data.images import is_image_name
from unskew.data.tables import Row, read_table
from unskew.errors import UnskewError
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.task import Task
from unskew_service.scoring.shards import SAMPLE_COLUMNS, is_shard_name
from unskew_service.scoring.storage import absolute, is_url, local_stamp, locate, printable, remote_stamp

Kind = Literal["images", "shards"]


@dataclass(frozen=True)
class Entry:
    """An image or a shard. `version` changes when the file does, and `cells` go along into the output."""

    location: str
    size: int = 0
    version: str = ""
    cells: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """`columns` describes what goes along with each image."""

    kind: Kind
    columns: pa.Schema
    entries: Iterator[Entry]


@contextmanager
def list_inputs(arguments: Sequence[str], task: Task, columns: Mapping[str, str] | None = None) -> Iterator[Listing]:
    sources = [absolute(argument) for argument in arguments]
    if len(sources) == 1 and _is_table(sources[0]):
        files, path = locate(sources[0])
        with files.open(path, "rb") as file:
            table = read_table(file, arguments[0], ["path"])
            folder = posixpath.dirname(sources[0])
            yield Listing("images", table.schema, (_row_entry(row, folder) for row in table.rows))
    else:
        skipped: Counter[Kind] = Counter()
        listing = _list_files(sources, task, skipped)
        yield listing
        if count := skipped[listing.kind]:
            notice(f"Skipped {count:,} file(s) that are hidden or not {listing.kind}.")


def _is_table(source: str) -> bool:
    files, path = locate(source)
    return not _names_a_file(source) and files.isfile(path)


def _row_entry(row: Row, folder: str) -> Entry:
    cell = row.text("path").removeprefix("file://")
    if not cell or is_url(cell):
        # Asking a remote store about each row would take as many requests as scoring does.
        return Entry(cell, cells=row.cells)
    if is_url(folder) and not cell.startswith("/"):
        protocol, _, path = folder.partition("://")
        path = posixpath.normpath(posixpath.join(path, cell.replace("\\", "/")))
        return Entry(f"{protocol}://{path}", cells=row.cells)
    path = os.path.join(folder, os.path.expanduser(cell))
    if "\\" in cell and not os.path.lexists(path):
        path = path.replace("\\", "/")
    # Dropping `..` by its spelling would name another file where the folder is a link.
    path = os.path.realpath(path) if ".." in path.split("/") and "\0" not in path else os.path.normpath(path)
    return Entry(path, *local_stamp(path), row.cells)


def _list_files(sources: Sequence[str], task: Task, skipped: Counter[Kind]) -> Listing:
    """Images if there are any, else shards, so that an archive left among photos is not scored with them."""
    images = _chosen(sources, "images", skipped)
    if first := next(images, None):
        entries = chain([first], images)
        if len(sources) == 1 and _has_class_folders(sources[0], task):
            start = len(sources[0].rstrip("/")) + 1
            labelled = (replace(each, cells={"label": _top_folder(each.location[start:])}) for each in entries)
            return Listing("images", pa.schema([("label", pa.string())]), labelled)
        return Listing("images", pa.schema([]), entries)
    return Listing("shards", SAMPLE_COLUMNS, _chosen(sources, "shards", skipped))


def _chosen(sources: Sequence[str], kind: Kind, skipped: Counter[Kind]) -> Iterator[Entry]:
    is_wanted = is_image_name if kind == "images" else is_shard_name
    for entry in chain.from_iterable(map(_files_of, sources)):
        if is_wanted(entry.location):
            yield entry
        else:
            skipped[kind] += 1


def _is_folder(source: str) -> bool:
    # Over HTTP, asking would download the file in search of links.
    if is_url(source) and _names_a_file(source):
        return False
    files, path = locate(source)
    return files.isdir(path)


def _names_a_file(source: str) -> bool:
    return is_image_name(source) or is_shard_name(source)


def _has_class_folders(source: str, task: Task) -> bool:
    if not _is_folder(source):
        return False
    files, path = locate(source)
    names = map(posixpath.basename, files.ls(path, detail=False)) if is_url(source) else os.listdir(path)
    classes = task.label_lookup()
    return any(fold(name) in classes for name in names)


def _top_folder(relative: str) -> str | None:
    return printable(relative.partition("/")[0]) if "/" in relative else None


def _files_of(source: str) -> Iterator[Entry]:
    """A name that exists is taken as it stands, even if it looks like a pattern."""
    files, path = locate(source)
    if files.exists(path):
        yield from _walk(source) if _is_folder(source) else [_file_entry(source)]
    elif (names := _without_braces(source)) != [source]:
        for name in names:
            # A gap in a numbered range is an input that failed, and gets its row.
            is_file = not glob.has_magic(name) and _names_a_file(name)
            yield from [_file_entry(name)] if is_file else _files_of(name)
    elif glob.has_magic(source):
        yield from _matches(source)
    else:
        raise UnskewError(f"{source}: no such file or folder")


def _without_braces(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # Unbalanced braces.
        return [pattern]


def _file_entry(location: str) -> Entry:
    if not is_url(location):
        return Entry(location, *local_stamp(location))
    files, path = locate(location)
    try:
        return Entry(location, *remote_stamp(files.info(path)))
    except FileNotFoundError:
        return Entry(location)


def _matches(pattern: str) -> Iterator[Entry]:
    if is_url(pattern):
        files, path = locate(pattern)
        found = _remote_children(pattern, files.glob(path, detail=True).values())
    else:
        found = _local_children(glob.iglob(pattern, recursive=True))
    matched = False
    for entry, is_folder in found:
        matched = True
        if not is_folder:
            yield entry
        elif "**" not in pattern:  # Which matches the folder's files itself.
            yield from _walk(entry.location)
    if not matched:
        raise UnskewError(f"{pattern}: the pattern matches nothing")


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[Entry]:
    """Hold one folder's names at a time. Links are followed, but not round in a circle."""
    if is_url(folder):
        files, path = locate(folder)
        # An object store may list a folder's own marker among its files.
        below = (each for each in files.ls(path, detail=True) if each["name"].rstrip("/") != path.rstrip("/"))
        children = _remote_children(folder, below)
    elif (real := os.path.realpath(folder)) not in above:
        above = (*above, real)
        children = _local_children(os.listdir(folder), folder.rstrip("/") + "/")
    else:
        return
    for entry, is_folder in children:
        name = posixpath.basename(entry.location)
        if not is_folder:
            yield entry
        elif not name.startswith(".") and name != "__MACOSX":
            yield from _walk(entry.location, above)


def _local_children(names: Iterable[str], prefix: str = "") -> Iterator[tuple[Entry, bool]]:
    for name in sorted(names):
        yield _file_entry(prefix + name), os.path.isdir(prefix + name)


def _remote_children(url: str, listing: Iterable[dict[str, Any]]) -> Iterator[tuple[Entry, bool]]:
    # Listings leave out the protocol, and for some file systems the host.
    _, path = locate(url)
    prefix = url.rstrip("/").removesuffix(path.rstrip("/"))
    for details in sorted(listing, key=lambda details: details["name"]):
        yield Entry(prefix + details["name"].rstrip("/"), *remote_stamp(details)), details["type"] == "directory"

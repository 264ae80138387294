"""INPUT: folders, globs, files, tables or images in memory, as a stream of entries in a fixed order."""

import glob
import hashlib
import os
import posixpath
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from typing import Any, Literal

import pyarrow as pa
from braceexpand import braceexpand
from PIL import Image

from unskew.data.datasets import Data
from unskew.data.examples import Repeats
from unskew.data.folders import files_table, image_table, joined_files, read_folder, read_picture_tables
from unskew.data.images import is_image_name
from unskew.data.sources import HeldImage, content_of
from unskew.data.storage import Node, Skipped, Stamp, is_passed_over, is_url, walk
from unskew.data.tables import Row, Table, Wanted, named_columns, read_file
from unskew.data.tables.rows import concatenated
from unskew.data.values import Vocabulary
from unskew.errors import ImageError, UnskewError
from unskew.support.notices import notice
from unskew.task import Task
from unskew_service.scoring.locations import (
    NO_STAMP,
    STORAGE,
    absolute,
    identity,
    is_input_name,
    is_shard_name,
    locate,
    remote_nodes,
    stamp_of,
)
from unskew_service.scoring.shards import SAMPLE_COLUMNS

Held = Mapping[str, HeldImage]
Kind = Literal["images", "shards"]
# A carried column's metadata names its role, since the column keeps its own name.
_ROLE_KEY = b"unskew.role"
_TABLE_SUFFIXES = (".parquet", ".arrow", ".csv", ".tsv", ".jsonl")


@dataclass(frozen=True)
class InputFile:
    """An image or a shard. `version` changes when the file does, and `cells` go along into the output.

    In a plan, `revision` counts the times that the file was replaced, and `is_due` asks for its rows to be made again.
    """

    location: str
    size: int = 0
    version: str = ""
    cells: Mapping[str, Any] = field(default_factory=dict)
    revision: int = 0
    is_due: bool = False

    @property
    def stamp(self) -> Stamp:
        return self.size, self.version


@dataclass(frozen=True)
class Listing:
    """`columns` describes what goes along with each image.

    `held` has the images that are no files of their own, by their entries' locations, once those have been listed.
    """

    kind: Kind
    columns: pa.Schema
    entries: Iterator[InputFile]
    held: Held = field(default_factory=dict)


@contextmanager
def list_inputs(inputs: Data, task: Task, columns: Mapping[str, str] | None = None) -> Iterator[Listing]:
    """`inputs` is a list of locations, or anything that DATA may be in memory."""
    wanted = Wanted(("path",), ("label", "attribute"), named_columns(columns), task)
    if not (isinstance(inputs, list | tuple) and inputs and all(isinstance(each, str) for each in inputs)):
        yield _listing(image_table(inputs, wanted), task)
        return
    sources = [absolute(str(each)) for each in inputs]
    if len(sources) == 1 and _is_table(sources[0]):
        yield _listing(image_table(sources[0], wanted, STORAGE), task)
        return
    skipped = Skipped()
    listing = _images(sources, wanted, skipped)
    # Images if there are any, else shards, so that an archive left among photos is not scored with them.
    if listing is None and (listing := _shards(sources, for_shards := Skipped())):
        skipped = for_shards
    if listing is None:
        others = f", only {skipped.describe()}" if skipped.describe() else ""
        listing, skipped = _tables(sources, wanted), Skipped()
        if listing is None:
            raise UnskewError(f"the input holds no images and no tar shards{others}")
    yield listing
    if described := skipped.describe(listing.kind):
        notice(f"Skipped {described}.")


def roles_of(columns: pa.Schema) -> dict[str, str]:
    """Map roles to a listing's columns."""
    return {each.metadata[_ROLE_KEY].decode(): each.name for each in columns if _ROLE_KEY in (each.metadata or {})}


def digest_of(content: bytes | Image.Image) -> str:
    """A file is known by its bytes, and a picture in memory by its pixels."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    try:
        layout = repr((content.mode, content.size, content.getpalette())).encode()
        return hashlib.sha256(layout + content.tobytes()).hexdigest()
    except (OSError, ValueError) as error:
        raise ImageError(f"the image is damaged: {error}") from error


def _is_table(source: str) -> bool:
    return not is_input_name(source) and STORAGE.exists(source) and not STORAGE.is_folder(source)


def _images(sources: Sequence[str], wanted: Wanted, skipped: Skipped) -> Listing | None:
    tables = []
    for source in sources:
        if STORAGE.is_folder(source):
            table = read_folder(source, wanted, STORAGE, skipped)
        else:
            table = files_table(source, _files(source, is_image_name, skipped), STORAGE)
        tables += [table] if table else []
    if not tables:
        return None
    table = concatenated("the input", tables)
    # Whoever lists the files one by one expects a row for each item of that list.
    is_a_list = all(is_image_name(source) and STORAGE.exists(source) for source in sources)
    return _listing(table if is_a_list else replace(table, rows=_once_each(table, wanted.task)), wanted.task)


def _once_each(table: Table, task: Task | None) -> Iterator[Row]:
    classes = Vocabulary.of_classes(task)
    with closing(_SeenFiles()) as seen:
        for row in table.rows:
            if seen.is_new(str(row.found), row.number, classes.find(table.text(row, "label"))):
                yield row
        seen.report()


def _shard_entries(sources: Sequence[str], skipped: Skipped) -> Iterator[InputFile]:
    with closing(_SeenFiles()) as seen:
        for node in chain.from_iterable(_files(source, is_shard_name, skipped) for source in sources):
            if seen.is_new(node.location):
                yield InputFile(node.location, *(node.stamp or stamp_of(node.location)))
        seen.report()


def _shards(sources: Sequence[str], skipped: Skipped) -> Listing | None:
    entries = _shard_entries(sources, skipped)
    first = next(entries, None)
    return Listing("shards", SAMPLE_COLUMNS, chain([first], entries)) if first else None


def _tables(sources: Sequence[str], wanted: Wanted) -> Listing | None:
    """One table in several files: a folder from the Hugging Face Hub, or files that are named one by one."""
    nodes = [node for source in sources for node in _named_by(source)]
    files = [node.location for node in nodes if node.name.lower().endswith(_TABLE_SUFFIXES) and not node.is_folder]
    if len(nodes) == 1 and nodes[0].is_folder:
        table = read_picture_tables(nodes[0].location, wanted, STORAGE)
    else:
        tables = [read_file(file, wanted, STORAGE) for file in files]
        table = joined_files("the input", tables, wanted) if tables else None
    return _listing(table, wanted.task) if table else None


def _files(source: str, is_wanted: Callable[[str], bool], skipped: Skipped) -> Iterator[Node]:
    typed = set(source.split("/"))
    for node in _named_by(source):
        # A pattern matches what a walk would pass over.
        parts = node.location.split("/")[: None if node.is_folder else -1]
        if any(is_passed_over(part) and part not in typed for part in parts):
            skipped.add(node)
        elif node.is_folder:
            yield from walk(node.location, skipped, STORAGE, is_wanted)
        elif is_wanted(node.name):
            yield node
        else:
            skipped.add(node)


def _listing(table: Table, task: Task | None) -> Listing:
    """Pictures do not go along into the output."""
    roles = {column: {_ROLE_KEY: role.encode()} for role, column in table.roles.items() if role != "path"}
    carried = [each for each in table.schema if each.name not in table.picture_columns]
    names = [] if table.kind == "a list of images" else [each.name for each in carried]
    held: dict[str, HeldImage] = {}

    def entries() -> Iterator[InputFile]:
        repeats, classes = Repeats(), Vocabulary.of_classes(task)
        for row in table.rows:
            image, cells = table.image(row), {name: row.cells.get(name) for name in names}
            if image and row.number is not None and (label := classes.find(table.text(row, "label"))):
                repeats.is_new(image, row.place, label=label)
            if isinstance(image, HeldImage):
                held[image.name] = image
                yield InputFile(image.name, 0, _held_version(image), cells)
            else:
                yield InputFile(absolute(image) if image else "", *_stamp(image, row), cells)
        repeats.report("count again in the accuracy")

    fields = [pa.field(each.name, each.type, metadata=roles.get(each.name)) for each in carried if each.name in names]
    return Listing("images", pa.schema(fields), entries(), held)


def _stamp(location: str | None, row: Row) -> Stamp:
    # Asking a remote store about each row of a table would take as many requests as scoring does. An update asks.
    is_unknown = not location or (is_url(location) and row.number is not None)
    return row.stamp or (NO_STAMP if is_unknown else stamp_of(location or ""))


def _held_version(image: HeldImage) -> str:
    """Its digest, so that a run on other images is not taken for the same job."""
    try:
        return digest_of(content_of(image))
    except ImageError:
        return ""


def _named_by(source: str) -> Iterator[Node]:
    """What a name, a range in braces or a glob names. A name that exists is never taken for a pattern."""
    if STORAGE.exists(source):
        yield Node(source, STORAGE.is_folder(source))
    elif (names := _without_braces(source)) != [source]:
        for name in names:
            # A gap in a numbered range is an input that failed, and gets its row.
            is_file = not glob.has_magic(name) and is_input_name(name)
            yield from [Node(name, False)] if is_file else _named_by(name)
    elif glob.has_magic(source):
        yield from _matches(source)
    else:
        raise UnskewError(f"{source}: no such file or folder")


def _without_braces(pattern: str) -> list[str]:
    try:
        return list(braceexpand(pattern, escape=False))
    except ValueError:  # Unbalanced braces.
        return [pattern]


def _matches(pattern: str) -> Iterator[Node]:
    if is_url(pattern):
        files, path = locate(pattern)
        found = remote_nodes(pattern, files.glob(path, detail=True).values())
    else:
        names = sorted(glob.iglob(pattern, recursive=True))  # noqa: PTH207
        found = [Node(name, os.path.isdir(name)) for name in names]  # noqa: PTH112
    if not found:
        raise UnskewError(f"{pattern}: the pattern matches nothing")
    # `**` matches a folder's files itself.
    return (node for node in found if not (node.is_folder and "**" in pattern))


class _SeenFiles:
    """Finds the files that a listing reaches twice, through folders that overlap or through a link.

    They are kept on disk, so that memory does not grow with the job.
    """

    def __init__(self) -> None:
        # With no name, SQLite uses a temporary file and removes it.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE seen (file, row, label, PRIMARY KEY (file, row, label)) WITHOUT ROWID")
        self._folder_identity = lru_cache(identity)
        self._repeats = 0

    def is_new(self, location: str, row: int | None = None, label: str | None = None) -> bool:
        """A file is new once for each `row` of the table beside it, and for each class that it is reached under."""
        folder, name = posixpath.split(location)
        key = os.fsencode(f"{self._folder_identity(folder)}/{name}"), row or 0, label or ""
        query = "SELECT 1 FROM seen WHERE file = ? AND row = ? AND ? IN (label, '')"
        if self._database.execute(query, key).fetchone():
            self._repeats += 1
            return False
        self._database.execute("INSERT INTO seen VALUES (?, ?, ?)", key)
        return True

    def report(self) -> None:
        if self._repeats:
            notice(f"{self._repeats:,} file(s) are reached a second time, and count once.")

    def close(self) -> None:
        self._database.close()

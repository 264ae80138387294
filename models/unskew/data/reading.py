"""DATA as a table of images, whether it is a folder, an archive, a file or something in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from unskew.data.archives import ZipStorage
from unskew.data.folders import read_folder, read_picture_tables
from unskew.data.sources import ImageSource
from unskew.data.storage import LOCAL, Storage
from unskew.data.tables import Row, Table, Wanted, is_archive, read_table
from unskew.data.walking import Skipped
from unskew.errors import UnskewError


class Frame(Protocol):
    """A pandas or Polars data frame, an Arrow table or a Hugging Face dataset. Their libraries are optional."""

    @property
    def shape(self) -> Any: ...


# A mapping is of columns, or of a Hugging Face dataset's splits. A list is of images, or of rows.
Data: TypeAlias = str | os.PathLike[str] | Frame | Mapping[str, Any] | Iterable[ImageSource | Mapping[str, Any]]


def image_table(data: Data, wanted: Wanted, storage: Storage = LOCAL) -> Table:
    if not isinstance(data, str | os.PathLike):
        return read_table(data, wanted)
    location = os.fspath(data)
    if not storage.is_folder(location):
        if not is_archive(location, storage):
            return read_table(location, wanted, storage)
        storage = ZipStorage(location, storage)
    skipped = Skipped()
    if table := read_folder(location, wanted, storage, skipped):
        return replace(table, rows=_then_reporting(table.rows, skipped, location))
    if table := read_picture_tables(location, wanted, storage):
        return table
    others = skipped.describe()
    raise UnskewError(f"{location}: it holds no images" + (f", only {others}" if others else ""))


def _then_reporting(rows: Iterator[Row], skipped: Skipped, location: str) -> Iterator[Row]:
    yield from rows
    skipped.report(location)

"""The one table reader. A file's format is known from its content, whatever it is called."""

import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO, Any

import pyarrow as pa

from unskew.data.images import is_image_name
from unskew.data.paths import PathResolver
from unskew.data.storage import LOCAL, Storage
from unskew.data.tables.columnar import read_arrow_file, read_parquet
from unskew.data.tables.memory import memory_table
from unskew.data.tables.records import read_json
from unskew.data.tables.roles import Wanted, named_columns, with_roles
from unskew.data.tables.rows import Row, Table
from unskew.data.tables.spreadsheets import MAX_CSV_LINE_LENGTH, read_csv, read_workbook
from unskew.errors import UnskewError
from unskew.support.files import MAX_LINE_LENGTH, encoding_of, text_lines

__all__ = ["Row", "Table", "Wanted", "is_archive", "named_columns", "read_file", "read_table"]

_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[{\[\]"])')
_OTHER_FORMATS = {
    rb"PK\x03\x04.{26}mimetypeapplication/vnd\.oasis": "an OpenDocument file; save it as .xlsx or CSV UTF-8",
    rb"PK\x03\x04": "a zip archive, not a table; unpack it",
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook, or one with a password; save it as .xlsx or CSV UTF-8",
    rb".{257}ustar": "a tar archive, which only `unskew score` reads; unpack it",
    rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "a compressed file; unpack it",
    rb"7z\xbc\xaf|Rar!\x1a": "a 7z or RAR archive; unpack it",
    rb"SQLite format 3\0": "an SQLite database, not a table's file; a prediction log is named as sqlite:///PATH",
    rb"\x80[\x02-\x05]": "a pickle, which is not safe to read; save the table as Parquet",
    rb"\x93NUMPY|\x89HDF": "a file of arrays, not a table; load it in Python and pass the images",
    rb"%PDF": "a PDF file, not a table",
    rb"(\xef\xbb\xbf)?\s*<(\?xml|!DOCTYPE|html|annotation)": "XML or HTML, not a table; save it as CSV UTF-8",
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; run git lfs pull",
}


def read_table(data: Any, wanted: Wanted, storage: Storage = LOCAL) -> Table:
    """Read a file, or a table or images in memory, and find the columns that hold the wanted roles."""
    is_file = isinstance(data, str | os.PathLike)
    return with_roles(read_file(os.fspath(data), wanted, storage) if is_file else memory_table(data), wanted)


def read_file(location: str, wanted: Wanted, storage: Storage = LOCAL) -> Table:
    """A table without roles as yet. `wanted` serves to find its header."""
    paths = PathResolver.for_table(location, storage)
    with storage.open(location) as file:
        start = file.read(512)
        file.seek(0)
        if start.startswith(b"PAR1"):
            return read_parquet(location, storage, paths)
        if start.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
            content = pa.memory_map(location) if LOCAL.exists(location) else pa.BufferReader(file.read())
            return read_arrow_file(content, location, paths)
        if start.startswith(b"PK") and "xl/workbook.xml" in _members(file):
            return read_workbook(file, location, wanted, paths)
        for signature, what in _OTHER_FORMATS.items():
            if re.match(signature, start, re.DOTALL):
                raise UnskewError(f"{location}: {what}")
        if is_image_name(location):
            raise UnskewError(f"{location}: an image, not a table; name a folder of images, or a table of them")
        if location.lower().endswith((".yaml", ".yml")):
            raise UnskewError(f"{location}: YAML, as a task file or a YOLO data set is, not a table of images")
        encoding, size = encoding_of(file, location), file.seek(0, os.SEEK_END)
    lines = partial(_lines, location, storage, encoding)
    if _JSON.match(start.decode(encoding, "ignore")):
        return read_json(lines, size, location, paths)
    return read_csv(lines(MAX_CSV_LINE_LENGTH), location, wanted, paths)


def is_archive(location: str, storage: Storage) -> bool:
    """Whether it is a zip archive of files, as opposed to a document that is stored as one."""
    with storage.open(location) as file:
        is_zip = file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")
        return is_zip and {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}.isdisjoint(_members(file))


def _members(file: IO[bytes]) -> list[str]:
    names = []
    with suppress(zipfile.BadZipFile, NotImplementedError, ValueError):
        names = zipfile.ZipFile(file).namelist()
    file.seek(0)
    return names


def _lines(location: str, storage: Storage, encoding: str, longest: int = MAX_LINE_LENGTH) -> Iterator[str]:
    with storage.open(location) as file:
        yield from text_lines(file, encoding, location, longest)

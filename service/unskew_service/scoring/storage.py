"""Locations: absolute local paths, and URLs of any fsspec file system."""

import os
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem, filesystem
from fsspec.core import url_to_fs

from unskew.data.sources import MAX_IMAGE_BYTES, check_byte_count, read_image_bytes
from unskew.errors import ImageError, UnskewError, first_line

_URL = re.compile(r"[a-z][a-z0-9_+]+://")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def absolute(location: str) -> str:
    """Spell a location so that it means the same from any working directory. Links are left as they are."""
    location = location.removeprefix("file://")
    return location if is_url(location) else os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111


def printable(location: str) -> str:
    """Escape the bytes of a file name that are not UTF-8, which Parquet cannot hold as text."""
    return location.encode(errors="surrogateescape").decode(errors="backslashreplace")


def locate(location: str) -> tuple[AbstractFileSystem, str]:
    """The file system of a location, and the path within it."""
    if not is_url(location):
        return filesystem("file"), location
    try:
        # Other processes write parts, so a cached listing would be stale.
        return url_to_fs(location, use_listings_cache=False)
    except ImportError as error:
        advice = 'install the [s3] extra, as in pip install ".[s3]"' if location.startswith("s3") else first_line(error)
        raise UnskewError(f"{location}: no driver for this file system: {advice}") from error


def read_image(location: str) -> bytes:
    if not is_url(location):
        return read_image_bytes(location)
    try:
        files, path = locate(location)
        with files.open(path, "rb", block_size=0, cache_type="none") as file:
            check_byte_count(getattr(file, "size", None) or 0)
            return file.read(MAX_IMAGE_BYTES + 1)
    except UnskewError:
        raise
    except Exception as error:  # Each file system has exception types of its own.
        raise ImageError(f"cannot read the file: {cause_of(error)}") from error


@contextmanager
def remote_errors() -> Iterator[None]:
    """Report in one line what a file system's client raises: no credentials, no connection, an unknown protocol."""
    try:
        yield
    except Exception as error:
        # The clients' exception types share no base class, so they are known by having passed through fsspec.
        modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
        if getattr(error, "filename", None) or not any(module.startswith("fsspec.") for module in modules):
            raise
        raise UnskewError(f"cannot use the storage: {type(error).__name__}: {first_line(error)}") from error


def cause_of(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "No such file or directory"
    return getattr(error, "strerror", None) or f"{type(error).__name__} ({first_line(error)})"


def local_stamp(path: str) -> tuple[int, str]:
    """A file's size and a text that changes when it is rewritten. A file that is not there has neither."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return 0, ""
    return status.st_size, str(status.st_mtime_ns)


def remote_stamp(details: dict[str, Any]) -> tuple[int, str]:
    """As `local_stamp`, from an fsspec listing. Each file system has its own name for a file's version."""
    versions = (details.get(key) for key in ("ETag", "etag", "mtime", "last_modified", "modify"))
    return details.get("size") or 0, str(next(filter(None, versions), ""))

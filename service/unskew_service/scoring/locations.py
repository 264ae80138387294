"""Locations: absolute local paths, and URLs of any fsspec file system."""

import errno
import os
import posixpath
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any
from urllib.parse import urlsplit

from fsspec import AbstractFileSystem, filesystem
from fsspec.core import url_to_fs

from unskew.data.images import is_image_name
from unskew.data.sources import MAX_IMAGE_BYTES, check_byte_count, read_image_bytes
from unskew.data.storage import Node, Stamp, Storage, is_url
from unskew.errors import ImageError, UnskewError, first_line

_SHARD_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
NO_STAMP: Stamp = (0, "")
# Enough to hide the latency of an object store or a network mount.
READERS = 16
_NO_SUCH_FILE = "No such file or directory"
_SAME_PROTOCOL = {"s3a": "s3", "gcs": "gs", "az": "abfs"}


class FsspecStorage(Storage):
    """Local paths, and URLs too."""

    def children(self, folder: str) -> list[Node]:
        if not is_url(folder):
            return super().children(folder)
        files, path = locate(folder)
        # An object store may list a folder's own marker among its files.
        below = (each for each in files.ls(path, detail=True) if each["name"].rstrip("/") != path.rstrip("/"))
        return remote_nodes(folder, below)

    def exists(self, location: str) -> bool:
        if not is_url(location):
            return super().exists(location)
        files, path = locate(location)
        return files.exists(path)

    def is_folder(self, location: str) -> bool:
        if not is_url(location):
            return super().is_folder(location)
        files, path = locate(location)
        # Over HTTP, asking would download the file in search of links.
        names_a_file = location.startswith("http") and "." in posixpath.basename(urlsplit(location).path)
        return not (names_a_file or is_input_name(location)) and files.isdir(path)

    def open(self, location: str) -> IO[bytes]:
        files, path = locate(location)
        return files.open(path, "rb") if is_url(location) else super().open(location)


STORAGE = FsspecStorage()


def is_shard_name(location: str) -> bool:
    name = posixpath.basename(location).lower()
    return name.endswith(_SHARD_SUFFIXES) and not name.startswith(".")


def is_input_name(location: str) -> bool:
    return is_image_name(location) or is_shard_name(location)


def absolute(location: str) -> str:
    """Spell a location so that it means the same from any working directory. Links are left as they are."""
    location = location.removeprefix("file://")
    return location if is_url(location) else os.path.abspath(os.path.expanduser(location))  # noqa: PTH100, PTH111


def identity(location: str) -> str:
    """Equal for all spellings of one file or folder: through links, second mounts, or another name of a protocol.

    Hard links stay apart, since tools make them of files that merely have the same bytes.
    """
    if is_url(location):
        protocol, _, path = location.partition("://")
        return f"{_SAME_PROTOCOL.get(protocol, protocol)}://{path}"
    if not posixpath.isabs(location):  # The name of an image in memory.
        return location
    try:
        real = os.path.realpath(location)
        folder, name = (real, "") if os.path.isdir(real) else posixpath.split(real)  # noqa: PTH112
        status = os.stat(folder)  # noqa: PTH116
    except (OSError, ValueError):
        return location
    # Some network file systems number no inodes.
    return f"{status.st_dev}:{status.st_ino}/{name}" if status.st_ino else real


def has_vanished(location: str) -> bool:
    """An image in memory has a name, and no location to vanish from."""
    return (is_url(location) or posixpath.isabs(location)) and not STORAGE.exists(location)


def says_missing(error: str | None) -> bool:
    """Whether a row's error is that its file was not there."""
    return error is not None and error.endswith(_NO_SUCH_FILE)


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
        if "s3" in files.protocol:
            return _read_object(files, path)
        with files.open(path, "rb", block_size=0, cache_type="none") as file:
            check_byte_count(getattr(file, "size", None) or 0)
            return file.read(MAX_IMAGE_BYTES + 1)
    except UnskewError:
        raise
    except Exception as error:  # Each file system has exception types of its own.
        raise ImageError(f"cannot read the file: {cause_of(error)}") from error


def _read_object(files: AbstractFileSystem, path: str) -> bytes:
    """In one request, where opening the object would first ask for its size."""
    try:
        content: bytes = files.cat_file(path, start=0, end=MAX_IMAGE_BYTES + 1)
    except OSError as error:
        # An empty object has no range to give.
        if error.errno == errno.EINVAL and files.size(path) == 0:
            return b""
        raise
    check_byte_count(len(content))
    return content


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
        return _NO_SUCH_FILE
    return getattr(error, "strerror", None) or f"{type(error).__name__} ({first_line(error)})"


def stamp_of(location: str) -> Stamp:
    """A file that is not there has no size and no version."""
    if is_url(location):
        files, path = locate(location)
        try:
            return _remote_stamp(files.info(path))
        except FileNotFoundError:
            return NO_STAMP
    try:
        status = os.stat(location)  # noqa: PTH116
    except (OSError, ValueError):
        return NO_STAMP
    return status.st_size, str(status.st_mtime_ns)


def remote_nodes(url: str, listing: Iterable[dict[str, Any]]) -> list[Node]:
    # Listings leave out the protocol, and for some file systems the host.
    _, path = locate(url)
    prefix = url.rstrip("/").removesuffix(path.rstrip("/"))
    return [
        Node(prefix + details["name"].rstrip("/"), details["type"] == "directory", _remote_stamp(details))
        for details in sorted(listing, key=lambda details: details["name"])
    ]


def _remote_stamp(details: dict[str, Any]) -> Stamp:
    """Each file system has its own name for a file's version."""
    versions = (details.get(key) for key in ("ETag", "etag", "mtime", "last_modified", "modify"))
    return details.get("size") or 0, str(next(filter(None, versions), ""))

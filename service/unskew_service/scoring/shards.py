"""WebDataset shards: tar files in which the members that share a name up to the first dot make one sample."""

import json
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO, Any, Self

import pyarrow as pa

from unskew.data.images import is_image_name
from unskew.data.sources import check_byte_count
from unskew.data.storage import printable
from unskew.errors import ImageError, UnskewError
from unskew.support.parallel import chunks
from unskew_service.scoring.storage import cause_of, locate

SAMPLE_COLUMNS = pa.schema([(name, pa.string()) for name in ("key", "label", "attribute", "txt", "json")])
_SIDECAR_SUFFIXES = (".cls", ".json", ".txt")
# In a plain archive, cat.1.jpg to cat.9999.jpg would be one sample, and all in memory at once.
_MAX_SAMPLE_MEMBERS = 16


@dataclass(frozen=True)
class Member:
    """`end` is how many of the shard's bytes had been read after it."""

    location: str
    content: bytes | ImageError
    end: int
    cells: dict[str, Any] = field(default_factory=dict)


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a cut-off or garbled header for the archive's end, and would lose the rest without a word."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from error


def read_shard(location: str) -> Iterator[Member]:
    """Stream a shard's images. Where there is none, or the rest cannot be read, the shard itself fails."""
    empty = True
    for key, members in groupby(_members(location), lambda member: _key(member.location)):
        for sample in chunks(members, _MAX_SAMPLE_MEMBERS):
            for image in _images_of(key.removeprefix(f"{location}/"), sample, location):
                empty = False
                yield image
    if empty:
        yield Member(location, ImageError("the shard holds no images"), 0)


def _key(location: str) -> str:
    folder, _, name = location.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _members(location: str) -> Iterator[Member]:
    try:
        files, path = locate(location)
        with files.open(path, "rb") as file, tarfile.open(fileobj=file, mode="r|*", tarinfo=_StrictHeader) as archive:
            for header in archive:
                name = posixpath.normpath(header.name).lstrip("/")
                is_sidecar = name.endswith(_SIDECAR_SUFFIXES) and not posixpath.basename(name).startswith(".")
                if not header.isdir() and (is_sidecar or is_image_name(name)):
                    content = _content(archive.extractfile(header) if header.isfile() else None, header.size)
                    yield Member(f"{location}/{name}", content, file.tell())
    except UnskewError:
        raise
    except Exception as error:  # Each file system and each compression has exception types of its own.
        cause = f"it is damaged ({error})" if isinstance(error, tarfile.TarError) else cause_of(error)
        yield Member(location, ImageError(f"cannot read the shard to its end: {cause}"), 0)


def _content(file: IO[bytes] | None, size: int) -> bytes | ImageError:
    if file is None:
        return ImageError("a link, not a file; pack the shard with tar --dereference --hard-dereference")
    try:
        check_byte_count(size)
    except ImageError as error:
        return error
    return file.read()


def _images_of(key: str, sample: list[Member], shard: str) -> list[Member]:
    if sample[0].location == shard:
        return sample
    texts = {
        member.location.rpartition(".")[2]: member.content.decode("utf-8-sig", "replace").strip()
        for member in sample
        if member.location.endswith(_SIDECAR_SUFFIXES) and isinstance(member.content, bytes)
    }
    fields = _json_fields(texts.get("json", ""))
    cells = {"key": printable(key), "txt": texts.get("txt"), "json": texts.get("json")}
    cells |= {"label": fields.get("label", texts.get("cls")), "attribute": fields.get("attribute")}
    images = [Member(each.location, each.content, each.end, cells) for each in sample if is_image_name(each.location)]
    if not images and texts.keys() & {"cls", "json"}:
        return [Member(f"{shard}/{key}", ImageError("the sample has no image"), sample[-1].end, cells)]
    return images


def _json_fields(text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            given = {name: value for name, value in document.items() if isinstance(value, str | int)}
            return {name: str(value).encode(errors="replace").decode() for name, value in given.items()}
    return {}

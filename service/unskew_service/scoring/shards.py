"""WebDataset shards: tar files in which the members that share a name up to the first dot make one sample.

Where names hold dots of their own, as dates do, a sidecar belongs to the image with the same stem.
"""

import json
import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO, Any, Self

import pyarrow as pa

from unskew.data.images import is_image_name
from unskew.data.sources import check_byte_count
from unskew.data.storage import is_passed_over, printable
from unskew.data.values import cell_text
from unskew.errors import ImageError, UnskewError
from unskew_service.scoring.locations import cause_of, locate

SAMPLE_COLUMNS = pa.schema([(name, pa.string()) for name in ("key", "label", "attribute", "txt", "json")])
_JSON_KEYS = ("label", "attribute")
_SIDECAR_SUFFIXES = (".cls", ".json", ".txt")
# In a plain archive, cat.1.jpg to cat.9999.jpg would be one sample, and all in memory at once.
_MAX_SAMPLE_MEMBERS = 16
_ANNOTATION = re.compile(r"\.(seg|segmentation|masks?|depth|normals?|alpha|labels?|gt)$", re.IGNORECASE)


@dataclass(frozen=True)
class ShardMember:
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


def read_shard(location: str) -> Iterator[ShardMember]:
    """Stream a shard's images. Where there is none, or the rest cannot be read, the shard itself fails."""
    empty = True
    for key, members in groupby(_members(location), lambda member: _key(member.location)):
        for sample in _in_pieces(members):
            for image in _images_of(key, sample, location):
                empty = False
                yield image
    if empty:
        yield ShardMember(location, ImageError("the shard holds no images"), 0)


def _key(location: str) -> str:
    folder, _, name = location.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _stem(member: ShardMember) -> str:
    return member.location.rpartition(".")[0]


def _in_pieces(members: Iterator[ShardMember]) -> Iterator[list[ShardMember]]:
    """Cut between stems, so that an image stays with its sidecars."""
    piece: list[ShardMember] = []
    for member in members:
        if piece and len(piece) >= _MAX_SAMPLE_MEMBERS * (1 + (_stem(member) == _stem(piece[-1]))):
            yield piece
            piece = []
        piece.append(member)
    yield piece


def _is_wanted(name: str) -> bool:
    """WebDataset keeps its own records in folders such as `__meta__`."""
    *folders, base = name.split("/")
    if any(re.fullmatch("__.*__", each) or (each != ".." and is_passed_over(each)) for each in folders):
        return False
    return is_image_name(base) or (base.lower().endswith(_SIDECAR_SUFFIXES) and not base.startswith("."))


def _members(location: str) -> Iterator[ShardMember]:
    try:
        files, path = locate(location)
        with files.open(path, "rb") as file, tarfile.open(fileobj=file, mode="r|*", tarinfo=_StrictHeader) as archive:
            for header in archive:
                name = posixpath.normpath(header.name).lstrip("/")
                if not header.isdir() and _is_wanted(name):
                    content = _content(archive.extractfile(header) if header.isfile() else None, header.size)
                    yield ShardMember(f"{location}/{name}", content, file.tell())
    except UnskewError:
        raise
    except Exception as error:  # Each file system and each compression has exception types of its own.
        cause = f"it is damaged ({error})" if isinstance(error, tarfile.TarError) else cause_of(error)
        yield ShardMember(location, ImageError(f"cannot read the shard to its end: {cause}"), 0)


def _content(file: IO[bytes] | None, size: int) -> bytes | ImageError:
    if file is None:
        return ImageError("a link, not a file; pack the shard with tar --dereference --hard-dereference")
    try:
        check_byte_count(size)
    except ImageError as error:
        return error
    return file.read()


def _images_of(key: str, sample: list[ShardMember], shard: str) -> list[ShardMember]:
    if sample[0].location == shard:
        return sample
    sidecars: dict[str, dict[str, str]] = {}
    for member in sample:
        if not is_image_name(member.location) and isinstance(member.content, bytes):
            suffix = member.location.rpartition(".")[2].lower()
            sidecars.setdefault(_stem(member), {})[suffix] = member.content.decode("utf-8-sig", "replace").strip()
    images = [member for member in sample if is_image_name(member.location)]
    stems = set(map(_stem, images))

    def cells(stem: str) -> dict[str, Any]:
        # Beside c.jpg, c.seg.png is no second picture of the sample's class.
        is_extra = stem != key and (key in stems or _ANNOTATION.search(stem) is not None)
        shared = {} if is_extra else sidecars.get(key, {})
        name = stem if stem in sidecars else key
        return _cells(name.removeprefix(f"{shard}/"), shared | sidecars.get(stem, {}))

    # Beside d.jpg, d.place.cls is another field of the same sample.
    labelled = [stem for stem, texts in sidecars.items() if texts.keys() & {"cls", "json"}]
    is_whole = key in stems or (key in sidecars and images)
    owners = stems | sidecars.keys()
    bare = [stem for stem in labelled if not (is_whole or stem in stems or stem.rpartition(".")[0] in owners)]
    return [
        *(ShardMember(each.location, each.content, each.end, cells(_stem(each))) for each in images),
        *(ShardMember(stem, ImageError("the sample has no image"), sample[-1].end, cells(stem)) for stem in bare),
    ]


def _cells(key: str, texts: dict[str, str]) -> dict[str, Any]:
    fields = _json_fields(texts.get("json", ""))
    cells = {"key": printable(key), "txt": texts.get("txt"), "json": texts.get("json")}
    return cells | {"label": fields.get("label", texts.get("cls")), "attribute": fields.get("attribute")}


def _json_fields(text: str) -> dict[str, str]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            given = {name.lower(): cell_text(value) for name, value in document.items() if name.lower() in _JSON_KEYS}
            return {name: value.encode(errors="replace").decode() for name, value in given.items() if value}
    return {}

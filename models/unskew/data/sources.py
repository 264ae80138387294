"""The forms in which an image arrives: a path, a file's bytes, a PIL image, an array, or a cell of a table."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image

from unskew.errors import ImageError, TooLargeError
from unskew.support.arrays import Array

MAX_IMAGE_BYTES = 64 * 2**20


@dataclass(frozen=True, eq=False)
class HeldImage:
    """An image of a data set that is no file of its own. `load` fetches it, so a large set need not fit in memory.

    `name` is unique within the set. `stored_path` is the file name that was stored with it, if any.
    """

    name: str
    load: Callable[[], "ImageSource"]
    stored_path: str = ""

    def __str__(self) -> str:
        return self.name


# What a data set holds for each image.
ImageRef: TypeAlias = Path | HeldImage
ImageSource: TypeAlias = str | os.PathLike[str] | bytes | Image.Image | Array | HeldImage


def image_name(source: ImageSource, otherwise: str = "an image in memory") -> str:
    return str(source) if isinstance(source, str | os.PathLike | HeldImage) else otherwise


def is_one_image(source: object) -> bool:
    """As opposed to several. A mapping is one in the form that Hugging Face stores: `bytes` and `path`."""
    if isinstance(source, Mapping):
        return "bytes" in source and source.keys() <= {"bytes", "path"} and not isinstance(source["bytes"], list)
    if isinstance(source, np.ndarray):
        return source.ndim in (2, 3)
    return isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | Image.Image | HeldImage)


def content_of(source: object) -> bytes | Image.Image:
    """A file's bytes, or the picture if it is in no file."""
    match source:
        case HeldImage():
            return content_of(source.load())
        case str() | os.PathLike():
            return read_image_bytes(source)
        case bytes() | Image.Image():
            return source
        case bytearray() | memoryview():
            return bytes(source)
        case Mapping() if is_one_image(source):
            return content_of(source.get("path") if source["bytes"] is None else source["bytes"])
        case np.ndarray():
            return _from_array(source)
    raise ImageError(f"expected a path, bytes, a PIL image or an array, not {type(source).__name__}")


def check_byte_count(count: int) -> None:
    if count > MAX_IMAGE_BYTES:
        raise TooLargeError(f"the file is over the limit of {MAX_IMAGE_BYTES // 2**20} MiB; shrink it")


def read_image_bytes(path: str | os.PathLike[str]) -> bytes:
    try:
        with Path(path).open("rb") as file:
            check_byte_count(os.fstat(file.fileno()).st_size)
            # Bounded, since a pipe has no size to check beforehand.
            return file.read(MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ImageError(f"cannot read the file: {getattr(error, 'strerror', None) or error}") from error


def _from_array(array: Array) -> Image.Image:
    channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or channels not in (1, 3, 4) or not array.size:
        raise ImageError(
            f"an array must be uint8, of shape (height, width) or (height, width, 1, 3 or 4), in RGB order; "
            f"this one is {array.dtype}, of shape {array.shape}"
        )
    return Image.fromarray(array.reshape(array.shape[:2]) if channels == 1 else array)

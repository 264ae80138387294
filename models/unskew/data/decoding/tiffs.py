"""TIFF: a container for thumbnails, camera raw and measurements as well as for pictures."""

import io
import logging
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence

from unskew.data.decoding.depth import to_8_bit
from unskew.data.decoding.refusals import CAMERA_RAW, not_readable, unidentified

_TAG = ExifTags.Base
_REDUCED = 1
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_SENSOR_DATA = (32803, 34892)
_ALPHAS = (1, 2)
_MAX_PAGES_TRIED = 8
_MAX_SAMPLE_BYTES = 2**29

# Its remarks on odd tags would reach a program's stderr.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_tiff(content: bytes) -> bool:
    return content.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def full_page(image: Image.Image, content: bytes | None) -> Image.Image:
    """The first page that is no thumbnail. What Pillow opens of a camera raw file is only its preview."""
    if _TAG.DNGVersion in _tags(image) or (content and content[8:10] == b"CR"):
        raise not_readable(CAMERA_RAW)
    # A caller's own image stays on the page that it is on.
    for page in islice(ImageSequence.Iterator(image), _MAX_PAGES_TRIED) if content else [image]:
        if not (content and _tags(page).get(_TAG.NewSubfileType, 0) & _REDUCED):
            return page
    raise not_readable("a camera raw file, or a TIFF with only a thumbnail to show; export it as JPEG")


def pillow_misreads(image: Image.Image) -> bool:
    """It takes the first of several bands for the picture, and deep colour planes for 8-bit ones."""
    tags = _tags(image)
    bands, is_deep = tags.get(_TAG.SamplesPerPixel, 1), max(tags.get(_TAG.BitsPerSample, (8,))) > 8
    is_grey = tags.get(_TAG.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
    is_raw_planes = tags.get(_TAG.PlanarConfiguration) == 2 and tags.get(_TAG.Compression, 1) == 1
    return (is_grey and bands > 2) or (bands > 1 and is_deep and is_raw_planes)


def read_samples(content: bytes, check_size: Callable[[int, int], None]) -> Image.Image:
    """The layouts that Pillow lacks: float or 32-bit colour, and colour with further bands."""
    import tifffile  # Slow to import, and few files need it.

    try:
        page = tifffile.TiffFile(io.BytesIO(content)).pages.first
    except (tifffile.TiffFileError, IndexError) as error:
        raise unidentified(content) from error
    if page.is_dng or page.is_reduced or page.photometric in _SENSOR_DATA:
        raise not_readable(CAMERA_RAW)
    check_size(page.imagewidth, page.imagelength)
    bands, colours = page.samplesperpixel, 3 if page.photometric == _RGB else 1
    has_alpha = bool(page.extrasamples) and page.extrasamples[0] in _ALPHAS
    what = f"a {bands}-band {page.dtype} TIFF"
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) or (colours == 1 and bands > 1 + has_alpha):
        raise not_readable(f"{what} that does not say which bands are red, green and blue; export those as PNG")
    is_plain = page.dtype is not None and page.dtype.kind in "uif" and page.imagedepth == 1
    has_codec = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in (1, 2)
    if not (is_plain and has_codec) or max(page.nbytes, int(np.prod(page.chunks)) * 8) > _MAX_SAMPLE_BYTES:
        raise not_readable(f"{what} of this size or compression; export it as PNG")

    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, bands)
    white = 2**page.bitspersample - 1 if samples.dtype.kind == "u" and page.bitspersample <= 16 else None
    planes = [to_8_bit(samples[..., :colours], white)]
    if page.photometric == _WHITE_IS_ZERO:
        planes = [255 - planes[0]]
    if has_alpha:
        planes.append(to_8_bit(samples[..., colours : colours + 1], white))
    pixels = np.concatenate(planes, axis=2)
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.info["icc_profile"] = page.tags.valueof(_TAG.InterColorProfile)
    image.getexif()[_TAG.Orientation] = int(page.tags.valueof(_TAG.Orientation, 1))
    return image


def _tags(image: Image.Image) -> Any:
    return getattr(image, "tag_v2", {})

"""From the colours that a file declares to sRGB, which encoders were trained on."""

import io
import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageCms

from unskew.data.decoding.curves import D65, HDR_CURVES, PRIMARIES, SDR_POWERS, SRGB_PRIMARIES, curve_to_srgb

Conversion: TypeAlias = Callable[[Image.Image], Image.Image]

_HEADER_BYTES = 2**16
_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
# Editors mark an sRGB picture with a gamma of 1/2.2, as the PNG standard advises.
_SRGB_GAMMAS = (0.44, 0.47)


def conversion_to_srgb(image: Image.Image, content: bytes | None) -> Conversion | None:
    """What converts the image once it is RGB, L or CMYK. None, as for most photos, if it is sRGB or does not say."""
    profile = image.info.get("icc_profile") or _unlisted_profile(image.format, content)
    if image.format == "JPEG" and not profile:
        return None
    profile = profile if isinstance(profile, bytes) else b""
    primaries, transfer = _code_points(image, content, profile) or (None, None)
    if profile and transfer not in HDR_CURVES:
        return _profile_conversion(profile)
    if transfer is not None:
        points = PRIMARIES.get(primaries or 0, SRGB_PRIMARIES)
        is_srgb = points == SRGB_PRIMARIES and transfer not in (*HDR_CURVES, *SDR_POWERS)
        return None if is_srgb else partial(curve_to_srgb, points, HDR_CURVES.get(transfer) or SDR_POWERS.get(transfer))
    return _png_conversion(image) if image.format == "PNG" else None


def _code_points(image: Image.Image, content: bytes | None, profile: bytes) -> tuple[int, int] | None:
    """The primaries and transfer curve, as ITU-T H.273 numbers them."""
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"]
    if found := re.search(rb"cicp\0\0\0\0(.)(.)\0", profile, re.DOTALL):
        return found[1][0], found[2][0]
    # Pillow passes these over. An AVIF file's first colour box is its main picture's; a later one may be a gain map's.
    pattern = {"PNG": rb"\0\0\0\x04cICP(.)(.)", "AVIF": rb"colr(?:nclx\0(.)\0(.)|prof)"}.get(image.format or "")
    header = (content or b"")[:_HEADER_BYTES].partition(b"IDAT")[0]
    found = re.search(pattern, header, re.DOTALL) if pattern else None
    return (found[1][0], found[2][0]) if found and found[1] else None


def _unlisted_profile(image_format: str | None, content: bytes | None) -> bytes | None:
    """An ICC profile that Pillow does not look for."""
    if content and image_format == "JPEG2000" and (box := re.search(rb"colr[\x02\x03]..", content[:512], re.DOTALL)):
        return content[box.end() : box.end() + int.from_bytes(content[box.end() : box.end() + 4])]
    if content and image_format == "BMP" and content[14] == 124 and content[70:74] == b"DEBM":
        start, size = (int.from_bytes(content[at : at + 4], "little") for at in (126, 130))
        return content[14 + start : 14 + start + size]
    return None


def _png_conversion(image: Image.Image) -> Conversion | None:
    gamma, points = image.info.get("gamma"), image.info.get("chromaticity")
    if not gamma or "srgb" in image.info:
        return None
    primaries = (*points[2:8], *points[:2]) if points and len(points) == 8 and all(points) else SRGB_PRIMARIES
    if _SRGB_GAMMAS[0] < gamma < _SRGB_GAMMAS[1] and np.allclose(primaries, (*SRGB_PRIMARIES[:6], *D65), atol=0.005):
        return None
    return partial(curve_to_srgb, primaries, 1 / gamma)


@lru_cache(maxsize=16)
def _profile_conversion(content: bytes) -> Conversion | None:
    """A collection has few profiles, and building a transform takes longer than decoding a small photo."""
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(content))
        mode = _MODES[profile.profile.xcolor_space]
        transform = ImageCms.buildTransform(profile, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError, KeyError, ValueError):
        return None  # Viewers show an image whose profile is unusable, too.

    def convert(image: Image.Image) -> Image.Image:
        if image.mode == mode or (image.mode, mode) == ("L", "RGB"):
            return transform.apply(image if image.mode == mode else image.convert(mode))
        return image.convert("RGB")

    if mode == "CMYK":
        return convert
    steps = np.linspace(0, 255, 16).astype(np.uint8)
    swatch = Image.fromarray(np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(64, 64, 3)).convert(mode)
    # Each maker's sRGB profile rounds a little differently, which is not worth a pass over the pixels.
    change = np.abs(np.asarray(convert(swatch), int) - np.asarray(swatch.convert("RGB")))
    return None if change.mean() < 0.5 else convert

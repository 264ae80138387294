"""Naming what a file is, when it is no picture that can be shown rightly."""

import re

from unskew.errors import ImageError

CAMERA_RAW = "a camera raw file, which holds no finished picture; export it as JPEG"
_KNOWN = {
    rb"II\*\0.{4}CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD-RAW|.{4}ftypcrx |FOVb|II\x1a\0\0\0HEAPCCDR|\0MRM": CAMERA_RAW,
    rb".{128}DICM": "a DICOM file; export it as PNG, with the window that you view it in",
    rb"8BPS": "a Photoshop document; export it as PNG",
    rb"v/1\x01|#\?RADIANCE|#\?RGBE": "an OpenEXR or Radiance file, which has no exposure of its own; export it as PNG",
    rb"%PDF|%!PS": "a PDF or PostScript document; export its pages as PNG",
    rb".{0,400}<svg": "an SVG drawing; export it as PNG",
    rb"\s*<(!DOCTYPE|!doctype|html|HTML|\?xml)": "a web page or XML, as a failed download leaves; fetch it again",
    rb".{4}ftyp(qt  |isom|mp4|M4V|3gp)|\x1aE\xdf\xa3|RIFF.{4}AVI ": "a video; save a frame of it as JPEG",
    rb"version https://git-lfs": "a Git LFS pointer; run git lfs pull",
}


def not_readable(what: str) -> ImageError:
    return ImageError(f"not a readable image: {what}")


def unidentified(content: bytes) -> ImageError:
    what = next((what for start, what in _KNOWN.items() if re.match(start, content[:512], re.DOTALL)), None)
    formats = "JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC"
    return not_readable(what) if what else ImageError(f"not a readable image; use {formats}")

"""The one image decoder: from file bytes to the upright RGB picture that a viewer shows."""

import base64
import io
import threading
import warnings
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from unskew.data.sources import ImageSource, check_byte_count, content_of
from unskew.errors import ImageError, TooLargeError, first_line

MAX_PIXELS = 150_000_000
# Resizing takes memory by the length of a side, however few pixels there are.
MAX_SIDE = 200_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp", ".tif", ".tiff"}
    | {".avif", ".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm"}
)
# An allow-list: some of Pillow's other readers start outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM")
_LARGE_PIXELS = 16_000_000
_one_large_image_at_a_time = threading.Lock()

pillow_heif.register_heif_opener()
# Pillow warns from 89 megapixels, which phones exceed. MAX_PIXELS is the limit that counts.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@dataclass(frozen=True)
class Picture:
    """An upright RGB image, perhaps shrunk, and the (width, height) of the upright original."""

    image: Image.Image
    size: tuple[int, int]


def is_image_name(path: str) -> bool:
    """Tell images from the strays that folders collect, macOS's `._photo.jpg` among them."""
    name = path.rpartition("/")[2]
    return not name.startswith(".") and name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def decode(source: ImageSource, keep: int | None = None) -> Picture:
    """Decode fully, so that a broken file fails here and not later, inside a batch.

    With `keep`, a large image is shrunk on the way, but neither side goes below `keep` pixels.
    """
    content = content_of(source)
    try:
        image = _open(content) if isinstance(content, bytes) else content
        width, height = image.size
        if width * height > MAX_PIXELS:
            raise Image.DecompressionBombError
        if max(width, height) > MAX_SIDE:
            raise TooLargeError(f"the image is over the limit of {MAX_SIDE:,} pixels a side; shrink it")
        if keep and image is not content:
            image.draft(None, (keep, keep))
        with _one_large_image_at_a_time if image.width * image.height > _LARGE_PIXELS else nullcontext():
            return _as_viewed(image, (width, height), keep)
    except Image.DecompressionBombError as error:
        raise TooLargeError(f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels; shrink it") from error
    except UnidentifiedImageError as error:
        raise ImageError("not a readable image; use JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or HEIC") from error
    except ImageError:
        raise
    except Exception as error:  # Decoders report damage with many exception types.
        raise ImageError(f"the image is damaged: {first_line(error)}") from error


def data_url(image: Image.Image, side: int) -> str:
    """A JPEG, at most `side` pixels long, for a page that holds its own pictures."""
    # A copy of the pixels alone, so that a photo's comment or place does not travel with the page.
    bare, buffer = Image.fromarray(np.asarray(image)), io.BytesIO()
    bare.thumbnail((side, side))
    bare.save(buffer, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()


def _open(content: bytes) -> Image.Image:
    if not content:
        raise ImageError("the image is empty (0 bytes)")
    check_byte_count(len(content))
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def _as_viewed(image: Image.Image, stored_size: tuple[int, int], keep: int | None) -> Picture:
    image.load()
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode not in ("RGB", "RGBA", "L", "LA"):
        image = _to_8_bit_colour(image)
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    if keep and (factor := min(image.size) // keep) > 1:
        image = image.reduce(factor)
    if image.mode != "RGB":
        image = _on_white(image)
    if orientation in range(2, 9):
        # A bare copy, since re-writing a camera's own EXIF block can fail on its maker notes.
        image = image.copy()
        image.info = {}
        image.getexif()[ExifTags.Base.Orientation] = orientation
        image = ImageOps.exif_transpose(image)
    return Picture(image, stored_size[::-1] if orientation in range(5, 9) else stored_size)


def _to_8_bit_colour(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        return _deep_grey_to_8_bit(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        try:
            srgb = ImageCms.createProfile("sRGB")
            return ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            pass  # Viewers show an image whose profile is unusable, too.
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _deep_grey_to_8_bit(image: Image.Image) -> Image.Image:
    """Scale by the depth that the file declares, where Pillow's own conversion clips at 255."""
    samples = np.asarray(image)
    is_12_bit = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)
    white = 1 if image.mode == "F" else 4095 if is_12_bit else 65535
    levels = np.nan_to_num(samples.astype(np.float32), copy=False)
    levels *= 255 / white
    grey = levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)
    if "transparency" in image.info:
        grey[samples == image.info["transparency"]] = 255
    return Image.fromarray(grey)


def _on_white(image: Image.Image) -> Image.Image:
    canvas = Image.new("RGB", image.size, "white")
    canvas.paste(image, mask=image.getchannel("A") if image.mode.endswith("A") else None)
    return canvas

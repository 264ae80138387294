"""ViG-Bias (Marani et al., 2024): show the discovery methods only what the model looked at."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from unskew.arrays import Array
from unskew.console import progress
from unskew.embedding import image_cache
from unskew.encoders import ImageEncoder
from unskew.heatmaps import enlarge
from unskew.images import decode
from unskew.parallel import chunks, ordered_map
from unskew.preprocessing import Preprocessing

# As much as a captioner takes in.
_VIEW_SIDE = 512


def view(path: Path, preprocessing: Preprocessing | None, side: int = _VIEW_SIDE) -> Image.Image:
    """The part of an image that a model with this preprocessing sees, no longer than `side`."""
    picture = decode(path, keep=side)
    image = picture.image
    if preprocessing:
        left, top, right, bottom = (
            round(edge * image.width / picture.size[0]) for edge in preprocessing.box(picture.size)
        )
        image = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    image.thumbnail((side, side))
    return image


@dataclass(frozen=True)
class Masking:
    """`tau` is a quantile of each image's own heat, or a level of heat."""

    tau: float
    is_quantile: bool

    def kept(self, heat: Array) -> Array:
        return (heat >= (np.quantile(heat, self.tau) if self.is_quantile else self.tau)) & (heat > 0)

    def apply(self, image: Image.Image, heatmap: Array, mean: Sequence[float]) -> Image.Image:
        """Fill the hidden pixels with the colour `mean`. A blank heatmap hides nothing."""
        kept = self.kept(enlarge(heatmap, image.size))
        fill = np.round(255 * np.array(mean)).astype(np.uint8)
        return Image.fromarray(np.where(kept[..., None], np.asarray(image), fill)) if kept.any() else image


def embed_images(image_encoder: ImageEncoder, images: Iterable[Image.Image], count: int) -> Array:
    """Raw embeddings of images that are in no file, cached by their pixels."""
    cache = image_cache(image_encoder, "embedding of pixels")

    def embed_batch(batch: list[Image.Image]) -> list[Array]:
        pixels = [image_encoder.preprocessing.load(image) for image in batch]
        keys = [cache.key(each.tobytes()) for each in pixels]
        if missing := {key: each for key, each in zip(keys, pixels, strict=True) if cache.get(key) is None}:
            for key, vector in zip(missing, image_encoder.embed(list(missing.values())), strict=True):
                cache.put(key, vector.astype(np.float32).tobytes())
        return [np.frombuffer(cache.get(key) or b"", np.float32) for key in keys]

    batches = ordered_map(embed_batch, chunks(images, image_encoder.batch_size), image_encoder.cores)
    return np.stack(list(progress(chain.from_iterable(batches), "Embedding masked images", count)))

"""ViG-Bias: draw the audited model's heatmaps, and show the discovery methods only what the model looked at.

It is one step from image to image, ahead of B2T, DOMINO and FACTS, and none of them knows of it.

Marani et al., "ViG-Bias: Visually Grounded Bias Discovery and Mitigation", ECCV 2024.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from safetensors.numpy import load, save

from unskew.data.images import decode
from unskew.data.sources import ImageRef
from unskew.head import Head
from unskew.heatmaps import Explainer, enlarge
from unskew.predictor import Predictor
from unskew.runtime.preprocessing import Preprocessing
from unskew.support.arrays import Array
from unskew.support.cache import Cache
from unskew.support.notices import progress
from unskew.support.parallel import ordered_map
from unskew.version import __version__

# As much as a captioner takes in.
_VIEW_SIDE = 512


def view(source: ImageRef, preprocessing: Preprocessing | None, side: int = _VIEW_SIDE) -> Image.Image:
    """The part of an image that a model with this preprocessing sees, no longer than `side`."""
    picture = decode(source, keep=side)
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


@dataclass(frozen=True)
class HeatmapSource:
    """`compute` takes the model's input pixels and a class's index. Its map, 0 to 1, covers `Preprocessing.box`."""

    cam: str
    preprocessing: Preprocessing
    compute: Callable[[Array, int], Array]
    cache: Cache
    threads: int = 1

    def heatmaps(self, images: Sequence[ImageRef], targets: Sequence[int] | Array) -> list[Array]:
        maps = ordered_map(lambda pair: self._heatmap(*pair), zip(images, targets, strict=True), self.threads)
        return list(progress(maps, "Drawing heatmaps", len(images)))

    def remember(self, pixels: Array, target: int, heatmap: Array) -> None:
        self.cache.put(self._key(pixels, target), save({"heatmap": np.ascontiguousarray(heatmap, np.float32)}))

    def _heatmap(self, image: ImageRef, target: int) -> Array:
        pixels = self.preprocessing.load(image)
        if stored := self.cache.get(self._key(pixels, target)):
            return load(stored)["heatmap"]
        heatmap = self.compute(pixels, int(target)).astype(np.float32)
        self.remember(pixels, target, heatmap)
        return heatmap

    def _key(self, pixels: Array, target: int) -> bytes:
        return self.cache.key(b"%d " % target + pixels.tobytes())


def cache_names(cam: str, head: Head) -> list[str]:
    """What a heatmap depends on, besides the image and the network under `head`."""
    digest = hashlib.sha256(repr((head.scale, head.temperature, head.normalise)).encode())
    for array in (head.bank, head.sizes, head.offsets, head.image_matrix):
        digest.update(b"" if array is None else array.tobytes())
    return ["map", __version__, cam, digest.hexdigest()]


def served_heatmaps(predictor: Predictor, head: Head) -> HeatmapSource:
    explainer, encoder = Explainer(predictor), predictor.image_encoder
    return HeatmapSource(
        "served",
        predictor.preprocessing,
        lambda pixels, target: explainer.explain(pixels, head, head.labels[target]).heatmap,
        predictor.embedder.image_cache(*cache_names("served", head), encoder.encoder.info.graphs["heatmap"].digest),
        encoder.cores,
    )


def embed_and_map(explainer: Explainer, head: Head, heatmap_source: HeatmapSource, batch: list[Array]) -> Array:
    """Embed the images, and hand the source the heatmap of each one's answer."""
    attributions = [explainer.explain(pixels, head) for pixels in batch]
    for pixels, each in zip(batch, attributions, strict=True):
        heatmap_source.remember(pixels, head.labels.index(each.target), each.heatmap)
    return np.stack([each.answer.embedding for each in attributions])

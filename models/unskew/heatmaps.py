"""Heatmaps of the very graph and head that answered, and overlays of them."""

import html
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from unskew.data.images import Picture, data_url, decode
from unskew.data.sources import ImageSource, content_of, image_name
from unskew.errors import ArgumentError, ImageError
from unskew.head import Head
from unskew.output import Prediction
from unskew.predictor import Answer, Predictor
from unskew.results import Result
from unskew.support.arrays import Array
from unskew.support.files import staged
from unskew.support.public import StrPath

# Decode with this as `keep`: an overlay has the original's size until its short side is twice this.
OVERLAY_SIDE = 2048
# A notebook stores the picture in its own file.
_NOTEBOOK_SIDE = 512
# The blur's standard deviation, as a share of the map's side: one patch of a ViT-B/16.
_BLUR = 1 / 14
# Dark blue through purple and orange to yellow: brightness rises with heat, so it reads without colour too.
_COLOURS = np.array([(10, 10, 60), (120, 30, 130), (230, 80, 60), (255, 190, 40), (255, 255, 190)])


@dataclass(frozen=True)
class Attribution:
    """`heatmap` (rows, columns), from 0 to 1, shows what speaks for `target`. It covers `Preprocessing.box`."""

    answer: Answer
    target: str
    heatmap: Array


class Explainer:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._session = predictor.image_encoder.heatmap_graph

    def explain(self, pixels: Array, head: Head, target: str | None = None, *, wide: bool = False) -> Attribution:
        """Map the margin of `target`, one of `head`'s labels and by default its answer, over its strongest rival."""
        return self.attribute(*self.look(pixels, wide=wide), head, target)

    def look(self, pixels: Array, *, wide: bool = False) -> tuple[Array, Array]:
        """The pass through the encoder, which needs no head: its features, and the raw embedding."""
        features, embeddings = self._predictor.image_encoder.run([pixels], ["features", "embedding"], wide=wide)
        return features, embeddings[0]

    def attribute(self, features: Array, embedding: Array, head: Head, target: str | None) -> Attribution:
        label = target or head.answers(embedding[None])[0]
        direction = head.margin_gradient(embedding, head.labels.index(label))
        activations, gradients = self._session.run(
            ["activations", "gradients"], {"features": features, "direction": direction[None]}
        )
        return Attribution(self._predictor.answers(embedding[None])[0], label, weigh(activations[0], gradients[0]))


def weigh(activations: Array, gradients: Array) -> Array:
    """The mean of HiResCAM and element-wise Grad-CAM, smoothed. Each argument is (channels, rows, columns).

    HiResCAM alone follows the class but is noisy. The element-wise map, which drops the negative products, finds
    objects but looks much the same for every class.
    """
    products = activations * gradients
    return smooth((products.sum(axis=0) + np.maximum(products, 0).sum(axis=0)) / 2)


def smooth(evidence: Array) -> Array:
    """From signed evidence of shape (rows, columns) to heat from 0 to 1."""
    # A ViT keeps what it knows of the whole image in a few background tokens, which spike alone. Capping each cell
    # at the fourth highest of its 3x3 neighbourhood removes them, and leaves anything of 2x2 cells or more.
    capped = np.minimum(evidence, ndimage.rank_filter(evidence, -4, size=3, mode="mirror"))
    blurred = ndimage.gaussian_filter(capped, _BLUR * np.array(capped.shape), mode="nearest")
    # For a class that most of the image speaks against, the map still shows where it fits best.
    return rescale(np.maximum(blurred, min(0, np.median(blurred))))


def rescale(heat: Array) -> Array:
    shifted = heat - heat.min()
    return shifted / (shifted.max() or 1)


def enlarge(heatmap: Array, size: tuple[int, int]) -> Array:
    """Resize bilinearly to (width, height)."""
    return np.asarray(Image.fromarray(heatmap.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def overlay(picture: Picture, box: tuple[int, int, int, int], heatmap: Array) -> Image.Image:
    """Paint the heatmap over `box`, given in pixels of the upright original."""
    image = picture.image.copy()
    left, top, right, bottom = (round(edge * image.width / picture.size[0]) for edge in box)
    size = max(right - left, 1), max(bottom - top, 1)
    heat = Image.fromarray(np.round(heatmap * 255).astype(np.uint8)).resize(size, Image.Resampling.BILINEAR)
    opacity = heat.point(lambda level: 70 + level // 2)
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.stack([np.interp(np.arange(256), stops, channel) for channel in _COLOURS.T], axis=1)
    heat.putpalette(palette.astype(np.uint8).tobytes())
    image.paste(heat.convert("RGB"), (left, top), opacity)
    image.info = {}
    return image


@dataclass(frozen=True, repr=False, eq=False)
class Explanation(Result):
    """One image's prediction and its `heatmap` (rows, columns), which shows from 0 to 1 what speaks for `target`.

    It covers `box` (left, top, right, bottom) of the upright image. `image` is the heatmap painted over the picture.
    For labels that are not the bundle's classes, `prompts` has the sentence of each that suits the image best.
    """

    prediction: Prediction
    target: str
    heatmap: Array
    box: tuple[int, int, int, int]
    image: Image.Image
    path: str | None
    prompts: dict[str, str]

    def save(self, out: StrPath) -> None:
        """Write `image` as a PNG, JPEG or WebP file."""
        check_overlay_file(Path(out), self.path)
        with staged(Path(out)) as draft:
            self.image.save(draft)

    def fields(self) -> dict[str, Any]:
        shown = {"target": self.target, "heatmap": self.heatmap.tolist(), "box": list(self.box)}
        read = {"prompts": self.prompts} if self.prompts else {}
        return {"path": self.path} | self.prediction.to_dict() | shown | read

    def to_text(self) -> str:
        answer = f"{self.prediction.label} ({max(self.prediction.scores.values()):.3f}); the map shows {self.target}"
        return answer + (f', read as "{self.prompts[self.target]}"' if self.prompts else "")

    def _rows(self) -> list[dict[str, Any]]:
        return [{"label": label, "score": score} for label, score in self.prediction.scores.items()]

    def _repr_html_(self) -> str:
        picture = f'<img src="{data_url(self.image, _NOTEBOOK_SIDE)}" alt="The heatmap over the image">'
        return f"<figure>{picture}<figcaption>{html.escape(self.to_text())}</figcaption></figure>"


def check_overlay_file(out: Path, image: ImageSource | None) -> None:
    if out.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise ArgumentError("out", "name a .png, .jpg or .webp file")
    if isinstance(image, str | os.PathLike) and out.resolve() == Path(image).resolve():
        raise ArgumentError("out", "that would overwrite the image")


def explain_image(
    predictor: Predictor, image: ImageSource, target: str | None, labels: str | Iterable[str] | None, *, plain: bool
) -> Explanation:
    chosen = predictor.label_set(labels, plain=plain)
    try:
        content = content_of(image)
        pixels, picture = predictor.preprocessing.load(content), decode(content, OVERLAY_SIDE)
    except ImageError as error:
        raise ImageError(f"{image_name(image)}: {error}") from error
    explainer, label = Explainer(predictor), target and chosen.find(target, predictor.bundle)
    features, embedding = explainer.look(pixels)
    reading = chosen.read(embedding, predictor.embedder.sentences)
    found = explainer.attribute(features, embedding, reading.output.head, label)
    prediction, shown = chosen.as_sent(found.answer.by(reading.output)), chosen.spellings[found.target]
    box, path = predictor.preprocessing.box(picture.size), image_name(image, "") or None
    painted = overlay(picture, box, found.heatmap)
    return Explanation(prediction, shown, found.heatmap, box, painted, path, reading.prompts(embedding))

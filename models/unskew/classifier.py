"""The Python API."""

import os
from collections.abc import Iterable
from typing import Self

from PIL import Image

from unskew.bundle import Bundle
from unskew.errors import ImageError
from unskew.images import ImageSource
from unskew.predictor import Prediction, Predictor

__all__ = ["Classifier", "Prediction"]

_SOURCES = (str, os.PathLike, bytes, Image.Image)


class Classifier:
    """Classifies images with a bundle. Make one with `Classifier.load`; threads may share it."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @classmethod
    def load(cls, bundle: str | os.PathLike[str], *, device: str = "auto") -> Self:
        """Check and load a bundle. `device` is `auto`, `cpu` or `cuda`. Raises `UnskewError` if it cannot."""
        return cls(Predictor(Bundle.open(bundle), device))

    @property
    def classes(self) -> tuple[str, ...]:
        return self._predictor.labels

    @property
    def model(self) -> str:
        """The bundle's id."""
        return self._predictor.bundle.id

    @property
    def device(self) -> str:
        return self._predictor.image_encoder.device

    def classify(self, images: ImageSource | Iterable[ImageSource]) -> list[Prediction]:
        """Return a prediction for each path, file content or PIL image, in order. One image gives a list of one.

        Raises `ImageError`, naming the image, at the first that cannot be read.
        """
        sources = [images] if isinstance(images, _SOURCES) else list(images)
        predictions = []
        for index, answer in enumerate(self._predictor.predict_each(sources, _checked)):
            if isinstance(answer, ImageError):
                source = sources[index]
                name = source if isinstance(source, str | os.PathLike) else f"image {index}"
                raise ImageError(f"{name}: {answer}") from answer
            predictions.append(answer.prediction)
        return predictions


def _checked(source: object) -> ImageSource:
    if not isinstance(source, _SOURCES):
        raise ImageError(f"expected a path, bytes or a PIL image, not {type(source).__name__}")
    return source

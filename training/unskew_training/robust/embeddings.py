"""The starting bundle's embeddings of the training and validation images."""

from functools import cached_property

from unskew.classifier import Model, predictor_of
from unskew.data.datasets import Dataset
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array


class FrozenEmbeddings:
    """Keeps each data set's embeddings, so that its files are read once. A fine-tune may never load the graph."""

    def __init__(self, model: Model, device: str) -> None:
        self._model, self._device = model, device
        self._known: list[tuple[Dataset, Array]] = []

    def readable(self, dataset: Dataset) -> Dataset:
        """The data without the images that cannot be embedded."""
        self._known.append(self._embedder.dataset(dataset))
        return self._known[-1][0]

    def of(self, dataset: Dataset) -> Array:
        """For data whose images are known to be readable."""
        if not any(known is dataset for known, _ in self._known):
            self._known.append((dataset, self._embedder.images(dataset.images, len(dataset.images))))
        return next(embeddings for known, embeddings in self._known if known is dataset)

    @cached_property
    def _embedder(self) -> Embedder:
        return predictor_of(self._model, self._device).embedder

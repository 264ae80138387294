"""The model under audit, whatever it came as, and its amplified twin."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from unskew.data.datasets import Dataset
from unskew.head import Head
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array
from unskew.task import Task
from unskew_training.audit.maps import Mapper


@dataclass(frozen=True)
class Subject:
    """`probabilities` is (images of `dataset`, classes of `task`).

    `mapper` is None for a model without heatmaps. `embedder` is the model's own, if it has a text side to match.
    `mapper_of` maps another head on that embedder.
    """

    name: str
    task: Task
    dataset: Dataset
    probabilities: Array
    mapper: Mapper | None = None
    embedder: Embedder | None = None
    mapper_of: Callable[[Head], Mapper] | None = None

    def narrowed_to(self, readable: Dataset) -> Self:
        """For what `Dataset.without` left of the subject's data."""
        kept = set(map(id, readable.examples))
        rows = [row for row, example in enumerate(self.dataset.examples) if id(example) in kept]
        return replace(self, dataset=readable, probabilities=self.probabilities[rows])

    @cached_property
    def image_names(self) -> list[str]:
        """As findings list them: a file by its whole path, and any other image by its place in the data."""
        return [str(image.absolute() if isinstance(image, Path) else image) for image in self.dataset.images]


@dataclass(frozen=True)
class Amplified:
    """FACTS's model with amplified shortcuts. `mapper` knows the subject's class c by the index `order[c]`."""

    name: str | None
    probabilities: Array
    mapper: Mapper | None
    order: Array

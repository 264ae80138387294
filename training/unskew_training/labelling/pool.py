"""A task and a pool of images, ready to say which to label next. `suggest` and `label` both work from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from unskew.bundle import MANIFEST_FILE
from unskew.classifier import Classifier, bundle_of
from unskew.data.datasets import Dataset
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.runtime.embedding import Embedder
from unskew.runtime.encoders import Encoder
from unskew.support.arrays import Array
from unskew.task import Task
from unskew.task_sources import TaskSource, as_task
from unskew_training.export.library import exported_encoder
from unskew_training.fit.heads import Learner
from unskew_training.labelling.choosing import choose
from unskew_training.methods.scenes import TaskText


@dataclass(frozen=True)
class Start:
    """What labelling starts from. A bundle brings its own encoder and head."""

    task: Task
    encoder: Encoder | str
    head: Head | None = None

    @classmethod
    def of(cls, source: TaskSource | Classifier, encoder: str) -> Self:
        if isinstance(source, Classifier) or (isinstance(source, str | Path) and Path(source, MANIFEST_FILE).exists()):
            bundle = bundle_of(source)
            return cls(bundle.task, bundle.encoder, bundle.head("main"))
        return cls(as_task(source), encoder)


class Pool:
    """`dataset` holds the readable images, and `embeddings` a row for each."""

    def __init__(self, start: Start, dataset: Dataset, seed: int, device: str) -> None:
        encoder = exported_encoder(start.encoder) if isinstance(start.encoder, str) else start.encoder
        self.task, self.embedder, self._seed = start.task, Embedder(encoder, device), seed
        self.dataset, self.embeddings = self.embedder.dataset(dataset)
        text = TaskText(self.task, self.embedder.sentences, self.embedder.scale, seed)
        self._learner = Learner(text, pool=self.embeddings, start=start.head)

    def taught_by(self, labelled: Sample | None) -> Head:
        return self._learner.quickly(labelled) if labelled else self._learner.start

    def next_rows(self, head: Head, labelled: Sample | None, count: int, barred: Sequence[int] = ()) -> list[int]:
        known = labelled.embeddings if labelled else np.empty_like(self.embeddings[:0])
        return choose(self.embeddings, head.logits(self.embeddings), known, count, self._seed, barred)

    def sample(self, labels: dict[int, str]) -> Sample:
        """The labelled rows."""
        rows: Array = np.array(list(labels), np.int64)
        return Sample(self.embeddings[rows], [(label, None) for label in labels.values()], "none")

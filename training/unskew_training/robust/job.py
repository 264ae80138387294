"""What `train` does for heads and networks alike: search, evaluate, and write the bundle."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unskew.bundle import Bundle
from unskew.data.datasets import Dataset, load_dataset
from unskew.errors import UnskewError, listed
from unskew.evaluation.metrics import GroupKey
from unskew.evaluation.report import Evaluation, evaluate_heads
from unskew.head import Head
from unskew.manifest import Provenance
from unskew.runtime.encoders import Encoder
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew.task import Task
from unskew_training.export.bundling import write_bundle
from unskew_training.fit.keywords import Keywords
from unskew_training.fit.reference import reference_mix
from unskew_training.robust.checkpoints import Progress
from unskew_training.robust.inference import Groups
from unskew_training.robust.loop import Examples, Feed, Learner
from unskew_training.robust.search import Outcome, Search
from unskew_training.robust.settings import Settings


def load_splits(data: Path, val: Path, task: Task, split: str | None, group_by: str | None) -> tuple[Dataset, Dataset]:
    training = load_dataset(data, task, split=split, usual_split="train", group_by=group_by)
    validation = load_dataset(val, task, usual_split="val", group_by=group_by)
    for dataset in (training, validation):
        if absent := sorted(set(task.labels) - set(dataset.labels)):
            raise UnskewError(f"{dataset.name}: it has no images of {listed(absent)}; every class needs some")
    if shared := {path.resolve() for path in training.images} & {path.resolve() for path in validation.images}:
        notice(f"{len(shared)} validation image(s) are training images too, which favours overfitted epochs.")
    return training, validation


@dataclass(frozen=True)
class Trained:
    """`train` and `val` are the embeddings that `heads` take."""

    heads: Mapping[str, Head]
    outcome: Outcome
    train: Array
    val: Array


@dataclass(frozen=True)
class Job:
    bundle: Bundle
    train: Dataset
    val: Dataset
    groups: Groups
    keywords: Keywords
    method: str
    settings: Settings
    seed: int

    def targets(self, dataset: Dataset) -> Array:
        index = {label: position for position, label in enumerate(self.bundle.task.labels)}
        return np.array([index[label] for label in dataset.labels], dtype=np.int64)

    def search(self, learner: Learner, train: Feed, val: Feed, progress: Progress) -> Outcome:
        outcome = Search(
            learner,
            Examples(train, self.targets(self.train)),
            self.groups.train.numbers if self.groups.train else None,
            Examples(val, self.targets(self.val)),
            self.groups.val.numbers,
            self.settings.recipes(self.method),
            self.settings.epochs,
            self.seed,
            progress,
        ).run()
        notice(f"Chose {outcome.chosen.recipe}, epoch {outcome.chosen.epoch} of {self.settings.epochs}.")
        return outcome

    def write(self, out: Path, encoder: Encoder, trained: Trained) -> tuple[Bundle, Evaluation]:
        evaluation = evaluate_heads(trained.heads, self.groups.val.sample(trained.val), self._weights())
        provenance = Provenance(
            task=self.bundle.task,
            method=self.method,
            seed=self.seed,
            settings={
                "started_from": self.bundle.id,
                "images": {"train": len(self.train.examples), "val": len(self.val.examples)},
                "groups": {"train": self.groups.train and self.groups.train.source, "val": self.groups.val.source},
                "agreement": self.groups.agreement,
                "epochs": self.settings.epochs,
                "optimizer": self.settings.optimizer,
                "learning_rate": self.settings.learning_rate,
                "batch_size": self.settings.batch_size,
                "chosen": trained.outcome.chosen.model_dump(exclude_none=True),
                "tried": [score.model_dump(exclude_none=True) for score in trained.outcome.tried],
            },
            keywords=self.keywords or self.bundle.manifest.keywords,
            evaluation=evaluation.to_dict(),
            reference=reference_mix(trained.heads, trained.train),
        )
        return write_bundle(out, encoder, trained.heads, provenance), evaluation

    def _weights(self) -> list[GroupKey] | None:
        """The training images' groups, where they are known in the validation groups' terms."""
        training, validation = self.groups.train, self.groups.val
        keys = [(example.label or "", example.attribute) for example in self.train.examples]
        if training and training.source == validation.source:
            keys = training.keys
        return keys if set(keys) <= set(validation.keys) else None

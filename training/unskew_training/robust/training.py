"""Training a head on frozen embeddings, or fine-tuning a whole network: the search, the bundle and the report."""

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, cast

from unskew.bundle import Bundle
from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.evaluation.feedback import feedback_records
from unskew.evaluation.groups import GroupKey, assign_groups
from unskew.evaluation.metrics import percent
from unskew.evaluation.report import Evaluation, evaluate_outputs
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.manifest import Provenance
from unskew.output import MAIN, outputs_from
from unskew.results import Result
from unskew.runtime.encoders import Encoder
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew_training.export.bundle_writer import write_bundle
from unskew_training.fit.job import reference_mix
from unskew_training.fit.keywords import Keywords
from unskew_training.robust.groups import SplitGroups
from unskew_training.robust.loop import Feed, LabelledFeed, Trainable
from unskew_training.robust.models import Network, ResidualLayer, image_feed
from unskew_training.robust.search import Checkpoint, GridSearch, Hyperparameters, SearchResult


@dataclass(frozen=True)
class Trained:
    """`train` and `val` are the embeddings that `heads` take."""

    heads: Mapping[str, Head]
    searched: SearchResult
    train: Array
    val: Array


@dataclass(frozen=True)
class Training:
    """What training a head and fine-tuning a network have in common. `bundle` is the one that they start from."""

    bundle: Bundle
    train: Dataset
    val: Dataset
    groups: SplitGroups
    keywords: Keywords
    method: str
    settings: Hyperparameters
    seed: int

    def targets(self, dataset: Dataset) -> Array:
        return assign_groups(dataset.labels).targets(self.bundle.task.labels)

    def search(self, trainable: Trainable, train: Feed, val: Feed, checkpoint: Checkpoint) -> SearchResult:
        searched = GridSearch(
            trainable,
            LabelledFeed(train, self.targets(self.train)),
            self.groups.train.numbers if self.groups.train else None,
            LabelledFeed(val, self.targets(self.val)),
            self.groups.val.numbers,
            self.settings.grid(self.method),
            self.settings.epochs,
            self.seed,
            checkpoint,
        ).run()
        notice(f"Chose {searched.chosen.recipe}, epoch {searched.chosen.epoch} of {self.settings.epochs}.")
        return searched

    def write(self, out: Path, encoder: Encoder, trained: Trained) -> tuple[Bundle, Evaluation]:
        evaluation = evaluate_outputs(
            outputs_from(trained.heads), Sample.of(trained.val, self.groups.val), self._weights()
        )
        provenance = Provenance(
            task=self.bundle.task,
            method=self.method,
            seed=self.seed,
            settings={
                "started_from": self.bundle.id,
                "feedback": feedback_records(self.bundle.manifest.settings),
                "images": {"train": len(self.train.examples), "val": len(self.val.examples)},
                "groups": {"train": self.groups.train and self.groups.train.source, "val": self.groups.val.source},
                "agreement": self.groups.agreement,
                "epochs": self.settings.epochs,
                "optimizer": self.settings.optimizer,
                "learning_rate": self.settings.learning_rate,
                "batch_size": self.settings.batch_size,
                "chosen": trained.searched.chosen.model_dump(exclude_none=True),
                "tried": [score.model_dump(exclude_none=True) for score in trained.searched.tried],
            },
            keywords=self.keywords or self.bundle.manifest.keywords,
            evaluation=evaluation.fields(),
            reference=reference_mix(trained.heads, trained.train),
        )
        return write_bundle(out, encoder, trained.heads, provenance), evaluation

    def _weights(self) -> list[GroupKey] | None:
        """The training images' groups, where they are known in the validation groups' terms."""
        training, validation = self.groups.train, self.groups.val
        keys = assign_groups(self.train.labels, self.train.attributes).groups
        if training and training.source == validation.source:
            keys = training.groups
        return keys if set(keys) <= set(validation.groups) else None


def train_head(training: Training, train: Array, val: Array) -> Trained:
    """Replace the bundle's main head, and keep its others."""
    start = training.bundle.main.head
    layer = ResidualLayer(start, train)
    searched = training.search(layer.trainable(training.settings), layer.feed(train), layer.feed(val), Checkpoint())
    head = cast(ResidualLayer, searched.model).head()
    before, after = (Sample.of(val, training.groups.val).report(each).worst_accuracy or 0 for each in (start, head))
    verdict = "" if after > before else ", which training did not beat"
    notice(f"The starting head's worst group is {percent(before)}%{verdict}.")
    return Trained({**training.bundle.heads, MAIN: head}, searched, train, val)


def fine_tune(
    training: Training, network: Network, image_digests: list[bytes], checkpoint: Checkpoint, device: str, out: Path
) -> tuple[Bundle, Evaluation]:
    """The checkpoint's file is deleted only once the bundle is there.

    `image_digests` are of the training images and of the validation images.
    """
    settings = training.settings
    checkpoint.claim(_fingerprint(training, network, image_digests))
    notice(f"Fine-tuning {network.name} on {device} {'with mixed precision' if device == 'cuda' else 'at fp32'}.")
    train, val = (image_feed(network.backbone.preprocessing, each.images) for each in (training.train, training.val))
    trainable = Trainable(network, settings.optimizer, settings.learning_rate, settings.batch_size, device)
    searched = training.search(trainable, train, val, checkpoint)
    tuned = cast(Network, searched.model)
    embeddings = [tuned.embed(each.images, settings.batch_size, device) for each in (training.train, training.val)]
    notice("Exporting the network. It has no text side: no other labels, inferred attributes or plain head.")
    with tempfile.TemporaryDirectory() as folder:
        written = training.write(out, tuned.export(Path(folder)), Trained({MAIN: tuned.head()}, searched, *embeddings))
    if checkpoint.file:
        checkpoint.file.unlink()
    return written


def _fingerprint(training: Training, network: Network, image_digests: list[bytes]) -> str:
    """Covers contents and no paths, so that a run can move to another machine."""
    # Stored checkpoints hold it under that name.
    settings = repr(training.settings).replace("Hyperparameters", "Settings", 1)
    digest = hashlib.sha256(f"{network.digest()} {training.method} {settings} {training.seed}".encode())
    parts = (training.train, training.val), (training.groups.train, training.groups.val), image_digests
    for dataset, grouping, images in zip(*parts, strict=True):
        digest.update(images)
        digest.update(training.targets(dataset).tobytes() + (grouping.numbers.tobytes() if grouping else b""))
    return digest.hexdigest()


@dataclass(frozen=True, repr=False)
class TrainingReport(Result):
    """A trained classifier's `report`. `evaluation` is of the validation images, which chose its `settings`."""

    evaluation: Evaluation
    model: str
    settings: dict[str, Any]
    unreadable: tuple[Unreadable, ...] = ()

    def fields(self) -> dict[str, Any]:
        own = {"model": self.model, "settings": self.settings, "unreadable": list(map(asdict, self.unreadable))}
        return self.evaluation.fields() | own

    def to_text(self) -> str:
        left_out = f"\nLeft out {len(self.unreadable)} unreadable image(s)." if self.unreadable else ""
        return self.evaluation.to_text() + left_out

    def _rows(self) -> list[dict[str, Any]]:
        return self.evaluation._rows()

"""Reading what a fit is given. It imports nothing slow, so that bad input is refused at once."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from unskew.bundle import Bundle
from unskew.classifier import Classifier, bundle_of
from unskew.data.datasets import Data, Dataset, load_dataset
from unskew.data.examples import Unreadable
from unskew.data.sources import is_one_image
from unskew.errors import ArgumentError, ImageError, UnskewError, listed
from unskew.evaluation.feedback import feedback_for_fitting, is_store
from unskew.evaluation.groups import assign_groups
from unskew.evaluation.metrics import percent
from unskew.evaluation.samples import Sample, grouped
from unskew.head import Head
from unskew.results import Result
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array
from unskew.support.names import fold
from unskew.support.notices import notice
from unskew.support.public import StrPath
from unskew.task import Task
from unskew.task_sources import TaskSource, as_task
from unskew_training import knowledge


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `unskew.fit` that say how to fit, as opposed to what on."""

    method: str
    keywords: StrPath | Result | None
    max_error: float | None
    none_of_these: bool
    max_scenes: int
    group_by: str | None
    seed: int
    encoder: str
    precision: str
    fast: bool
    slim: bool
    device: str


@dataclass(frozen=True)
class FitInputs:
    """`start` is the bundle that the task came from, if any. Among `labelled`, a string is a store's URL."""

    task: Task
    start: Bundle | None
    labelled: list[Dataset | str]
    unlabelled: Dataset | None
    population: Dataset | None
    class_mix: Array | None

    @property
    def learned(self) -> Bundle | None:
        return self.start if self.start and has_learned(self.start) else None

    def grouped_by(self, group_by: str | None, task: Task) -> tuple[Task, str | None]:
        """The kind of attribute to infer, and the task with it: one that the task lacks may be a built-in one."""
        are_given = self.labelled and all(isinstance(each, Dataset) and each.attributes for each in self.labelled)
        if group_by is None or are_given:
            return task, task.kind()
        built_in = knowledge.nuisances(of_people=True)
        if (name := fold(group_by)) in built_in and name not in map(fold, task.attributes):
            task = task.model_copy(update={"attributes": {name: built_in[name]} | task.attributes})
        return task, task.kind(group_by)


def open_task(source: TaskSource | Classifier) -> tuple[Task, Bundle | None]:
    if isinstance(source, Classifier) or (isinstance(source, str | os.PathLike) and os.path.isdir(source)):  # noqa: PTH112
        bundle = bundle_of(source)
        return bundle.task, bundle
    return as_task(source), None


def has_learned(bundle: Bundle) -> bool:
    """Whether labels went into its head, so that its task alone cannot make that head again."""
    manifest = bundle.manifest
    return bool(manifest.settings.get("labelled") or "started_from" in manifest.settings or manifest.keywords)


def refuse_to_lose_bound(bundle: Bundle) -> None:
    if bound := bundle.manifest.error_bound:
        raise UnskewError(
            f"{bundle.folder}: its error bound of {percent(bound.max_error)}% holds for its own head alone, and would "
            "be lost. To keep a bound, fit its task file again on all labels with --max-error; to do without one, "
            "start from a bundle that was fitted without --max-error"
        )


def class_shares(mix: str | Mapping[str, float], task: Task) -> Array:
    """From `even`, `a=3,b=1` or a mapping to shares that sum to 1, in the task's order."""
    if isinstance(mix, str) and fold(mix) == "even":
        return np.full(len(task.labels), 1 / len(task.labels))
    ids, weights = task.label_lookup(), {}
    for name, weight in _typed_pairs(mix) if isinstance(mix, str) else mix.items():
        label = ids.get(fold(str(name)))
        if label is None:
            raise ArgumentError("class_mix", f"there is no class {name!r}; the classes are {listed(task.labels)}")
        if label in weights:
            raise ArgumentError("class_mix", f"{label!r} is given twice")
        weights[label] = _weight(label, weight)
    if missing := [label for label in task.labels if label not in weights]:
        raise ArgumentError("class_mix", f"give a share for {listed(missing)} too; 0 means that there is none")
    if not any(weights.values()):
        raise ArgumentError("class_mix", "every share is 0")
    return np.array([weights[label] for label in task.labels]) / sum(weights.values())


def _typed_pairs(text: str) -> list[tuple[str, str]]:
    """A class's name may hold commas, so each pair is read from its equals sign."""
    first, *rest = text.rstrip(", ").split("=")
    if not rest:
        raise ArgumentError("class_mix", "write `even`, or each class's share, as in a=3,b=1")
    weights, _, names = zip(*(part.partition(",") for part in rest), strict=True)
    if names[-1]:
        raise ArgumentError("class_mix", f"{rest[-1]!r} is not a share; write decimals with a point, as in a=0.7,b=0.3")
    return list(zip([first, *names], weights, strict=False))


def _weight(label: str, given: object) -> float:
    try:
        weight = float(str(given).strip().removesuffix("%"))
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise ArgumentError("class_mix", f"the share of {label!r} must be a number from 0 up, not {given!r}")
    return weight


@dataclass(frozen=True)
class Labels:
    """`outsiders` are the embeddings of images of no class, and `suggested` of those that a table says a model chose.

    `feedback` records what was read from each store.
    """

    sample: Sample
    outsiders: Array
    suggested: Array
    feedback: list[dict[str, Any]]
    unreadable: tuple[Unreadable, ...]


def labelled_sources(given: Data | list[Data] | None) -> list[Data]:
    """A list of rows is one table, and any other list holds several sources."""
    if not isinstance(given, list | tuple):
        return [] if given is None else [given]
    is_rows = any(isinstance(each, Mapping) and any(map(is_one_image, each.values())) for each in given[:1])
    return [cast(Data, given)] if is_rows else list(given)


def load_sources(sources: Sequence[Data], task: Task, **options: Any) -> list[Dataset | str]:
    """A store's URL stays as it is."""
    return [
        str(each) if is_store(each) else load_dataset(each, task, usual_split="train", **options) for each in sources
    ]


def gather_labels(sources: Sequence[Dataset | str], task: Task, embedder: Embedder, attribute: Head | None) -> Labels:
    """A string is a store's URL. `attribute` infers the attributes that the sources do not give."""
    samples, feedback, datasets, suggested = [], [], [], list[Array]()
    for source in sources:
        if isinstance(source, str):
            sample, record = feedback_for_fitting(source, embedder.encoder.image_digests(), task.labels, task.name)
            feedback.append(record)
        else:
            dataset, embeddings = embedder.dataset(source)
            sample = grouped(dataset, embeddings, None)
            datasets.append(dataset)
            suggested += list(embeddings[[example.was_suggested for example in dataset.examples]])
        samples.append(sample)
    joined = _joined(samples, attribute)
    # An image that two sources hold would count twice, and could be both fitted on and set aside.
    latest = sorted({embedding.tobytes(): row for row, embedding in enumerate(joined.embeddings)}.values())
    if len(samples) > 1 and (repeats := len(joined.groups) - len(latest)):
        notice(f"{repeats} image(s) are labelled more than once; the last label of each counts.")
        joined = joined.subset(latest)
    outsiders, chosen = (
        np.array(list(each), np.float32).reshape(-1, joined.embeddings.shape[1])
        for each in (_embedded_outsiders(datasets, embedder), suggested)
    )
    unreadable = tuple(each for dataset in datasets for each in dataset.unreadable)
    return Labels(joined, outsiders, chosen, feedback, unreadable)


def _embedded_outsiders(datasets: Sequence[Dataset], embedder: Embedder) -> Iterator[Array]:
    for dataset in datasets:
        # People give this label to broken files too, and nothing is learned from it.
        for image in dataset.outsiders:
            with suppress(ImageError):
                yield embedder.images([image], 1)[0]


def _joined(samples: Sequence[Sample], attribute: Head | None) -> Sample:
    """Groups must be in one set of terms, so the sources' own attributes count only if every source has them."""
    embeddings = np.concatenate([sample.embeddings for sample in samples])
    labels, values = zip(*(key for sample in samples for key in sample.groups), strict=True)
    given = values if all(sample.attribute_source == "data" for sample in samples) else None
    return Sample.of(
        embeddings, assign_groups(labels, given, partial(attribute.answers, embeddings) if attribute else None)
    )

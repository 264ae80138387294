"""The labelled images of a fit, gathered from files, tables in memory and prediction logs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.evaluation.feedback import feedback_for_fitting
from unskew.evaluation.metrics import GroupKey
from unskew.evaluation.samples import AttributeSource, Sample, grouped
from unskew.head import Head
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew.task import Task


@dataclass(frozen=True)
class Labels:
    """An image `is_random` unless a model chose it for labelling, or someone volunteered it as feedback.

    `feedback` records what was read from each store.
    """

    sample: Sample
    is_random: Array
    feedback: list[dict[str, Any]]
    unreadable: tuple[Unreadable, ...]


def gather_labels(sources: Sequence[Dataset | str], task: Task, embedder: Embedder, attribute: Head | None) -> Labels:
    """A string is a store's URL. `attribute` infers the attributes that the sources do not give."""
    samples, is_random, feedback, unreadable = [], [], [], list[Unreadable]()
    for source in sources:
        if isinstance(source, str):
            sample, record = feedback_for_fitting(source, embedder.encoder.image_digests(), task.labels, task.name)
            feedback.append(record)
            is_random += [False] * len(sample.groups)
        else:
            dataset, embeddings = embedder.dataset(source)
            sample = grouped(dataset, embeddings, None)
            unreadable += dataset.unreadable
            is_random += [not example.was_suggested for example in dataset.examples]
        samples.append(sample)
    joined = _joined(samples, attribute)
    # An image that two sources hold would count twice, and could be both fitted on and set aside.
    latest = sorted({embedding.tobytes(): row for row, embedding in enumerate(joined.embeddings)}.values())
    if len(samples) == 1 or len(latest) == len(joined.groups):
        return Labels(joined, np.array(is_random), feedback, tuple(unreadable))
    notice(f"{len(joined.groups) - len(latest)} image(s) are labelled more than once; the last label of each counts.")
    return Labels(joined.subset(latest), np.array(is_random)[latest], feedback, tuple(unreadable))


def _joined(samples: Sequence[Sample], attribute: Head | None) -> Sample:
    """Groups must be in one set of terms, so the sources' own attributes count only if every source has them."""
    embeddings = np.concatenate([sample.embeddings for sample in samples])
    groups: list[GroupKey] = [key for sample in samples for key in sample.groups]
    source: AttributeSource = "data"
    if any(sample.attribute_source != "data" for sample in samples):
        source = "inferred" if attribute else "none"
        values: Sequence[str | None] = attribute.answers(embeddings) if attribute else [None] * len(groups)
        groups = [(label, value) for (label, _), value in zip(groups, values, strict=True)]
    return Sample(embeddings, groups, source)

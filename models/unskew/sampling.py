"""From a data set to the embedded, grouped sample that a bundle is measured on."""

from collections.abc import Sequence
from pathlib import Path

from unskew.arrays import Array
from unskew.datasets import Dataset
from unskew.embedding import embed_files
from unskew.errors import UnskewError
from unskew.evaluation import Sample, grouped
from unskew.metrics import GroupKey
from unskew.predictor import Predictor


def embed_as_served(predictor: Predictor, paths: Sequence[Path]) -> Array:
    """The embeddings that the predictor would answer from, through the cache."""
    embeddings = embed_files(predictor.preview or predictor.image_encoder, paths)
    if predictor.preview and (rows := predictor.doubtful(embeddings)):
        embeddings[rows] = embed_files(predictor.image_encoder, [paths[row] for row in rows])
    return embeddings


def embed_sample(predictor: Predictor, dataset: Dataset, group_by: str | None = None) -> Sample:
    attribute_head = None if dataset.attributes else predictor.bundle.attribute_head(group_by)
    return grouped(dataset, embed_as_served(predictor, dataset.paths), attribute_head)


def groups_like(predictor: Predictor, dataset: Dataset, like: Sample, group_by: str | None) -> list[GroupKey]:
    """The groups of `dataset`, in the terms of `like`. Its images are read only if attributes must be inferred."""
    if like.attribute_source == "none":
        return [(label, None) for label in dataset.labels]
    if attributes := dataset.attributes:
        return list(zip(dataset.labels, attributes, strict=True))
    if predictor.bundle.attribute_head(group_by) is None:
        raise UnskewError(f"{dataset.source}: it has no attribute column, and the bundle cannot infer one")
    return embed_sample(predictor, dataset, group_by).groups

"""The page that `evaluate --report` writes: groups before and after, and the embeddings before and after."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unskew.bundle import Bundle
from unskew.evaluation.pages import write_page
from unskew.evaluation.report import Evaluation
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.support.arrays import Array, unit

_MAX_POINTS = 1500


@dataclass(frozen=True)
class _Point:
    """`x` and `y` run from 0 to 1. `label` and `attribute` index the legend."""

    x: float
    y: float
    label: int
    attribute: int
    wrong: bool


def write_evaluation_page(target: Path, bundle: Bundle, data_name: str, sample: Sample, evaluation: Evaluation) -> None:
    shown = sample.subset(np.random.default_rng(0).permutation(len(sample.groups))[:_MAX_POINTS])
    attributes = sorted({attribute or "" for _, attribute in sample.groups})
    heads = {"Before": bundle.heads.get("plain"), "After": bundle.head("main")}
    write_page(
        target,
        "unskew.evaluation",
        "evaluation.html",
        manifest=bundle.manifest,
        data_name=data_name,
        evaluation=evaluation,
        attributes=attributes,
        has_projection=bundle.head("main").image_matrix is not None,
        scatters={title: _scatter(head, shown, attributes) for title, head in heads.items() if head},
    )


def _scatter(head: Head, sample: Sample, attributes: list[str]) -> list[_Point]:
    places = _two_components(unit(head.project(sample.embeddings)))
    targets = sample.targets(head.labels)
    wrong = head.predict(sample.embeddings) != targets
    return [
        _Point(x, y, int(target), attributes.index(attribute or ""), bool(is_wrong))
        for (x, y), target, (_, attribute), is_wrong in zip(places, targets, sample.groups, wrong, strict=True)
    ]


def _two_components(vectors: Array) -> Array:
    centred = vectors - vectors.mean(axis=0)
    places = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, :-3:-1]
    return (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-9)

"""Running a method and its control, and putting what it finds into words and figures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from unskew.evaluation.metrics import wilson
from unskew.support.arrays import Array
from unskew_training.audit import b2t
from unskew_training.audit.control import bar_to_beat, cluster_strengths
from unskew_training.audit.evidence import Evidence
from unskew_training.audit.findings import Keyword, Slice
from unskew_training.audit.grading import MIN_IMAGES, GradedAnswers
from unskew_training.audit.mixture import Cluster

_KEYWORD_SLICES = 5


@dataclass(frozen=True)
class Discovery:
    """`bar` is the strength that the control reached."""

    bar: float
    slices: list[Slice]
    keywords: dict[str, list[Keyword]] = field(default_factory=dict)


def discover_keywords(evidence: Evidence) -> Discovery:
    graded, lexicon = evidence.graded, evidence.lexicon
    # Some images are nearer to every word. The published score leaves that in; it would only blur the other figures.
    similarities = evidence.embeddings @ (lexicon.vectors - lexicon.centre).T
    # A shuffle has no captions of its own to choose words from, so it may choose among all words.
    strengths_of = partial(b2t.word_strengths, similarities)
    bar = bar_to_beat(strengths_of, graded, np.ones(len(similarities), bool), evidence.request.seed)
    keywords, slices = {}, []
    for label, strengths in zip(graded.audited, strengths_of(graded), strict=True):
        rows = graded.rows(label)
        scores = b2t.clip_scores(evidence.embeddings[rows] @ lexicon.vectors.T, graded.wrong[rows])
        words = sorted(_candidates(evidence, label), key=lambda word: -scores[word])
        showing = {word: b2t.images_showing(similarities[:, word], label, rows) for word in words}
        keywords[evidence.subject.task.labels[label]] = [
            Keyword(
                keyword=lexicon.words[word],
                score=scores[word],
                names_class=lexicon.names_class[word],
                **_measured(graded, showing[word], strengths[word], bar),
            )
            for word in words
        ]
        telling = [word for word in words if scores[word] > 0 and not lexicon.names_class[word]] or words[:1]
        slices += [
            _slice(evidence, "b2t", lexicon.words[word], showing[word], strengths[word], bar)
            for word in telling[:_KEYWORD_SLICES]
        ]
    return Discovery(bar, slices, keywords)


def discover_slices(evidence: Evidence, method: str, find: Callable[[GradedAnswers], list[Cluster]]) -> Discovery:
    graded, embeddings, sample = evidence.graded, evidence.embeddings, evidence.sample

    def describe(cluster: Cluster) -> str:
        direction = embeddings[_members(cluster)].mean(axis=0) - embeddings[graded.rows(cluster.label)].mean(axis=0)
        return evidence.lexicon.describe(direction)

    clusters = find(graded)
    bar = bar_to_beat(
        lambda other: cluster_strengths(find(other), embeddings, other, sample),
        graded,
        sample,
        evidence.request.seed,
    )
    strengths = cluster_strengths(clusters, embeddings, graded, sample)
    pairs = zip(clusters, strengths, strict=True)
    return Discovery(bar, [_slice(evidence, method, describe(each), each, strength, bar) for each, strength in pairs])


def _candidates(evidence: Evidence, label: int) -> list[int]:
    """Indices into the lexicon: the captions' keywords, and the words nearest to the errors' views.

    The paper takes only the former, but a small captioner says little of a picture that is mostly masked.
    """
    graded, sample = evidence.graded, evidence.sample
    own = graded.targets[sample] == label
    embeddings = evidence.sample_embeddings[own]
    nearest = b2t.nearest_words(embeddings, graded.wrong[sample][own], evidence.lexicon.vectors).tolist()
    return list(dict.fromkeys([*(evidence.lexicon.index[word] for word in evidence.caption_keywords[label]), *nearest]))


def _members(cluster: Cluster) -> Array:
    return cluster.ranking[: max(cluster.size, MIN_IMAGES)]


def _measured(graded: GradedAnswers, cluster: Cluster, strength: float, bar: float) -> dict[str, Any]:
    right = ~graded.wrong[_members(cluster)]
    low, high = wilson(int(right.sum()), len(right))
    gap = 1 - graded.wrong[graded.rows(cluster.label)].mean() - right.mean()
    figures = {"count": len(right), "accuracy": right.mean(), "low": low, "high": high, "gap": gap}
    return figures | {"strength": strength, "beats_control": bool(strength > bar and gap > 0)}


def _slice(evidence: Evidence, method: str, description: str, cluster: Cluster, strength: float, bar: float) -> Slice:
    return Slice(
        method=method,
        label=evidence.subject.task.labels[cluster.label],
        description=description,
        paths=[evidence.subject.image_names[row] for row in _members(cluster)],
        **_measured(evidence.graded, cluster, strength, bar),
    )

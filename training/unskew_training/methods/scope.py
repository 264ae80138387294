"""The head that tells a task's own images from outsiders.

It weighs the classes' sentences together against those of far-off concepts, as NegLabel does (Jiang et al., 2024).
"""

from dataclasses import dataclass, replace

import numpy as np

from unskew.decision import SCOPE_LABELS
from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew.task import DEFAULT_TEMPLATE, fill
from unskew_training import knowledge
from unskew_training.methods.scenes import TaskText

# The share of the concepts, those nearest to the task, that may well be in its own images.
_NEAR_SHARE = 0.3
# A few bare names miss much of what their classes look like, so a task counts as having at least this many sentences.
_LEAST_SENTENCES = 16
# The share of the user's images that may be turned away.
_OWN_TURNED_AWAY = 0.01
# A concept that beats the classes on this share of the user's images describes them.
_DESCRIBES = 0.05
# In logits. A few dozen images miss the rare kinds, so the threshold stays this far below them.
_ROOM = 1.0


@dataclass(frozen=True)
class Scope:
    """`turned_away` is the share of the user's images that text alone would have turned away, if there are any."""

    head: Head
    turned_away: float | None = None


def fit_scope(text: TaskText, images: Array | None) -> Scope:
    own = _own_vectors(text)
    concepts = _prompts(text, knowledge.concepts())
    nearness = (concepts @ own.T).max(axis=1)
    far = concepts[np.argsort(nearness)[: round((1 - _NEAR_SHARE) * len(concepts))]]
    head = _at_even_odds(text, own, far)
    if images is None:
        return Scope(head)

    turned_away, seen = float(head.predict(images).mean()), unit(images)
    describes = (seen @ far.T > (seen @ own.T).max(axis=1, keepdims=True)).mean(axis=0) > _DESCRIBES
    head = _at_even_odds(text, own, far if describes.all() else far[~describes])
    lowest = np.quantile(-np.diff(head.logits(images))[:, 0], _OWN_TURNED_AWAY) - _ROOM
    # Where the images allow a stricter threshold, it goes half way.
    threshold = min(lowest, lowest / 2)
    return Scope(replace(head, offsets=head.offsets + np.array([0, threshold], np.float32)), turned_away)


def _own_vectors(text: TaskText) -> Array:
    task = text.task
    scenes = (
        [vectors.reshape(-1, vectors.shape[-1]) for vectors in text.scenes.vectors]
        if task.has_subtypes or task.attributes
        else []
    )
    return np.concatenate([text.class_vectors, *scenes])


def _prompts(text: TaskText, concepts: list[str]) -> Array:
    return text.embed([fill(DEFAULT_TEMPLATE, concept) for concept in concepts])


def _at_even_odds(text: TaskText, own: Array, far: Array) -> Head:
    others = np.concatenate([far, _prompts(text, text.task.outsiders)]) if text.task.outsiders else far
    head = Head.from_banks(SCOPE_LABELS, [own, others], text.scale)
    # A head compares its banks' means; this makes it compare their sums.
    return replace(head, offsets=np.log(np.maximum(head.sizes, _LEAST_SENTENCES)).astype(np.float32))

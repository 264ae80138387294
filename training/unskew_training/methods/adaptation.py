"""Adapting a head to unlabelled images: an offset for each class, and a correction for each context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew_training.methods.offsets import pool_offsets
from unskew_training.methods.splits import Split

# More would add time and no precision.
_MOST_IMAGES = 20_000
# Images on their answer's rarer side of a split are all the evidence of what that split does.
_LEAST_EXCEPTIONS, _LEAST_EXCEPTION_SHARE = 4, 0.04
# A shift of up to this share of the distance between the classes is left alone.
_HARMLESS = 0.1


def adapt(head: Head, pool: Array, splits: Sequence[Split] = (), mix: Array | None = None) -> Head:
    pool = pool[:: 1 + len(pool) // _MOST_IMAGES]
    adapted = _with_offsets(head, pool, mix)
    for split in splits:
        if split.source == "task" and (blinder := _less_swayed(head, adapted.predict(pool), pool, split)):
            head, adapted = blinder, _with_offsets(blinder, pool, mix)
    return adapted


def _with_offsets(head: Head, pool: Array, mix: Array | None) -> Head:
    return replace(head, offsets=(head.offsets + pool_offsets(head.logits(pool), mix)).astype(np.float32))


def _less_swayed(head: Head, answers: Array, pool: Array, split: Split) -> Head | None:
    """Take off what the split adds to the logits among images that have the same answer.

    Comparing the two sides as wholes would be wrong: on a skewed pool they differ in their classes too.
    """
    sides, sizes = split.sides(pool), np.bincount(answers)
    there = np.bincount(answers, sides)
    if np.minimum(there, sizes - there).sum() < max(_LEAST_EXCEPTIONS, _LEAST_EXCEPTION_SHARE * len(pool)):
        return None
    logits, features = head.logits(pool), head.project(pool)
    logits -= logits.mean(axis=1, keepdims=True)
    unusual = sides - (there / np.maximum(sizes, 1))[answers]
    shift, gap = (unusual @ each / (unusual @ unusual) for each in (logits, features))
    lead = 2 * np.diff(np.sort(logits)[:, -2:]).mean()
    share = 1 - _HARMLESS * lead / max(np.ptp(shift), 1e-9)
    if share <= 0:
        return None
    reading = split.direction if head.image_matrix is None else unit(gap)
    weight = -share * np.outer(shift, reading / (reading @ gap))
    return head.plus(weight, -weight @ features.mean(axis=0))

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


def adapt(head: Head, pool: Array, splits: Sequence[Split] = (), mix: Array | None = None) -> Head:
    pool = pool[:: 1 + len(pool) // _MOST_IMAGES]
    head = _with_offsets(head, pool, mix)
    for split in splits:
        if split.source == "task":
            head = _by_context(head, pool, split)
    return head


def _with_offsets(head: Head, pool: Array, mix: Array | None) -> Head:
    return replace(head, offsets=(head.offsets + pool_offsets(head.logits(pool), mix)).astype(np.float32))


def _by_context(head: Head, pool: Array, split: Split) -> Head:
    """Give each side of the split its own offsets, through a term that is linear in the embedding."""
    logits, sides, features = head.logits(pool), split.sides(pool), head.project(pool)
    there, elsewhere = pool_offsets(logits[sides]), pool_offsets(logits[~sides])
    gap = features[sides].mean(axis=0) - features[~sides].mean(axis=0)
    reading = split.direction if head.image_matrix is None else unit(gap)
    reading = reading / (reading @ gap)
    weight = np.outer(there - elsewhere, reading)
    return head.plus(weight, elsewhere - weight @ features[~sides].mean(axis=0))

"""Adapting a head to unlabelled images: an offset for each class, and a correction for each context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unskew.head import Head
from unskew.support.arrays import Array, unit
from unskew_training.methods.offsets import pool_offsets
from unskew_training.methods.splits import CLEAR_SEPARATION, Split

# More would add time and no precision.
_MOST_IMAGES = 20_000
_LEAST_A_SIDE = 4
# Quantiles among the classes' shifts.
_AGREEING = (0.1, 0.9)
# A shift of up to this share of the distance between the classes is left alone.
_HARMLESS = 0.1


def adapt(head: Head, pool: Array, splits: Sequence[Split] = (), mix: Array | None = None) -> Head:
    pool = pool[:: 1 + len(pool) // _MOST_IMAGES]
    adapted = _with_offsets(head, pool, mix)
    for split in splits:
        is_clear = split.source == "task" and split.separation >= CLEAR_SEPARATION
        if is_clear and (blinder := _less_swayed(head, adapted.predict(pool), pool, split)):
            head, adapted = blinder, _with_offsets(blinder, pool, mix)
    return adapted


def _with_offsets(head: Head, pool: Array, mix: Array | None) -> Head:
    return replace(head, offsets=(head.offsets + pool_offsets(head.logits(pool), mix)).astype(np.float32))


def _less_swayed(head: Head, answers: Array, pool: Array, split: Split) -> Head | None:
    """Take off what the split adds to the logits among images that have the same answer.

    Comparing the two sides as wholes would be wrong: on a skewed pool they differ in their classes too.
    """
    sides, logits, features = split.sides(pool), head.logits(pool), head.project(pool)
    logits -= logits.mean(axis=1, keepdims=True)
    pairs = [(sides & (answers == each), ~sides & (answers == each)) for each in np.unique(answers)]
    pairs = [pair for pair in pairs if min(side.sum() for side in pair) >= _LEAST_A_SIDE]
    if len(pairs) < 2:
        return None
    shifts, gaps = (
        np.array([each[there].mean(axis=0) - each[elsewhere].mean(axis=0) for there, elsewhere in pairs])
        for each in (logits, features)
    )
    # Wrong answers mimic a shift within one class, so it counts only as far as all the classes show it.
    shift, gap = (
        np.median([np.zeros(len(head.labels)), *np.quantile(shifts, _AGREEING, axis=0)], axis=0),
        gaps.mean(axis=0),
    )
    lead = 2 * np.diff(np.sort(logits)[:, -2:]).mean()
    if (share := 1 - _HARMLESS * lead / max(np.ptp(shift), 1e-9)) <= 0:
        return None
    reading = split.direction if head.image_matrix is None else unit(gap)
    weight = -share * np.outer(shift, reading / (reading @ gap))
    return head.plus(weight, -weight @ features.mean(axis=0))

"""The head behind "none of these": some labels' sentences together, against those of far-off concepts."""

from dataclasses import replace

import numpy as np

from unskew.head import Head
from unskew.output import OOD_LABELS
from unskew.support.arrays import Array

# The share of the built-in concepts, those nearest to some labels, that may well be in the labels' own images.
NEAR_SHARE = 0.3
# A few names miss much of what their classes look like, so they count as so many sentences at least.
LEAST_OWN = 16


def far_concepts(concepts: Array, own: Array) -> Array:
    """The vectors of the concepts, less those that lie nearest to the labels' `own`."""
    return concepts[np.argsort((concepts @ own.T).max(axis=1))[: round((1 - NEAR_SHARE) * len(concepts))]]


def ood_head(own: Array, others: Array, scale: float, threshold: float = 0.0) -> Head:
    """It takes an image for an outsider if all the `others` together beat all of `own` by `threshold` logits."""
    head = Head.from_banks(OOD_LABELS, [own, others], scale)
    # A head compares its banks' means; this makes it compare their sums.
    return replace(head, offsets=(np.log(np.maximum(head.sizes, [LEAST_OWN, 1])) - [0, threshold]).astype(np.float32))


def with_labels(detector: Head, vectors: Array) -> Head:
    """An open bundle's detector knows what its photos show. Whatever these labels name is no outsider either."""
    own, concepts = detector.banks
    threshold = np.diff(ood_head(own, concepts, detector.scale).offsets - detector.offsets)[0]
    return ood_head(np.concatenate([own, vectors]), far_concepts(concepts, vectors), detector.scale, threshold)

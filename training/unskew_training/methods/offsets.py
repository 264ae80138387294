"""Class offsets from unlabelled images.

Much of a text head's bias is a misplaced boundary: the images cluster well, and the text cuts through a cluster. There
are three opinions on each class's offset: the text's (none), the one that makes the classes equally common, and the one
that puts each boundary midway between two clusters. Each fails on some pools, and seldom two in the same direction, so
the median is taken.
"""

import numpy as np
from scipy.special import softmax

from unskew.support.arrays import Array

# In logits: how softly an image is shared among the classes while clusters are found.
_SOFTNESS = 0.4
_BALANCING_STEPS = 40
_MIDPOINT_STEPS = 10
# One normal cluster cut in two has halves 2.65 standard deviations apart. Between these, a gap becomes believable.
_SEPARATIONS = (3.0, 4.5)
# Between these shares of an even share, it becomes believable from the text alone that a class is in the pool.
_SHARES = (0.15, 0.6)
# With this many images a class, half of the correction is made.
_HALF_TRUST = 0.5


def pool_offsets(logits: Array, mix: Array | None = None) -> Array:
    """What to add to each class's logit. `mix` holds the classes' true shares in the pool, if they are known."""
    count, classes = logits.shape
    if mix is not None:
        return _for_known_mix(logits, mix)
    even = np.full(classes, 1 / classes)
    offsets = _median_opinion(logits, even)
    # A class that the pool lacks must not be raised until it takes half of its neighbour's images.
    shares = np.bincount(logits.argmax(axis=1), minlength=classes) / count
    presence = np.maximum(np.interp(shares * classes, _SHARES, (0, 1)), _believed_gaps(logits + offsets))
    if presence.min() < 1:
        likely = presence * even + (1 - presence) * (shares + 0.1 / count)
        offsets = _median_opinion(logits, likely / likely.sum())
    return offsets * count / (count + _HALF_TRUST * classes)


def separation(values: Array, side: Array) -> float:
    """The distance between the means of the two sides, in their pooled standard deviations."""
    if min(side.sum(), (~side).sum()) < 2:
        return 0.0
    spread = np.sqrt((values[side].var() * side.sum() + values[~side].var() * (~side).sum()) / len(values))
    return float((values[side].mean() - values[~side].mean()) / max(spread, 1e-9))


def _median_opinion(logits: Array, mix: Array) -> Array:
    balanced = midway = _balancing(logits, mix, softness=1.0)
    for _ in range(_MIDPOINT_STEPS):
        midway = _midway(logits, softmax((logits + midway) / _SOFTNESS, axis=1))
    return np.median([np.zeros_like(balanced), balanced, midway], axis=0)


def _for_known_mix(logits: Array, mix: Array) -> Array:
    """Matching the shares favours the common classes, which the worst group pays for, so their prior may come off."""
    likely = np.maximum(mix, 0.1 / len(logits))
    matched, prior = _balancing(logits, likely / likely.sum(), _SOFTNESS), np.log(likely)
    midway = _midway(logits, softmax((logits + matched) / _SOFTNESS, axis=1))
    offsets = np.median([matched, midway, matched - _SOFTNESS * (prior - prior.mean())], axis=0)
    # Nothing can be learned of a class that is known to be absent.
    return np.where(mix > 0, offsets - offsets[mix > 0].mean(), 0)


def _balancing(logits: Array, mix: Array, softness: float) -> Array:
    """Sinkhorn's iteration: the offsets under which the classes take these shares of the images."""
    offsets = -logits.mean(axis=0)
    for _ in range(_BALANCING_STEPS):
        offsets -= softness * np.log(softmax((logits + offsets) / softness, axis=1).mean(axis=0) / mix + 1e-9)
    return offsets - offsets.mean()


def _midway(logits: Array, members: Array) -> Array:
    """The offsets that best put each pair's boundary midway between its clusters. Close pairs count most."""
    sizes = members.sum(axis=0) + 1e-9
    means = members.T @ logits / sizes[:, None]
    margins = np.diag(means)[:, None] - means
    closeness = members.T @ members / np.sqrt(np.outer(sizes, sizes)) + 1e-3
    np.fill_diagonal(closeness, 0)
    laplacian = np.diag(closeness.sum(axis=1) + 1e-4) - closeness
    offsets = np.linalg.solve(laplacian, -(closeness * (margins - margins.T) / 2).sum(axis=1))
    return offsets - offsets.mean()


def _believed_gaps(logits: Array) -> Array:
    """From 0 to 1 for each class: how clearly its images stand apart from those of its closest rival."""
    rivals, answers = np.argpartition(logits, -2, axis=1)[:, -2:].T
    gaps = np.zeros(logits.shape[1])
    for own in np.unique(answers):
        rival = np.bincount(rivals[answers == own]).argmax()
        rows = np.flatnonzero((answers == own) | (answers == rival))
        gaps[own] = separation(logits[rows, own] - logits[rows, rival], answers[rows] == own)
    return np.interp(gaps, _SEPARATIONS, (0, 1))

"""Class offsets from unlabelled images.

Much of a text head's bias is a misplaced boundary: the images cluster well, and the text cuts through a cluster. There
are three opinions on each class's offset: the text's (none), the one that makes the classes equally common, and the one
that puts each boundary midway between two clusters. Each fails on some pools, and seldom two in the same direction, so
the median is taken. Where the classes do not stand clearly apart, it counts only as far as the last two agree.
"""

import numpy as np
from scipy.special import softmax

from unskew.support.arrays import Array

# In logits: how softly an image is shared among the classes while clusters are found.
_SOFTNESS = 0.4
_BALANCING_STEPS = 40
_MIDPOINT_STEPS = 10
# One normal cluster cut in two has halves 2.65 standard deviations apart. Between these, a gap becomes believable.
_SEPARATIONS = (3.2, 4.2)
# Between these shares of an even share, it becomes believable from the text alone that a class is in the pool.
_SHARES = (0.15, 0.6)
# As a share of the pool that would have to change class. Between these, it becomes clear that the pool is not even.
_IMBALANCES = (0.1, 0.2)
# How much the square of the gap between two opinions counts as the variance of their error.
_DISTRUST = 2.0
# As a share of an answer's usual lead. Between classes that merge, a boundary this close to the text's is no better.
_LEEWAY = 0.12
# With this many images a class, half of the correction is made.
_HALF_TRUST = 0.5
# In logits for each unit of log share: how far towards a rare class the images may move a boundary from a known mix.
_PRIOR_REACH = 1.5


def pool_offsets(logits: Array, mix: Array | None = None) -> Array:
    """What to add to each class's logit. `mix` holds the classes' true shares in the pool, if they are known."""
    offsets = _for_unknown_mix(logits)
    return offsets if mix is None else _for_known_mix(logits, mix, offsets)


def separation(values: Array, side: Array) -> float:
    """The distance between the means of the two sides, in their pooled standard deviations."""
    if min(side.sum(), (~side).sum()) < 2:
        return 0.0
    spread = np.sqrt((values[side].var() * side.sum() + values[~side].var() * (~side).sum()) / len(values))
    return float((values[side].mean() - values[~side].mean()) / max(spread, 1e-9))


def _for_unknown_mix(logits: Array) -> Array:
    count, classes = logits.shape
    even = np.full(classes, 1 / classes)
    balanced, midway, clusters = _opinions(logits, even)
    # A class that the pool lacks must not be raised until it takes half of its neighbour's images.
    shares = np.bincount(logits.argmax(axis=1), minlength=classes) / count
    presence = np.maximum(np.interp(shares * classes, _SHARES, (0, 1)), _believed_gaps(logits + midway))
    if presence.min() < 1:
        likely = presence * even + (1 - presence) * (shares + 0.1 / count)
        balanced, midway, clusters = _opinions(logits, likely / likely.sum())
    offsets, clearness = np.median([np.zeros(classes), balanced, midway], axis=0), _believed_gaps(logits + midway)
    # Clear clusters of unequal size refute the even opinion.
    offsets += clearness.min() * np.interp(np.abs(clusters - even).sum() / 2, _IMBALANCES, (0, 1)) * (midway - offsets)
    doubt = _DISTRUST * (1 - clearness) * (balanced - midway) ** 2 + 1e-9
    offsets *= offsets**2 / (offsets**2 + doubt)
    leeway = _LEEWAY * (1 - clearness) * np.diff(np.sort(logits + offsets)[:, -2:]).mean()
    return (offsets - np.clip(offsets, -leeway, leeway)) * count / (count + _HALF_TRUST * classes)


def _opinions(logits: Array, mix: Array) -> tuple[Array, Array, Array]:
    """The offsets that give this mix, those that lie midway between the clusters, and the clusters' shares."""
    balanced = midway = _balancing(logits, mix, softness=1.0)
    shares = np.ones(len(mix))
    for _ in range(_MIDPOINT_STEPS):
        members = softmax((logits + midway) / _SOFTNESS + np.log(shares + 0.01), axis=1)
        midway, shares = _midway(logits, members), members.mean(axis=0)
    return balanced, midway, shares


def _for_known_mix(logits: Array, mix: Array, without_it: Array) -> Array:
    """Matching the shares favours the common classes, which the worst group pays for, so their prior may come off."""
    likely = np.maximum(mix, 0.1 / len(logits))
    matched, prior = _balancing(logits, likely / likely.sum(), _SOFTNESS), np.log(likely)
    offsets = np.median([matched, without_it, matched - _PRIOR_REACH * (prior - prior.mean())], axis=0)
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

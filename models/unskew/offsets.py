"""Class offsets from unlabelled images."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from unskew.head import Head
from unskew.support.arrays import Array

# Both iterations have settled by then.
_BALANCING_STEPS, _MIDPOINT_STEPS = 40, 10


@dataclass(frozen=True)
class ClassOffsets:
    """Much of a text head's bias is a misplaced boundary: the images cluster well, and the text cuts through a cluster.

    There are three estimates of each class's offset: the text's, which is none; the one that makes the classes equally
    common; and the one that puts each boundary midway between two clusters. Each fails on some pools, and seldom two in
    the same direction, so the median is taken, and shrunk. Only clusters that stand far apart are trusted outright.

    A pair of numbers is a ramp: what it describes counts not at all below the first, and in full above the second.
    """

    # In logits: how softly an image is shared among the classes while clusters are found.
    softness: float = 0.4
    # The separation at which a class's cluster shows that it is in the pool. One normal cluster cut in two gives 2.65.
    separations: tuple[float, float] = (3.2, 4.2)
    # The separation of all classes at which the boundaries go midway, whatever the other estimates say.
    sure_separations: tuple[float, float] = (5.0, 6.0)
    # The share of an even share at which the text alone shows that a class is in the pool.
    presences: tuple[float, float] = (0.15, 0.6)
    # The share of the median that is taken. More gains on even pools what it loses on skewed ones.
    strength: float = 0.55
    # With this many images a class, half of the correction is made.
    half_weight: float = 0.5
    # In logits for each unit of log share: how far towards a rare class a boundary may move from a known mix.
    prior_reach: float = 1.5
    # More would add time and no precision.
    most_images: int = 20_000

    def adapt(self, head: Head, pool: Array, mix: Array | None = None) -> Head:
        offsets = self.estimate(head.logits(pool[:: 1 + len(pool) // self.most_images]), mix)
        return replace(head, offsets=(head.offsets + offsets).astype(np.float32))

    def estimate(self, logits: Array, mix: Array | None = None) -> Array:
        """What to add to each class's logit. `mix` holds the classes' true shares in the pool, if they are known."""
        offsets = self._for_unknown_mix(logits)
        return offsets if mix is None else self._for_known_mix(logits, mix, offsets)

    def _for_unknown_mix(self, logits: Array) -> Array:
        count, classes = logits.shape
        even = np.full(classes, 1 / classes)
        balanced, midway = self._estimates(logits, even)
        # A class that the pool lacks must not be raised until it takes half of its neighbour's images.
        shares = np.bincount(logits.argmax(axis=1), minlength=classes) / count
        by_cluster = np.interp(_separations(logits + midway), self.separations, (0, 1))
        presence = np.maximum(np.interp(shares * classes, self.presences, (0, 1)), by_cluster)
        if presence.min() < 1:
            likely = presence * even + (1 - presence) * (shares + 0.1 / count)
            balanced, midway = self._estimates(logits, likely / likely.sum())
        offsets = self.strength * np.median([np.zeros(classes), balanced, midway], axis=0)
        offsets += np.interp(_separations(logits + midway).min(), self.sure_separations, (0, 1)) * (midway - offsets)
        return offsets * count / (count + self.half_weight * classes)

    def _estimates(self, logits: Array, mix: Array) -> tuple[Array, Array]:
        """The offsets that give this mix, and those that lie midway between the clusters."""
        balanced = midway = _balancing(logits, mix, softness=1.0)
        shares = np.ones(len(mix))
        for _ in range(_MIDPOINT_STEPS):
            members = softmax((logits + midway) / self.softness + np.log(shares + 0.01), axis=1)
            midway, shares = _midway(logits, members), members.mean(axis=0)
        return balanced, midway

    def _for_known_mix(self, logits: Array, mix: Array, without_it: Array) -> Array:
        """Matching the shares favours the common classes, which the worst group pays for, so their prior may go."""
        likely = np.maximum(mix, 0.1 / len(logits))
        matched, prior = _balancing(logits, likely / likely.sum(), self.softness), np.log(likely)
        offsets = np.median([matched, without_it, matched - self.prior_reach * (prior - prior.mean())], axis=0)
        # Nothing can be learned of a class that is known to be absent.
        return np.where(mix > 0, offsets - offsets[mix > 0].mean(), 0)


def _separations(logits: Array) -> Array:
    """For each class, how far its images stand apart from those of its closest rival."""
    rivals, answers = np.argpartition(logits, -2, axis=1)[:, -2:].T
    gaps = np.zeros(logits.shape[1])
    for own in np.unique(answers):
        rival = np.bincount(rivals[answers == own]).argmax()
        rows = np.flatnonzero((answers == own) | (answers == rival))
        gaps[own] = separation(logits[rows, own] - logits[rows, rival], answers[rows] == own)
    return gaps


def separation(values: Array, side: Array) -> float:
    """The distance between the means of the two sides, in their pooled standard deviations."""
    if min(side.sum(), (~side).sum()) < 2:
        return 0.0
    spread = np.sqrt((values[side].var() * side.sum() + values[~side].var() * (~side).sum()) / len(values))
    return float((values[side].mean() - values[~side].mean()) / max(spread, 1e-9))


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

"""For every word, the evidence that errors gather on the images that show it.

A group may be half of its class or a hundredth, so each word is tried on the images nearest to it at several sizes.
"""

from dataclasses import dataclass

import numpy as np

from unskew.support.arrays import Array
from unskew_training.audit.findings import HeldOut
from unskew_training.audit.gaps import excess, held_out_gap
from unskew_training.audit.grading import MIN_IMAGES, GradedAnswers
from unskew_training.audit.mixture import Cluster
from unskew_training.audit.sightings import Sightings
from unskew_training.methods.groups import deal_folds

_SHARES = np.array([0.5, 0.33, 0.2, 0.1, 0.04, 0.015])
_FOLDS = 5
# A word counts as chosen by some images if they put it among this many.
_CHOSEN = 20
# Before the errors are seen, a suspect is this many times likelier to be a bias than a word that hardly stands out.
# The odds of the others grow with a power of how far they stand out.
_MOST_ODDS, _LEAD_POWER = 50, 4


@dataclass(frozen=True, eq=False)
class _ClassScan:
    """`places[i, w]` is the place of image `rows[i]` in its class, by nearness to word w."""

    rows: Array
    places: Array
    sizes: Array
    leads: Array

    def evidence(self, wrong: Array, among: Array | None = None) -> Array:
        """(sizes, words). Both masks are of the class's images."""
        if among is None:
            return excess(self._within(wrong), self.sizes[:, None], wrong.sum(), len(wrong))
        return excess(self._within(wrong & among), self._within(among), (wrong & among).sum(), among.sum())

    def trend(self, wrong: Array) -> Array:
        """(1, words): the rank-sum test, which sees more than any one cut does where nearness is a noisy sign."""
        count, errors = len(wrong), wrong.sum()
        ahead = errors * (count - 1) / 2 - self.places[wrong].sum(axis=0, keepdims=True)
        return ahead / np.sqrt(errors * (count - errors) * (count + 1) / 12)

    def _within(self, chosen: Array) -> Array:
        places = self.places[chosen]
        return np.stack([(places < size).sum(axis=0) for size in self.sizes])


class WordScan:
    """`suspects` maps each audited class to the words that the data's skew already speaks against."""

    def __init__(self, seen: Sightings, graded: GradedAnswers, suspects: dict[int, list[int]]) -> None:
        self._seen, self._graded = seen, graded
        self._suspects = {label: np.isin(np.arange(len(seen.kept)), words) for label, words in suspects.items()}
        self._classes = {label: _scanned(seen, graded.rows(label)) for label in graded.audited}

    def strengths(self, graded: GradedAnswers) -> Array:
        """(audited classes, words), in standard errors. Evidence counts for more where there were fewer tries."""
        own, pooled, total = [], np.zeros((len(_SHARES) + 1, len(self._seen.kept))), 0.0
        for label, scan in self._classes.items():
            wrong = graded.wrong[scan.rows]
            evidence = np.concatenate([scan.evidence(wrong), scan.trend(wrong)])
            weight = np.sqrt(len(wrong) * wrong.var())
            odds = np.where(self._suspects[label], _MOST_ODDS, np.clip(scan.leads**_LEAD_POWER, 1, _MOST_ODDS))
            own.append(_favoured(evidence.max(axis=0), odds))
            pooled, total = pooled + weight * evidence, total + weight**2
        # A word such as "blur" may cost every class a little, and stand out in none.
        shared = _favoured(pooled.max(axis=0) / np.sqrt(total), len(own))
        strengths = np.where(np.array(own) > 0, np.maximum(own, shared), own)
        return np.where([self.eligible(label) for label in self._classes], strengths, 0)

    def eligible(self, label: int) -> Array:
        """A mask of the words that some of the class's images stand out for, or that are suspects."""
        return (self._classes[label].leads >= 1) | self._suspects[label]

    def showing(self, label: int, words: list[int]) -> list[Cluster]:
        """For each word, the class's images by nearness to it, cut where the errors stand out most."""
        scan = self._classes[label]
        sizes = scan.sizes[scan.evidence(self._graded.wrong[scan.rows]).argmax(axis=0)]
        return [Cluster(label, scan.rows[np.argsort(scan.places[:, word])], int(sizes[word])) for word in words]

    def held_out(self, label: int, words: list[int], names_class: Array, seed: int) -> list[HeldOut | None]:
        """Each fifth of the class tests only the words, and at the size, that the other four fifths chose."""
        scan = self._classes[label]
        wrong, seen = self._graded.wrong[scan.rows], self._seen.among(scan.rows)
        folds = deal_folds(wrong, seed, _FOLDS)
        is_tested, is_inside = (np.zeros((len(wrong), len(words)), bool) for _ in range(2))
        for fold in range(_FOLDS):
            others = folds != fold
            scores = seen.among(others).scores(wrong[others])
            bar = np.sort(scores[~names_class & self.eligible(label)])[-_CHOSEN:].min(initial=np.inf)
            is_tested[~others] = ((scores > 0) & (scores >= bar) | self._suspects[label])[words]
            sizes = scan.sizes[scan.evidence(wrong, others).argmax(axis=0)]
            is_inside[~others] = scan.places[~others][:, words] < sizes[words]
        pairs = zip(is_tested.T, is_inside.T, strict=True)
        return [held_out_gap(wrong[tested & inside], wrong[tested & ~inside]) for tested, inside in pairs]


def _scanned(seen: Sightings, rows: Array) -> _ClassScan:
    places = np.argsort(np.argsort(-seen.similarity[rows], axis=0), axis=0).astype(np.int32)
    sizes = np.maximum(np.round(_SHARES * len(rows)), min(MIN_IMAGES, len(rows) // 2))
    return _ClassScan(rows, places, sizes, seen.among(rows).leads())


def _favoured(evidence: Array, odds: Array | int) -> Array:
    return np.where(evidence > 0, np.sqrt(evidence**2 + 2 * np.log(odds)), evidence)

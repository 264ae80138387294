"""B2T: the keywords that a class's errors show more than its right answers do.

A group may be half of its class or a hundredth, so each word is tried on the images nearest to it at several sizes.

Kim et al., "Discovering and Mitigating Visual Biases through Keyword Explanation", CVPR 2024.
"""

from dataclasses import dataclass

import numpy as np

from unskew.support.arrays import Array
from unskew_training.audit.concepts import ConceptScores, clip_scores
from unskew_training.audit.evidence import AuditEvidence
from unskew_training.audit.findings import Discovery, HeldOut, Keyword
from unskew_training.audit.graded_answers import MIN_IMAGES, GradedAnswers
from unskew_training.audit.mixtures import Cluster
from unskew_training.audit.significance import critical_value, excess, held_out_gap, measured
from unskew_training.methods.groups import deal_folds

# As many as a person reads for one class: keywords, words that name a class, and keywords that get a slice too.
_KEYWORDS, _CLASS_WORDS, _KEYWORD_SLICES = 15, 5, 5
# Only so many of the best words are checked for aptness, which takes a pass over the scores for each.
_CONSIDERED = 60
# Many words follow a cause faintly. So a word needs these shares of the best score: that of any word on the word's own
# images, and that of any subtype on the errors.
_LEAST_APTNESS, _LEAST_BESIDE_A_KIND = 0.6, 0.4

# The sizes at which a word is tried, as shares of its class.
_SHARES = np.array([0.5, 0.33, 0.2, 0.1, 0.04, 0.015])
# Four fifths of a class choose nearly the words that all of it does.
_FOLDS = 5
# A word counts as chosen by some images if they put it among this many.
_CHOSEN = 20
# Before the errors are seen, a suspect is this many times likelier to be a bias than a word that hardly stands out.
# The odds of the others grow with a power of how far they stand out.
_MOST_ODDS, _LEAD_POWER = 50, 4


def discover_keywords(evidence: AuditEvidence) -> Discovery:
    graded, concepts, names_class, seed = (
        evidence.graded,
        evidence.concepts,
        evidence.names_class,
        evidence.settings.seed,
    )
    scan = WordScan(concepts, graded, evidence.suspects)
    # A shuffle has no captions of its own to choose words from, so it may choose among all words.
    bar = critical_value(scan.strengths, graded, np.ones(len(graded.targets), bool), seed, may_exceed=1)
    keywords, slices = {}, []
    for label, strengths in zip(graded.audited, scan.strengths(graded), strict=True):
        rows, scores = graded.rows(label), evidence.error_scores(label)
        words = _candidates(evidence, scan, label, scores)
        cosines = evidence.embeddings[rows] @ concepts.lexicon.vectors[concepts.kept[words]].T
        clusters = scan.showing(label, words)
        figures = [
            measured(graded, cluster, strengths[word], bar, held_out)
            for word, cluster, held_out in zip(
                words, clusters, scan.held_out(label, words, names_class, seed), strict=True
            )
        ]
        found = keywords[evidence.subject.task.labels[label]] = [
            Keyword(
                keyword=concepts.word(word),
                score=scores[word],
                clip_score=clip_score,
                names_class=names_class[word],
                goes_with=evidence.subject.task.labels[graded.rival(label)]
                if word in evidence.suspects[label]
                else None,
                **own,
            )
            for word, clip_score, own in zip(words, clip_scores(cosines, graded.wrong[rows]), figures, strict=True)
        ]
        telling = [place for place, each in enumerate(found) if each.score > 0 and not each.names_class] or [0]
        telling.sort(key=lambda place: not found[place].beats_control)
        slices += [
            evidence.slice("b2t", found[place].keyword, clusters[place], figures[place])
            for place in telling[:_KEYWORD_SLICES]
        ]
    return Discovery(bar, slices, keywords)


def _candidates(evidence: AuditEvidence, scan: "WordScan", label: int, scores: Array) -> list[int]:
    """Columns of the concept scores, best first: the best of the vocabulary, the suspects, and the captions' keywords.

    The paper takes only the last, but a small captioner says little of what surrounds a subject.
    """
    concepts, order = evidence.concepts, np.argsort(-scores, kind="stable")
    is_taken = np.isin(concepts.kept, [concepts.lexicon.index[word] for word in evidence.caption_keywords[label]])
    is_taken[order[evidence.names_class[order]][:_CLASS_WORDS]] = True
    rows, is_open = evidence.graded.rows(label), scan.eligible(label) & ~evidence.names_class
    # Where the errors are of some kind of the class, a host of other words follow that kind faintly.
    is_open &= scores >= _LEAST_BESIDE_A_KIND * scores[evidence.subtypes.is_subject].max(initial=0)
    best = order[is_open[order]][:_CONSIDERED].tolist()
    own, considered = concepts.among(rows), list(dict.fromkeys([*best, *evidence.suspects[label]]))
    apt = [
        word
        for word, cluster in zip(considered, scan.showing(label, considered), strict=True)
        if _is_apt(own.scores(np.isin(rows, cluster.members)), word)
    ]
    is_taken[apt[:_KEYWORDS] or order[:1]] = is_taken[np.intersect1d(apt, evidence.suspects[label]).astype(int)] = True
    return order[is_taken[order]].tolist()


def _is_apt(scores: Array, word: int) -> bool:
    return bool(scores[word] >= _LEAST_APTNESS * scores.max())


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
    """For every word, the evidence that errors gather on the images that show it.

    `suspects` maps each audited class to the words that the data's skew already speaks against.
    """

    def __init__(self, concepts: ConceptScores, graded: GradedAnswers, suspects: dict[int, list[int]]) -> None:
        self._concepts, self._graded = concepts, graded
        self._suspects = {label: np.isin(np.arange(len(concepts.kept)), words) for label, words in suspects.items()}
        self._classes = {label: _scanned(concepts, graded.rows(label)) for label in graded.audited}

    def strengths(self, graded: GradedAnswers) -> Array:
        """(audited classes, words), in standard errors. Evidence counts for more where there were fewer tries."""
        own, pooled, total = [], np.zeros((len(_SHARES) + 1, len(self._concepts.kept))), 0.0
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
        wrong, concepts = self._graded.wrong[scan.rows], self._concepts.among(scan.rows)
        folds = deal_folds(wrong, seed, _FOLDS)
        is_tested, is_inside = (np.zeros((len(wrong), len(words)), bool) for _ in range(2))
        for fold in range(_FOLDS):
            others = folds != fold
            scores = concepts.among(others).scores(wrong[others])
            bar = np.sort(scores[~names_class & self.eligible(label)])[-_CHOSEN:].min(initial=np.inf)
            is_tested[~others] = ((scores > 0) & (scores >= bar) | self._suspects[label])[words]
            sizes = scan.sizes[scan.evidence(wrong, others).argmax(axis=0)]
            is_inside[~others] = scan.places[~others][:, words] < sizes[words]
        pairs = zip(is_tested.T, is_inside.T, strict=True)
        return [held_out_gap(wrong[tested & inside], wrong[tested & ~inside]) for tested, inside in pairs]


def _scanned(concepts: ConceptScores, rows: Array) -> _ClassScan:
    places = np.argsort(np.argsort(-concepts.similarity[rows], axis=0), axis=0).astype(np.int32)
    sizes = np.maximum(np.round(_SHARES * len(rows)), min(MIN_IMAGES, len(rows) // 2))
    return _ClassScan(rows, places, sizes, concepts.among(rows).leads())


def _favoured(evidence: Array, odds: Array | int) -> Array:
    return np.where(evidence > 0, np.sqrt(evidence**2 + 2 * np.log(odds)), evidence)

"""Which words the images really show, and how prominently.

Among thousands of words, some always lie a little nearer to one set of images than to another, though no image shows
them. So a word is weighed by its rank among all words for each image, and words that rank high for none are dropped.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from unskew.support.arrays import Array
from unskew_training.audit.b2t import clip_scores
from unskew_training.audit.lexicon import Lexicon

# An image may show the words that rank within the first share of the lexicon, and clearly does within the second.
_SHOWN_RANKS, _CLEAR_RANKS = 0.12, 0.07
# The quantile of a class's images that must clearly show a word.
_FOREMOST = 0.99
_LEAST_IMAGES, _LEAST_SHARE = 3, 0.005
# With these the matrices stay within about 8 kB an image.
_MOST_WORDS, _MOST_TO_NARROW_BY, _IMAGES_A_STEP = 1000, 4000, 500
# A word that ranks thirty times further down counts half.
_RANK_POWER = 0.2
# These nouns are many and narrow, and one of them often edges out the plain word for the same thing.
_NARROW_FIELDS, _NARROW_WEIGHT = ("animals", "food", "materials", "plants", "things"), 0.77
# How much further than usual the leading images must be ahead for a noun, of which there are so many.
_NOUN_FIELDS, _LEADING, _NOUN_LEAD = (*_NARROW_FIELDS, "places"), 0.97, 1.2


@dataclass(frozen=True, eq=False)
class Sightings:
    """Each matrix is (images, words), for the lexicon's words at `kept`.

    `prominence` is 0 for an image's first word, and falls with the logarithm of the rank.
    """

    lexicon: Lexicon
    kept: Array
    similarity: Array
    prominence: Array

    @classmethod
    def narrowed(cls, lexicon: Lexicon, embeddings: Array, always: list[str]) -> Self:
        some = embeddings[:: 1 + len(embeddings) // _MOST_TO_NARROW_BY]
        high = [(_ranks(lexicon, part) < _SHOWN_RANKS * len(lexicon.words)).sum(axis=0) for part in _steps(some)]
        counts = np.sum(high, axis=0)
        commonest = np.argsort(-counts, kind="stable")[:_MOST_WORDS]
        shown = commonest[counts[commonest] >= min(max(_LEAST_IMAGES, _LEAST_SHARE * len(some)), counts.max())]
        return cls.of(lexicon, np.union1d(shown, np.array([lexicon.index[word] for word in always], int)), embeddings)

    @classmethod
    def of(cls, lexicon: Lexicon, kept: Array, embeddings: Array) -> Self:
        # Some images are nearer to every word, which would only blur the figures.
        similarity = embeddings @ (lexicon.vectors[kept] - lexicon.centre).T
        ranks = (_ranks(lexicon, part)[:, kept] for part in _steps(embeddings))
        return cls(lexicon, kept, similarity, np.concatenate([_prominence(each) for each in ranks]))

    def among(self, rows: Array) -> Self:
        return replace(self, similarity=self.similarity[rows], prominence=self.prominence[rows])

    def word(self, column: int) -> str:
        return self.lexicon.words[self.kept[column]]

    @property
    def fields(self) -> Array:
        return self.lexicon.fields[self.kept]

    def leads(self) -> Array:
        """How far each word's nearest images are ahead of the others, where 1 is usual for a word that none shows.

        It is 0 for a word that ranks low even for those.
        """
        leads = np.quantile(self.similarity, _LEADING, axis=0) - np.median(self.similarity, axis=0)
        is_shown = np.quantile(self.prominence, _FOREMOST, axis=0) >= _prominence(
            _CLEAR_RANKS * len(self.lexicon.words)
        )
        return (
            is_shown * leads / (np.where(np.isin(self.fields, _NOUN_FIELDS), _NOUN_LEAD, 1) * np.median(leads) + 1e-12)
        )

    def scores(self, chosen: Array) -> Array:
        """How much more each word suits the images in the mask than the others, less for one that they hardly show."""
        if chosen.all() or not chosen.any():
            return np.zeros(len(self.kept))
        weights = np.where(np.isin(self.fields, _NARROW_FIELDS), _NARROW_WEIGHT, 1)
        shown = np.exp(_RANK_POWER * self.prominence[chosen].mean(axis=0))
        return clip_scores(self.similarity, chosen) * shown * weights


def _prominence(ranks: Array | float) -> Array:
    return -np.log1p(np.divide(ranks, 3), dtype="f")


def _ranks(lexicon: Lexicon, embeddings: Array) -> Array:
    order = np.argsort(-embeddings @ lexicon.vectors.T, axis=1)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(order.shape[1]), axis=1)
    return ranks


def _steps(embeddings: Array) -> list[Array]:
    return np.array_split(embeddings, 1 + len(embeddings) // _IMAGES_A_STEP)

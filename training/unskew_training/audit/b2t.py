"""B2T (Kim et al., 2024): the keywords that a class's errors show more than its right answers do."""

from collections.abc import Sequence

import numpy as np
import yake

from unskew.support.arrays import Array, unit
from unskew_training.audit.control import association
from unskew_training.audit.grading import GradedAnswers
from unskew_training.audit.mixture import Cluster

_FROM_VOCABULARY = 20
# The paper takes 20. Half of them name the class, and would crowd the surroundings out.
_FROM_CAPTIONS = 40
_CAPTION_FILLERS = {"image", "picture", "photo", "photograph"}


def caption_keywords(captions: Sequence[str]) -> list[str]:
    extractor = yake.KeywordExtractor(lan="en", n=3, dedup_lim=0.9, top=2 * _FROM_CAPTIONS)
    text = " ".join(f"{caption.rstrip('.')}." for caption in captions)
    keywords = dict.fromkeys(keyword.lower() for keyword, _ in extractor.extract_keywords(text))
    return [keyword for keyword in keywords if _CAPTION_FILLERS.isdisjoint(keyword.split())][:_FROM_CAPTIONS]


def nearest_words(embeddings: Array, wrong: Array, vectors: Array) -> Array:
    """The indices of the words that best tell these errors from these right answers."""
    return np.argsort(-clip_scores(unit(embeddings) @ vectors.T, wrong))[:_FROM_VOCABULARY]


def clip_scores(similarities: Array, wrong: Array) -> Array:
    """For each column, 100 * (mean cosine of the errors - mean cosine of the right answers)."""
    return 100 * (similarities[wrong].mean(axis=0) - similarities[~wrong].mean(axis=0))


def word_strengths(similarities: Array, graded: GradedAnswers) -> Array:
    """(images, words) -> (audited classes, words)."""
    return np.stack([association(graded.wrong[rows], similarities[rows]) for rows in map(graded.rows, graded.audited)])


def images_showing(similarity: Array, label: int, rows: Array) -> Cluster:
    """The class's images that lie a standard deviation nearer to a word than its average image.

    The paper counts the captions that hold the word, which needs a caption for every image.
    """
    own = similarity[rows]
    return Cluster(label, rows[np.argsort(-own, kind="stable")], int((own > own.mean() + own.std()).sum()))

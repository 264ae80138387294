"""B2T (Kim et al., 2024): the keywords that a class's errors show more than its right answers do."""

from collections.abc import Sequence

import yake

from unskew.support.arrays import Array
from unskew_training import knowledge

# The paper takes 20. Half of them name the class, and would crowd the surroundings out.
_FROM_CAPTIONS = 40
_CAPTION_FILLERS = {"image", "picture", "photo", "photograph", "shows", "showing", "wearing", "holding"}


def caption_keywords(captions: Sequence[str]) -> list[str]:
    extractor = yake.KeywordExtractor(lan="en", n=3, dedup_lim=0.9, top=2 * _FROM_CAPTIONS)
    text = " ".join(f"{caption.rstrip('.')}." for caption in captions)
    keywords = dict.fromkeys(keyword.lower() for keyword, _ in extractor.extract_keywords(text))
    return list(filter(_stands_alone, keywords))[:_FROM_CAPTIONS]


def _stands_alone(keyword: str) -> bool:
    """YAKE cuts a caption anywhere, as in "dog with long". A phrase counts only if it ends in a known noun."""
    words = keyword.split()
    return _CAPTION_FILLERS.isdisjoint(words) and (len(words) == 1 or knowledge.field_of(keyword) is not None)


def clip_scores(similarities: Array, wrong: Array) -> Array:
    """For each column, 100 * (mean cosine of the errors - mean cosine of the right answers)."""
    return 100 * (similarities[wrong].mean(axis=0) - similarities[~wrong].mean(axis=0))

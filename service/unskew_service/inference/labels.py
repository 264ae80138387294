"""A request's labels, worded and embedded beside the event loop, with the recent sets kept."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache

from unskew.bundle import Bundle
from unskew.labels import LabelSet, NewLabels, Reading, bundle_classes
from unskew.support.arrays import Array
from unskew_service.inference.sentences import SentenceCache

# A set holds up to 3 MB of vectors.
_CACHED_SETS = 16


class LabelReader:
    def __init__(self, bundle: Bundle, sentences: SentenceCache) -> None:
        self._bundle, self._sentences = bundle, sentences
        self._new_labels = lru_cache(_CACHED_SETS)(self._word)

    async def choose(
        self, labels: Sequence[str] | None, *, plain: bool = False, template: str | None = None
    ) -> LabelSet:
        """`template` has one `{}`, and words only labels that are not the bundle's classes."""
        own = bundle_classes(self._bundle, labels, plain=plain)
        return own or await asyncio.to_thread(self._new_labels, tuple(labels or ()), plain, template)

    async def read(self, labels: LabelSet, embedding: Array) -> Reading:
        if not (sentences := labels.sentences(embedding)):
            return labels.reading(embedding, {})
        vectors = dict(zip(sentences, await self._sentences.embed(sentences), strict=True))
        return await asyncio.to_thread(labels.reading, embedding, vectors)

    def _word(self, labels: tuple[str, ...], plain: bool, template: str | None) -> NewLabels:
        own_template = template and template.replace("{}", "{class}")
        return NewLabels(self._bundle, labels, self._sentences.tokenizer, plain=plain, template=own_template)

"""Embedding callers' text, with the recent vectors kept."""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from unskew.labels import MAX_SENTENCE_LENGTH
from unskew.runtime.encoders import Encoder, TextEncoder
from unskew.runtime.tokenizer import SentenceTokenizer
from unskew.support.arrays import Array
from unskew.support.parallel import chunks
from unskew_service.limits import Allowance

# About 25 MB of vectors, and room for eight sets of the most labels.
CACHED_SENTENCES = 8192
# Requests take turns chunk by chunk, so a long list of labels does not hold up a short one.
_CHUNK = 8


class SentenceCache:
    """The text graph behind a least-recently-used cache. For use on the event loop only."""

    def __init__(
        self, encoder: Encoder, cores: int, most_waiting: int, capacity: int = CACHED_SENTENCES, gpu: int | None = None
    ) -> None:
        self.encoder, self._cores, self._capacity, self._gpu = encoder, cores, capacity, gpu
        self._vectors: OrderedDict[str, Array] = OrderedDict()
        self._waiting = Allowance(most_waiting, "requests with new text")
        self._thread = ThreadPoolExecutor(1, "text")

    def __len__(self) -> int:
        return len(self._vectors)

    def stands_for(self, other: Encoder) -> bool:
        mine, theirs = self.encoder.info, other.info
        # The revision covers the tokenizer.
        is_same = mine.has_graphs_of(theirs, ["text"]) and mine.revision == theirs.revision
        return is_same and bool(self.encoder.int8_text) == bool(other.int8_text)

    async def embed(self, sentences: Sequence[str], names: Sequence[str] | None = None) -> Array:
        """Unit vectors of shape (sentences, d). An error about a sentence calls it by its entry in `names`."""
        found = {sentence: self._vectors[sentence] for sentence in sentences if sentence in self._vectors}
        self._keep(found)
        named = zip(sentences, names or sentences, strict=True)
        if new := {sentence: name for sentence, name in named if sentence not in found}:
            loop = asyncio.get_running_loop()
            with self._waiting.one():
                await loop.run_in_executor(self._thread, self._check_lengths, new)
                for chunk in chunks(new, _CHUNK):
                    vectors = await loop.run_in_executor(self._thread, self._embed, chunk)
                    found |= vectors
                    self._keep(vectors)
        return np.stack([found[sentence] for sentence in sentences])

    @property
    def tokenizer(self) -> SentenceTokenizer:
        """It reads a large file, so ask for it on another thread than the event loop's."""
        return self._text_encoder.tokenizer

    @cached_property
    def _text_encoder(self) -> TextEncoder:
        # Loaded at first use: it is as large as the rest of a worker, and most services never need it.
        return TextEncoder(self.encoder, self._cores, "cpu" if self._gpu is None else "cuda", self._gpu or 0)

    def _check_lengths(self, names: dict[str, str]) -> None:
        for sentence, name in names.items():
            if len(sentence) > MAX_SENTENCE_LENGTH or not self.tokenizer.fits(sentence):
                raise self.tokenizer.too_long(name)

    def _embed(self, sentences: list[str]) -> dict[str, Array]:
        # Callers who bring the same new labels at once queue behind one another, and only the first need pay.
        known = {sentence: vector for sentence in sentences if (vector := self._vectors.get(sentence)) is not None}
        if new := [sentence for sentence in sentences if sentence not in known]:
            known |= {sentence: row.copy() for sentence, row in zip(new, self._text_encoder.embed(new), strict=True)}
        return known

    def _keep(self, vectors: dict[str, Array]) -> None:
        for sentence, vector in vectors.items():
            self._vectors[sentence] = vector
            self._vectors.move_to_end(sentence)
        while len(self._vectors) > self._capacity:
            self._vectors.popitem(last=False)

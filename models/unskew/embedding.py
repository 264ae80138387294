"""Embedding many images or sentences through the on-disk cache, for the offline commands."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from unskew.arrays import Array
from unskew.cache import Cache
from unskew.console import progress
from unskew.encoders import Encoder, ImageEncoder, TextEncoder
from unskew.errors import ImageError
from unskew.images import read_image_bytes
from unskew.parallel import chunks, ordered_map
from unskew.sessions import cpu_count

# Raise it with any change to what the decoder or the resize gives, so that cached results go stale.
_PIXELS_VERSION = "1"
_SENTENCES_A_RUN = 16


def image_cache(image_encoder: ImageEncoder, *scope: str) -> Cache:
    """A cache of results that depend on an image's bytes, this graph and its preprocessing."""
    digest = image_encoder.encoder.info.graphs[image_encoder.name].digest
    return Cache(*scope, digest, image_encoder.preprocessing.model_dump_json(), _PIXELS_VERSION)


def embed_files(image_encoder: ImageEncoder, paths: Sequence[Path]) -> Array:
    """Raw embeddings of shape (files, d). The first unreadable file ends the run, by name."""
    cache = image_cache(image_encoder, "embedding")

    def embed_batch(batch: list[Path]) -> list[Array]:
        keys, pixels = [], {}
        for path in batch:
            try:
                content = read_image_bytes(path)
                keys.append(cache.key(content))
                if cache.get(keys[-1]) is None:
                    pixels[keys[-1]] = image_encoder.preprocessing.load(content)
            except ImageError as error:
                raise ImageError(f"{path}: {error}") from error
        return _through(cache, keys, list(pixels), lambda: image_encoder.embed(list(pixels.values())))

    batches = ordered_map(embed_batch, chunks(paths, image_encoder.batch_size), image_encoder.cores)
    return np.stack(list(progress(chain.from_iterable(batches), "Embedding images", len(paths))))


class SentenceEmbedder:
    """Call it with sentences to get unit vectors. The text graph is loaded only if the cache lacks one."""

    def __init__(self, encoder: Encoder) -> None:
        encoder.graph("text")
        self._encoder = encoder
        self._cache = Cache("sentence", encoder.info.graphs["text"].digest)
        self.scale = encoder.info.logit_scale

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self._encoder)

    def __call__(self, sentences: Sequence[str]) -> Array:
        keys = [self._cache.key(sentence.encode()) for sentence in sentences]
        missing = {key: text for key, text in zip(keys, sentences, strict=True) if self._cache.get(key) is None}
        if missing:
            # An over-long sentence is refused now, not minutes into the work.
            self.text_encoder.tokenizer(list(missing.values()))

        def embed_batch(batch: list[bytes]) -> list[Array]:
            return _through(self._cache, batch, batch, lambda: self.text_encoder.embed([missing[k] for k in batch]))

        batches = ordered_map(embed_batch, chunks(missing, _SENTENCES_A_RUN), cpu_count())
        for _ in progress(chain.from_iterable(batches), "Embedding text", len(missing), "sentence"):
            pass
        return np.stack([_stored(self._cache, key) for key in keys])


def _through(cache: Cache, keys: list[bytes], missing: list[bytes], compute: Callable[[], Array]) -> list[Array]:
    if missing:
        for key, vector in zip(missing, compute(), strict=True):
            cache.put(key, vector.astype(np.float32).tobytes())
    return [_stored(cache, key) for key in keys]


def _stored(cache: Cache, key: bytes) -> Array:
    return np.frombuffer(cache.get(key) or b"", np.float32)

"""The one cached embedder: many images or sentences, through the on-disk cache, for everything offline."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np

from unskew.data.datasets import Dataset
from unskew.data.sources import ImageSource, content_of, image_name
from unskew.errors import ImageError
from unskew.runtime.encoders import Encoder, ImageEncoder, TextEncoder
from unskew.support.arrays import Array
from unskew.support.cache import Cache
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks, cpu_count, ordered_map

# Raise it with any change to what the decoder or the resize gives, so that cached results go stale.
_PIXELS_VERSION = "4"
# Few enough that a short list still spreads over the cores.
_SENTENCES_A_RUN = 4

# From a batch of pixels to their raw embeddings.
Embed = Callable[[list[Array]], Array]


class Embedder:
    """Each graph is loaded when it is first needed."""

    def __init__(self, encoder: Encoder, device: str = "auto") -> None:
        self.encoder, self._device = encoder, device
        self.scale = encoder.info.logit_scale

    @classmethod
    def around(cls, image_encoder: ImageEncoder) -> Self:
        """For an image graph that is loaded already."""
        embedder = cls(image_encoder.encoder, image_encoder.device)
        embedder.image_encoder = image_encoder
        return embedder

    @cached_property
    def image_encoder(self) -> ImageEncoder:
        chosen = ImageEncoder(self.encoder, self._device)
        notice(chosen.describe())
        return chosen

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.encoder, device=self._device)

    def image_cache(self, *subject: str) -> Cache:
        """A cache of results that depend on an image, the image graph and its preprocessing."""
        graph, preprocessing = self.image_encoder.name, self.image_encoder.preprocessing
        digest = self.encoder.info.graphs[graph].digest
        # A graph's variants, and the two runtimes, round differently.
        variant = self.image_encoder.file.name, self.image_encoder.runtime
        return Cache(*subject, digest, *variant, preprocessing.model_dump_json(), _PIXELS_VERSION)

    def dataset(self, dataset: Dataset, run: Embed | None = None) -> tuple[Dataset, Array]:
        """The data without its unreadable images, which it then lists, and the raw embeddings of the rest.

        `run` stands in for the image graph, for a caller that takes more than the embedding from each pass.
        """
        results = list(self._each(dataset.images, len(dataset.examples), run or self.image_encoder.embed))
        readable = dataset.without({row: each for row, each in enumerate(results) if isinstance(each, ImageError)})
        return readable, np.stack([each for each in results if not isinstance(each, ImageError)])

    def images(self, images: Iterable[ImageSource], count: int) -> Array:
        """Raw embeddings of shape (count, d), for images that are known to be readable."""
        vectors = []
        for result in self._each(images, count, self.image_encoder.embed):
            if isinstance(result, ImageError):
                raise result
            vectors.append(result)
        return np.stack(vectors)

    def sentences(self, sentences: Sequence[str]) -> Array:
        """Unit vectors of shape (sentences, d)."""
        cache = self._sentence_cache
        keys = [cache.key(sentence.encode()) for sentence in sentences]
        missing = {key: text for key, text in zip(keys, sentences, strict=True) if cache.get(key) is None}
        if missing:
            # An over-long sentence is refused now, not minutes into the work.
            self.text_encoder.tokenizer(list(missing.values()))

        def embed_batch(batch: list[bytes]) -> list[bytes]:
            _store(cache, batch, self.text_encoder.embed([missing[key] for key in batch]))
            return batch

        batches = ordered_map(embed_batch, chunks(missing, _SENTENCES_A_RUN), cpu_count())
        for _ in progress(chain.from_iterable(batches), "Embedding text", len(missing), "sentence"):
            pass
        return np.stack([_stored(cache, key) for key in keys])

    def fits(self, sentence: str) -> bool:
        """Whether the encoder can read it whole."""
        return self.text_encoder.tokenizer.fits(sentence)

    @cached_property
    def _sentence_cache(self) -> Cache:
        file = self.text_encoder.int8_file or self.encoder.graph("text")
        return Cache("sentence", self.encoder.info.graphs["text"].digest, file.name)

    def _each(self, images: Iterable[ImageSource], count: int, run: Embed) -> Iterable[Array | ImageError]:
        return progress(self._through_cache(images, run), "Embedding images", count)

    def _through_cache(self, images: Iterable[ImageSource], run: Embed) -> Iterator[Array | ImageError]:
        encoder = self.image_encoder
        cache, runtime = self.image_cache("embedding"), encoder.runtime

        def look_up(image: ImageSource, missing: dict[bytes, Array]) -> bytes | ImageError:
            try:
                content = content_of(image)
                # A file is known by its bytes, which spares decoding it. A picture in memory has only its pixels.
                pixels = None if isinstance(content, bytes) else encoder.preprocessing.load(content)
                key = cache.key(content if isinstance(content, bytes) else np.asarray(pixels).tobytes())
                if cache.get(key) is None:
                    missing[key] = encoder.preprocessing.load(content) if pixels is None else pixels
            except ImageError as error:
                return type(error)(f"{image_name(image)}: {error}")
            return key

        def embed_batch(batch: list[ImageSource]) -> list[Array | ImageError]:
            missing: dict[bytes, Array] = {}
            keys = [look_up(image, missing) for image in batch]
            if missing:
                encoder.load()
                if encoder.runtime != runtime:
                    # Another runtime has stepped in, and its embeddings have other keys.
                    return list(self._through_cache(batch, run))
                _store(cache, missing, run(list(missing.values())))
            return [key if isinstance(key, ImageError) else _stored(cache, key) for key in keys]

        return chain.from_iterable(ordered_map(embed_batch, chunks(images, encoder.batch_size), encoder.cores))


def _store(cache: Cache, keys: Iterable[bytes], vectors: Array) -> None:
    for key, vector in zip(keys, vectors, strict=True):
        cache.put(key, vector.astype(np.float32).tobytes())


def _stored(cache: Cache, key: bytes) -> Array:
    return np.frombuffer(cache.get(key) or b"", np.float32)

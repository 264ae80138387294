"""One worker process's model and the threads around it: what every route answers with."""

import asyncio
import hashlib
import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unskew.bundle import Bundle
from unskew.data.images import LargeImageError, data_url, decode, passing_large_on
from unskew.errors import UnskewError
from unskew.head import Head
from unskew.heatmaps import OVERLAY_SIDE, Attribution, Explainer, overlay
from unskew.predictor import Answer, Predictor
from unskew.support.arrays import Array
from unskew.support.parallel import cpu_count
from unskew_service.inference.labels import HeadChooser
from unskew_service.inference.scheduler import Scheduler
from unskew_service.inference.sentences import SentenceCache
from unskew_service.limits import Allowance
from unskew_service.settings import ServiceSettings

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Explained:
    explanation: Attribution
    box: Box
    png: bytes | None


def load_predictor(settings: ServiceSettings, gpu: int = 0) -> Predictor:
    if settings.bundle is None:
        raise UnskewError("there is no bundle to serve: set UNSKEW_BUNDLE, or run `unskew serve BUNDLE`")
    cores = max(cpu_count() // (settings.workers or 1), 1)
    return Predictor(Bundle.open(settings.bundle), settings.device, cores, gpu)


class Worker:
    def __init__(self, predictor: Predictor, settings: ServiceSettings) -> None:
        self.predictor = predictor
        self.bundle = predictor.bundle
        cores = predictor.image_encoder.cores
        # Slow kinds of request get part of the queue and a thread of their own, which leaves room to classify.
        share = max(settings.queue_depth // 4, 1)
        self.sentences = SentenceCache(self.bundle.encoder, cores, share)
        self.heads = HeadChooser(self.bundle, self.sentences)
        self._explanations = Allowance(share, "explanations")
        self._painter = ThreadPoolExecutor(1, "explain")
        self._decoders = ThreadPoolExecutor(cores, "decode")
        self._large_decoder = ThreadPoolExecutor(1, "decode-large")
        self._scheduler = Scheduler(predictor)
        preprocessing = predictor.preprocessing
        self._blank = np.zeros((preprocessing.height, preprocessing.width, 3), np.uint8)
        # A lone image runs on a session of its own, which the first caller should not wait for.
        self._scheduler.predict(self._blank).result()

    async def answer(self, image: bytes, *, exact: bool = False) -> Answer:
        """Decode in full first, so that a bad image never reaches a batch."""
        pixels = await self._pixels(image)
        if exact and self.predictor.preview:
            turn = self._scheduler.run_alone(lambda wide: self.predictor.predict([pixels], wide=wide, exact=True)[0])
            return await asyncio.wrap_future(turn)
        return await asyncio.wrap_future(self._scheduler.predict(pixels))

    async def explain(self, image: bytes, head: Head, target: str | None, *, paint: bool) -> Explained:
        with self._explanations.one():
            explainer, pixels, box = await asyncio.wrap_future(self._painter.submit(self._prepare, image))
            turn = self._scheduler.run_alone(lambda wide: explainer.explain(pixels, head, target, wide=wide))
            explanation = await asyncio.wrap_future(turn)
            if not paint:
                return Explained(explanation, box, None)
            png = await asyncio.wrap_future(self._painter.submit(_paint, image, box, explanation.heatmap))
            return Explained(explanation, box, png)

    async def preview(self, image: bytes, side: int) -> tuple[str, tuple[int, int], str]:
        """A small upright copy as a data: URL, the upright original's size, and the content's SHA-256."""

        def make() -> tuple[str, tuple[int, int], str]:
            picture = decode(image, side)
            return data_url(picture.image, side), picture.size, hashlib.sha256(image).hexdigest()

        with self._explanations.one():
            return await asyncio.wrap_future(self._painter.submit(make))

    async def is_healthy(self) -> bool:
        """A failed run may have been one image's fault or the device's, so try the device again."""
        if self._scheduler.alive and self._scheduler.last_run_failed:
            with suppress(Exception):
                await asyncio.wrap_future(self._scheduler.predict(self._blank))
        return self._scheduler.alive and not self._scheduler.last_run_failed

    def close(self) -> None:
        self._scheduler.close()

    async def _pixels(self, image: bytes) -> Array:
        """Large images queue for a thread of their own, so that no number of them holds up a small one."""
        load = self.predictor.preprocessing.load
        try:
            return await asyncio.wrap_future(self._decoders.submit(passing_large_on()(load), image))
        except LargeImageError:
            return await asyncio.wrap_future(self._large_decoder.submit(load, image))

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.predictor)

    def _prepare(self, image: bytes) -> tuple[Explainer, Array, Box]:
        preprocessing = self.predictor.preprocessing
        picture = preprocessing.decode(image)
        return self._explainer, preprocessing.pixels(picture), preprocessing.box(picture.size)


def _paint(image: bytes, box: Box, heatmap: Array) -> bytes:
    buffer = io.BytesIO()
    overlay(decode(image, OVERLAY_SIDE), box, heatmap).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()

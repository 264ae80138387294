"""One loaded image encoder, with its queue and the threads around it: what every route answers with."""

import asyncio
import hashlib
import io
import weakref
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from unskew.bundle import Bundle
from unskew.data.images import LargeImageError, data_url, decode, passing_large_on
from unskew.heatmaps import OVERLAY_SIDE, Attribution, Explainer, overlay
from unskew.labels import Reading
from unskew.predictor import Answer, Predictor, predict_together
from unskew.runtime.batcher import Batcher
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import Array
from unskew.support.parallel import cpu_count
from unskew_service import metrics
from unskew_service.limits import Allowance
from unskew_service.settings import ServiceSettings

T = TypeVar("T")
Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class ExplainedImage:
    explanation: Attribution
    reading: Reading
    box: Box
    png: bytes | None


def load_predictor(
    bundle: Bundle, settings: ServiceSettings, gpu: int = 0, peers: Sequence[Predictor] = ()
) -> Predictor:
    cores = max(cpu_count() // (settings.workers or 1), 1)
    return Predictor(bundle, settings.device, cores, gpu, peers)


class _Job(NamedTuple):
    pixels: Array
    predictors: Sequence[Predictor]
    exact: bool


class Scheduler(Batcher[_Job, list[Answer]]):
    """A GPU has one thread, which takes batches. A CPU has a thread for each core, which takes one image at a time."""

    def __init__(self, encoder: ImageEncoder) -> None:
        self.last_run_failed = False
        threads = 1 if encoder.batch_size > 1 else encoder.cores
        super().__init__(self._predict, encoder.batch_size, threads, encoder.wide_cores)

    def predict(
        self,
        pixels: Array,
        predictors: Sequence[Predictor],
        *,
        exact: bool = False,
        into: Future[list[Answer]] | None = None,
    ) -> Future[list[Answer]]:
        """The answer of each predictor."""
        return self.submit(_Job(pixels, predictors, exact), into=into)

    def _predict(self, images: list[_Job], wide: bool) -> list[list[Answer]]:
        metrics.BATCH_SIZE.observe(len(images))
        pixels, asked, exact = zip(*images, strict=True)
        try:
            answers = predict_together(pixels, asked, wide=wide, exact=any(exact))
        except Exception:
            self.last_run_failed = True
            raise
        self.last_run_failed = False
        return answers


class Runner:
    """It answers for every predictor on the image encoder of `first`."""

    def __init__(self, first: Predictor, settings: ServiceSettings) -> None:
        self.encoder = first.image_encoder
        self._explanations = Allowance(settings.slow_queue_depth, "explanations")
        self._painter = ThreadPoolExecutor(1, "explain")
        self._decoders = ThreadPoolExecutor(self.encoder.cores, "decode")
        self._large_decoder = ThreadPoolExecutor(1, "decode-large")
        self._scheduler = Scheduler(self.encoder)
        # The runner of a replaced encoder goes when its last request has ended.
        weakref.finalize(self, self._scheduler.stop)
        self._preprocessing = first.preprocessing
        self._blank = np.zeros((first.preprocessing.height, first.preprocessing.width, 3), np.uint8)
        self.warm(first)

    def warm(self, predictor: Predictor) -> None:
        """A lone image runs on a session of its own, which the first caller should not wait for."""
        self._scheduler.predict(self._blank, [predictor]).result()
        self._last_warmed = predictor

    async def answer(self, image: bytes, predictors: Sequence[Predictor], *, exact: bool = False) -> list[Answer]:
        """Decode in full first, so that a bad image never reaches a batch.

        The decoder hands it on itself, since a return to the event loop would cost two more thread switches.
        """
        answers: Future[list[Answer]] = Future()
        queue = partial(self._scheduler.predict, predictors=predictors, exact=exact, into=answers)
        self._decoders.submit(passing_large_on()(self._decode), image, queue, answers)
        return await asyncio.wrap_future(answers)

    async def explain(
        self,
        image: bytes,
        predictor: Predictor,
        read: Callable[[Array], Awaitable[Reading]],
        target: str | None,
        *,
        paint: bool,
    ) -> ExplainedImage:
        """`read` says, from the image's embedding, how it is to be scored."""

        async def on_painter(work: Callable[..., T], *arguments: object) -> T:
            return await asyncio.wrap_future(self._painter.submit(work, *arguments))

        with self._explanations.one():
            explainer, pixels, box = await on_painter(_prepare, predictor, image)
            turn = self._scheduler.run_alone(lambda wide: explainer.look(pixels, wide=wide))
            features, embedding = await asyncio.wrap_future(turn)
            reading = await read(embedding)
            explanation = await on_painter(explainer.attribute, features, embedding, reading.output.head, target)
            png = await on_painter(_paint, image, box, explanation.heatmap) if paint else None
            return ExplainedImage(explanation, reading, box, png)

    async def thumbnail(self, image: bytes, side: int) -> tuple[str, tuple[int, int], str]:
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
                await asyncio.wrap_future(self._scheduler.predict(self._blank, [self._last_warmed]))
        return self._scheduler.alive and not self._scheduler.last_run_failed

    def close(self) -> None:
        self._scheduler.close()

    def _decode(self, image: bytes, queue: Callable[[Array], object], answers: Future[list[Answer]]) -> None:
        try:
            if not answers.cancelled():
                queue(self._preprocessing.load(image))
        except LargeImageError:
            # These wait for a thread of their own, so that no number of them holds up a small one.
            self._large_decoder.submit(self._decode, image, queue, answers)
        except Exception as error:
            if answers.set_running_or_notify_cancel():
                answers.set_exception(error)


def _prepare(predictor: Predictor, image: bytes) -> tuple[Explainer, Array, Box]:
    preprocessing = predictor.preprocessing
    picture = preprocessing.decode(image)
    return Explainer(predictor), preprocessing.pixels(picture), preprocessing.box(picture.size)


def _paint(image: bytes, box: Box, heatmap: Array) -> bytes:
    buffer = io.BytesIO()
    overlay(decode(image, OVERLAY_SIDE), box, heatmap).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()

"""Sharing one device among requests."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from unskew.predictor import Answer, Predictor, predict_together
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import Array
from unskew_service import metrics

T = TypeVar("T")


@dataclass(frozen=True)
class _Turn:
    """`run(wide)` does the work alone. One that has `pixels` may go into a batch."""

    run: Callable[[bool], Any]
    pixels: Array | None = None
    predictors: Sequence[Predictor] = ()
    future: Future[Any] = field(default_factory=Future)


class Scheduler:
    """Runs decoded images through the model, on a thread for each lane.

    A GPU is one lane. It takes all that gathered during the last run as one batch, so a lone image never waits and
    batches grow with the load. A CPU is a lane for each core; an image runs wide, over several of them, if that keeps
    no other waiting. Classifications and other work take turns, so neither can starve the other.
    """

    def __init__(self, encoder: ImageEncoder) -> None:
        self._batch_size = encoder.batch_size
        self._lanes = 1 if encoder.batch_size > 1 else encoder.cores
        self._wide_lanes = min(self._lanes, encoder.wide_cores)
        self._is_running_wide = False
        self._images: deque[_Turn] = deque()
        self._others: deque[_Turn] = deque()
        self._images_turn = True
        self._busy_lanes = 0
        self._closed = False
        self._changed = threading.Condition()
        self.last_run_failed = False
        self._threads = [threading.Thread(target=self._serve, name="lane", daemon=True) for _ in range(self._lanes)]
        for thread in self._threads:
            thread.start()

    @property
    def alive(self) -> bool:
        return all(thread.is_alive() for thread in self._threads)

    def predict(
        self,
        pixels: Array,
        predictors: Sequence[Predictor],
        *,
        exact: bool = False,
        into: Future[list[Answer]] | None = None,
    ) -> Future[list[Answer]]:
        """The answer of each predictor. Only fast mode minds `exact`, and it never runs in a batch."""
        turn = _Turn(
            lambda wide: self._predict([pixels], [predictors], wide, exact)[0], pixels, predictors, into or Future()
        )
        return self._add(self._images, turn)

    def run_alone(self, work: Callable[[bool], T]) -> Future[T]:
        """Give `work(wide)` a turn on the device."""
        return self._add(self._others, _Turn(work))

    def stop(self) -> None:
        """The lanes end once nothing waits."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()

    def _add(self, queue: deque[_Turn], turn: _Turn) -> Future[Any]:
        with self._changed:
            queue.append(turn)
            self._changed.notify()
        return turn.future

    def _waiting(self) -> int:
        return len(self._images) + len(self._others)

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._busy_lanes < self._lanes if self._waiting() else self._closed)
                if not self._waiting():
                    return
                spare = self._lanes - self._busy_lanes - (self._waiting() - 1)
                wide = spare >= self._wide_lanes and not self._is_running_wide
                taken = self._wide_lanes if wide else 1
                self._busy_lanes += taken
                self._is_running_wide |= wide
                turns = self._next_turns()
            self._run([turn for turn in turns if turn.future.set_running_or_notify_cancel()], wide)
            # An idle lane must not keep a replaced model alive.
            del turns
            with self._changed:
                self._busy_lanes -= taken
                self._is_running_wide &= not wide
                if self._waiting() or self._closed:
                    self._changed.notify_all()

    def _next_turns(self) -> list[_Turn]:
        takes_images = bool(self._images) and (self._images_turn or not self._others)
        self._images_turn = not takes_images
        if not takes_images:
            return [self._others.popleft()]
        count = min(len(self._images), self._batch_size)
        return [self._images.popleft() for _ in range(count)]

    def _run(self, turns: list[_Turn], wide: bool) -> None:
        if len(turns) > 1:
            try:
                pixels = [turn.pixels for turn in turns if turn.pixels is not None]
                answers = self._predict(pixels, [turn.predictors for turn in turns], wide, exact=True)
            except Exception:
                pass  # Each is run again below, so that only the image at fault gets the error.
            else:
                for turn, answer in zip(turns, answers, strict=True):
                    turn.future.set_result(answer)
                return
        for turn in turns:
            _settle(turn.future, partial(turn.run, wide))

    def _predict(
        self, pixels: list[Array], asked: list[Sequence[Predictor]], wide: bool, exact: bool
    ) -> list[list[Answer]]:
        metrics.BATCH_SIZE.observe(len(pixels))
        try:
            answers = predict_together(pixels, asked, wide=wide, exact=exact)
        except Exception:
            self.last_run_failed = True
            raise
        self.last_run_failed = False
        return answers


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)

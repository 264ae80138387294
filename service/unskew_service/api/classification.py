"""From an image and what was asked about it to logged replies."""

import asyncio
import hashlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from unskew.errors import UnskewError
from unskew.labels import LabelSet
from unskew.output import Prediction
from unskew.predictor import Answer
from unskew_service import metrics
from unskew_service.api.context import ServedTask
from unskew_service.inference.runner import Runner
from unskew_service.limits import MIB

T = TypeVar("T")
R = TypeVar("R")
Reply = dict[str, Any]


@dataclass(frozen=True, eq=False)
class TaskQuery:
    """Which of a task's outputs is to answer. The answer of `plain` goes beside it, if that was asked for."""

    task: ServedTask
    chosen: LabelSet
    plain: LabelSet | None = None

    @classmethod
    async def of(cls, task: ServedTask, labels: Sequence[str] | None, *, with_plain: bool = False) -> Self:
        chosen = await task.labels.choose(labels)
        return cls(task, chosen, await task.labels.choose(labels, plain=True) if with_plain else None)

    @property
    def needs_exact(self) -> bool:
        """An early stage will do only where neither another output nor the log uses the embedding."""
        return self.plain is not None or not self.chosen.is_main or self.task.monitor.settings.log_embeddings

    async def predict(self, labels: LabelSet, answer: Answer) -> Prediction:
        """In the head's own labels."""
        if labels.is_main:
            return answer.prediction
        return answer.by((await self.task.labels.read(labels, answer.embedding)).output)


@dataclass(frozen=True)
class AnsweredImage:
    """One image's answers, by query, and what the log keeps of the image."""

    answers: dict[TaskQuery, Answer]
    sha256: str
    id: str | None = None
    attribute: str | None = None


async def answer_image(
    image: bytes, queries: Sequence[TaskQuery], id: str | None = None, attribute: str | None = None
) -> AnsweredImage:
    """One pass of each encoder answers all of its tasks."""
    by_runner: dict[Runner, list[TaskQuery]] = {}
    for query in queries:
        by_runner.setdefault(query.task.runner, []).append(query)
    answers: dict[TaskQuery, Answer] = {}
    for runner, some in by_runner.items():
        predictors, exact = [each.task.predictor for each in some], any(each.needs_exact for each in some)
        answers |= zip(some, await runner.answer(image, predictors, exact=exact), strict=True)
    return AnsweredImage(answers, await sha256_of(image), id, attribute)


async def sha256_of(image: bytes) -> str:
    return (hashlib.sha256(image) if len(image) < MIB else await asyncio.to_thread(hashlib.sha256, image)).hexdigest()


async def logged_replies(query: TaskQuery, images: Sequence[AnsweredImage]) -> list[Reply | UnskewError]:
    """Log and count the predictions. The reply to a repeated id is the first one."""
    task, chosen, plain = query.task, query.chosen, query.plain
    answers = [image.answers[query] for image in images]
    entries = [
        task.monitor.entry(
            replace(answer, prediction=await query.predict(chosen, answer)),
            image.sha256,
            id=image.id,
            attribute=image.attribute,
            other_labels=not chosen.is_main,
        )
        for image, answer in zip(images, answers, strict=True)
    ]
    # Ahead of the log, so that a request which is refused leaves no prediction there.
    baselines = [
        {"plain": plain.as_sent(await query.predict(plain, answer)).to_dict()} if plain else {} for answer in answers
    ]
    replies: list[Reply | UnskewError] = []
    for answer, baseline, entry in zip(answers, baselines, await task.monitor.record(entries), strict=True):
        if isinstance(entry, UnskewError):
            replies.append(entry)
            continue
        label = answer.prediction.label if chosen.is_main else ""
        metrics.PREDICTIONS.labels(task.name, task.bundle.id, chosen.name, label).inc()
        replies.append(reply_fields(entry.id, entry.model, chosen, entry.prediction) | baseline)
    return replies


async def logged_reply(query: TaskQuery, image: AnsweredImage) -> Reply:
    (reply,) = await logged_replies(query, [image])
    if isinstance(reply, UnskewError):
        raise reply
    return reply


def reply_fields(id: str, model: str, chosen: LabelSet, prediction: Prediction) -> Reply:
    reply = {"id": id, **chosen.as_sent(prediction).to_dict(), "model": model, "head": chosen.name}
    return reply if chosen.own_classes else reply | {"validated": False}


async def map_bounded(
    runner: Runner, work: Callable[[T], Awaitable[R]], items: Iterable[T], *, all_or_none: bool = False
) -> list[R | UnskewError]:
    """Only as many at once as keep the device full, so that other callers' images go in between.

    One may fail alone. With `all_or_none`, no more are started once one has.
    """
    waiting, results = enumerate(items), dict[int, R | UnskewError]()

    async def take_next() -> None:
        for index, item in waiting:
            try:
                results[index] = await work(item)
            except UnskewError as error:
                results[index] = error.with_traceback(None)
                if all_or_none:
                    deque(waiting, maxlen=0)

    takers = [asyncio.create_task(take_next()) for _ in range(2 * max(runner.encoder.batch_size, runner.encoder.cores))]
    try:
        await asyncio.gather(*takers)
    finally:
        for taker in takers:
            taker.cancel()
    return [results[index] for index in range(len(results))]

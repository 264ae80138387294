"""What the routes of one worker share."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from unskew.predictor import Answer, Prediction
from unskew_service import metrics
from unskew_service.api.fetching import Fetcher
from unskew_service.inference.labels import ChosenHead
from unskew_service.inference.worker import Worker, load_predictor
from unskew_service.monitoring.monitor import Monitor
from unskew_service.monitoring.settings import MonitorSettings
from unskew_service.settings import ServiceSettings, from_environment


class Context:
    def __init__(self, settings: ServiceSettings, gpu: int) -> None:
        predictor = load_predictor(settings, gpu)
        self.settings = settings
        self.worker = Worker(predictor, settings)
        self.fetcher = Fetcher(settings.allowed_hosts)
        self.monitor = Monitor(predictor, from_environment(MonitorSettings))
        # Not the threads that serve feedback and scrapes, so that a flood of those cannot hold up answers.
        self._log_writers = ThreadPoolExecutor(4, "log")
        for label in predictor.labels:
            # From zero, so that Prometheus sees the first prediction as an increase.
            metrics.PREDICTIONS.labels(predictor.bundle.id, "main", label)

    async def answer(self, image: bytes, chosen: ChosenHead, *, with_plain: bool = False) -> Answer:
        """From fast mode's first pass only where neither another head nor the log will use the embedding."""
        exact = with_plain or not chosen.is_main or self.monitor.settings.log_embeddings
        return await self.worker.answer(image, exact=exact)

    async def log(
        self, answer: Answer, image: bytes, chosen: ChosenHead, id: str | None = None, attribute: str | None = None
    ) -> dict[str, Any]:
        """Log and count a prediction. Return its reply, which for a repeated id is the first one."""
        scored = replace(answer, prediction=chosen.predict(answer))
        writing = self._log_writers.submit(
            self.monitor.record, scored, image, id=id, attribute=attribute, other_labels=not chosen.is_main
        )
        entry = await asyncio.wrap_future(writing)
        label = answer.prediction.label if chosen.is_main else ""
        metrics.PREDICTIONS.labels(self.worker.bundle.id, chosen.name, label).inc()
        return reply_fields(entry.id, entry.model, chosen, entry.prediction)

    def close(self) -> None:
        self.worker.close()
        self.monitor.close()


def reply_fields(id: str, model: str, chosen: ChosenHead, prediction: Prediction) -> dict[str, Any]:
    reply = {"id": id, **chosen.as_sent(prediction).to_dict(), "model": model, "head": chosen.name}
    return reply if chosen.own_classes else reply | {"validated": False}

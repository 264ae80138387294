"""What the routes of one worker process share: the served tasks, by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import HTTPException, Query

from unskew.bundle import Bundle
from unskew.errors import listed, quoted
from unskew.output import MAIN
from unskew.predictor import Predictor
from unskew.support.names import fold
from unskew_service import metrics
from unskew_service.api.fetcher import Fetcher
from unskew_service.inference.labels import LabelReader
from unskew_service.inference.runner import Runner, load_predictor
from unskew_service.inference.sentences import SentenceCache
from unskew_service.monitoring.monitor import Monitor
from unskew_service.monitoring.writer import LogWriter
from unskew_service.settings import MonitorSettings, ServiceSettings, from_environment

TASK_MEANING = "A served task's name. By default, the first."
TaskName = Annotated[str | None, Query(description=TASK_MEANING)]


@dataclass(frozen=True, eq=False)
class ServedTask:
    """A request keeps the one that it began with, so a swap never gives it parts of two models."""

    predictor: Predictor
    runner: Runner
    sentences: SentenceCache
    labels: LabelReader
    monitor: Monitor

    @property
    def bundle(self) -> Bundle:
        return self.predictor.bundle

    @property
    def name(self) -> str:
        return self.bundle.task.name

    @property
    def encoder_folders(self) -> set[Path]:
        """Where its graphs come from. A shared one may be another bundle's."""
        return {self.sentences.encoder.folder, *(each.encoder.folder for each in self.predictor.cascade.encoders)}


class ServiceContext:
    def __init__(self, bundles: Sequence[Bundle], settings: ServiceSettings, gpu: int = 0) -> None:
        self.settings, self._gpu = settings, gpu
        self.fetcher = Fetcher(settings.allowed_hosts)
        self._monitoring = from_environment(MonitorSettings)
        self._writers: dict[str, LogWriter] = {}
        self._tasks: dict[str, ServedTask] = {}
        self.serve(bundles)

    @property
    def tasks(self) -> list[ServedTask]:
        return list(self._tasks.values())

    def task(self, name: str | None = None) -> ServedTask:
        tasks = self._tasks
        if found := tasks.get(fold(name)) if name else next(iter(tasks.values())):
            return found
        served = listed(each.name for each in tasks.values())
        raise HTTPException(404, f"there is no task {quoted(name or '')}; the tasks are {served}")

    def serve(self, bundles: Sequence[Bundle]) -> None:
        """Load and warm what is new, beside the requests, and then switch to it in one step."""
        folders = {bundle.encoder.folder for bundle in bundles}
        # An encoder loads some graphs late, so it serves only while its folder is in use.
        peers = [task for task in self.tasks if task.encoder_folders <= folders]
        by_model = {task.bundle.id: task for task in peers}
        for bundle in bundles:
            if bundle.id not in by_model:
                by_model[bundle.id] = self._load(bundle, list(by_model.values()))
        self._tasks = {fold(bundle.task.name): by_model[bundle.id] for bundle in bundles}

    async def is_healthy(self) -> bool:
        return all([await runner.is_healthy() for runner in {task.runner for task in self.tasks}])

    def close(self) -> None:
        for runner in {task.runner for task in self.tasks}:
            runner.close()
        for writer in self._writers.values():
            writer.close()

    def _load(self, bundle: Bundle, peers: list[ServedTask]) -> ServedTask:
        predictor = load_predictor(bundle, self.settings, self._gpu, [peer.predictor for peer in peers])
        encoder = predictor.image_encoder
        if runner := next((peer.runner for peer in peers if peer.runner.encoder is encoder), None):
            runner.warm(predictor)
        else:
            runner = Runner(predictor, self.settings)
        sentences = next((peer.sentences for peer in peers if peer.sentences.stands_for(bundle.encoder)), None)
        if sentences is None:
            gpu = self._gpu if encoder.device == "cuda" else None
            sentences = SentenceCache(bundle.encoder, encoder.cores, self.settings.slow_queue_depth, gpu=gpu)
        store = self._monitoring.store_url(bundle.task.name)
        if store not in self._writers:
            self._writers[store] = LogWriter(store, self._monitoring)
        for label in predictor.labels:
            # From zero, so that Prometheus sees the first prediction as an increase.
            metrics.PREDICTIONS.labels(bundle.task.name, bundle.id, MAIN, label)
        monitor = Monitor(predictor, self._monitoring, self._writers[store])
        return ServedTask(predictor, runner, sentences, LabelReader(bundle, sentences), monitor)

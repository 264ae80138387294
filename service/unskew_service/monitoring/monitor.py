"""Logging one served model's answers, taking labels for them, and reporting on them."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from unskew.bundle import Bundle
from unskew.errors import UnskewError, listed
from unskew.manifest import Reference
from unskew.predictor import Predictor
from unskew_service.monitoring.database import NewerStoreError, StoreError
from unskew_service.monitoring.entries import ConflictError, Feedback, FeedbackOutcome, LogEntry, make_entry
from unskew_service.monitoring.gauges import exposition
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.reports import LiveReport, live_report
from unskew_service.monitoring.store import PredictionLog
from unskew_service.monitoring.writer import UNLOGGED, LogWriter
from unskew_service.settings import MonitorSettings


def prepare_store(settings: MonitorSettings, bundle: Bundle) -> str:
    """Create or migrate the store, and say where it is. Raises for a fault that waiting would not mend."""
    with PredictionLog(settings.store_url(bundle.task.name), settings.store_timeout) as log:
        file = log.database.file
        if file and file.is_relative_to(bundle.folder):
            raise UnskewError(f"{file}: a bundle never changes, so keep the store outside it")
        try:
            log.check()
        except StoreError as error:
            if file or isinstance(error, NewerStoreError):
                raise
            status = f"Up to {settings.spool_size:,} predictions will wait on this machine, unlogged, as {error}"
        else:
            status = f"Logging predictions to {log.location}"
    model = ModelInfo.of(bundle, settings.infer_attribute)
    if settings.infer_attribute is None and not model.stores_inferred:
        status += (
            f"\nThe attribute ({listed(model.attributes, 4)}) may describe a person, so the model's guess at it is only"
            " counted. For accuracy by attribute, send it with requests or labels, or set UNSKEW_INFER_ATTRIBUTE=true."
        )
    return status


class Monitor:
    """Threads may share it. No method waits for the store for more than `store_timeout`."""

    def __init__(self, predictor: Predictor, settings: MonitorSettings, writer: LogWriter) -> None:
        self.settings, self.writer = settings, writer
        self._bundle = predictor.bundle
        self.model = ModelInfo.of(self._bundle, settings.infer_attribute)
        graph = predictor.image_encoder.name if settings.log_embeddings else None
        self._infers = settings.infer_attribute is not False
        self.entry = partial(make_entry, self._bundle, infer_attribute=self._infers, graph=graph)
        # From zero, so that Prometheus sees the first loss as an increase.
        UNLOGGED.labels(self.model.task)
        writer.serve(self.model)

    async def record(self, entries: Sequence[LogEntry]) -> list[LogEntry | ConflictError]:
        """Log entries durably, and return those to reply with: for an id that was seen before, the first."""
        firsts = await asyncio.wrap_future(self.writer.add(self.model, entries)) if entries else []
        return list(map(_to_reply_with, entries, firsts))

    def label(self, items: Sequence[Feedback], *, only: bool = False) -> list[FeedbackOutcome]:
        """With `only`, the ids of other tasks on the store are unknown."""
        writer, log = self.writer, self.writer.log

        def label() -> list[FeedbackOutcome]:
            return log.label(items, self.model, only=self._models_of_task() if only else None, served=writer.served)

        return writer.ask_about([item.id for item in items], label)

    def records(self, ids: Sequence[str]) -> list[dict[str, Any]]:
        """What the log holds under these ids for the served task."""
        return self.writer.ask_about(ids, lambda: self.writer.log.records(ids, self._models_of_task()))

    def report(self, model: str | None = None, days: float | None = None) -> LiveReport:
        """The figures of the served model, or of another that shares the store."""
        info, reference, log = self.model, self._reference(), self.writer.log
        if model not in (None, info.id):
            info, reference = self.writer.ask(lambda: log.model(model)), None
        snapshot = self.writer.ask_about(None, lambda: log.snapshot(info, days or self.settings.window_days))
        return live_report(snapshot, self.settings.min_group_size, reference)

    def _models_of_task(self) -> list[ModelInfo]:
        return list(filter(self.model.shares_task, self.writer.log.models()))

    def _reference(self) -> Reference | None:
        """The bundle's attribute mix was inferred, so it is no yardstick for supplied attributes."""
        reference = self._bundle.manifest.reference
        return reference and (reference if self._infers else Reference(classes=reference.classes))


def gauges_of(monitors: Collection[Monitor]) -> str:
    """A store that fails is asked once, however many tasks it holds, so that the scrape ends in time."""
    down: set[LogWriter] = set()

    def report(monitor: Monitor) -> LiveReport | None:
        if monitor.writer not in down:
            try:
                return monitor.report()
            except StoreError:
                down.add(monitor.writer)
        return None

    return exposition((monitor.model, report(monitor)) for monitor in monitors)


def _to_reply_with(entry: LogEntry, first: LogEntry) -> LogEntry | ConflictError:
    if first is entry:
        return entry
    if entry.conflicts_with(first):
        return ConflictError(f"the id {entry.id!r} was already used for another image or other labels; use a new id")
    # The log keeps only the highest scores of a large task, and the same model has just given all of them again.
    is_abridged = first.model == entry.model and len(first.prediction.scores) < len(entry.prediction.scores)
    return replace(first, prediction=entry.prediction) if is_abridged else first

"""Logging one served model's answers, taking labels for them, and reporting on them."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from prometheus_client import Counter

from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.manifest import Reference
from unskew.predictor import Answer, Predictor
from unskew_service.monitoring.database import NewerStoreError, StoreError
from unskew_service.monitoring.entries import ConflictError, Feedback, FeedbackOutcome, LogEntry, ModelInfo, make_entry
from unskew_service.monitoring.gauges import exposition
from unskew_service.monitoring.keeper import LogKeeper
from unskew_service.monitoring.reports import LiveReport, live_report
from unskew_service.monitoring.settings import MonitorSettings
from unskew_service.monitoring.store import PredictionLog

UNLOGGED = Counter("unskew_unlogged_predictions", "Predictions that were answered while the store was down.", ["task"])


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
            return f"Predictions go unlogged for now, as {error}"
        return f"Logging predictions to {log.location}"


class Monitor:
    """Threads may share it. No method waits for the store for more than `store_timeout`."""

    def __init__(self, predictor: Predictor, settings: MonitorSettings, keeper: LogKeeper) -> None:
        self.settings, self.keeper = settings, keeper
        self._bundle = predictor.bundle
        self.model = ModelInfo.of(self._bundle)
        self._graph = predictor.image_encoder.name if settings.log_embeddings else None
        self._unlogged = UNLOGGED.labels(self.model.task)

    def entry(
        self,
        answer: Answer,
        image_sha256: str,
        *,
        id: str | None = None,
        attribute: str | None = None,
        other_labels: bool = False,
    ) -> LogEntry:
        return make_entry(
            self._bundle,
            answer,
            image_sha256,
            id=id,
            attribute=attribute,
            other_labels=other_labels,
            infer_attribute=self.settings.infer_attribute,
            graph=self._graph,
        )

    async def record(self, entries: Sequence[LogEntry]) -> list[LogEntry | ConflictError]:
        """Log entries durably, and return those to reply with: for an id that was seen before, the first."""
        firsts = await asyncio.wrap_future(self.keeper.add(self.model, entries)) if entries else []
        if firsts is None:
            self._unlogged.inc(len(entries))
            return list(entries)
        return list(map(_to_reply_with, entries, firsts))

    def label(self, items: Sequence[Feedback], *, only: bool = False) -> list[FeedbackOutcome]:
        """With `only`, the ids of other tasks on the store are unknown."""
        return self.keeper.ask(lambda: self.keeper.log.label(items, self.model, only=only))

    def report(self, model: str | None = None, days: float | None = None) -> LiveReport:
        """The figures of the served model, or of another that shares the store."""
        info, reference, log = self.model, self._reference(), self.keeper.log
        if model not in (None, info.id):
            info, reference = self.keeper.ask(lambda: log.model(model)), None
        snapshot = self.keeper.ask(lambda: log.snapshot(info, days or self.settings.window_days))
        return live_report(snapshot, self.settings.min_group_size, reference)

    def _reference(self) -> Reference | None:
        """The bundle's attribute mix was inferred, so it is no yardstick for supplied attributes."""
        reference = self._bundle.manifest.reference
        return reference and (reference if self.settings.infer_attribute else Reference(classes=reference.classes))


def gauges_of(monitors: Collection[Monitor]) -> str:
    """A store that fails is asked once, however many tasks it holds, so that the scrape ends in time."""
    down: set[LogKeeper] = set()

    def report(monitor: Monitor) -> LiveReport | None:
        if monitor.keeper not in down:
            try:
                monitor.keeper.check_writing()
                return monitor.report()
            except StoreError:
                down.add(monitor.keeper)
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

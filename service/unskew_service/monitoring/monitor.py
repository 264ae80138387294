"""The service's one way to the log. Whatever the store does, classification goes on."""

import hashlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from prometheus_client import Counter

from unskew.bundle import Bundle
from unskew.errors import UnskewError
from unskew.manifest import Reference
from unskew.predictor import Answer, Predictor
from unskew.support.notices import warn
from unskew_service.monitoring.database import NewerStoreError, StoreError
from unskew_service.monitoring.entries import ConflictError, Feedback, FeedbackOutcome, LogEntry, ModelInfo, make_entry
from unskew_service.monitoring.gauges import exposition
from unskew_service.monitoring.reports import LiveReport, live_report
from unskew_service.monitoring.settings import MonitorSettings
from unskew_service.monitoring.store import PredictionLog
from unskew_service.monitoring.tallies import HOUR

T = TypeVar("T")

UNLOGGED = Counter("unskew_unlogged_predictions", "Predictions that were answered while the store was down.")
_STORE_THREADS = 5


def prepare_store(settings: MonitorSettings, bundle: Bundle) -> str:
    """Create or migrate the store, and say where it is. Raises for a fault that waiting would not mend."""
    with PredictionLog(settings.store_url(bundle.task.name), settings.store_timeout) as log:
        return _checked(log, bundle)


def _checked(log: PredictionLog, bundle: Bundle) -> str:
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
    """One for each worker. Threads may share it. Every method blocks, for `store_timeout` at most."""

    def __init__(self, predictor: Predictor, settings: MonitorSettings) -> None:
        self.settings = settings
        self._bundle = predictor.bundle
        self._model = ModelInfo.of(self._bundle)
        self._graph = predictor.image_encoder.name if settings.log_embeddings else None
        self._log = PredictionLog(settings.store_url(self._bundle.task.name), settings.store_timeout)
        self.description = _checked(self._log, self._bundle)
        self._threads = ThreadPoolExecutor(_STORE_THREADS, "store")
        self._down = False
        self._skip_until = 0.0
        self._refused: LogEntry | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._keep_retention, name="retention", daemon=True).start()

    def record(
        self,
        answer: Answer,
        image: bytes,
        *,
        id: str | None = None,
        attribute: str | None = None,
        other_labels: bool = False,
    ) -> LogEntry:
        """Log an answer durably, and return the one to reply with: for an id that was seen before, the first."""
        entry = make_entry(
            self._bundle,
            answer,
            hashlib.sha256(image).hexdigest(),
            id=id,
            attribute=attribute,
            other_labels=other_labels,
            infer_attribute=self.settings.infer_attribute,
            graph=self._graph,
        )
        first = self._first_logged(entry)
        if first is None:
            UNLOGGED.inc()
            return entry
        if entry.conflicts_with(first):
            raise ConflictError(f"the id {entry.id!r} was already used for another image or other labels; use a new id")
        # The log keeps only the highest scores of a large task, and the same model has just given all of them again.
        is_abridged = first.model == entry.model and len(first.prediction.scores) < len(entry.prediction.scores)
        return replace(first, prediction=entry.prediction) if is_abridged else first

    def label(self, items: Sequence[Feedback]) -> list[FeedbackOutcome]:
        return self._ask(lambda: self._log.label(items, self._model))

    def report(self, model: str | None = None, days: float | None = None) -> LiveReport:
        """The figures of the served model, or of another that shares the store."""
        info, reference = self._model, self._reference()
        if model not in (None, info.id):
            info, reference = self._ask(lambda: self._log.model(model)), None
        snapshot = self._ask(lambda: self._log.snapshot(info, days or self.settings.window_days))
        return live_report(snapshot, self.settings.min_group_size, reference)

    def metrics(self) -> str:
        try:
            # A full disk can still be read, so only a write shows that it is over.
            if refused := self._refused:
                self._add(refused)
            report = self.report()
        except StoreError:
            report = None
        return exposition(self._model.id, report)

    def close(self) -> None:
        self._closing.set()
        self._threads.shutdown(wait=False)
        self._log.close()

    def _reference(self) -> Reference | None:
        """The bundle's attribute mix was inferred, so it is no yardstick for supplied attributes."""
        reference = self._bundle.manifest.reference
        return reference and (reference if self.settings.infer_attribute else Reference(classes=reference.classes))

    def _first_logged(self, entry: LogEntry) -> LogEntry | None:
        if (started := time.monotonic()) < self._skip_until:
            return None
        try:
            return self._add(entry)
        except StoreError:
            # A store that hangs may cost a quarter of the time; one that refuses at once is tried again at once.
            self._skip_until = time.monotonic() + 3 * (time.monotonic() - started)
            return None

    def _add(self, entry: LogEntry) -> LogEntry:
        try:
            (first,) = self._ask(lambda: self._log.add(self._model, [entry]))
        except StoreError:
            self._refused = entry
            raise
        self._refused = None
        return first

    def _ask(self, work: Callable[[], T]) -> T:
        """Run on another thread, since no driver setting bounds the wait for a server that has frozen."""
        future = self._threads.submit(work)
        try:
            try:
                result = future.result(self.settings.store_timeout)
            except TimeoutError as error:
                future.cancel()
                raise StoreError(f"the store {self._log.location} did not answer in time") from error
        except StoreError as error:
            if not self._down:
                warn(str(error))
            self._down = True
            raise
        if self._down:
            warn(f"the store {self._log.location} is back")
            self._down, self._skip_until = False, 0.0
        return result

    def _keep_retention(self) -> None:
        while not self._closing.is_set():
            try:
                for _ in self._log.prune(self.settings.retention_days):
                    # The pause lets predictions take SQLite's one write lock.
                    if self._closing.wait(0.5):
                        return
            except StoreError as error:
                warn(f"expired predictions stay for now, as {error}")
            self._closing.wait(HOUR)

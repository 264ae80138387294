"""A worker's one way to a store. Whatever the store does, classification goes on."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

from unskew.support.notices import warn
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import LogEntry, ModelInfo
from unskew_service.monitoring.settings import MonitorSettings
from unskew_service.monitoring.store import PredictionLog
from unskew_service.monitoring.tallies import HOUR

T = TypeVar("T")

_STORE_THREADS = 5
# Few enough for a commit to end well within the store's timeout.
_MOST_IN_A_COMMIT = 1000


@dataclass(frozen=True)
class _Write:
    model: ModelInfo
    entries: Sequence[LogEntry]
    future: Future[list[LogEntry] | None] = field(default_factory=Future)


class LogKeeper:
    """The tasks on one store share it. All that was sent during one commit goes into the next."""

    def __init__(self, url: str, settings: MonitorSettings) -> None:
        self.log = PredictionLog(url, settings.store_timeout)
        self._settings = settings
        self._threads = ThreadPoolExecutor(_STORE_THREADS, "store")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._down = False
        self._skip_until = 0.0
        self._refused: _Write | None = None
        self._closing = threading.Event()
        threading.Thread(target=self._keep_writing, name="log", daemon=True).start()
        threading.Thread(target=self._keep_retention, name="retention", daemon=True).start()

    def add(self, model: ModelInfo, entries: Sequence[LogEntry]) -> Future[list[LogEntry] | None]:
        """Once they are durable, the entry that is held under each id. None if the store is down."""
        self._writes.put(write := _Write(model, entries))
        return write.future

    def ask(self, work: Callable[[], T]) -> T:
        """Run on another thread, since no driver setting bounds the wait for a server that has frozen."""
        future = self._threads.submit(work)
        try:
            try:
                result = future.result(self._settings.store_timeout)
            except TimeoutError as error:
                future.cancel()
                raise StoreError(f"the store {self.log.location} did not answer in time") from error
        except StoreError as error:
            if not self._down:
                warn(str(error))
            self._down = True
            raise
        if self._down:
            warn(f"the store {self.log.location} is back")
            self._down, self._skip_until = False, 0.0
        return result

    def check_writing(self) -> None:
        """A full disk can still be read, so only a write shows that it is over."""
        if refused := self._refused:
            self._commit([refused])

    def close(self) -> None:
        self._closing.set()
        self._writes.put(None)
        self._threads.shutdown(wait=False)
        self.log.close()

    def _keep_writing(self) -> None:
        while first := self._writes.get():
            writes, size = [first], len(first.entries)
            while size < _MOST_IN_A_COMMIT and not self._writes.empty():
                if (write := self._writes.get()) is None:
                    self._writes.put(None)
                    break
                writes.append(write)
                size += len(write.entries)
            if writes := [write for write in writes if write.future.set_running_or_notify_cancel()]:
                self._settle(writes)

    def _settle(self, writes: list[_Write]) -> None:
        try:
            firsts = self._commit_unless_down(writes)
        except Exception as error:
            for write in writes:
                write.future.set_exception(error)
            return
        held = iter(firsts or [])
        for write in writes:
            write.future.set_result(None if firsts is None else [next(held) for _ in write.entries])

    def _commit_unless_down(self, writes: list[_Write]) -> list[LogEntry] | None:
        if (started := time.monotonic()) < self._skip_until:
            return None
        try:
            return self._commit(writes)
        except StoreError:
            # A store that hangs may cost a quarter of the time; one that refuses at once is tried again at once.
            self._skip_until = time.monotonic() + 3 * (time.monotonic() - started)
            return None

    def _commit(self, writes: list[_Write]) -> list[LogEntry]:
        models = {write.model.id: write.model for write in writes}
        entries = [entry for write in writes for entry in write.entries]
        try:
            firsts = self.ask(lambda: self.log.add_together(models, entries))
        except StoreError:
            self._refused = _Write(writes[-1].model, entries[-1:])
            raise
        self._refused = None
        return firsts

    def _keep_retention(self) -> None:
        while not self._closing.is_set():
            try:
                for _ in self.log.prune(self._settings.retention_days):
                    # The pause lets predictions take SQLite's one write lock.
                    if self._closing.wait(0.5):
                        return
            except StoreError as error:
                warn(f"expired predictions stay for now, as {error}")
            self._closing.wait(HOUR)

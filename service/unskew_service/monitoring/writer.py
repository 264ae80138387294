"""The log writer, through which a worker reaches a store, and its spool. Whatever the store does, serving goes on."""

import hashlib
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TypeVar

from platformdirs import user_data_path
from prometheus_client import Counter

from unskew.support.notices import warn
from unskew_service.monitoring.database import StoreError
from unskew_service.monitoring.entries import LogEntry
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.store import PredictionLog, existing_log
from unskew_service.monitoring.tallies import HOUR
from unskew_service.settings import MonitorSettings

T = TypeVar("T")

# As many as the pool keeps connections.
_STORE_THREADS = 5
# Few enough for a commit to end well within the store's timeout.
_MOST_IN_A_COMMIT = 1000
# Soon enough after an outage, and an empty spool costs next to nothing to look at.
_SPOOL_POLL_SECONDS = 1

UNLOGGED = Counter("unskew_unlogged_predictions", "Predictions that were answered, and will never be logged.", ["task"])

# Some tens of megabytes, with embeddings.
_MOST_IN_MEMORY = 10_000
# A move shares the write lock with new predictions, so it stays short.
_MOST_IN_A_MOVE = 500


@dataclass(frozen=True)
class _Write:
    model: ModelInfo
    entries: Sequence[LogEntry]
    future: Future[list[LogEntry]] = field(default_factory=Future)


class LogWriter:
    """The tasks on one store share it. All that was sent during one commit goes into the next."""

    def __init__(self, url: str, settings: MonitorSettings) -> None:
        self.log = PredictionLog(url, settings.store_timeout)
        self.served: list[ModelInfo] = []
        self._settings = settings
        self._spool = LogSpool(self.log)
        self._threads = ThreadPoolExecutor(_STORE_THREADS, "store")
        self._writes: queue.SimpleQueue[_Write | None] = queue.SimpleQueue()
        self._down = False
        self._skip_until = 0.0
        self._closing, self._retention_is_due = threading.Event(), threading.Event()
        threading.Thread(target=self._write_batches, name="log", daemon=True).start()
        threading.Thread(target=self._drain_spool, name="spool", daemon=True).start()
        threading.Thread(target=self._enforce_retention, name="retention", daemon=True).start()

    def serve(self, model: ModelInfo) -> None:
        """Make the model's task one of this service's own, to which alone its retention applies."""
        self.served = [*(each for each in self.served if each.id != model.id), model]
        self._retention_is_due.set()

    def add(self, model: ModelInfo, entries: Sequence[LogEntry]) -> Future[list[LogEntry]]:
        """Once they are in the store, or else in the spool, the entry that is held under each id."""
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

    def ask_about(self, ids: Sequence[str] | None, work: Callable[[], T]) -> T:
        """As `ask`, once the spool has handed over these ids or, for None, a batch of any.

        So a full disk, which can still be read, fails for as long as predictions wait for it.
        """

        def caught_up() -> T:
            if ids is None or ids:
                self._spool.move(ids)
            return work()

        return self.ask(caught_up)

    def close(self) -> None:
        self._closing.set()
        self._retention_is_due.set()
        self._writes.put(None)
        self._threads.shutdown(wait=False)
        self._spool.close()
        self.log.close()

    def _write_batches(self) -> None:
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
            held = iter(self._commit_or_spool(writes))
        except Exception as error:
            for write in writes:
                write.future.set_exception(error)
            return
        for write in writes:
            write.future.set_result([next(held) for _ in write.entries])

    def _commit_or_spool(self, writes: list[_Write]) -> list[LogEntry]:
        models = {write.model.id: write.model for write in writes}
        entries = [entry for write in writes for entry in write.entries]
        if (started := time.monotonic()) >= self._skip_until:
            try:
                given_ids = [entry.id for entry in entries if not entry.id_is_new]
                return self.ask_about(given_ids, lambda: self.log.add_together(models, entries))
            except StoreError:
                # A store that hangs may cost a quarter of the time; one that refuses at once is tried again at once.
                self._skip_until = time.monotonic() + 3 * (time.monotonic() - started)
        return self._spool.add(models, entries, self._settings.spool_size)

    def _drain_spool(self) -> None:
        """Also of what an earlier process left there."""
        while not self._closing.is_set():
            moved = 0
            with suppress(StoreError):
                moved = self._spool.move()
            # The short pause lets predictions take SQLite's one write lock.
            self._closing.wait(0.1 if moved else _SPOOL_POLL_SECONDS)

    def _enforce_retention(self) -> None:
        self._retention_is_due.wait()
        while not self._closing.is_set():
            self._retention_is_due.clear()
            try:
                own = [model for model in self.log.models() if any(map(model.is_same_task, self.served))]
                for _ in self.log.prune(self._settings.retention_days, own):
                    # The pause lets predictions take SQLite's one write lock.
                    if self._closing.wait(0.5):
                        return
            except StoreError as error:
                warn(f"expired predictions stay for now, as {error}")
            self._retention_is_due.wait(HOUR)


class LogSpool:
    """Where predictions wait while the store is down, so that they can be labelled once it is back.

    It is a SQLite log that all of a user's processes on one store share, so that it outlives any of them.
    The outage may be a full disk, so what the file cannot take waits in memory.
    """

    def __init__(self, store: PredictionLog) -> None:
        name = hashlib.sha256(store.location.encode()).hexdigest()[:16]
        self.file = user_data_path("unskew") / "spool" / f"{name}.sqlite"
        self._store = store
        self._disk = PredictionLog(f"sqlite:///{self.file}", store.timeout)
        self._memory: list[tuple[ModelInfo, LogEntry]] = []
        self._lock = threading.Lock()
        self._warned: set[str] = set()

    def add(self, models: Mapping[str, ModelInfo], entries: Sequence[LogEntry], size: int) -> list[LogEntry]:
        """As `PredictionLog.add_together`. Once `size` predictions wait, the entries are counted as lost."""
        # The file's counts would never reach the store.
        kept = [
            each if models[each.model].stores_inferred else replace(each, inferred_attribute=None) for each in entries
        ]
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._disk.count() < size:
                return self._disk.add_together(models, kept)
        except (StoreError, OSError) as error:
            self._warn_once(f"predictions wait in memory, and will not outlive this process, as {error}")
            with self._lock:
                if len(self._memory) < min(size, _MOST_IN_MEMORY):
                    self._memory += [(models[each.model], each) for each in entries]
                    return list(entries)
        self._warn_once("the spool is full, so further predictions are lost until the store is back")
        for entry in entries:
            UNLOGGED.labels(models[entry.model].task).inc()
        return list(entries)

    def move(self, ids: Sequence[str] | None = None) -> int:
        """Move the predictions with these ids to the store, or else a batch of any. Return how many there were.

        A prediction leaves the spool only once the store has it, and the store takes it once however often it comes.
        """
        return self._move_from_disk(ids) + self._move_from_memory(ids)

    def close(self) -> None:
        self._disk.close()

    def _move_from_disk(self, ids: Sequence[str] | None) -> int:
        try:
            waiting = self._disk.entries(ids, _MOST_IN_A_MOVE) if self.file.exists() else []
        except (StoreError, OSError) as error:
            self._warn_once(f"the spool cannot be read, as {error}")
            return 0
        if not waiting:
            return 0
        self._send(waiting)
        with suppress(StoreError):
            self._disk.remove([entry for _, entry in waiting])
            if not self._disk.count():
                self._disk.erase_traces()
            return len(waiting)
        return 0

    def _move_from_memory(self, ids: Sequence[str] | None) -> int:
        wanted = set(ids or ())
        with self._lock:
            held = self._memory
            waiting = held[:_MOST_IN_A_MOVE] if ids is None else [each for each in held if each[1].id in wanted]
        if waiting:
            self._send(waiting)
            sent = set(map(id, waiting))
            with self._lock:
                self._memory = [each for each in self._memory if id(each) not in sent]
        return len(waiting)

    def _send(self, waiting: list[tuple[ModelInfo, LogEntry]]) -> None:
        entries = [entry for _, entry in waiting]
        firsts = self._store.add_together({model.id: model for model, _ in waiting}, entries)
        for (model, entry), first in zip(waiting, firsts, strict=True):
            if entry.conflicts_with(first):
                self._warn_once("a prediction of the outage is lost, as the store has its id for another image")
                UNLOGGED.labels(model.task).inc()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)


@contextmanager
def caught_up_log(url: str) -> Iterator[PredictionLog]:
    """Open a log for a command, with the predictions that a service on this machine has left waiting for it."""
    with existing_log(url) as log:
        with closing(LogSpool(log)) as spool:
            while spool.move():
                pass
        yield log

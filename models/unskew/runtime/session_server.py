"""The process that holds a shared session, and runs what its callers have sent meanwhile as one batch."""

import json
import os
import signal
import sys
import threading
import time
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from pathlib import Path

import numpy as np

from unskew.errors import UnskewError
from unskew.runtime.graphs import GPU_BATCH_SIZES, Graph, runtime
from unskew.runtime.sharing import KEY_VARIABLE, address_of, receive, send
from unskew.support.arrays import Array

_FULL = GPU_BATCH_SIZES[-1]
_IDLE_SECONDS = 2


@dataclass(frozen=True)
class _Call:
    outputs: list[str]
    input: str
    rows: Array
    future: Future[dict[str, Array]] = field(default_factory=Future)


class Batcher:
    """A lone call never waits. A second batch starts beside a running one only when it is full, to upload meanwhile."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._running = graph, 0
        self._calls: deque[_Call] = deque()
        self._changed = threading.Condition()
        for _ in range(2):
            threading.Thread(target=self._serve, daemon=True).start()

    def submit(self, outputs: list[str], inputs: dict[str, Array]) -> Future[dict[str, Array]]:
        ((name, rows),) = inputs.items()
        with self._changed:
            self._calls.append(call := _Call(outputs, name, rows))
            self._changed.notify()
        return call.future

    def _serve(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: _size(self._calls) >= (_FULL if self._running else 1))
                calls = [self._calls.popleft()]
                while self._calls and _size(calls) + len(self._calls[0].rows) <= _FULL:
                    calls.append(self._calls.popleft())
                self._running += 1
            self._run(calls)
            with self._changed:
                self._running -= 1

    def _run(self, calls: list[_Call]) -> None:
        outputs = list(dict.fromkeys(name for call in calls for name in call.outputs))
        try:
            results = self._graph.run(outputs, {calls[0].input: np.concatenate([call.rows for call in calls])})
        except Exception as error:
            for call in calls:
                call.future.set_exception(error)
            return
        ends = np.cumsum([len(call.rows) for call in calls])[:-1]
        parts = {name: np.split(result, ends) for name, result in zip(outputs, results, strict=True)}
        for index, call in enumerate(calls):
            call.future.set_result({name: parts[name][index] for name in call.outputs})


def _size(calls: deque[_Call] | list[_Call]) -> int:
    return sum(len(call.rows) for call in calls)


def main() -> None:
    file, gpu, shape, dtype = json.loads(sys.argv[1])
    # Its callers get these too, and may still have requests to finish.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    try:
        listener = Listener(address_of(file, gpu), "AF_UNIX", backlog=128, authkey=os.environ[KEY_VARIABLE].encode())
    except OSError:
        return
    batcher: Batcher | UnskewError
    try:
        batcher = Batcher(runtime().cuda_graph(Path(file), gpu, np.zeros(shape, dtype)))
    except UnskewError as error:
        batcher = error
    callers: set[Connection] = set()
    threading.Thread(target=_accept, args=(listener, batcher, callers), daemon=True).start()
    time.sleep(_IDLE_SECONDS)
    while callers:
        time.sleep(_IDLE_SECONDS)


def _accept(listener: Listener, batcher: Batcher | UnskewError, callers: set[Connection]) -> None:
    while True:
        with suppress(AuthenticationError, EOFError, OSError):
            callers.add(connection := listener.accept())
            threading.Thread(target=_answer, args=(connection, batcher, callers), daemon=True).start()


def _answer(connection: Connection, batcher: Batcher | UnskewError, callers: set[Connection]) -> None:
    with connection, suppress(EOFError, OSError):
        send(connection, {} if isinstance(batcher, Batcher) else _failure(batcher), {})
        while isinstance(batcher, Batcher):
            note, inputs = receive(connection)
            future = batcher.submit(note["outputs"], inputs)
            error = future.exception()
            send(connection, _failure(error) if error else {}, {} if error else future.result())
    callers.discard(connection)


def _failure(error: BaseException) -> dict[str, object]:
    return {"error": [type(error).__name__, str(error)]}

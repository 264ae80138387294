"""Several processes that fill the batches of one session on a GPU.

The session lives in a process of its own. The first caller starts it, any caller starts it again if it has died, and it
ends with its last caller. So a service's workers, a job's processes and Ray's actors all share it in the same way.
"""

import hashlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path

from safetensors.numpy import load, save

from unskew.errors import NoCudaError, UnskewError
from unskew.runtime.graphs import Graph, runtime
from unskew.support.arrays import Array
from unskew.support.parallel import python_calling

# Processes with the same secret in this variable share their sessions. No other can connect.
KEY_VARIABLE = "UNSKEW_GPU_KEY"
_SERVER = f"{__package__}.session_server:main"
_STARTS = 3
_LOST = (EOFError, ConnectionError)


def gpu_graph(file: Path, gpu: int, blank: Array) -> Graph:
    if os.environ.get(KEY_VARIABLE) and sys.platform == "linux":
        return SharedGraph(file, gpu, blank)
    return runtime().cuda_graph(file, gpu, blank)


def address_of(file: str, gpu: int) -> str:
    """In Linux's abstract namespace, so that there is no file to be cleaned away or left behind."""
    identity = [os.environ[KEY_VARIABLE], os.environ.get("CUDA_VISIBLE_DEVICES"), file, gpu]
    return "\0unskew-" + hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]


def send(connection: Connection, note: Mapping[str, object], arrays: Mapping[str, Array]) -> None:
    connection.send_bytes(json.dumps(note).encode())
    connection.send_bytes(save(dict(arrays)))


def receive(connection: Connection) -> tuple[dict[str, list[str]], dict[str, Array]]:
    return json.loads(connection.recv_bytes()), load(connection.recv_bytes())


class SharedGraph:
    def __init__(self, file: Path, gpu: int, blank: Array) -> None:
        self._file = file
        self._address, self._key = address_of(str(file), gpu), os.environ[KEY_VARIABLE].encode()
        self._arguments = json.dumps([str(file), gpu, blank.shape, blank.dtype.str])
        self._starting = threading.Lock()
        self._idle = [self._connect()]

    def run(self, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
        with suppress(IndexError, *_LOST):
            return self._ask(self._idle.pop(), outputs, inputs)
        return self._ask(self._connect(), outputs, inputs)

    def _ask(self, connection: Connection, outputs: Sequence[str], inputs: Mapping[str, Array]) -> list[Array]:
        send(connection, {"outputs": list(outputs)}, inputs)
        note, results = receive(connection)
        self._idle.append(connection)
        if "error" in note:
            raise RuntimeError(note["error"][1])
        return [results[name] for name in outputs]

    def _connect(self) -> Connection:
        with self._starting:
            for _ in range(_STARTS):
                if connection := self._greeted():
                    return connection
                # Of several that start at once, one gets the address and the others end.
                server = subprocess.Popen([*python_calling(_SERVER), self._arguments], stdout=2)
                threading.Thread(target=server.wait, daemon=True).start()
                while server.returncode is None:
                    if connection := self._greeted():
                        return connection
                    time.sleep(0.05)
        raise NoCudaError(f"{self._file}: the process that holds the GPU's session keeps ending")

    def _greeted(self) -> Connection | None:
        """The greeting comes once the session has loaded, or has failed to."""
        try:
            connection = Client(self._address, "AF_UNIX", authkey=self._key)
            note, _ = receive(connection)
        except _LOST:
            return None
        if "error" in note:
            kind, message = note["error"]
            raise (NoCudaError if kind == NoCudaError.__name__ else UnskewError)(message)
        return connection

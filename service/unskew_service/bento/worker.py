"""The worker processes: how many there are, which GPU each takes, and the life of one around the routes."""

import gc
import ipaddress
import os
import signal
import socket
import sys
import threading
import time
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import uvicorn.config
from bentoml._internal.resource import NvidiaGpuResource

from unskew.support.notices import shown_on_stderr, warn
from unskew.support.parallel import cpu_count, feeders_for
from unskew_service.bento.supervisor import SECRET_VARIABLE, SUPERVISOR_VARIABLE, lifetime, start_marks
from unskew_service.limits import MIB
from unskew_service.settings import ServiceSettings
from unskew_service.supervision import REPOSITORY_VARIABLE, ModelRepository, follow_repository, replacement_metrics

if TYPE_CHECKING:
    from unskew_service.api.context import ServiceContext

# More than the series of a thousand classes take, so that the files need not grow.
_METRIC_FILE_BYTES = {"counter": 4 * MIB, "histogram": MIB // 4}


def start_worker(settings: ServiceSettings, gpu: int) -> "ServiceContext":
    lifetime.enter_context(shown_on_stderr())
    threading.Thread(target=_end_with_supervisor, name="supervisor", daemon=True).start()
    _reserve_metric_files()
    # Only now, since importing it opens those files.
    from unskew.runtime.session_server import KEY_VARIABLE
    from unskew_service.api.context import ServiceContext

    if (settings.workers or 1) > max(gpu_count(settings.device), 1):
        os.environ[KEY_VARIABLE] = os.environ[SECRET_VARIABLE]
    uvicorn.config.HTTP_PROTOCOLS["auto"] = "unskew_service.api.connections:LimitedProtocol"
    repository = _repository()
    bundles = repository.open(repository.entries())
    context = ServiceContext(bundles, settings, gpu)
    if settings.watch:
        threading.Thread(
            target=follow_repository, args=(repository, bundles, context.serve), name="follow", daemon=True
        ).start()
    return context


def listens_on_loopback() -> bool:
    """Asked of the socket that the supervisor hands down, since `bentoml serve --host` overrides the settings."""
    with socket.socket(fileno=os.dup(int(sys.argv[sys.argv.index("--fd") + 1]))) as listener:
        return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def mark_started() -> None:
    # The libraries' objects live for ever, and each full collection would stop all requests to look at them again.
    gc.freeze()
    start_marks().mkdir(exist_ok=True)
    (start_marks() / str(os.getpid())).touch()


def scraped_metrics(context: "ServiceContext") -> str:
    """Those that are not kept in the workers' files."""
    from unskew_service.monitoring.monitor import gauges_of

    return gauges_of([task.monitor for task in context.tasks]) + replacement_metrics(_repository())


def _repository() -> ModelRepository:
    return ModelRepository(Path(os.environ[REPOSITORY_VARIABLE]))


def _end_with_supervisor() -> None:
    while os.getppid() == int(os.environ[SUPERVISOR_VARIABLE]):
        time.sleep(0.5)
    warn("The supervisor has gone, so this worker stops.")
    os.kill(os.getpid(), signal.SIGTERM)


def _reserve_metric_files() -> None:
    """Prometheus's client maps sparse files, and a write to one on a full disk kills the process."""
    for kind, size in _METRIC_FILE_BYTES.items():
        file = Path(os.environ["PROMETHEUS_MULTIPROC_DIR"], f"{kind}_{os.getpid()}.db")
        if not file.exists():
            file.write_bytes(bytes(size))


def gpu_count(device: str) -> int:
    """Found without starting CUDA."""
    if device == "cpu" or not any(metadata.distributions(name="onnxruntime-gpu")):
        return 0
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return sum(name.strip() not in ("", "-1") for name in visible.split(","))
    return len(NvidiaGpuResource.from_system())


def default_workers(gpus: int) -> int:
    """On a CPU, one uses all cores. A GPU takes more images than one process can receive and decode."""
    return gpus * feeders_for(cpu_count() // gpus) if gpus else 1


def gpu_of_worker(worker_index: int, gpus: int) -> int:
    """BentoML counts workers from 1, and gives a replacement the number of the one that died."""
    return (worker_index - 1) % max(gpus, 1)

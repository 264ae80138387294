"""What BentoML's supervisor does besides: it tries the bundles, reports deaths, and gives up on hopeless workers."""

import atexit
import json
import os
import secrets
import signal
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import circus.watcher
from circus.exc import ConflictError

from unskew.errors import UnskewError
from unskew.support.notices import shown_on_stderr, warn
from unskew_service.bento.package import CONTAINER_VARIABLE, check_store_outlives_container
from unskew_service.settings import ServiceSettings
from unskew_service.supervision import (
    REPOSITORY_VARIABLE,
    STATE_VARIABLE,
    ModelRepository,
    fingerprint,
    run_preflight,
    state_folder,
    watch_sources,
)

SUPERVISOR_VARIABLE = "UNSKEW_SUPERVISOR_PID"
SECRET_VARIABLE = "UNSKEW_WORKERS_SECRET"
# One failed start may be bad luck, such as a moment's lack of memory.
_FAILED_STARTS = 3
# BentoML looks for dead workers only every ten seconds.
_CHECK_MILLISECONDS = 1000

# All that ends with the process.
lifetime = ExitStack()
atexit.register(lifetime.close)


def supervise(settings: ServiceSettings, packaged_repository: Path | None) -> None:
    """Runs once, before any worker starts. The workers inherit the environment."""
    if not (settings.bundle or packaged_repository):
        raise UnskewError("there is no bundle to serve: set UNSKEW_BUNDLE, or run `unskew serve BUNDLE`")
    state, paths = lifetime.enter_context(state_folder()), [path.absolute() for path in settings.bundle]
    lifetime.enter_context(shown_on_stderr())
    check_store_outlives_container()
    repository = ModelRepository(packaged_repository if packaged_repository and not paths else state / "repository")
    os.environ |= {
        "UNSKEW_DEVICE": settings.device,
        "UNSKEW_WORKERS": str(settings.workers),
        "UNSKEW_BUNDLE": json.dumps(list(map(str, paths))) if paths else "",
        REPOSITORY_VARIABLE: str(repository.folder),
        SECRET_VARIABLE: secrets.token_hex(),
        SUPERVISOR_VARIABLE: str(os.getpid()),
    }
    # With this set, BentoML leaves a dead worker dead, while the others go on passing the health checks.
    os.environ.pop(CONTAINER_VARIABLE, None)
    tried = [fingerprint(path) for path in paths if settings.watch]
    run_preflight()
    if tried:
        threading.Thread(target=watch_sources, args=(paths, tried, repository), name="watch", daemon=True).start()
    # BentoML makes the watcher of its workers after this, and has no way to pass it hooks.
    hooks = {"after_start": (_take_charge, True), "after_reap": (_Deaths().note, True)}
    circus.watcher.Watcher = partial(circus.watcher.Watcher, hooks=hooks)


def start_marks() -> Path:
    """The folder in which each worker that has started leaves a file, named by its process id."""
    return Path(os.environ[STATE_VARIABLE]) / "started"


def _take_charge(arbiter: Any, **_: Any) -> bool:
    checker = arbiter.ctrl.caller
    checker.stop()
    checker.callback_time = _CHECK_MILLISECONDS
    checker.start()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: arbiter.loop.asyncio_loop.call_soon_threadsafe(_stop, arbiter))
    return True


def _stop(arbiter: Any) -> None:
    """BentoML's own handler forgets a signal that comes while it is starting a worker."""
    try:
        if arbiter.ctrl.caller.is_running():
            arbiter.stop()
    except ConflictError:
        arbiter.loop.call_later(0.05, _stop, arbiter)


class _Deaths:
    def __init__(self) -> None:
        self._starts = self._failures = 0

    def note(self, arbiter: Any, watcher: Any, process_pid: int, exit_code: int | None, **_: Any) -> None:
        if not watcher.is_active():
            return
        started = {mark.name for mark in start_marks().glob("*")}
        if len(started) > self._starts:
            self._starts, self._failures = len(started), 0
        how = f"by {signal.Signals(-exit_code).name}" if exit_code and exit_code < 0 else f"with status {exit_code}"
        if str(process_pid) in started:
            warn(f"The worker {process_pid} ended {how}, and is being replaced.")
            return
        self._failures += 1
        warn(f"The worker {process_pid} ended {how} before it was ready.")
        if self._failures == _FAILED_STARTS:
            warn(f"{_FAILED_STARTS} workers in a row could not start, so the service stops.")
            # BentoML's command exits with 0 after any stop.
            atexit.register(_exit_as_failed)
            _stop(arbiter)


def _exit_as_failed() -> None:
    lifetime.close()
    os._exit(1)

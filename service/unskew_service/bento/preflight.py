"""Trying the bundle, the device and the store before any worker starts.

BentoML would restart a failing worker for ever, behind an open port. The trial runs in a child process, so that the
supervisor is left holding neither a model nor a CUDA context.
"""

import os
import subprocess
import sys
from pathlib import Path

import unskew
from unskew.errors import UnskewError, first_line
from unskew.support.notices import notice, shown_on_stderr
from unskew_service.settings import ServiceSettings, from_environment


def preflight() -> None:
    # In a bento the packages are not installed: they are wherever this process found them.
    roots = [str(Path(unskew.__file__).parents[1]), str(Path(__file__).parents[2])]
    program = f"import sys; sys.path[:0] = {roots!r}; from {__name__} import report; report()"
    trial = subprocess.run([sys.executable, "-P", "-c", program], stdout=subprocess.PIPE, check=False)
    if trial.returncode:
        raise UnskewError(os.fsdecode(trial.stdout) or f"loading the bundle failed with status {trial.returncode}")


def report() -> None:
    try:
        with shown_on_stderr():
            _try_everything()
    except (UnskewError, OSError, ModuleNotFoundError) as error:
        missing = '; install the extras, as in pip install ".[cpu,serve]"' if isinstance(error, ImportError) else ""
        sys.stdout.buffer.write(os.fsencode(first_line(error) + missing))
        sys.exit(1)


def _try_everything() -> None:
    from unskew_service.inference.worker import load_predictor
    from unskew_service.monitoring.monitor import prepare_store
    from unskew_service.monitoring.settings import MonitorSettings

    settings = from_environment(ServiceSettings)
    predictor = load_predictor(settings)
    store = prepare_store(from_environment(MonitorSettings), predictor.bundle)
    notice(f"Serving {predictor.bundle.task.name}, model {predictor.bundle.id}. {predictor.describe()}")
    notice(store)
    address = _address(settings)
    notice(f"Try it in a browser at {address}/ui; the routes are described at {address}/docs")
    if settings.api_key is None:
        notice("No API key is asked for; UNSKEW_API_KEY sets one.")


def _address(settings: ServiceSettings) -> str:
    """Empty where `bentoml serve` chooses the address, which it then prints itself."""
    if not (settings.host and settings.port):
        return ""
    host = "localhost" if settings.host in ("0.0.0.0", "::") else settings.host
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"

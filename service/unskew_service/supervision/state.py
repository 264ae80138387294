"""A running service's own folder. It is not in the temp folder, which others clean and fill."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_state_path

# How the supervisor tells its children.
STATE_VARIABLE = "UNSKEW_STATE_FOLDER"


@contextmanager
def state_folder() -> Iterator[Path]:
    """A new folder, or the one that an enclosing block has made. Those of killed services are cleared away."""
    if STATE_VARIABLE in os.environ:
        yield Path(os.environ[STATE_VARIABLE])
        return
    parent = _parent()
    for lock in parent.glob("*.lock"):
        with suppress(OSError), FileLock(lock, timeout=0):
            _remove(lock.with_suffix(""))
    folder = parent / uuid.uuid4().hex[:12]
    with FileLock(folder.with_suffix(".lock")):
        folder.mkdir()
        os.environ[STATE_VARIABLE] = str(folder)
        try:
            yield folder
        finally:
            del os.environ[STATE_VARIABLE]
            _remove(folder)


def _parent() -> Path:
    """A container may have no home that it can write to."""
    usual = user_state_path("unskew") / "serving"
    with suppress(OSError):
        usual.mkdir(mode=0o700, parents=True, exist_ok=True)
    return usual if os.access(usual, os.W_OK) else Path(tempfile.mkdtemp(prefix="unskew-serving-"))


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)

"""Notices and progress bars. They go to stderr, so that stdout holds only results."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def notice(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def progress(items: Iterable[T], what: str, total: int | None = None, unit: str = "image") -> Iterable[T]:
    """Show a bar with rate and ETA once the work has lasted a moment; sparingly where stderr is a log."""
    interval = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, desc=what, total=total, unit=unit, delay=2, mininterval=interval, smoothing=0.05)

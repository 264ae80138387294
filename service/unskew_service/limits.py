"""What a caller may send, and how much of it a worker holds at once. docs/http.md states each limit."""

from collections.abc import Iterator
from contextlib import contextmanager

from unskew.data.sources import MAX_IMAGE_BYTES

MIB = 2**20
# The largest image in base64, with room for the other fields.
MAX_IMAGE_BODY_BYTES = MAX_IMAGE_BYTES * 4 // 3 // MIB * MIB + 3 * MIB
MAX_OTHER_BODY_BYTES = 4 * MIB
MAX_HELD_BYTES = 256 * MIB
# Beyond that, for the first MiB of each body, so that a few large uploads cannot shut out ordinary photos.
SPARE_BYTES = 64 * MIB
MAX_HEADER_BYTES = 2**16
MAX_BATCH_IMAGES = 256
MAX_EMBEDDING_INPUTS = 256
# Of an error's message. JSON's escapes may double it, and the reply still stays under 2 kB.
MAX_ERROR_BYTES = 900
# A caller has this long for its headers, and for each further PROGRESS_BYTES of its body.
SILENCE_SECONDS = 30
PROGRESS_BYTES = 2**14
# After SIGTERM, a caller has this long to finish sending.
DRAIN_SECONDS = 15
# This only ends a request that is stuck, and allows for 1,000 new labels on a CPU.
REQUEST_SECONDS = 600


class BusyError(Exception):
    """A worker holds as much of something as it may. The request itself is sound."""


class Allowance:
    """A quantity that requests share. Past it, they are refused at once. For use on the event loop only."""

    def __init__(self, most: int, what: str) -> None:
        self._left = most
        self._what = what

    def check(self, amount: int, spare: int = 0) -> None:
        if amount > self._left + spare:
            raise BusyError(f"too many {self._what} are waiting; retry shortly")

    def take(self, amount: int, spare: int = 0) -> None:
        """`spare` is how far this taker may overdraw."""
        self.check(amount, spare)
        self._left -= amount

    def give_back(self, amount: int) -> None:
        self._left += amount

    @contextmanager
    def one(self) -> Iterator[None]:
        self.take(1)
        try:
            yield
        finally:
            self.give_back(1)

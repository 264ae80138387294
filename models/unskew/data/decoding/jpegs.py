"""The scans of a JPEG, one that lacks only its end marker, and the header of a JPEG XL file."""

import re
from collections.abc import Iterator

from unskew.data.decoding.refusals import not_readable

_MARKER = re.compile(rb"\xff([^\x00\xff\xd0-\xd8\x01])")
_FRAMES, _SCAN, _END = b"\xc0\xc1\xc2", 0xDA, b"\xff\xd9"
_SEQUENTIAL_FRAMES = b"\xc0\xc1"
_MAX_SEGMENTS = 2000
_JXL_STREAM, _JXL_CONTAINER = b"\xff\x0a", b"\0\0\0\x0cJXL \r\n\x87\n"
_JXL_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))


def runs_into_zeros(content: bytes) -> bool:
    """An interrupted download may leave zeros, and no marker after them. The decoder would take them for rows."""
    return content.endswith(bytes(4)) and _end_of_last_scan(content) == len(content)


def with_two_endings(content: bytes) -> tuple[bytes, bytes] | None:
    """The file, ended with two different fillings. They decode alike only if the picture takes nothing from them.

    None if a scan is missing altogether. An end marker alone would not do: the decoder paints missing rows grey.
    """
    if (end := _end_of_last_scan(content)) is None:
        return None
    data = content[: min(len(content[:end].rstrip(b"\0")) + 4, end)]
    # The restart markers let a file that was cut between two intervals read on into the filling.
    first, second = (
        data + b"".join(filling * 32 + bytes([0xFF, 0xD0 + restart % 8]) for restart in range(16)) + _END
        for filling in (b"\x00\x12", b"\xda\xb6")
    )
    return first, second


def has_one_scan(content: bytes) -> bool:
    """A progressive file has several, and so has one that stores its colours one after another."""
    components = None
    for kind, segment, _ in _segments(content):
        if kind in _SEQUENTIAL_FRAMES:
            components = segment[5:6]
        elif kind == _SCAN:
            return segment[:1] == components
    return False


def _segments(content: bytes) -> Iterator[tuple[int, bytes, int]]:
    """Each marker's kind, its segment, and where that ends."""
    position = 2
    for _ in range(_MAX_SEGMENTS if content.startswith(b"\xff\xd8") else 0):
        if (marker := _MARKER.search(content, position)) is None:
            return
        position = marker.end() + int.from_bytes(content[marker.end() : marker.end() + 2])
        yield marker[1][0], content[marker.end() + 2 : position], position


def _end_of_last_scan(content: bytes) -> int | None:
    """Where the data ends of the scan that gives the last coefficients their last bits."""
    unfinished: set[tuple[int, int]] = set()
    for kind, segment, end in _segments(content):
        if kind in _FRAMES:
            unfinished = {(component, index) for component in segment[6::3] for index in range(64)}
        elif kind == _SCAN and unfinished and len(segment) > 3 and segment[-1] & 0xF == 0:
            indices = range(segment[-3], segment[-2] + 1)
            unfinished -= {(component, index) for component in segment[1:-3:2] for index in indices}
            if not unfinished:
                marker = _MARKER.search(content, end)
                return marker.start() if marker else len(content)
    return None


def is_jpeg_xl(content: bytes) -> bool:
    return content.startswith((_JXL_STREAM, _JXL_CONTAINER))


def jpeg_xl_size(content: bytes) -> tuple[int, int]:
    """Its decoder has no way to stop after the header, so the limits could not be checked in time."""
    bits = _Bits(_codestream(content)[2:])
    size = bits.size()
    if not bits.take(1) and bits.take(1):  # The metadata is not all default, and has the extra fields.
        bits.take(3)
        if bits.take(1):
            bits.size()
        if bits.take(1) or bits.take(1):
            raise not_readable("a JPEG XL file with an animation or a preview; export one frame as PNG")
    return size


def _codestream(content: bytes) -> bytes:
    position = 0
    while content.startswith(_JXL_CONTAINER) and position < len(content):
        size, kind, header = int.from_bytes(content[position : position + 4]), content[position + 4 : position + 8], 8
        if size == 1:
            size, header = int.from_bytes(content[position + 8 : position + 16]), 16
        if kind in (b"jxlc", b"jxlp"):
            position += header + 4 * (kind == b"jxlp")
            break
        position += max(size, 8)
    if content[position : position + 2] != _JXL_STREAM:
        raise ValueError("no JPEG XL codestream")
    return content[position : position + 32]


class _Bits:
    def __init__(self, content: bytes) -> None:
        self._rest = int.from_bytes(content, "little")

    def take(self, count: int) -> int:
        self._rest, value = divmod(self._rest, 1 << count)
        return value

    def size(self) -> tuple[int, int]:
        is_small = self.take(1)

        def side() -> int:
            return 8 * (self.take(5) + 1) if is_small else self.take((9, 13, 18, 30)[self.take(2)]) + 1

        height, ratio = side(), self.take(3)
        return height * _JXL_RATIOS[ratio - 1][0] // _JXL_RATIOS[ratio - 1][1] if ratio else side(), height

"""Reading text in whatever encoding it was saved in, hashing files, and writing atomically."""

import hashlib
import io
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes

from unskew.errors import UnskewError

_ENCODINGS = ("utf_8", "utf_16", "cp1252")
_ENCODING_SAMPLE_BYTES = 2**21


def text_stream(file: IO[bytes], name: object) -> io.TextIOWrapper:
    """Read a seekable file as UTF-8, UTF-16 or Windows-1252, judging by its first whole lines."""
    sample = file.read(_ENCODING_SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == _ENCODING_SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rpartition(b"\n")[0]
    # The first that decodes, not the likeliest: by its statistics, a short UTF-8 file can look like Windows-1252.
    matches = (from_bytes(sample, cp_isolation=[each], threshold=100).best() for each in _ENCODINGS)
    match = next((each for each in matches if each is not None), None)
    if match is None or "\0" in str(match):
        raise UnskewError(f"{name}: not a text file; save it as UTF-8")
    return io.TextIOWrapper(file, "utf_8_sig" if match.encoding == "utf_8" else match.encoding, newline="")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a path beside `target` to write a file or folder at. It becomes `target` only if the block succeeds."""
    target = target.resolve()
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    scratch.mkdir(parents=True)
    draft, replaced = scratch / target.name, scratch / f"{target.name}.replaced"
    try:
        yield draft
        if draft.is_dir() and target.is_dir():
            target.rename(replaced)
        draft.replace(target)
    finally:
        shutil.rmtree(scratch)


def write_text(target: Path, text: str) -> None:
    with staged(target) as draft:
        draft.write_text(text, encoding="utf-8")

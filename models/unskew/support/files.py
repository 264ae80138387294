"""Files: reading text in the encoding that it was saved in, hashing, and writing atomically, CSV included."""

import csv
import hashlib
import io
import json
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import psutil

from unskew.errors import UnskewError
from unskew.support.notices import warn

# Far above any real line or list of names, and low enough that a wrong file cannot fill the memory.
MAX_LINE_LENGTH = 8 * 2**20
MAX_TEXT_BYTES = 32 * 2**20
# Enough for a whole task file, and for thousands of a table's rows.
_ENCODING_SAMPLE_BYTES = 2**21
_NETWORK_DISKS = ("nfs", "cifs", "smb", "9p", "afs", "ceph", "lustre", "gpfs", "beegfs", "glusterfs", "fuse.")
# What other code pages, and UTF-8 among other bytes, look like in Windows-1252, and no Western word does.
_GARBLED = re.compile(
    r"[\x80-\x9f]|[\xc0-\xff]{4}|\b[\xc0-\xff]{2,}\b|\xc3[\xa1-\xbf]|[a-z][ŽŠŒŸ‡ˆ£¥³¹¿±¶][a-z]"  # noqa: RUF001
)

# Apostrophes that are part of the text get one more, so that `unescaped` is exact.
_FORMULA = re.compile(r"'*([\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")


def encoding_of(file: IO[bytes], name: object) -> str:
    """Judge a seekable file by its first whole lines. An encoding other than Unicode is a guess, and gets a warning.

    A table has too few words outside ASCII to tell which other code page it is in, so such a file is refused.
    """
    from ftfy import guess_bytes  # Slow to import, and many runs read no text.

    sample = file.read(_ENCODING_SAMPLE_BYTES)
    file.seek(0)
    if len(sample) == _ENCODING_SAMPLE_BYTES and b"\0" not in sample:
        sample = sample.rpartition(b"\n")[0]
    try:
        text, guess = guess_bytes(sample)
    except UnicodeError as error:
        raise UnskewError(f"{name}: damaged UTF-16 text; save it as UTF-8") from error
    if "\0" in text:
        raise UnskewError(f"{name}: not a text file; save it as UTF-8")
    if guess.startswith("utf"):
        return "utf_16" if guess == "utf-16" else "utf_8_sig"
    if _GARBLED.search(text):
        raise UnskewError(f"{name}: not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    encoding, called = ("mac_roman", "Mac Roman") if guess == "macroman" else ("cp1252", "Windows-1252")
    warn_of_guess(name, called, text)
    return encoding


def warn_of_guess(name: object, encoding: str, text: str) -> None:
    if word := re.search(r"\w{0,20}[^\0-\x7f][^\s,;|/\"]{0,20}", text):
        warn(f"{name}: not Unicode, so {encoding} was assumed. If {word[0]!r} looks wrong, save it as UTF-8.")


def text_stream(file: IO[bytes], name: object) -> io.TextIOWrapper:
    """For a file that is read whole."""
    if file.seek(0, io.SEEK_END) > MAX_TEXT_BYTES:
        raise UnskewError(f"{name}: over the limit of {MAX_TEXT_BYTES // 2**20} MiB for such a file")
    file.seek(0)
    return io.TextIOWrapper(file, encoding_of(file, name), newline="")


def text_lines(file: IO[bytes], encoding: str, name: object, longest: int = MAX_LINE_LENGTH) -> Iterator[str]:
    stream = io.TextIOWrapper(file, encoding, newline="")
    try:
        for number, line in enumerate(iter(partial(stream.readline, longest + 1), ""), 1):
            if len(line) > longest:
                limit = f"the limit of {longest:,} characters"
                raise UnskewError(
                    f"{name}, line {number}: the line is over {limit}; shorten or remove its longest cell"
                )
            yield line
    except UnicodeError as error:
        raise UnskewError(f"{name}: not {encoding} text throughout; save it as UTF-8") from error


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sha256_of_folder(folder: Path) -> str:
    """Of the files directly in it, in the order of their names."""
    digests = (sha256_of(file) for file in sorted(folder.iterdir()) if file.is_file())
    return hashlib.sha256("".join(digests).encode()).hexdigest()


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


def journal_mode(database: Path) -> str:
    """SQLite's write-ahead log lives in shared memory, which a network disk cannot keep in step between hosts."""
    mounts = (each for each in psutil.disk_partitions(all=True) if database.resolve().is_relative_to(each.mountpoint))
    mount = max(mounts, key=lambda each: len(each.mountpoint), default=None)
    return "DELETE" if mount and mount.fstype.startswith(_NETWORK_DISKS) else "WAL"


def write_spreadsheet(target: Path, header: Iterable[str], rows: Iterable[Iterable[Any]]) -> int:
    """Return the number of rows. Lists and mappings are written as JSON."""
    count = 0
    # Without the byte-order mark, Excel reads UTF-8 as a local code page.
    with staged(target) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(_cell, header))
        for row in rows:
            writer.writerow(map(_cell, row))
            count += 1
    return count


def unescaped(text: str) -> str:
    """A cell's text without the apostrophe that `write_spreadsheet` puts before a formula."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, str) and _FORMULA.match(value) and not _NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value

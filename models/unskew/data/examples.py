"""One image of a data set, as every reader of DATA gives it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from unskew.data.images import is_image_name
from unskew.data.sources import ImageRef
from unskew.support.notices import notice


@dataclass(frozen=True)
class Example:
    """`place` says where it was listed, for messages. `prediction` is another model's answer, for audits."""

    image: ImageRef
    label: str | None
    place: str
    attribute: str | None = None
    split: str | None = None
    mask: Path | None = None
    prediction: str | None = None
    spurious_mask: Path | None = None
    # Its row has a `suggested` cell: a model chose it for labelling, so it is no random sample.
    was_suggested: bool = False


@dataclass(frozen=True)
class Unreadable:
    """An image that was left out. `error` names it and the cause."""

    path: str
    error: str


def images_under(folder: Path) -> list[Path]:
    """The images anywhere below a folder, in a fixed order. Other files are skipped and counted."""
    files = sorted(_files_under(folder, frozenset()))
    images = [file for file in files if is_image_name(file.name) and not _is_hidden(file.relative_to(folder))]
    if skipped := len(files) - len(images):
        notice(f"{folder}: skipped {skipped} file(s) that are hidden or not images.")
    return images


def _files_under(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Unlike `os.walk`, this reports a folder that it cannot read, and follows links but not in circles."""
    if (real := folder.resolve()) not in ancestors:
        for entry in folder.iterdir():
            yield from _files_under(entry, ancestors | {real}) if entry.is_dir() else [entry]


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)

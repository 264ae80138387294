"""DATA: a folder of class folders, a table, or a benchmark in its own layout."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias
from unicodedata import normalize

import numpy as np
from PIL import Image

from unskew.data.examples import Example, Unreadable, images_under
from unskew.data.layouts import read_benchmark
from unskew.data.sources import HeldImage, ImageRef, ImageSource
from unskew.data.tables import read_table
from unskew.errors import ImageError, UnskewError, listed
from unskew.support.names import fold
from unskew.support.notices import notice, warn
from unskew.task import Task

_SPLIT_SYNONYMS = {"validation": "val", "valid": "val", "training": "train"}


# A path, a pandas or Arrow table, or a Hugging Face dataset. Those libraries need not be installed to name their types.
Data: TypeAlias = Any


@dataclass(frozen=True)
class Dataset:
    """`name` is for messages."""

    name: str
    examples: list[Example]
    unreadable: tuple[Unreadable, ...] = ()

    def without(self, errors: Mapping[int, ImageError]) -> Self:
        """Leave out the rows whose images could not be read, and list them."""
        left_out = [Unreadable(str(self.examples[row].image), str(error)) for row, error in errors.items()]
        if len(left_out) == len(self.examples):
            raise ImageError(f"{self.name}: none of its images can be read; the first is {left_out[0].error}")
        for each in left_out:
            warn(f"Left out {each.error}")
        kept = [example for row, example in enumerate(self.examples) if row not in errors]
        return replace(self, examples=kept, unreadable=(*self.unreadable, *left_out))

    @property
    def images(self) -> list[ImageRef]:
        return [example.image for example in self.examples]

    @property
    def labels(self) -> list[str]:
        return [example.label or "" for example in self.examples]

    @property
    def attributes(self) -> list[str | None] | None:
        """None if the data gives no attribute at all."""
        values = [example.attribute for example in self.examples]
        return values if any(values) else None


def load_dataset(
    data: Data,
    task: Task | None,
    *,
    split: str | None = None,
    usual_split: str | None = None,
    group_by: str | None = None,
    columns: Mapping[str, str] | None = None,
    labelled: bool = True,
) -> Dataset:
    """Read DATA, with labels and attribute values spelled as in `task`.

    `split` must be in the data. Without it, `usual_split` is taken if the data has it, else all rows.
    `group_by` names the column to take attributes from, in place of `attribute`.
    """
    source = Path(data)
    if not source.exists():
        raise UnskewError(f"{source}: no such file or folder")
    wanted = _attribute_columns(task, group_by)
    examples = read_benchmark(source)
    if examples is None:
        examples = _read_folder(source, labelled) if source.is_dir() else _read_rows(source, wanted, labelled)
    elif "attribute" not in wanted:
        examples = [replace(example, attribute=None) for example in examples]
    examples = _in_split(examples, source, split, usual_split)
    if not examples:
        raise UnskewError(f"{source}: it holds no images")
    values = [value for kind in task.attributes.values() for value in kind] if task else []
    spelling = _spellings([*values, *(example.attribute for example in examples)])
    examples = [replace(each, attribute=each.attribute and spelling[fold(each.attribute)]) for each in examples]
    return Dataset(str(source), _with_class_ids(examples, source, task) if labelled else examples)


def images_in(images: Data) -> list[ImageSource]:
    """One image, or several, as a list."""
    is_one = isinstance(images, str | os.PathLike | bytes | Image.Image | HeldImage)
    return [images] if is_one or (isinstance(images, np.ndarray) and images.ndim in (2, 3)) else list(images)


def _attribute_columns(task: Task | None, group_by: str | None) -> list[str]:
    """Where attributes may be, best first. `attribute` stands for the task's first kind, and for no other."""
    first_kind = (task and task.kind()) or "attribute"
    if group_by is None:
        return ["attribute", first_kind]
    return [group_by, "attribute"] if fold(group_by) in (fold(first_kind), "attribute") else [group_by]


def _read_folder(folder: Path, labelled: bool) -> list[Example]:
    images = images_under(folder)
    loose = [image for image in images if image.parent == folder]
    if labelled and loose:
        raise UnskewError(f"{loose[0]}: not in a class's subfolder; lay the images out as {folder}/CLASS/IMAGE")
    return [Example(image, image.relative_to(folder).parts[0] if labelled else None, str(image)) for image in images]


def _read_rows(source: Path, attribute_columns: list[str], labelled: bool) -> list[Example]:
    required = ["path", "label"] if labelled else ["path"]

    def located(cell: str) -> Path:
        """The table may come from a system that writes separators or accents in another way than this disk."""
        spellings = dict.fromkeys([cell, *(normalize(form, cell.replace("\\", "/")) for form in ("NFC", "NFD"))])
        paths = [source.parent / os.path.expanduser(spelling) for spelling in spellings]  # noqa: PTH111
        return next(filter(os.path.exists, paths), paths[0]) if paths[1:] else paths[0]

    examples = []
    with source.open("rb") as file:
        table = read_table(file, str(source), required)
        attribute = next(filter(table.has, attribute_columns), attribute_columns[0])
        for row in table.rows:
            if empty := [column for column in required if not row.text(column)]:
                raise UnskewError(f"{row.place}: the {empty[0]} is empty")
            examples.append(
                Example(
                    located(row.text("path")),
                    row.text("label") if labelled else None,
                    row.place,
                    row.text(attribute) or None,
                    row.text("split") or None,
                    located(row.text("mask")) if row.text("mask") else None,
                    row.text("prediction") or None,
                    located(row.text("spurious_mask")) if row.text("spurious_mask") else None,
                    was_suggested=bool(row.text("suggested")),
                )
            )
    return examples


def _in_split(examples: list[Example], source: Path, split: str | None, usual: str | None) -> list[Example]:
    def key(name: str | None) -> str:
        folded = fold(name or "").rstrip(".")
        return _SPLIT_SYNONYMS.get(folded, folded)

    present = sorted({key(example.split) for example in examples} - {""})
    if split is not None and key(split) not in present:
        raise UnskewError(f"{source}: no split {split!r}; it has {listed(present) or 'no splits'}")
    chosen = split or (usual if usual in present else None)
    if split is None and len(present) > 1:
        notice(f"{source}: using {f'the {chosen} split' if chosen else 'all splits'} of {listed(present)}.")
    return examples if chosen is None else [example for example in examples if key(example.split) == key(chosen)]


def _spellings(names: Iterable[str | None]) -> dict[str, str]:
    """Map each folded name to the first way in which it was written."""
    return {fold(name): normalize("NFC", name) for name in reversed([name for name in names if name])}


def _with_class_ids(examples: list[Example], source: Path, task: Task | None) -> list[Example]:
    labels = [example.label for example in examples]
    ids = task.label_lookup() if task else _spellings([*labels, *(example.prediction for example in examples)])
    if unknown := [example for example in examples if fold(example.label or "") not in ids]:
        names = dict.fromkeys(example.label or "" for example in unknown)
        raise UnskewError(
            f"{source}: unknown label(s) {listed(names, 20)}, first at {unknown[0].place}; "
            f"the classes are {listed(dict.fromkeys(ids.values()))}"
        )
    return [
        replace(each, label=ids[fold(each.label or "")], prediction=ids.get(fold(each.prediction or "")))
        for each in examples
    ]

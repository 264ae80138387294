"""Reading a bundle: the immutable folder in which training and serving meet."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from unskew.errors import MissingPartError, UnskewError
from unskew.head import Head
from unskew.manifest import (
    HEADS_FILE,
    MANIFEST_FILE,
    OWN_FILES,
    PROBE_FILE,
    HeadInfo,
    Manifest,
    check_hashes,
    read_manifest,
)
from unskew.output import ATTRIBUTE, MAIN, PLAIN, Output, outputs_from
from unskew.runtime.encoders import Encoder
from unskew.shared_encoder import find_encoder
from unskew.support.arrays import Array
from unskew.support.files import staged
from unskew.task import Task

_HEAD_ARRAYS = ("bank", "sizes", "offsets", "image_matrix", "text_matrix")


@dataclass(frozen=True)
class Bundle:
    """A slim bundle's `encoder` lies in another folder."""

    folder: Path
    manifest: Manifest
    heads: Mapping[str, Head]
    encoder: Encoder

    @classmethod
    def open(cls, path: str | os.PathLike[str], at_hand: Sequence[Encoder] = ()) -> Self:
        """Read a bundle, after checking every file against its hash. A slim one may borrow an encoder `at_hand`."""
        # Resolved once, so that a link switched to a newer bundle cannot mix two bundles' parts.
        folder = Path(path).resolve()
        manifest = read_manifest(folder)
        check_hashes(folder, manifest)
        encoder = find_encoder(folder, manifest, at_hand) if manifest.slim else Encoder(folder, manifest.encoder)
        arrays = load_file(folder / HEADS_FILE)
        heads = {}
        for name, info in manifest.heads.items():
            stored: dict[str, Any] = {key: arrays.get(f"{name}/{key}") for key in _HEAD_ARRAYS}
            heads[name] = Head(**dict(info), **stored)
        return cls(folder, manifest, heads, encoder)

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def task(self) -> Task:
        return self.manifest.task

    @property
    def is_open(self) -> bool:
        """Whether it has no classes, and answers only for labels that come with an image."""
        return not self.task.classes

    @property
    def labels(self) -> tuple[str, ...]:
        return () if self.is_open else self.main.labels

    @cached_property
    def class_ids(self) -> dict[str, str]:
        return self.task.label_lookup()

    @cached_property
    def outputs(self) -> Mapping[str, Output]:
        bound = self.manifest.error_bound
        return outputs_from(self.heads, bound.thresholds if bound else None)

    @property
    def main(self) -> Output:
        """The output that was fitted, and that answers for the task."""
        self.require_classes()
        return self.outputs[MAIN]

    def require_classes(self) -> None:
        if self.is_open:
            raise MissingPartError(
                "this is an open bundle, which has no classes: give `labels` with an image to classify or explain it. "
                "For anything else, fit a bundle for your classes"
            )

    @property
    def projection(self) -> tuple[Array | None, Array | None]:
        """The main head's matrices for images and for text."""
        return (None, None) if self.is_open else (self.main.head.image_matrix, self.main.head.text_matrix)

    @property
    def plain(self) -> Output | None:
        """Plain zero-shot, as a baseline. A fine-tuned network has none."""
        return self.outputs.get(PLAIN)

    def attribute(self, kind: str | None = None) -> Output | None:
        """The output that infers this kind of attribute, or the default kind if the bundle has one."""
        if kind is None:
            return self.outputs.get(ATTRIBUTE)
        return None if self.task.groups_by_class(kind) else self.output(f"{ATTRIBUTE}.{self.task.kind(kind)}")

    def output(self, name: str) -> Output:
        if name not in self.heads:
            raise MissingPartError(f"the bundle has no {name!r} head; it has {', '.join(self.heads)}")
        return self.outputs[name]

    def head(self, name: str) -> Head:
        return self.output(name).head

    def attribute_head(self, kind: str | None = None) -> Head | None:
        output = self.attribute(kind)
        return output.head if output else None

    def copy_to(self, out: Path, *, force: bool = False, slim: bool = False) -> None:
        """By the manifest, so that nothing else that lies in the folder goes along. `slim` leaves the encoder out."""
        check_destination(out, force)
        with staged(out) as folder:
            for name in (MANIFEST_FILE, *(OWN_FILES if slim else self.manifest.files)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, folder / name)
            if slim:
                manifest = folder / MANIFEST_FILE
                manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"slim": True}, indent=1))

    def probe(self) -> dict[str, Array]:
        """`pixels` of one image, and under each image graph's name the embedding that it gave for them."""
        return load_file(self.folder / PROBE_FILE)


def check_destination(out: Path, force: bool) -> None:
    """Call before any slow work. Even `force` replaces nothing but a bundle."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not ((out / MANIFEST_FILE).is_file() and ((out / "graphs").is_dir() or (out / HEADS_FILE).is_file())):
        raise UnskewError(f"{out}: it exists and is not a bundle; choose another --out")
    if not force:
        raise UnskewError(f"{out}: a bundle is there already; choose another --out, or replace it with --force")


def save_heads(folder: Path, heads: Mapping[str, Head]) -> dict[str, HeadInfo]:
    """Write the heads' arrays and return the rest, for the manifest."""
    arrays = {
        f"{name}/{key}": np.ascontiguousarray(array)
        for name, head in heads.items()
        for key in _HEAD_ARRAYS
        if (array := getattr(head, key)) is not None
    }
    save_file(arrays, folder / HEADS_FILE)
    return {name: HeadInfo.model_validate(head, from_attributes=True) for name, head in heads.items()}

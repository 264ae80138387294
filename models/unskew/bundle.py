"""Reading a bundle: the immutable folder in which training and serving meet."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError
from safetensors.numpy import load_file, save_file

from unskew.decision import SCOPE_HEAD, DecisionRule
from unskew.errors import MissingPartError, UnskewError, describe_invalid
from unskew.head import Head
from unskew.manifest import FORMAT_VERSION, HeadInfo, Manifest, content_id
from unskew.runtime.encoders import Encoder
from unskew.support.arrays import Array
from unskew.support.files import sha256_of, staged
from unskew.support.parallel import cpu_count, ordered_map
from unskew.task import Task

MANIFEST_FILE = "manifest.json"
HEADS_FILE = "heads.safetensors"
PROBE_FILE = "probe.safetensors"
_HEAD_ARRAYS = ("bank", "sizes", "offsets", "image_matrix", "text_matrix")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    heads: Mapping[str, Head]

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Read a bundle, after checking every file against its hash."""
        # Resolved once, so that a link switched to a newer bundle cannot mix two bundles' parts.
        folder = Path(path).resolve()
        manifest = _read_manifest(folder)
        _check_hashes(folder, manifest.hashes)
        arrays = load_file(folder / HEADS_FILE)
        heads = {}
        for name, info in manifest.heads.items():
            stored: dict[str, Any] = {key: arrays.get(f"{name}/{key}") for key in _HEAD_ARRAYS}
            heads[name] = Head(**dict(info), **stored)
        return cls(folder, manifest, heads)

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def task(self) -> Task:
        return self.manifest.task

    @property
    def encoder(self) -> Encoder:
        return Encoder(self.folder, self.manifest.encoder)

    @property
    def rule(self) -> DecisionRule:
        """For the main head's answers."""
        bound, labels = self.manifest.error_bound, self.head("main").labels
        thresholds = None if bound is None else np.array([bound.thresholds[label] for label in labels])
        return DecisionRule(self.heads.get(SCOPE_HEAD), thresholds)

    def head(self, name: str) -> Head:
        if name not in self.heads:
            raise MissingPartError(f"the bundle has no {name!r} head; it has {', '.join(self.heads)}")
        return self.heads[name]

    def attribute_head(self, kind: str | None = None) -> Head | None:
        """The head that infers this kind of attribute, or the default kind if the bundle has one."""
        if kind is None:
            return self.heads.get("attribute")
        return None if self.task.groups_by_class(kind) else self.head(f"attribute.{self.task.kind(kind)}")

    def copy_to(self, out: Path, *, force: bool = False) -> None:
        """By the manifest, so that nothing else that lies in the folder goes along."""
        check_destination(out, force)
        with staged(out) as folder:
            for name in (MANIFEST_FILE, *self.manifest.hashes):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder / name, folder / name)

    def probe(self) -> dict[str, Array]:
        """`pixels` of one image, and under each image graph's name the embedding that it gave for them."""
        return load_file(self.folder / PROBE_FILE)


def check_destination(out: Path, force: bool) -> None:
    """Call before any slow work. Even `force` replaces nothing but a bundle."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not ((out / MANIFEST_FILE).is_file() and (out / "graphs").is_dir()):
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


def _read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST_FILE
    if not file.is_file():
        cause = f"it has no {MANIFEST_FILE}" if folder.exists() else "there is no such folder"
        raise UnskewError(f"{folder}: not a bundle: {cause}; make one with `unskew fit`")
    try:
        document = json.loads(file.read_bytes())
        if (version := document["format_version"]) > FORMAT_VERSION:
            raise UnskewError(f"{file}: format version {version} is newer than this release reads; upgrade unskew")
        manifest = Manifest.model_validate(document)
    except ValidationError as error:
        raise UnskewError(f"{file}: damaged: {describe_invalid(error)}") from error
    except (ValueError, KeyError, TypeError) as error:
        raise UnskewError(f"{file}: damaged: not a bundle's manifest ({error})") from error
    if manifest.id != content_id(document):
        raise UnskewError(f"{file}: changed since the bundle was written; copy or fit the bundle again")
    return manifest


def _check_hashes(folder: Path, hashes: dict[str, str]) -> None:
    def check(name: str) -> None:
        file = folder / name
        if not file.is_file() or sha256_of(file) != hashes[name]:
            cause = "its hash differs from the manifest's" if file.exists() else "missing"
            raise UnskewError(f"{file}: {cause}; copy or fit the bundle again")

    list(ordered_map(check, hashes, cpu_count()))

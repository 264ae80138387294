"""A bundle's `manifest.json`: its schema, and checking a folder against it. docs/bundle.md describes each field."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from unskew.errors import UnskewError, describe_invalid
from unskew.runtime.encoders import EncoderInfo
from unskew.support.files import sha256_of
from unskew.support.parallel import cpu_count, ordered_map
from unskew.task import OpenTask, Task

FORMAT_VERSION = 3
MANIFEST_FILE = "manifest.json"
HEADS_FILE = "heads.safetensors"
PROBE_FILE = "probe.safetensors"
# All that is not the encoder's.
OWN_FILES = (HEADS_FILE, PROBE_FILE)
_OUTSIDE_THE_ID = ("id", "created", "unskew_version", "slim")


class HeadInfo(BaseModel, frozen=True):
    labels: tuple[str, ...]
    scale: float
    temperature: float
    normalise: bool


class Reference(BaseModel, frozen=True):
    """The shares of answers and inferred attributes on the images that a bundle was fitted with."""

    classes: dict[str, float]
    attributes: dict[str, float] = {}


class BoundedGroup(BaseModel, frozen=True):
    """`count` labels of the group set the thresholds. If they were too few to promise anything, it `needs` more."""

    label: str
    attribute: str | None
    count: int
    needs: int


class ErrorBound(BaseModel, frozen=True):
    """In each group that needs no more labels, at most `max_error` of the images get a wrong answer that is accepted.

    `thresholds` holds, by class, the probability from which the class cannot be ruled out.
    """

    max_error: float
    thresholds: dict[str, float]
    groups: list[BoundedGroup]
    inferred: bool


class Provenance(BaseModel, frozen=True):
    """How a bundle's heads came to be. `fast_margin` is the clearance below which a preview's answer is redone."""

    task: Task | OpenTask = Field(union_mode="left_to_right")
    method: str
    seed: int
    settings: dict[str, Any] = {}
    keywords: dict[str, list[str]] = {}
    evaluation: dict[str, Any] | None = None
    reference: Reference | None = None
    fast_margin: float | None = None
    error_bound: ErrorBound | None = None


class Manifest(Provenance, frozen=True):
    """A `slim` bundle leaves out the encoder's files. It still lists their hashes, and so has the full one's id."""

    format_version: int
    id: str
    created: str
    unskew_version: str
    encoder: EncoderInfo
    heads: dict[str, HeadInfo]
    hashes: dict[str, str]
    slim: bool = False

    @property
    def files(self) -> tuple[str, ...]:
        return OWN_FILES if self.slim else tuple(self.hashes)


def content_id(manifest: dict[str, Any]) -> str:
    """Hash all that decides a bundle's answers, so that the same fit has the same id and an edit shows."""
    content = {key: value for key, value in manifest.items() if key not in _OUTSIDE_THE_ID}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def read_manifest(folder: Path) -> Manifest:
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


def check_hashes(folder: Path, manifest: Manifest) -> None:
    def check(name: str) -> None:
        file = folder / name
        if not file.is_file() or sha256_of(file) != manifest.hashes[name]:
            cause = "its hash differs from the manifest's" if file.exists() else "missing"
            raise UnskewError(f"{file}: {cause}; copy or fit the bundle again")

    list(ordered_map(check, manifest.files, cpu_count()))

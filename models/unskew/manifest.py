"""The schema of a bundle's `manifest.json`. docs/bundle.md describes each field."""

import hashlib
import json
from typing import Any

from pydantic import BaseModel

from unskew.runtime.encoders import EncoderInfo
from unskew.task import Task

FORMAT_VERSION = 2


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

    task: Task
    method: str
    seed: int
    settings: dict[str, Any] = {}
    keywords: dict[str, list[str]] = {}
    evaluation: dict[str, Any] | None = None
    reference: Reference | None = None
    fast_margin: float | None = None
    error_bound: ErrorBound | None = None


class Manifest(Provenance, frozen=True):
    format_version: int
    id: str
    created: str
    unskew_version: str
    encoder: EncoderInfo
    heads: dict[str, HeadInfo]
    hashes: dict[str, str]


def content_id(manifest: dict[str, Any]) -> str:
    """Hash all that decides a bundle's answers, so that the same fit has the same id and an edit shows."""
    content = {key: value for key, value in manifest.items() if key not in ("id", "created", "unskew_version")}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]

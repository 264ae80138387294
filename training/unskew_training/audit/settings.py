"""The choices of one audit. The command holds their defaults, and audit.json records them."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel


class Settings(BaseModel, frozen=True):
    methods: tuple[str, ...]
    plain: bool
    classes: str | None
    vig: bool
    cam: str | None
    cam_class: Literal["predicted", "true"]
    tau: float
    tau_kind: Literal["quantile", "absolute"]
    captions: bool
    captioner: str
    max_captions: int
    vocabulary: Path | None
    sample: int | None
    amplified: Path | None
    encoder: str | None
    seed: int
    device: str

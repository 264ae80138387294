"""What `unskew.audit` was asked for. Its signature holds the defaults, and audit.json records the choices."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from unskew.classifier import Model
    from unskew.data.datasets import Data
    from unskew.support.public import StrPath

METHODS = ("b2t", "domino", "facts")
CAMS = ("served", "gradcam", "gradcam++", "hirescam", "scorecam", "fullgrad")
CamClass = Literal["predicted", "true", "wrong"]
TauKind = Literal["quantile", "absolute"]


@dataclass(frozen=True)
class AuditRequest:
    model: "Model | Data"
    data: "Data"
    out: "StrPath | None"
    method: tuple[str, ...]
    plain: bool
    classes: list[str] | None
    vig: bool
    cam: str | None
    cam_class: CamClass
    tau: float
    tau_kind: TauKind
    captions: bool
    captioner: "StrPath"
    max_captions: int
    vocabulary: "StrPath | None"
    sample: int | None
    amplified: "Model | None"
    encoder: str | None
    split: str | None
    columns: dict[str, str] | None
    seed: int
    device: str

"""`unskew.audit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from unskew.errors import ArgumentError
from unskew.support.public import Count, Device, Seed, Share, public
from unskew_training.audit.request import CAMS, METHODS, AuditRequest, CamClass, TauKind
from unskew_training.defaults import CAPTIONER

if TYPE_CHECKING:
    from unskew.classifier import Model
    from unskew.data.datasets import Data
    from unskew.support.public import StrPath
    from unskew_training.audit.result import Audit


_TAU = 0.7


@public
def audit(
    model: "Model | Data",
    data: "Data",
    *,
    out: "StrPath | None" = None,
    method: str | Sequence[str] = METHODS,
    plain: bool = False,
    classes: str | list[str] | None = None,
    vig: bool | None = None,
    cam: str | None = None,
    cam_class: CamClass = "predicted",
    tau: Share = _TAU,
    tau_kind: TauKind = "quantile",
    captions: bool = True,
    captioner: "StrPath" = CAPTIONER,
    max_captions: Count = 32,
    vocabulary: "StrPath | None" = None,
    sample: Annotated[int, Ge(10)] | None = None,
    amplified: "Model | None" = None,
    encoder: str | None = None,
    split: str | None = None,
    columns: dict[str, str] | None = None,
    seed: Seed = 0,
    device: Device = "auto",
) -> "Audit":
    """Find and name a model's biases, from class labels alone.

    `model` is a classifier, a bundle, timm:ARCH/FILE, torchvision:ARCH/FILE, or a table with the columns path and
    prediction. `out` names a folder for report.html and audit.json, which replace any that are there.
    ViG is off unless `vig` or one of its settings asks for it. `fit` and `train` take the result as `keywords`.
    """
    method, cam = _methods(method), None if cam is None else _cam(cam)
    if isinstance(classes, str):
        classes = [name.strip() for name in classes.split(",")] if classes else None
    if vig is None:
        vig = (cam, cam_class, tau, tau_kind) != (None, "predicted", _TAU, "quantile")
    request = AuditRequest(**locals())
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise ArgumentError("out", f"{out} is a file; name a folder")
    from unskew_training.audit.auditing import run_audit

    return run_audit(request)


def _methods(given: str | Sequence[str]) -> tuple[str, ...]:
    asked = (given if isinstance(given, str) else ",".join(given)).lower().replace(",", " ").split()
    if not asked or set(asked) - set(METHODS):
        raise ArgumentError("method", f"choose among {','.join(METHODS)}")
    return tuple(method for method in METHODS if method in asked)


def _cam(given: str) -> str:
    """Takes the names as papers spell them too: Grad-CAM++, GradCAMPlusPlus."""
    name = given.lower().replace("-", "").replace("_", "").replace("plusplus", "++")
    if name not in CAMS:
        raise ArgumentError("cam", f"should be one of {', '.join(CAMS)}, not {given!r}")
    return name

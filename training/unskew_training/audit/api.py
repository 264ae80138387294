"""`unskew.audit`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from unskew.errors import ArgumentError
from unskew.support.notices import notice
from unskew.support.public import Count, Device, Seed, Share, public
from unskew_training.audit.settings import METHODS, AuditSettings, CamClass, TauKind, parse_cam, parse_methods
from unskew_training.defaults import CAPTIONER

if TYPE_CHECKING:
    from unskew.classifier import Model
    from unskew.data.datasets import Data
    from unskew.support.public import StrPath
    from unskew_training.audit.report import Audit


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
    cam_class: CamClass = AuditSettings.cam_class,
    tau: Share = AuditSettings.tau,
    tau_kind: TauKind = AuditSettings.tau_kind,
    captions: bool = True,
    captioner: "StrPath" = CAPTIONER,
    max_captions: Count = AuditSettings.max_captions,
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
    ViG is off unless `vig` is True, and its settings need that. `fit` and `train` take the result as `keywords`.
    """
    methods, cam = parse_methods(method), None if cam is None else parse_cam(cam)
    settings = AuditSettings(methods, bool(vig), cam_class, tau, tau_kind, max_captions, sample, seed)
    _refuse_stray_vig_settings(settings, cam, is_vig_said=vig is not None)
    if isinstance(classes, str):
        classes = [name.strip() for name in classes.split(",")] if classes else None
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise ArgumentError("out", f"{out} is a file; name a folder")
    from unskew.data.datasets import load_dataset
    from unskew_training.audit.captions import Captioner
    from unskew_training.audit.concepts import read_words
    from unskew_training.audit.subject import load_amplified, load_subject, matching_embedder

    # What can be refused comes ahead of the first slow step.
    own_words = read_words(Path(vocabulary)) if vocabulary else []
    describe = Captioner(str(captioner), device) if captions and "b2t" in methods else None
    read = partial(load_dataset, data, split=split, usual_split="val", columns=columns)
    subject = load_subject(
        model,
        read,
        plain=plain,
        classes=classes,
        cam=cam,
        vig=bool(vig),
        encoder=encoder,
        columns=columns,
        device=device,
    )
    # Only now, so that bad data does not wait for these slow imports.
    from unskew_training.audit.discovery import find, tried_words
    from unskew_training.audit.evidence import AuditEvidence
    from unskew_training.audit.report import Audit, report_page

    if vig and subject.heatmap_source is None:
        notice("This model gives no heatmaps, so the audit runs without ViG.")
    embedder = matching_embedder(subject, encoder, device)
    readable, embeddings = embedder.dataset(subject.dataset)
    evidence = AuditEvidence(subject.narrowed_to(readable), embedder, embeddings, settings, describe, own_words)
    findings = find(evidence, None if amplified is None else load_amplified(amplified, evidence.subject, device))
    findings = findings.model_copy(update={"mending": tried_words(findings, evidence)})
    result = Audit(findings, report_page(findings, evidence), findings.unreadable, None if out is None else Path(out))
    if out is not None:
        result.save(out)
    return result


def _refuse_stray_vig_settings(settings: AuditSettings, cam: str | None, *, is_vig_said: bool) -> None:
    for name in ("tau", "tau_kind"):
        if getattr(settings, name) != getattr(AuditSettings, name) and not settings.vig:
            raise ArgumentError(name, "it needs --vig")
    # The report shows the heatmaps too, so these two may be meant either way.
    if not is_vig_said and (cam or settings.cam_class != AuditSettings.cam_class):
        advice = "it needs --vig, or --no-vig to change only the heatmaps of the report"
        raise ArgumentError("cam" if cam else "cam_class", advice)

"""One audit, from MODEL and DATA to its findings."""

from pathlib import Path

import numpy as np

from unskew.bundle import MANIFEST_FILE
from unskew.errors import UnskewError
from unskew.runtime.encoders import ImageEncoder
from unskew.support.arrays import Array
from unskew.support.notices import notice
from unskew_training.audit.captions import Captioner
from unskew_training.audit.control import SHUFFLES
from unskew_training.audit.discovery import Discovery, discover_keywords, discover_slices
from unskew_training.audit.domino import Domino
from unskew_training.audit.evidence import Evidence
from unskew_training.audit.facts import Facts
from unskew_training.audit.findings import ClassResult, Findings, Overlap, Used
from unskew_training.audit.ground_truth import mask_overlap, precision_at_10
from unskew_training.audit.lexicon import read_words
from unskew_training.audit.outcomes import Outcomes
from unskew_training.audit.settings import Settings
from unskew_training.audit.subjects.from_bundle import bundle_subject, load_amplified
from unskew_training.audit.subjects.from_table import table_subject
from unskew_training.audit.subjects.subject import Subject
from unskew_training.defaults import ENCODER

_WEIGHT_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".safetensors")


def run_audit(model: str, data: Path, split: str | None, settings: Settings) -> tuple[Findings, Evidence]:
    # What can be refused comes ahead of the first slow step.
    own_words = read_words(settings.vocabulary) if settings.vocabulary else []
    wants_captions = settings.captions and "b2t" in settings.methods
    captioner = Captioner(settings.captioner, settings.device) if wants_captions else None
    subject = _load_subject(model, data, split, settings)
    if settings.vig and subject.mapper is None:
        notice("This model gives no heatmaps, so the audit runs without ViG.")
    amplified = load_amplified(settings.amplified, subject, settings.device) if settings.amplified else None
    image_encoder = _matching_encoder(subject, settings)
    evidence = Evidence(subject, image_encoder, captioner, own_words, settings)
    overlap = _overlap(evidence)

    outcomes, labels = evidence.outcomes, subject.task.labels
    found = {method: _discover(method, evidence, amplified) for method in settings.methods if outcomes.audited}
    slices = [each for discovery in found.values() for each in discovery.slices]
    slices.sort(key=lambda each: (not each.beats_control, -each.strength))
    used = Used(
        **settings.model_dump(include={"methods", "cam_class", "tau", "tau_kind", "seed"}),
        encoder=image_encoder.encoder.info.name,
        vig=evidence.masking is not None,
        cam=subject.mapper and subject.mapper.cam,
        captioner=captioner and captioner.name,
        captioned=len(evidence.captions),
        sampled=evidence.sample.sum(),
        blank_heatmaps=len(evidence.blank_heatmaps),
        amplified=settings.amplified and settings.amplified.name,
        shuffles=SHUFFLES,
    )
    findings = Findings(
        model=subject.name,
        data=data.resolve().name,
        settings=used,
        accuracy=1 - outcomes.wrong.mean(),
        classes={label: _class_result(outcomes, index) for index, label in enumerate(labels)},
        control={method: discovery.bar for method, discovery in found.items()},
        keywords={label: [] for label in labels} | (found["b2t"].keywords if "b2t" in found else {}),
        slices=slices,
        precision_at_10=precision_at_10(subject.dataset, [labels[answer] for answer in outcomes.answers], slices),
        mask_overlap=overlap,
    )
    return findings, evidence


def _load_subject(model: str, data: Path, split: str | None, settings: Settings) -> Subject:
    path = Path(model)
    is_checkpoint = model.startswith(("timm:", "torchvision:"))
    is_table = path.is_file() or (any(path.glob("*.parquet")) and not (path / MANIFEST_FILE).exists())
    if not is_checkpoint and path.suffix.lower() in _WEIGHT_SUFFIXES:
        raise UnskewError(f"{model}: name its architecture too: timm:ARCH/{model} or torchvision:ARCH/{model}")
    if not is_checkpoint and not path.exists():
        raise UnskewError(f"{model}: no such bundle or table; a checkpoint is timm:ARCH/FILE or torchvision:ARCH/FILE")
    if settings.plain and (is_checkpoint or is_table):
        raise UnskewError(f"{model}: only a bundle has a plain head; leave --plain out")
    if settings.classes and not is_checkpoint:
        raise UnskewError(f"{model}: it names its own classes; leave --classes out")
    if is_checkpoint:
        from unskew_training.audit.subjects.from_checkpoint import checkpoint_subject

        return checkpoint_subject(model, data, split, settings)
    if is_table and settings.cam:
        raise UnskewError(f"{model}: a table of predictions has no heatmaps; leave --cam out")
    return table_subject(path, data, split) if is_table else bundle_subject(path, data, split, settings)


def _matching_encoder(subject: Subject, settings: Settings) -> ImageEncoder:
    if subject.image_encoder and not settings.encoder:
        return subject.image_encoder
    from unskew_training.export.library import exported_encoder

    image_encoder = ImageEncoder(exported_encoder(settings.encoder or ENCODER), settings.device)
    notice(f"Matching images to words with {image_encoder.encoder.info.name}. {image_encoder.describe()}")
    return image_encoder


def _discover(method: str, evidence: Evidence, amplified: Array | None) -> Discovery:
    if method == "b2t":
        return discover_keywords(evidence)
    seen = evidence.sample_embeddings, evidence.sample
    if method == "domino":
        return discover_slices(evidence, method, Domino(*seen, evidence.settings.seed))
    return discover_slices(evidence, method, Facts(*seen, evidence.embeddings, evidence.outcomes, amplified))


def _overlap(evidence: Evidence) -> list[Overlap] | None:
    mapper, examples = evidence.subject.mapper, evidence.subject.dataset.examples
    rows = np.flatnonzero([example.mask is not None for example in examples])
    if mapper is None or not len(rows):
        return None
    return mask_overlap([examples[row] for row in rows], evidence.heatmaps(rows), mapper.preprocessing)


def _class_result(outcomes: Outcomes, label: int) -> ClassResult:
    wrong = outcomes.wrong[outcomes.rows(label)]
    accuracy = 1 - wrong.mean() if len(wrong) else None
    return ClassResult(status=outcomes.status(label), count=len(wrong), errors=wrong.sum(), accuracy=accuracy)

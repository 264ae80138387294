"""One run of `fit`: reading its inputs, fitting, and writing the bundle."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from unskew.bundle import Bundle
from unskew.console import notice
from unskew.datasets import load_dataset
from unskew.embedding import SentenceEmbedder, embed_files
from unskew.encoders import ImageEncoder
from unskew.evaluation import evaluate_heads, grouped
from unskew.manifest import Provenance
from unskew.task import Task, load_task
from unskew_training.defaults import FAST_MARGIN
from unskew_training.export.bundling import check_destination, write_bundle
from unskew_training.export.library import exported_encoder
from unskew_training.fitting import Fitted, bias_check, check_method, fit_main, side_heads
from unskew_training.keywords import KEYWORD_KIND, Keywords, read_keywords, with_keyword_attributes
from unskew_training.methods.bias_check import Pair, bias_table
from unskew_training.methods.scenes import TaskText
from unskew_training.reference import reference_mix


class Settings(BaseModel, frozen=True):
    method: str
    encoder: str
    precision: str
    fast: bool
    labelled: Path | None
    unlabelled: Path | None
    keywords: Path | None
    max_scenes: int
    split: str | None
    group_by: str | None
    seed: int
    device: str
    force: bool


@dataclass(frozen=True)
class Outcome:
    bundle: Bundle
    fitted: Fitted
    pairs: list[Pair]

    def to_json(self) -> dict[str, Any]:
        manifest = self.bundle.manifest
        made = {"bundle": str(self.bundle.folder), "model": manifest.id, "method": manifest.method}
        return made | manifest.settings | {"bias_check": [asdict(pair) for pair in self.pairs]}

    def to_text(self) -> str:
        parts = [bias_table(self.pairs)] if self.pairs else []
        if self.fitted.selection:
            parts.append(self.fitted.selection.to_text())
        method = self.fitted.method + (" with self-training" if self.fitted.self_trained else "")
        return "\n\n".join([*parts, f"Wrote {self.bundle.folder}: model {self.bundle.id}, method {method}."])


def run_fit(task_file: Path, out: Path, settings: Settings) -> Outcome:
    # What can be refused comes ahead of the export.
    own_task = load_task(task_file)
    check_destination(out, settings.force)
    keywords = read_keywords(settings.keywords, own_task) if settings.keywords else {}
    task = _with_keywords(own_task, keywords, settings.method)
    check_method(settings.method, task)
    split, group_by = settings.split, settings.group_by
    labelled, unlabelled = (
        source and load_dataset(source, task, split=split, usual_split="train", group_by=group_by, labelled=has_labels)
        for source, has_labels in ((settings.labelled, True), (settings.unlabelled, False))
    )
    kind = task.kind(None if labelled and labelled.attributes else group_by)
    if settings.method == "auto" and not task.attributes:
        notice(
            f"{task_file} has no attributes, so this starts from plain zero-shot and removes no bias by text. "
            "`unskew draft` proposes attributes, and `unskew audit` finds them."
        )

    encoder = exported_encoder(settings.encoder, settings.precision, fast=settings.fast)
    needs_images = labelled or unlabelled or settings.device == "cuda"
    images = ImageEncoder(encoder, settings.device) if needs_images else None
    notice(images.describe() if images else "Running on cpu: there is only text to embed.")
    embed, words = SentenceEmbedder(encoder), tuple(word for each in keywords.values() for word in each)
    text = TaskText(task, embed, embed.scale, settings.seed, settings.max_scenes, words)
    heads = side_heads(text)
    attribute = heads.get(f"attribute.{kind}")
    sample = grouped(labelled, embed_files(images, labelled.paths), attribute) if images and labelled else None
    pool = embed_files(images, unlabelled.paths) if images and unlabelled else None

    fitted = fit_main(text, settings.method, attribute, sample, pool)
    heads = {"main": fitted.head} | heads
    pairs = bias_check(text, fitted.method)
    # Labelled images are often picked to be balanced, so the others say more of what traffic will look like.
    typical = pool if pool is not None else sample.embeddings if sample else None
    provenance = Provenance(
        task=task,
        method=fitted.method,
        seed=settings.seed,
        settings=_recorded(fitted, settings.max_scenes, len(sample.groups) if sample else 0),
        keywords=keywords,
        evaluation=evaluate_heads(heads, sample).to_json() | {"fitted_on": True} if sample else None,
        reference=None if typical is None else reference_mix(heads, typical),
        fast_margin=FAST_MARGIN if settings.fast else None,
    )
    return Outcome(write_bundle(out, encoder, heads, provenance), fitted, pairs)


def _with_keywords(task: Task, keywords: Keywords, method: str) -> Task:
    if not keywords:
        return task
    # The task's own first kind goes on defining the groups.
    task = with_keyword_attributes(task, keywords, first=method == "keywords")
    only_keywords = {"attributes": {KEYWORD_KIND: task.attributes[KEYWORD_KIND]}}
    return task.model_copy(update=only_keywords) if method == "keywords" else task


def _recorded(fitted: Fitted, max_scenes: int, labelled: int) -> dict[str, Any]:
    record: dict[str, Any] = {"max_scenes": max_scenes, "self_trained": fitted.self_trained, "labelled": labelled}
    if selection := fitted.selection:
        record["chosen"] = asdict(selection.chosen)
        record["cross_validation"] = [asdict(candidate) for candidate in selection.candidates]
        record["calibration_error"] = selection.calibration_error
    return record

"""One run of `fit`: reading its inputs, fitting, and writing the bundle."""

from dataclasses import asdict, dataclass
from typing import Any

from unskew.bundle import Bundle
from unskew.classifier import Classifier
from unskew.data.datasets import load_dataset
from unskew.data.examples import Unreadable
from unskew.evaluation.report import evaluate_heads
from unskew.evaluation.samples import grouped
from unskew.manifest import Provenance
from unskew.results import Result
from unskew.runtime.embedding import Embedder
from unskew.support.notices import notice
from unskew.task import Task
from unskew.task_sources import as_task
from unskew_training.defaults import FAST_MARGIN
from unskew_training.export.bundling import write_bundle
from unskew_training.export.destination import Destination
from unskew_training.export.library import exported_encoder
from unskew_training.fit.heads import Fitted, bias_check, check_method, fit_main, side_heads
from unskew_training.fit.keywords import KEYWORD_KIND, Keywords, read_keywords, with_keyword_attributes
from unskew_training.fit.reference import reference_mix
from unskew_training.fit.request import FitRequest
from unskew_training.methods.bias_check import Pair, bias_table
from unskew_training.methods.scenes import TaskText


@dataclass(frozen=True, repr=False)
class FitReport(Result):
    bundle: Bundle
    is_kept: bool
    fitted: Fitted
    pairs: list[Pair]
    unreadable: tuple[Unreadable, ...] = ()

    def _rows(self) -> list[dict[str, Any]]:
        return [asdict(pair) for pair in self.pairs]

    def to_dict(self) -> dict[str, Any]:
        manifest = self.bundle.manifest
        made = {
            "bundle": str(self.bundle.folder) if self.is_kept else None,
            "model": manifest.id,
            "method": manifest.method,
        }
        return made | manifest.settings | {"bias_check": [asdict(pair) for pair in self.pairs]}

    def to_text(self) -> str:
        parts = [bias_table(self.pairs)] if self.pairs else []
        if self.fitted.selection:
            parts.append(self.fitted.selection.to_text())
        method = self.fitted.method + (" with self-training" if self.fitted.self_trained else "")
        return "\n\n".join([*parts, f"Wrote {self.bundle.folder}: model {self.bundle.id}, method {method}."])


def run_fit(settings: FitRequest) -> Classifier:
    # What can be refused comes ahead of the export.
    own_task = as_task(settings.task)
    destination = Destination(settings.out, settings.force)
    keywords = read_keywords(settings.keywords, own_task) if settings.keywords else {}
    task = _with_keywords(own_task, keywords, settings.method)
    check_method(settings.method, task)
    split, group_by = settings.split, settings.group_by
    labelled, unlabelled = (
        None
        if source is None
        else load_dataset(
            source,
            task,
            split=split,
            usual_split="train",
            group_by=group_by,
            columns=settings.columns,
            labelled=has_labels,
        )
        for source, has_labels in ((settings.labelled, True), (settings.unlabelled, False))
    )
    kind = task.kind(None if labelled and labelled.attributes else group_by)
    if settings.method == "auto" and not (task.attributes or task.has_subtypes):
        notice(
            "The task has no attributes, so this starts from plain zero-shot and removes no bias by text. "
            "`unskew draft` proposes attributes, and `unskew audit` finds them."
        )

    encoder = exported_encoder(settings.encoder, settings.precision, fast=settings.fast)
    embedder, words = Embedder(encoder, settings.device), tuple(word for each in keywords.values() for word in each)
    if settings.device == "cuda":
        _ = embedder.image_encoder
    text = TaskText(task, embedder.sentences, embedder.scale, settings.seed, settings.max_scenes, words)
    heads = side_heads(text)
    attribute = heads.get(f"attribute.{kind}")
    sample = pool = None
    if labelled:
        labelled, embeddings = embedder.dataset(labelled)
        sample = grouped(labelled, embeddings, attribute)
    if unlabelled:
        unlabelled, pool = embedder.dataset(unlabelled)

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
        evaluation=evaluate_heads(heads, sample).to_dict() | {"fitted_on": True} if sample else None,
        reference=None if typical is None else reference_mix(heads, typical),
        fast_margin=FAST_MARGIN if settings.fast else None,
    )
    bundle = write_bundle(destination.folder, encoder, heads, provenance)
    unreadable = tuple(each for data in (labelled, unlabelled) if data for each in data.unreadable)
    return destination.classifier(
        bundle, settings.device, FitReport(bundle, destination.is_kept, fitted, pairs, unreadable)
    )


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

"""One run of `fit`, from its inputs to its bundle: embed, fit the heads, and write them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from unskew.bundle import Bundle
from unskew.classifier import Classifier, Destination
from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.errors import UnskewError
from unskew.evaluation.feedback import feedback_records
from unskew.evaluation.report import evaluate_outputs
from unskew.evaluation.samples import Sample
from unskew.head import Head
from unskew.manifest import Provenance, Reference
from unskew.output import ATTRIBUTE, MAIN, OOD_DETECTOR, PLAIN, outputs_from
from unskew.runtime.embedding import Embedder
from unskew.support.arrays import Array
from unskew.support.notices import notice, warn
from unskew.task import Task
from unskew_training.defaults import FAST_MARGIN
from unskew_training.export.bundle_writer import write_bundle
from unskew_training.export.cache import exported_encoder
from unskew_training.fit.calibration import Calibration, calibration_of
from unskew_training.fit.inputs import FitInputs, FitOptions, Labels, gather_labels
from unskew_training.fit.keywords import KEYWORD_KIND, Words, with_keyword_attributes
from unskew_training.fit.prompt_selection import PromptTrial, read_audit, select_prompts
from unskew_training.fit.recipe import RECIPE
from unskew_training.fit.report import FitReport, cautions, describe_reading
from unskew_training.fit.wording import check_classes
from unskew_training.methods.bias_check import check_bias
from unskew_training.methods.out_of_distribution import NegLabel
from unskew_training.methods.prompts import attribute_mixture
from unskew_training.methods.scenes import TaskText, built_in_heads
from unskew_training.methods.selection import Selection
from unskew_training.methods.steps import Evidence, plain


@dataclass(frozen=True)
class FitImages:
    """The images of a fit, embedded. A head may learn from `labelled` and `pool`, which lack those of `calibration`."""

    labels: Labels | None
    unlabelled: Dataset | None
    labelled: Sample | None
    pool: Array | None
    calibration: Calibration | None = None

    @property
    def typical(self) -> Array | None:
        """Labelled images are often picked to be balanced, so the others say more of what traffic will look like."""
        return self.pool if self.pool is not None else self.labels.sample.embeddings if self.labels else None

    @property
    def unreadable(self) -> tuple[Unreadable, ...]:
        return tuple(each for source in (self.labels, self.unlabelled) if source for each in source.unreadable)


def run_fit(inputs: FitInputs, options: FitOptions, destination: Destination) -> Classifier:
    # What can be refused comes ahead of the export.
    words, audited = (
        (Words({}, {}, {}), None) if options.keywords is None else read_audit(options.keywords, inputs.task)
    )
    task, kind = inputs.grouped_by(options.group_by, _with_keywords(inputs.task, words, options.method))
    _check_method(options.method, task)
    embedder = embedder_for(inputs.start, options)
    if not inputs.learned:
        check_classes(task, embedder.encoder, inputs.labelled)

    text = TaskText.on(embedder, task, options.seed, options.max_scenes, words.flat)
    heads = side_heads(text)
    images = _embed_images(inputs, options, task, embedder, heads.get(f"{ATTRIBUTE}.{kind}"))
    prompts, trial = text, None
    if options.keywords is not None and options.method == "auto":
        prompts, trial = select_prompts(text, words, audited, images.labelled, embedder.encoder.info.name)
        # The keywords go on defining groups, whether or not the head is made from them.
        task = task.model_copy(update={"classes": prompts.task.classes})

    evidence = RECIPE.evidence(prompts, images.pool, images.labelled, inputs.class_mix, guarded=text)
    fitted = _main_head(evidence, inputs, options.method, trial)
    heads = {MAIN: fitted.head} | heads
    if options.none_of_these and (detector := _detector(evidence, inputs.start)):
        heads[OOD_DETECTOR] = detector
    for caution in [] if fitted.validation or inputs.learned else cautions(evidence, fitted, images.typical):
        warn(caution)

    provenance = _provenance(task, inputs, options, images, heads, fitted, words, trial)
    # Of the text method alone: what was fitted to images does not carry over to sentences.
    is_checked = prompts.task.attributes and not inputs.learned and fitted.method in RECIPE.methods
    pairs = check_bias(prompts, plain(prompts), RECIPE.text_head(fitted.method, prompts)) if is_checked else []
    bundle = write_bundle(destination.folder, embedder.encoder, heads, provenance, slim=options.slim)
    reading = describe_reading(evidence, fitted.method)
    report = FitReport(bundle, destination.is_kept, reading, pairs, fitted.validation, images.unreadable, trial)
    return destination.classifier(bundle, options.device, report)


def embedder_for(start: Bundle | None, options: FitOptions) -> Embedder:
    embedder = Embedder(
        exported_encoder(start or options.encoder, options.precision, fast=options.fast), options.device
    )
    if options.device == "cuda":
        embedder.image_encoder  # noqa: B018  Asked for by name, a GPU must be there even if there is only text to embed.
    return embedder


def _embed_images(
    inputs: FitInputs, options: FitOptions, task: Task, embedder: Embedder, attribute: Head | None
) -> FitImages:
    labels = gather_labels(inputs.labelled, task, embedder, attribute) if inputs.labelled else None
    if labels and labels.feedback and task.groups_by_class(options.group_by):
        labels = replace(labels, sample=labels.sample.by_class())
    embedded = embedder.dataset(inputs.unlabelled) if inputs.unlabelled else None
    unlabelled, pool = embedded or (None, None)
    if not (labels and options.max_error and inputs.population):
        return FitImages(labels, unlabelled, labels.sample if labels else None, pool)
    is_the_pool = inputs.population is inputs.unlabelled
    population = embedded if embedded and is_the_pool else embedder.dataset(inputs.population)
    calibration = calibration_of(labels, *population, task.labels, options.max_error, options.seed)
    labelled = labels.sample.subset(calibration.others(labels.sample.embeddings))
    pool = pool[rows] if pool is not None and len(rows := calibration.others(pool)) else None
    return FitImages(labels, unlabelled, labelled, pool, calibration)


def _main_head(evidence: Evidence, inputs: FitInputs, method: str, trial: PromptTrial | None) -> Selection:
    if learned := inputs.learned:
        return RECIPE.go_on(Selection(learned.manifest.method, learned.main.head), evidence)
    favoured = trial.chosen.method if trial else inputs.start.manifest.method if inputs.start else None
    return RECIPE.fit(evidence, method, favoured)


def _provenance(
    task: Task,
    inputs: FitInputs,
    options: FitOptions,
    images: FitImages,
    heads: Mapping[str, Head],
    fitted: Selection,
    words: Words,
    trial: PromptTrial | None,
) -> Provenance:
    start, learned, labels = inputs.start, inputs.learned, images.labels
    bound = images.calibration.bound(fitted.head) if images.calibration else None
    pool_size = len(images.unlabelled.examples) if images.unlabelled else 0
    counts = {"max_scenes": options.max_scenes, "unlabelled": pool_size}
    return Provenance(
        task=task,
        method=fitted.method,
        seed=options.seed,
        settings=counts | _learned_from(labels, learned, trial, fitted),
        keywords=learned.manifest.keywords if learned else words.keywords,
        evaluation=_on_its_own_labels(heads, labels) if labels else None,
        reference=None if images.typical is None else reference_mix(heads, images.typical),
        fast_margin=FAST_MARGIN if options.fast else start.manifest.fast_margin if start and not bound else None,
        error_bound=bound,
    )


def side_heads(text: TaskText) -> dict[str, Head]:
    """`plain`, the built-in text, a head for each kind of attribute that has two values, and the first kind's again."""
    heads = {PLAIN: plain(text)} | built_in_heads(text.embed, text.scale)
    for kind in text.task.attributes:
        if head := attribute_mixture(text, kind):
            heads[f"{ATTRIBUTE}.{kind}"] = head
            if kind == text.task.kind():
                heads[ATTRIBUTE] = head
    return heads


def reference_mix(heads: Mapping[str, Head], embeddings: Array) -> Reference:
    """The mix of answers that a bundle records, for monitoring to compare live traffic with."""

    def shares(head: Head | None) -> dict[str, float]:
        counts = Counter(head.answers(embeddings) if head else [])
        return {label: counts[label] / len(embeddings) for label in (head.labels if head else ())}

    return Reference(classes=shares(heads[MAIN]), attributes=shares(heads.get(ATTRIBUTE)))


def _check_method(method: str, task: Task) -> None:
    has_contrasts = method == "roboshot" and (task.contrasts.harmful or task.contrasts.helpful)
    has_subtypes = method == "scenes" and task.has_subtypes
    if method not in ("auto", "plain", "templates") and not (task.attributes or has_contrasts or has_subtypes):
        raise UnskewError(f"--method {method} needs `attributes` in the task; write them, or run `unskew draft`")


def _detector(evidence: Evidence, start: Bundle | None) -> Head | None:
    method = NegLabel()
    if not method.has_enough(evidence.images):
        if (
            start
            and OOD_DETECTOR in start.heads
            and start.manifest.settings.get("unlabelled", 0) >= method.least_images
        ):
            return start.heads[OOD_DETECTOR]
        but = " but the task's `outsiders`" if evidence.text.task.outsiders else ""
        notice(f'No image{but} will be "none of these": that check takes {method.least_images} of your images to set.')
    return method.detector(evidence)


def _with_keywords(task: Task, words: Words, method: str) -> Task:
    if not words.keywords:
        return task
    # The task's own first kind goes on defining the groups.
    task = with_keyword_attributes(task, words.sides, first=method == "keywords")
    only_keywords = {"attributes": {KEYWORD_KIND: task.attributes[KEYWORD_KIND]}}
    return task.model_copy(update=only_keywords) if method == "keywords" else task


def _on_its_own_labels(heads: Mapping[str, Head], labels: Labels) -> dict[str, Any]:
    return evaluate_outputs(outputs_from(heads), labels.sample, decisions=False).fields() | {"fitted_on": True}


def _learned_from(
    labels: Labels | None, learned: Bundle | None, trial: PromptTrial | None, fitted: Selection
) -> dict[str, Any]:
    """For the manifest's `settings`."""
    record: dict[str, Any] = {"labelled": len(labels.sample.groups) if labels else 0}
    if learned:
        record["started_from"] = learned.id
    # `compare` must go on leaving out the feedback that an earlier fit saw.
    earlier = feedback_records(learned.manifest.settings) if learned else []
    if feedback := [*earlier, *(labels.feedback if labels else [])]:
        record["feedback"] = feedback
    if trial:
        record["mending"] = trial.model_dump() | {"chosen": trial.chosen.model_dump()}
    return record | (fitted.validation.to_dict() if fitted.validation else {})

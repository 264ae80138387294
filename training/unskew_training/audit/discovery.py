"""Running each method and its control, and gathering what they find."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from unskew.data.examples import Unreadable
from unskew.evaluation.samples import Sample
from unskew.output import Output
from unskew_training.audit.b2t import discover_keywords
from unskew_training.audit.causes import find_causes
from unskew_training.audit.evidence import AuditEvidence
from unskew_training.audit.findings import ClassResult, Discovery, Findings, Overlap, UsedSettings
from unskew_training.audit.graded_answers import GradedAnswers
from unskew_training.audit.ground_truth import mask_overlap, precision_at_10
from unskew_training.audit.mixtures import Amplifier, Cluster, Domino, Facts, amplified_head, linear_amplifier
from unskew_training.audit.significance import (
    SHUFFLES,
    cluster_strengths,
    critical_value,
    held_out_gap,
    likeness,
    measured,
)
from unskew_training.audit.subject import AmplifiedModel
from unskew_training.fit.prompt_selection import AuditedWords, PromptTrial, try_words, words_of
from unskew_training.methods.scenes import TaskText

# More words than this describe a slice no better.
_DESCRIBING_WORDS = 4


def find(evidence: AuditEvidence, amplified: AmplifiedModel | None = None) -> Findings:
    """`amplified` is FACTS's model with amplified shortcuts, in place of a linear one."""
    subject, settings = evidence.subject, evidence.settings
    overlap, unreadable_masks = _overlap(evidence)

    graded, labels, concepts = evidence.graded, subject.task.labels, evidence.concepts
    found = {method: _discover(method, evidence, amplified) for method in settings.methods if graded.audited}
    slices = [each for discovery in found.values() for each in discovery.slices]
    slices.sort(key=lambda each: (not each.beats_control, -each.strength))
    used = UsedSettings(
        methods=settings.methods,
        cam_class=settings.cam_class,
        tau=settings.tau,
        tau_kind=settings.tau_kind,
        seed=settings.seed,
        encoder=evidence.embedder.encoder.info.name,
        vig=evidence.masking is not None,
        cam=subject.heatmap_source and subject.heatmap_source.cam,
        captioner=evidence.captioner and evidence.captioner.name,
        captioned=len(evidence.captions),
        sampled=evidence.sample.sum(),
        blank_heatmaps=len(evidence.blank_heatmaps),
        amplified=amplified and amplified.name,
        shuffles=SHUFFLES,
    )
    return Findings(
        model=subject.name,
        data=Path(subject.dataset.name).resolve().name,
        settings=used,
        accuracy=1 - graded.wrong.mean(),
        classes={label: _class_result(graded, index) for index, label in enumerate(labels)},
        control={method: discovery.bar for method, discovery in found.items()},
        keywords={label: [] for label in labels} | (found["b2t"].keywords if "b2t" in found else {}),
        slices=slices,
        causes=find_causes(evidence, slices),
        suspects={labels[label]: list(map(concepts.word, words)) for label, words in evidence.suspects.items()},
        subtypes=dict(zip(labels, evidence.subtypes.by_class, strict=True)),
        precision_at_10=precision_at_10(subject, [labels[answer] for answer in graded.answers], slices),
        mask_overlap=overlap,
        unreadable=(*subject.dataset.unreadable, *unreadable_masks),
    )


def tried_words(findings: Findings, evidence: AuditEvidence) -> PromptTrial | None:
    """What `fit --keywords` would make of the findings, measured by groups that are inferred, never by true ones."""
    task, embedder = evidence.subject.task, evidence.embedder
    words = words_of(AuditedWords.model_validate(findings.model_dump()), task)
    if not (words.keywords or any(words.subtypes.values())):
        return None
    sample = Sample.of(evidence.embeddings, evidence.grouping)
    return try_words(TaskText.on(embedder, task), words, sample, embedder.encoder.info.name)


def _discover(method: str, evidence: AuditEvidence, given: AmplifiedModel | None) -> Discovery:
    if method == "b2t":
        return discover_keywords(evidence)
    if method == "domino":
        domino = Domino(evidence.sample_embeddings, evidence.sample, evidence.settings.seed)
        return _discover_slices(evidence, method, domino)
    amplifier: Amplifier = (lambda _: given.probabilities) if given else linear_amplifier(evidence.embeddings)
    mapped = given or _with_heatmaps(amplifier, evidence)
    views = evidence.amplified_embeddings(mapped) if mapped else evidence.sample_embeddings
    return _discover_slices(evidence, method, Facts(views, evidence.sample, evidence.graded, amplifier))


def _with_heatmaps(amplifier: Amplifier, evidence: AuditEvidence) -> AmplifiedModel | None:
    """FACTS's linear model, if ViG is to map it. That takes a head on the audited model's own encoder."""
    subject, embeddings = evidence.subject, evidence.embeddings
    if evidence.masking is None or subject.heatmap_source_of is None or evidence.embedder is not subject.embedder:
        return None
    head = amplified_head(subject.task.labels, embeddings, amplifier(evidence.graded))
    probabilities = Output(head).score(embeddings).probabilities
    return AmplifiedModel(None, probabilities, subject.heatmap_source_of(head), np.arange(len(head.labels)))


def _discover_slices(evidence: AuditEvidence, method: str, find: Callable[[GradedAnswers], list[Cluster]]) -> Discovery:
    graded, embeddings, sample = evidence.graded, evidence.embeddings, evidence.sample
    clusters = find(graded)
    bar = critical_value(
        lambda other: cluster_strengths(find(other), embeddings, other, sample),
        graded,
        sample,
        evidence.settings.seed,
    )
    slices = []
    for cluster, strength in zip(clusters, cluster_strengths(clusters, embeddings, graded, sample), strict=True):
        # Errors helped to choose the members, so the test is on the images that look most like the other members.
        rows = graded.rows(cluster.label)
        wrong = graded.wrong[rows[np.argsort(-likeness(cluster, embeddings, rows), kind="stable")]]
        figures = measured(graded, cluster, strength, bar, held_out_gap(*np.split(wrong, [len(cluster.members)])))
        slices.append(evidence.slice(method, _description(evidence, cluster), cluster, figures))
    return Discovery(bar, slices)


def _description(evidence: AuditEvidence, cluster: Cluster) -> str:
    """Words that name a class come last."""
    rows, concepts = evidence.graded.rows(cluster.label), evidence.concepts
    order = np.lexsort((-concepts.among(rows).scores(np.isin(rows, cluster.members)), evidence.names_class))
    return ", ".join(map(concepts.word, order[:_DESCRIBING_WORDS]))


def _overlap(evidence: AuditEvidence) -> tuple[list[Overlap] | None, list[Unreadable]]:
    heatmap_source, examples = evidence.subject.heatmap_source, evidence.subject.dataset.examples
    rows = np.flatnonzero([example.mask is not None for example in examples])
    if heatmap_source is None or not len(rows):
        return None, []
    return mask_overlap([examples[row] for row in rows], evidence.heatmaps(rows), heatmap_source.preprocessing)


def _class_result(graded: GradedAnswers, label: int) -> ClassResult:
    wrong = graded.wrong[graded.rows(label)]
    accuracy = 1 - wrong.mean() if len(wrong) else None
    return ClassResult(status=graded.status(label), count=len(wrong), errors=wrong.sum(), accuracy=accuracy)

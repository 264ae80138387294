"""Auditing a case, and scoring what was found against what was planted."""

from dataclasses import dataclass, replace

import numpy as np

from unskew.data.datasets import load_dataset
from unskew.evaluation.metrics import percent, wilson
from unskew_training.audit.evidence import AuditEvidence
from unskew_training.audit.settings import METHODS, AuditSettings
from unskew_training.audit.subject import Subject

TOP_WORDS, TOP_IMAGES = 3, 10


@dataclass(frozen=True)
class Outcome:
    """`precision` is the planted group's share of ten images: by method, and for ten random errors of its class."""

    words: list[str]
    is_named: bool
    is_confirmed: bool
    precision: dict[str, float]


def evidence_of(case, root, embedder, heatmap_source=None, heatmap_source_of=None, captioner=None, **options):
    """As `unskew audit` would gather it. The attributes are kept from it."""
    benchmark = case.benchmark
    dataset = load_dataset(next(root.glob(f"**/{benchmark.name}/{case.split}.csv")), benchmark.bare)
    pairs = zip(case.rows, case.sample.groups, strict=True)
    examples = [replace(dataset.examples[row], label=label, attribute=None) for row, (label, _) in pairs]
    dataset = replace(dataset, examples=examples)
    subject = Subject(
        case.kind, benchmark.bare, dataset, case.probabilities, heatmap_source, embedder, heatmap_source_of
    )
    return AuditEvidence(subject, embedder, case.sample.embeddings, AuditSettings(**options), captioner)


def outcome_of(case, evidence, findings):
    label, _ = case.group
    groups = dict(zip(evidence.subject.image_names, case.sample.groups, strict=True))
    words = [each for each in findings.keywords[label] if not each.names_class][:TOP_WORDS]
    naming = [each for each in words if case.is_named_by([each.keyword])]
    errors = [key for key, wrong in zip(groups.values(), evidence.graded.wrong, strict=True) if wrong]
    precision = {"random errors": np.mean([key == case.group for key in errors if key[0] == label])}
    for method in findings.settings.methods:
        # The first slice, as a reader meets it. The best of several would reward guessing.
        first = next(each for each in findings.slices if (each.method, each.label) == (method, label))
        precision[method] = sum(groups[path] == case.group for path in first.paths[:TOP_IMAGES]) / TOP_IMAGES
    is_confirmed = any(each.beats_control for each in naming)
    return Outcome([each.keyword for each in words], bool(naming), is_confirmed, precision)


def share(flags):
    low, high = wilson(int(sum(flags)), len(flags))
    return f"{percent(np.mean(flags))} ({percent(low)} to {percent(high)})"


def summarised(outcomes):
    """The cells under `COLUMNS`."""
    means = [
        [each.precision[name] for each in outcomes if name in each.precision] for name in (*METHODS, "random errors")
    ]
    named, confirmed = (share([getattr(each, flag) for each in outcomes]) for flag in ("is_named", "is_confirmed"))
    return [len(outcomes), named, confirmed, *(f"{np.mean(each):.2f}" if each else "" for each in means)]


COLUMNS = ["cases", "named, %", "named and confirmed, %", *METHODS, "ten random errors"]

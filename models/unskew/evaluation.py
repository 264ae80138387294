"""Evaluating heads on labelled data, always beside plain zero-shot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from tabulate import tabulate

from unskew.arrays import Array
from unskew.datasets import Dataset
from unskew.errors import UnskewError, listed
from unskew.head import Head
from unskew.metrics import MIN_GROUP_SIZE, Group, GroupKey, GroupReport, group_name, report_answers

AttributeSource = Literal["data", "inferred", "none"]
_CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Sample:
    """Embedded images, each with its (label, attribute) group."""

    embeddings: Array
    groups: list[GroupKey]
    attribute_source: AttributeSource

    def targets(self, labels: Sequence[str]) -> Array:
        index = {label: position for position, label in enumerate(labels)}
        return np.array([index[label] for label, _ in self.groups], dtype=np.int64)

    def group_ids(self) -> Array:
        """Number the groups that have images, from 0."""
        index = {key: position for position, key in enumerate(dict.fromkeys(self.groups))}
        return np.array([index[key] for key in self.groups], dtype=np.int64)

    def subset(self, rows: Array | Sequence[int]) -> "Sample":
        return Sample(self.embeddings[rows], [self.groups[row] for row in rows], self.attribute_source)

    def report(self, head: Head) -> GroupReport:
        return report_answers(head.labels, self.groups, head.answers(self.embeddings))


def grouped(dataset: Dataset, embeddings: Array, attribute_head: Head | None) -> Sample:
    """Take attributes from the data, else infer them, else let the classes be the groups."""
    attributes: Sequence[str | None]
    source: AttributeSource
    if given := dataset.attributes:
        attributes, source = given, "data"
    elif attribute_head:
        attributes, source = attribute_head.answers(embeddings), "inferred"
    else:
        attributes, source = [None] * len(embeddings), "none"
    return Sample(embeddings, list(zip(dataset.labels, attributes, strict=True)), source)


def expected_calibration_error(probabilities: Array, targets: Array) -> float:
    """The mean distance between confidence and accuracy, over equal-width bins."""
    confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == targets
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(int), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(bins))


@dataclass(frozen=True)
class HeadResult:
    report: GroupReport
    calibration_error: float
    weighted_accuracy: float | None

    def to_json(self) -> dict[str, Any]:
        weighted = {} if self.weighted_accuracy is None else {"weighted_accuracy": self.weighted_accuracy}
        return asdict(self.report) | weighted | {"calibration_error": self.calibration_error}

    def summary(self) -> dict[str, float | None]:
        weighted = {} if self.weighted_accuracy is None else {"weighted average": self.weighted_accuracy}
        rest = {"gap": self.report.gap, "calibration error": self.calibration_error}
        return {"worst group": self.report.worst_accuracy, "average": self.report.accuracy} | weighted | rest


@dataclass(frozen=True)
class Evaluation:
    main: HeadResult
    plain: HeadResult | None
    attribute_source: AttributeSource

    def to_json(self) -> dict[str, Any]:
        source = {"attribute_source": self.attribute_source, "inferred": self.attribute_source == "inferred"}
        return self.main.to_json() | {"plain": self.plain and self.plain.to_json()} | source

    def to_text(self) -> str:
        results = {"this model": self.main} | ({"plain zero-shot": self.plain} if self.plain else {})
        summaries = [result.summary() for result in results.values()]
        footer = [[name, *(percent(summary[name]) for summary in summaries)] for name in summaries[0]]
        table = group_table({name: result.report for name, result in results.items()}, footer)
        return table + ("\nThe attributes were inferred zero-shot." if self.attribute_source == "inferred" else "")


def evaluate_heads(heads: Mapping[str, Head], sample: Sample, weights: Sequence[GroupKey] | None = None) -> Evaluation:
    """`weights` lists the groups of other data, usually the training set, to weight the average by."""

    def result(head: Head) -> HeadResult:
        report = sample.report(head)
        weighted = report.weighted_accuracy(Counter(weights)) if weights else None
        error = expected_calibration_error(head.probabilities(sample.embeddings), sample.targets(head.labels))
        return HeadResult(report, error, weighted)

    if weights and (unseen := set(weights) - set(sample.groups)):
        raise UnskewError(
            f"the weights have groups with no evaluated images: {listed(sorted(map(group_name, unseen)))}"
        )
    plain = heads.get("plain")
    return Evaluation(result(heads["main"]), result(plain) if plain else None, sample.attribute_source)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"


def with_interval(group: Group) -> str:
    return f"{percent(group.accuracy)} ({percent(group.low)}-{percent(group.high)})" if group.count else "-"


def group_table(reports: Mapping[str, GroupReport], footer: Sequence[Sequence[str]] = ()) -> str:
    """A row for each group and a column for each report. A footer row is a name, then a cell for each report."""
    by_group = list(zip(*(report.groups for report in reports.values()), strict=True))
    rows = [
        [same[0].name + ("" if same[0].enough_evidence else " *"), same[0].count, *map(with_interval, same)]
        for same in by_group
    ]
    rows += [[name, "", *cells] for name, *cells in footer]
    table = tabulate(rows, ["group", "images", *reports], disable_numparse=True)
    small = not all(same[0].enough_evidence for same in by_group)
    caution = f"\n* Under {MIN_GROUP_SIZE} images: too little evidence." if small else ""
    return f"{table}\nAccuracy in %, with 95% Wilson intervals.{caution}"

"""Evaluating heads on labelled data, always beside plain zero-shot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from tabulate import tabulate

from unskew.bundle import Bundle
from unskew.data.datasets import Dataset
from unskew.data.examples import Unreadable
from unskew.errors import UnskewError, listed
from unskew.evaluation.metrics import MIN_GROUP_SIZE, Group, GroupKey, GroupReport, group_name, percent
from unskew.evaluation.samples import AttributeSource, Sample
from unskew.head import Head
from unskew.results import Result
from unskew.support.arrays import Array

_CALIBRATION_BINS = 15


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

    def to_dict(self) -> dict[str, Any]:
        weighted = {} if self.weighted_accuracy is None else {"weighted_accuracy": self.weighted_accuracy}
        return asdict(self.report) | weighted | {"calibration_error": self.calibration_error}

    def summary(self) -> dict[str, float | None]:
        weighted = {} if self.weighted_accuracy is None else {"weighted average": self.weighted_accuracy}
        rest = {"gap": self.report.gap, "calibration error": self.calibration_error}
        return {"worst group": self.report.worst_accuracy, "average": self.report.accuracy} | weighted | rest


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    """What `unskew.evaluate` found. Accuracies run from 0 to 1."""

    main: HeadResult
    plain: HeadResult | None
    attribute_source: AttributeSource
    model: str | None = None
    unreadable: tuple[Unreadable, ...] = ()

    @property
    def accuracy(self) -> float | None:
        return self.main.report.accuracy

    @property
    def worst_group(self) -> Group | None:
        return self.main.report.worst_group

    @property
    def groups(self) -> list[Group]:
        return self.main.report.groups

    def of(self, bundle: Bundle, dataset: Dataset) -> Self:
        return replace(self, model=bundle.id, unreadable=dataset.unreadable)

    def to_dict(self) -> dict[str, Any]:
        source = {"attribute_source": self.attribute_source, "inferred": self.attribute_source == "inferred"}
        named = {"model": self.model, "unreadable": list(map(asdict, self.unreadable))} if self.model else {}
        return self.main.to_dict() | {"plain": self.plain and self.plain.to_dict()} | source | named

    def _rows(self) -> list[dict[str, Any]]:
        before = [group.accuracy for group in self.plain.report.groups] if self.plain else [None] * len(self.groups)
        return [asdict(group) | {"plain_accuracy": was} for group, was in zip(self.groups, before, strict=True)]

    def to_text(self) -> str:
        results = {"this model": self.main} | ({"plain zero-shot": self.plain} if self.plain else {})
        summaries = [result.summary() for result in results.values()]
        footer = [[name, *(percent(summary[name]) for summary in summaries)] for name in summaries[0]]
        table = group_table({name: result.report for name, result in results.items()}, footer)
        return table + ("\nThe attributes were inferred zero-shot." if self.attribute_source == "inferred" else "")


def evaluate_heads(heads: Mapping[str, Head], sample: Sample, weights: Sequence[GroupKey] | None = None) -> Evaluation:
    """`weights` lists the groups of other data, usually the training set, to weight the average by."""

    def result(head: Head, sample: Sample) -> HeadResult:
        report = sample.report(head)
        weighted = report.weighted_accuracy(Counter(weights)) if weights else None
        error = expected_calibration_error(head.probabilities(sample.embeddings), sample.targets(head.labels))
        return HeadResult(report, error, weighted)

    if weights and (unseen := set(weights) - set(sample.groups)):
        raise UnskewError(
            f"the weights have groups with no evaluated images: {listed(sorted(map(group_name, unseen)))}"
        )
    plain = heads.get("plain")
    return Evaluation(
        result(heads["main"], sample.as_served()), result(plain, sample) if plain else None, sample.attribute_source
    )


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

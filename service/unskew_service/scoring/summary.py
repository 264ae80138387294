"""The closing summary. It is read from the parts, so it covers the earlier runs too."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from tabulate import tabulate

from unskew.bundle import Bundle
from unskew.data.examples import Unreadable
from unskew.errors import shortened
from unskew.evaluation.groups import GroupCounts, Outcome, assign_groups
from unskew.evaluation.metrics import ReportPair, percent, with_decisions
from unskew.output import DECISIONS
from unskew.results import Result
from unskew_service.scoring.engines import RunTotals
from unskew_service.scoring.folder import ScoreFolder, ScoringJob
from unskew_service.scoring.groups import TrueGroups

# Of each table in the text, so that the summary fits a screen.
_MAX_LINES = 20


class ScoringSummary(Result):
    """What `unskew.score` did. `scratch` is where the rows lie if the caller named no folder.

    It goes when the summary does. `column` is the input's column to group by.
    """

    def __init__(
        self,
        folder: ScoreFolder,
        job: ScoringJob,
        bundle: Bundle,
        run: RunTotals,
        column: str | None,
        scratch: TemporaryDirectory[str] | None,
    ) -> None:
        self._scratch = scratch
        self._folder, self._job, self._run = folder, job, run
        self._classes = Counter(dict.fromkeys(bundle.main.labels, 0))
        self._decisions: Counter[str] = Counter(dict.fromkeys(DECISIONS, 0))
        self._causes: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._unknown_labels = 0
        true_groups, unreadable = TrueGroups(folder, job, bundle.task, column), []
        # Which attributes define the groups is known only at the end. Rows that are alike take no more memory.
        labelled: Counter[tuple[str, str | None, str | None, Outcome]] = Counter()
        for row in self._answers(true_groups):
            if row["error"] is not None:
                self._add_failure(row)
                unreadable.append(Unreadable(row["path"], f"{row['path']}: {row['error']}"))
                continue
            self._classes[row["label"]] += 1
            self._decisions[row["decision"]] += 1
            if label := true_groups.label(row):
                plain_is_right = None if row["plain_label"] is None else row["plain_label"] == label
                outcome = Outcome(row["decision"], row["label"] == label, plain_is_right)
                labelled[label, true_groups.attribute(row), row["attribute"], outcome] += 1
            else:
                self._unknown_labels += true_groups.is_labelled(row)
        labels, given, inferred, outcomes = zip(*labelled, strict=True) if labelled else [()] * 4
        grouping = assign_groups(labels, given, lambda: inferred)
        self._attribute_source, self._counts = grouping.attribute_source, GroupCounts()
        for group, outcome, times in zip(grouping.groups, outcomes, labelled.values(), strict=True):
            self._counts.add(group, outcome, times)
        self.unreadable = tuple(unreadable)
        self.scored, self.failed = self._classes.total(), self._causes.total()
        super().__init__()

    def fields(self) -> dict[str, Any]:
        source = {"attribute_source": self._attribute_source, "inferred": self._attribute_source == "inferred"}
        return {
            "out": self._folder.location,
            "model": self._job.model,
            "inputs": self.scored + self.failed,
            "scored": self.scored,
            "failed": self.failed,
            "run": asdict(self._run),
            "classes": dict(self._classes),
            "decisions": dict(self._decisions),
            "failures": [
                {"cause": cause, "count": count, "example": self._examples[cause]}
                for cause, count in self._causes.most_common()
            ],
            "evaluation": self._reports().to_dict() | source if self._counts.total else None,
            "unknown_labels": self._unknown_labels,
        }

    def to_text(self) -> str:
        counts = f"{self.scored + self.failed:,} inputs: {self.scored:,} scored, {self.failed:,} failed"
        sections = [f"{counts}, in {self._folder.location}."]
        if self._run.images:
            images, seconds = self._run.images, self._run.seconds
            sections[0] += f"\nThis run did {images:,} in {seconds:,.1f} s: {images / seconds:,.1f} a second."
        if self.scored:
            mix = [[label, count, percent(count / self.scored)] for label, count in self._classes.most_common()]
            sections.append(_short_table(mix, ["answer", "images", "%"]))
        if self._decisions["accept"] < self.scored:
            mix = [[decision, count, percent(count / self.scored)] for decision, count in self._decisions.items()]
            sections.append(_short_table(mix, ["decision", "images", "%"]))
        if self.failed:
            failures = [[cause, count, self._examples[cause]] for cause, count in self._causes.most_common()]
            sections.append(_short_table(failures, ["failure", "inputs", "first"]))
        if self._counts.total:
            sections.append(self._groups_text())
        if self._unknown_labels:
            sections.append(f"{self._unknown_labels:,} image(s) came with a label that is none of the classes.")
        return "\n\n".join(sections)

    def _rows(self) -> list[dict[str, Any]]:
        rows = []
        for part in range(len(self._job.weights)):
            for row in self._folder.read_part(part).to_pylist():
                # As a list of Python floats, an embedding takes eight times the memory.
                vector = row["embedding"] if self._job.embeddings else None
                rows.append(row | {"embedding": np.array(vector, np.float32)} if vector else row)
        return rows

    def _answers(self, true_groups: TrueGroups) -> Iterator[dict[str, Any]]:
        columns = ["path", "label", "plain_label", "attribute", "error", *true_groups.columns]
        columns += ["decision"] if self._job.has_decisions else []
        for part in range(len(self._job.weights)):
            # A job of format 1 has no decisions, and accepted every answer.
            yield from ({"decision": "accept"} | row for row in self._folder.read_part(part, columns).to_pylist())

    def _add_failure(self, row: dict[str, Any]) -> None:
        # Without the advice, and without the details that differ from file to file.
        cause = re.split(r";| \(", row["error"])[0]
        self._causes[cause] += 1
        self._examples.setdefault(cause, shortened(row["path"]))

    def _reports(self) -> ReportPair:
        reports = ReportPair.of(self._classes, self._counts)
        return replace(reports, main=with_decisions(reports.main, self._counts))

    def _groups_text(self) -> str:
        reports = self._reports()
        both = filter(None, (reports.main, reports.plain))
        footers = [{"worst group": each.worst_accuracy, "average": each.accuracy} for each in both]
        remark = "\nThe attributes were inferred zero-shot." if self._attribute_source == "inferred" else ""
        return reports.to_text(footers) + remark


def _short_table(rows: list[list[Any]], header: list[str]) -> str:
    rest = f"\nand {len(rows) - _MAX_LINES:,} more; --json lists them all" if len(rows) > _MAX_LINES else ""
    return tabulate(rows[:_MAX_LINES], header, disable_numparse=True) + rest

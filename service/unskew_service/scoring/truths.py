"""The true labels and attributes that came along with the inputs."""

from typing import Any

from unskew.support.names import fold
from unskew.task import Task
from unskew_service.scoring.columns import carried_column
from unskew_service.scoring.output import Output, ScoringJob
from unskew_service.scoring.planning import planned_columns


class Truths:
    """Reads them from a row of the output, spelled as in the task."""

    def __init__(self, output: Output, job: ScoringJob, task: Task) -> None:
        carried = planned_columns(output.read_plan(job.id, 0))
        self._label_column = carried_column(job, carried, "label")
        # The `attribute` column stands for the task's first kind, so it says nothing about another.
        self._attribute_column = carried_column(job, carried, job.group_by or "attribute") or carried_column(
            job, carried, job.group_by or task.kind() or "attribute"
        )
        self._classes = task.label_lookup()
        self._values = {fold(value): value for kind in task.attributes.values() for value in kind}
        self.columns = [column for column in (self._label_column, self._attribute_column) if column]

    def is_labelled(self, row: dict[str, Any]) -> bool:
        return bool(_text(row, self._label_column))

    def label(self, row: dict[str, Any]) -> str | None:
        """None also for a label that is none of the classes."""
        return self._classes.get(fold(_text(row, self._label_column)))

    def attribute(self, row: dict[str, Any]) -> str | None:
        text = _text(row, self._attribute_column)
        return self._values.setdefault(fold(text), text) if text else None


def _text(row: dict[str, Any], column: str | None) -> str:
    return "" if column is None or row[column] is None else str(row[column]).strip()

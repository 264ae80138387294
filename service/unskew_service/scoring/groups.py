"""A job's groups: what `--group-by` means for it, and the true labels and attributes that came with its inputs."""

from functools import cached_property
from typing import Any

import pyarrow as pa

from unskew.bundle import Bundle
from unskew.data.values import ADVICE, Vocabulary, cell_text, numbered_classes, without_zero_fraction
from unskew.errors import UnskewError, listed, quoted
from unskew.support.names import fold
from unskew.support.notices import warn
from unskew.task import BY_CLASS, Task
from unskew_service.scoring.folder import ScoreFolder, ScoringJob, carried_column
from unskew_service.scoring.inputs import roles_of
from unskew_service.scoring.locations import STORAGE
from unskew_service.scoring.plan import planned_columns, planned_entries

_MAX_UNKNOWN_SHOWN = 5


def kind_to_infer(bundle: Bundle, group_by: str | None) -> str | None:
    """None stands for the task's first kind. A column changes no row, so another run may group by another."""
    task = bundle.task
    if group_by is None or not _is_known_to(task, group_by):
        return None
    if task.groups_by_class(group_by):
        return BY_CLASS
    if (kind := task.kind(group_by)) == task.kind():
        return None
    # Fails here, and not in the job, if the bundle cannot infer it.
    bundle.attribute_head(kind)
    return kind


def column_to_group_by(task: Task, group_by: str | None, columns: pa.Schema) -> str | None:
    """The input's column of that name, as in `evaluate`. A column `class` that holds the labels is no attribute."""
    if group_by is None:
        return None
    column = next((name for name in columns.names if fold(name) == fold(group_by)), None)
    if column is None and not _is_known_to(task, group_by):
        raise UnskewError(
            f"cannot group by {quoted(group_by)}: the input's columns are {listed(columns.names, 30) or 'none'}, "
            f"and the task's kinds of attribute are {listed(task.attributes) or 'none'}"
        )
    return None if column == roles_of(columns).get("label") else column


def _is_known_to(task: Task, group_by: str) -> bool:
    return fold(group_by) in (BY_CLASS, *map(fold, task.attributes))


class TrueGroups:
    """Reads them from a row of the output, spelled as in the task. `column` is the input's column to group by."""

    def __init__(self, folder: ScoreFolder, job: ScoringJob, task: Task, column: str | None = None) -> None:
        carried = planned_columns(folder.read_plan(job.id, 0))
        roles = roles_of(carried)
        self._label_column = carried_column(job, carried, roles.get("label", "label"))
        # The `attribute` column stands for the task's first kind, so it says nothing about another.
        names = [job.group_by] if job.group_by else [roles.get("attribute"), "attribute", task.kind()]
        names = [column] if column else [] if task.groups_by_class(job.group_by) else names
        self._attribute_column = next(
            filter(None, (carried_column(job, carried, name) for name in names if name)), None
        )
        if column and self._attribute_column is None:
            raise UnskewError(f"{folder.location}: it was begun without the column {column!r}; name a new --out")
        self._folder, self._job, self._task = folder, job, task
        self._classes, self._values = Vocabulary.of_classes(task), Vocabulary.of_attributes(task)
        self._unknown: set[str] = set()
        self.columns = list(dict.fromkeys(filter(None, (self._label_column, self._attribute_column))))

    def is_labelled(self, row: dict[str, Any]) -> bool:
        return _given(row, self._label_column, self._classes) is not None

    def label(self, row: dict[str, Any]) -> str | None:
        """None also for a label that is none of the classes. The first few such labels are named in a warning."""
        if (text := _given(row, self._label_column, self._classes)) is None:
            return None
        is_number = without_zero_fraction(text).isdecimal()
        label = self._classes.find(text) or (
            self._classes.find(self._numbered.find(text) or text) if is_number else None
        )
        if label is None and text not in self._unknown and len(self._unknown) < _MAX_UNKNOWN_SHOWN:
            advice = f"; {ADVICE}" if is_number and not self._unknown else ""
            self._unknown.add(text)
            warn(f"The label {text!r} is none of the classes, {listed(self._task.labels)}{advice}.")
        return label

    def attribute(self, row: dict[str, Any]) -> str | None:
        text = _given(row, self._attribute_column, self._values)
        return text and self._values.adopt(text)

    @cached_property
    def _numbered(self) -> Vocabulary:
        plans = (self._folder.read_plan(self._job.id, part) for part in range(len(self._job.weights)))
        first = next(plan for plan in plans if plan.num_rows)
        return numbered_classes(planned_entries(first.slice(0, 1))[0].location, STORAGE)


def _given(row: dict[str, Any], column: str | None, names: Vocabulary) -> str | None:
    return names.given(cell_text(row[column]), row.get("path") or "the input") if column else None

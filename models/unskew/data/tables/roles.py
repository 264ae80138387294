"""Which column holds what. A column is certain by its name, or else it is named in a notice or an error.

A model's own answers must not pass for true labels. `score`, `classify --json` and `log export` all write theirs under
`label`, so such a table is known by the columns beside that one, any of which a user may have dropped.
"""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from unskew.data.sources import HeldImage
from unskew.data.storage import LOCAL, is_url
from unskew.data.tables.rows import Row, Table
from unskew.data.values import Vocabulary, cell_text
from unskew.errors import ArgumentError, UnskewError, listed
from unskew.output import DECISIONS
from unskew.support.names import fold
from unskew.support.notices import notice, warn
from unskew.task import BY_CLASS, Task

ROLES = ("path", "label", "attribute", "split", "mask", "spurious_mask", "prediction", "score", "id")
# A later line counts only if the table has no name of the lines above it.
_USUAL_NAMES = {
    "path": [
        "file_name file_path image_path img_path image_file image_name img_name image_filename image_file_path file img"
        " images paths files filenames filepaths photo picture fname",
        "image_url img_url url uri",
        "image_id img_id id",
    ],
    "label": [
        "labels class class_name label_name class_label category category_name choice target ground_truth y_true",
        "class_id label_id category_id class_index",
    ],
    "prediction": ["predictions predicted pred preds predicted_label predicted_class pred_label pred_class y_pred"],
    "id": ["prediction_id request_id"],
}
_ONE_HOT_FILE = "_classes.csv"

# Where those tables keep the truth, best first.
_TRUE_COLUMNS = {"label": ("true_label", "input_label"), "attribute": ("true_attribute", "input_attribute")}
_TELLING_COLUMNS = (
    ("plain_label",),
    ("plain_scores",),
    ("input_label",),
    ("input_attribute",),
    ("image_sha256", "prediction_id"),
)
# Columns that tell only by what they hold: a mapping, a decision, a bundle's id.
_TELLING_CELLS = {"scores": r"\{.*\}", "decision": "|".join(DECISIONS), "model": r"[0-9a-f]{16}"}
_SCORE_PREFIX = "scores."
# Nobody types a confidence to so many digits.
_COMPUTED_PROBABILITY = re.compile(r"0[.,][0-9]{3,}")
# Enough that a column which a person corrected departs from the scores somewhere in them.
_SAMPLE_ROWS = 1000


class MissingColumnError(UnskewError):
    """No column has a role that is needed."""


@dataclass(frozen=True)
class Wanted:
    """The roles that a reader needs, and those that it can use. `named` maps roles to the columns that the user named.

    `group_by` names the column to take attributes from, in place of `attribute`.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    named: Mapping[str, str] = field(default_factory=dict)
    task: Task | None = None
    group_by: str | None = None

    def certain_names(self, role: str) -> list[str]:
        """Best first. `attribute` stands for the task's first kind, and for no other."""
        if role in self.named:
            return [self.named[role]]
        names = [*_TRUE_COLUMNS.get(role, ()), role]
        if role != "attribute":
            return ["path", "image"] if role == "path" else names
        first_kind = (self.task and self.task.kind()) or "attribute"
        if self.group_by is None:
            return [*names, first_kind]
        if fold(self.group_by) == "attribute":
            return names
        return [self.group_by, *names] if fold(self.group_by) == fold(first_kind) else [self.group_by]

    def count_in(self, cells: Iterable[str]) -> int:
        """How many of the required roles these cells name. A header names the most."""
        keys = set(map(_key, cells))
        names = (self.certain_names(role) + " ".join(_USUAL_NAMES.get(role, [])).split() for role in self.required)
        return sum(not keys.isdisjoint(map(_key, each)) for each in names)


def named_columns(columns: Mapping[str, str] | None) -> dict[str, str]:
    """Check what `--column ROLE=NAME` gave."""
    roles = {fold(role): role for role in ROLES} | {"image": "path"}
    if unknown := [role for role in columns or {} if fold(role) not in roles]:
        raise ArgumentError("columns", f"{unknown[0]!r} is no role; write ROLE=NAME, with one of {listed(ROLES, 20)}")
    return {roles[fold(role)]: name for role, name in (columns or {}).items()}


def is_scoring_output(table: Table) -> bool:
    """In what `unskew score` writes, `label` is the model's answer."""
    return {"path", "label", "prediction_id", "image_sha256"} <= set(table.schema.names)


def find_answers(table: Table) -> tuple[dict[str, str], Table]:
    """The columns that are named as a `label` or an `attribute` would be, and hold what a model said."""
    sample, table = _sampled(table)
    is_output, label = _is_model_output(table, sample), table.column("label")
    has_predictions = bool(table.column("prediction") or _usual_columns(table, "prediction"))
    found = {"attribute": table.column("attribute") if is_output else None}
    if label is None:
        renamed = [] if has_predictions else _usual_columns(table, "label")
        found["label"] = next((each for each in renamed if _follows_scores(table, sample, each)), None)
    elif is_output or table.column("true_label"):
        # A column that departs from the scores was written by someone else.
        found["label"] = None if _follows_scores(table, sample, label) is False else label
    elif not has_predictions and _has_computed_score(table, sample):
        found["label"] = label
    return {role: column for role, column in found.items() if column}, table


def with_roles(table: Table, wanted: Wanted) -> Table:
    asked = [*wanted.required, *wanted.optional]
    answered, table = _setting_answers_apart(table, wanted)
    roles: dict[str, str] = {}
    # What the user named comes first, so that no other role takes that column.
    for role in sorted(asked, key=lambda role: role not in wanted.named):
        columns = [table.column(name) for name in wanted.certain_names(role)]
        taken = roles.values() if role not in wanted.named and role != "attribute" else ()
        if column := next((each for each in columns if each and each not in taken), None):
            roles[role] = column
        elif role in wanted.named:
            raise MissingColumnError(f"{table.name}: no column {wanted.named[role]!r}; {_contents(table)}")
    # Unless it is a further column beside the labels, a column `class` is the label and no attribute.
    if fold(wanted.group_by or "") == BY_CLASS and roles.get("label") in (None, roles.get("attribute")):
        roles.pop("attribute", None)
    table = replace(table, roles=roles)
    if "path" in asked and "path" not in wanted.named:
        table = _preferring_pictures(table)
    for role in asked:
        if role not in table.roles:
            table = _by_usual_name(table, role, wanted)
    if "label" in asked and "label" not in table.roles:
        table = _from_one_hot(table, wanted.task)
    for role in wanted.required:
        if role not in table.roles and role in answered:
            raise MissingColumnError(
                f"{table.name}: its column {answered[role]!r} holds a model's own answers, which are no {role}s; "
                f"add the truth as a column `true_{role}`, or if a person has checked that column, say so with "
                f"--column {role}={answered[role]}"
            )
        if role not in table.roles:
            advice = f"name the column with --column {role}=NAME"
            raise MissingColumnError(f"{table.name}: no column {role!r}; {_contents(table)} ({advice})")
    return table


def _setting_answers_apart(table: Table, wanted: Wanted) -> tuple[dict[str, str], Table]:
    """Where the truth is absent they get other names, so that they pass for it nowhere, not even once scored again."""
    roles = [role for role in _TRUE_COLUMNS if role in (*wanted.required, *wanted.optional)]
    if not (roles := [role for role in roles if role not in wanted.named]):
        return {}, table
    answered, table = find_answers(table)
    for role in roles:
        column, truth = answered.get(role), next(filter(None, map(table.column, _TRUE_COLUMNS[role])), None)
        if truth and (other := table.column(role)):
            notice(f"{table.name}: taking the column {truth!r} for the {role}, and not {other!r}.")
        elif column and not truth and fold(column) not in map(fold, wanted.named.values()):
            notice(f"{table.name}: not taking {column!r} for the {role}, since it holds a model's own answers.")
            name = f"predicted_{role}"
            while table.column(name):
                name = f"earlier_{name}"
            table = table.renaming(column, name)
    return answered, table


def _usual_columns(table: Table, role: str) -> list[str]:
    keys = set(map(_key, " ".join(_USUAL_NAMES[role]).split()))
    return [column for column in table.schema.names if _key(column) in keys]


def _key(name: str) -> str:
    return re.sub(r"[-.]", "", fold(name))


def _contents(table: Table) -> str:
    return f"it has {listed(table.schema.names, 30) or 'no columns'}, and was read as {table.kind}"


def _taking(table: Table, role: str, column: str) -> Table:
    if (role, fold(column)) != ("path", "image") or "path" in table.roles:
        notice(f"{table.name}: taking the column {column!r} for the {role}; --column {role}=NAME names another.")
    return replace(table, roles={**table.roles, role: column})


def _preferring_pictures(table: Table) -> Table:
    """Beside the pictures themselves, a `path` often holds only the names that they once had."""
    pictures = [column for column in table.picture_columns if fold(column) not in ("mask", "spuriousmask")]
    pictures = [column for column in pictures if fold(column) == "image"] or pictures
    if len(pictures) != 1 or table.roles.get("path") in table.picture_columns:
        return table
    first, table = table.peek()
    image = first and table.image(first)
    is_there = isinstance(image, HeldImage) or (image and (is_url(image) or LOCAL.exists(image)))
    return table if is_there else _taking(table, "path", pictures[0])


def _by_usual_name(table: Table, role: str, wanted: Wanted) -> Table:
    for names in _USUAL_NAMES.get(role, []):
        keys = set(map(_key, names.split()))
        found = [each for each in table.schema.names if _key(each) in keys and each not in table.roles.values()]
        if len(found) == 1:
            return _taking(table, role, found[0])
        if found:
            doubt = f"{table.name}: the {role} could be in any of {listed(found)}; name one with --column {role}=NAME"
            if role in wanted.required:
                raise UnskewError(doubt)
            warn(f"{doubt}.")
            break
    return table


def _from_one_hot(table: Table, task: Task | None) -> Table:
    """A column for each class, holding 0 or 1, as Roboflow exports it."""
    others = [each for each in table.schema.names if each not in table.roles.values() and fold(each) != "unlabeled"]
    is_roboflow = table.name.endswith(_ONE_HOT_FILE)
    columns = others if is_roboflow else list(filter(Vocabulary.of_classes(task).find, others))
    first, table = table.peek()
    marks = Vocabulary({"0": "off", "false": "off", "": "off", "1": "on", "true": "on"})

    def mark(row: Row, column: str) -> str | None:
        return marks.find(cell_text(row.cells.get(column)))

    def label(row: Row) -> str | None:
        if odd := [column for column in columns if not mark(row, column)]:
            raise UnskewError(f"{row.place}: in a one-hot table, the cell under {odd[0]!r} must be 0 or 1")
        # Several classes make a label that no task has, so each command treats it as it does any unknown label.
        return " + ".join(column for column in columns if mark(row, column) == "on") or None

    if len(columns) < 2 or first is None or not all(mark(first, column) for column in columns):
        return table
    notice(f"{table.name}: a one-hot table; taking the label from the columns {listed(columns)}.")
    return table.deriving("label", label)


def _is_model_output(table: Table, sample: list[Row]) -> bool:
    """`sample` holds its first rows."""
    if any(all(map(table.column, columns)) for columns in _TELLING_COLUMNS):
        return True
    for name, pattern in _TELLING_CELLS.items():
        if (cells := _filled(table, sample, name)) and all(re.fullmatch(pattern, text) for text in cells):
            return True
    return any(_scores(table, row) for row in sample)


def _has_computed_score(table: Table, sample: list[Row]) -> bool:
    """Whether its `score` column holds a model's confidence."""
    cells = _filled(table, sample, "score")
    is_probability = all(re.fullmatch(r"0[.,][0-9]+|1([.,]0+)?", text) for text in cells)
    return is_probability and any(map(_COMPUTED_PROBABILITY.fullmatch, cells))


def _follows_scores(table: Table, sample: list[Row], column: str) -> bool | None:
    """Whether the column names the top class in every row. None if the table gives no scores to tell by."""
    agreements = []
    for row in sample:
        scores = _scores(table, row)
        if label := Vocabulary({fold(name): name for name in scores}).find(cell_text(row.cells.get(column))):
            agreements.append(scores[label] == max(scores.values()))
    return all(agreements) if agreements else None


def _sampled(table: Table) -> tuple[list[Row], Table]:
    """Its first rows, if it has a column whose cells could show that a model wrote it."""
    needs_look = any(fold(name).partition(".")[0] in ("score", *_TELLING_CELLS) for name in table.schema.names)
    return table.head(_SAMPLE_ROWS if needs_look else 0)


def _filled(table: Table, sample: list[Row], name: str) -> list[str]:
    column = table.column(name) or ""
    return [text for row in sample if (text := cell_text(row.cells.get(column)))]


def _scores(table: Table, row: Row) -> dict[str, float]:
    """Each class's probability: a struct, a map, JSON, or a column for each class."""
    cell: Any = row.cells.get("scores")
    if cell is None:
        flat = (name for name in table.schema.names if name.startswith(_SCORE_PREFIX))
        cell = {name.removeprefix(_SCORE_PREFIX): row.cells.get(name) for name in flat}
    with suppress(ValueError, TypeError, RecursionError):
        pairs = dict(json.loads(cell) if isinstance(cell, str) else cell)
        return {str(name): float(cell_text(score).replace(",", ".")) for name, score in pairs.items()}
    return {}

"""Between a row of `predictions` and what goes into it or comes out of it."""

import heapq
import time
from datetime import UTC, datetime
from typing import Any

import numpy as np
import sqlalchemy as sa

from unskew.data.values import Vocabulary
from unskew.errors import listed
from unskew.output import NONE_OF_THESE, Prediction
from unskew.support.arrays import Array
from unskew.support.names import fold
from unskew_service.monitoring.database import attribute_slots, predictions, tallies, upsert
from unskew_service.monitoring.entries import Feedback, FeedbackOutcome, LogEntry
from unskew_service.monitoring.model_info import ModelInfo
from unskew_service.monitoring.tallies import Row

# Callers may send any attribute, and each group is a series for Prometheus to keep.
MAX_EXTRA_VALUES = 20
OTHER = "(other)"
# Holds for a slot whose value no prediction counts under. The tallies are few, so they are asked first.
SLOT_IS_UNUSED = sa.and_(
    ~sa.exists().where(tallies.c.model == attribute_slots.c.model, tallies.c.attribute == attribute_slots.c.value),
    ~sa.exists().where(
        predictions.c.model == attribute_slots.c.model, predictions.c.group_attribute == attribute_slots.c.value
    ),
)
LABEL_COLUMNS = (
    "true_label",
    "true_none_of_these",
    "true_attribute",
    "labelled_at",
    "first_labelled_at",
    "group_attribute",
    "attribute_source",
)
# Every score of a thousand classes would take 70 kB a row.
_MAX_CLASSES_IN_FULL, _SCORES_KEPT = 100, 10
_EMBEDDING_TYPE = "<f4"
_INTERNAL_COLUMNS = ("mix_attribute", "first_labelled_at")


class AttributeGroups:
    """Which group a supplied attribute counts in, within one transaction.

    A model has a group for each of its task's values, then for the first few others that were sent.
    """

    def __init__(self, connection: sa.Connection, model: ModelInfo) -> None:
        self._connection, self._model = connection, model.id
        self._spellings = {fold(value): value for value in [OTHER, *model.attributes]}
        self._free_slots: list[int] | None = None

    def group_of(self, value: str) -> str:
        key = fold(value)
        while key not in self._spellings and self._free_slots != []:
            if self._free_slots:
                claim = upsert(self._connection.dialect.name, attribute_slots).on_conflict_do_nothing()
                self._connection.execute(claim, {"model": self._model, "slot": self._free_slots[0], "value": value})
            # Another writer may have won the slot, with this value or another.
            self._read_slots()
        return self._spellings.get(key, OTHER)

    def _read_slots(self) -> None:
        slots = self._connection.execute(attribute_slots.select().where(attribute_slots.c.model == self._model)).all()
        self._spellings |= {fold(slot.value): slot.value for slot in slots}
        self._free_slots = sorted(set(range(MAX_EXTRA_VALUES)) - {slot.slot for slot in slots})


def new_row(entry: LogEntry, model: ModelInfo, groups: AttributeGroups) -> dict[str, Any]:
    inferred = entry.inferred_attribute if model.stores_inferred else None
    unlabelled = _without_feedback(entry.supplied_attribute, inferred, groups)
    # Feedback on a caller's own labels is checked against the row's scores, so those stay whole.
    prediction = entry.prediction if entry.other_labels else _abridged(entry.prediction)
    return unlabelled | {
        "id": entry.id,
        "time": entry.time,
        "model": entry.model,
        "image_sha256": entry.image_sha256,
        "label": prediction.label,
        "scores": prediction.scores,
        "decision": prediction.decision,
        "candidates": list(prediction.candidates) or None,
        "plain_label": entry.plain and entry.plain.label,
        "plain_scores": entry.plain and _abridged(entry.plain).scores,
        "other_labels": entry.other_labels,
        "supplied_attribute": entry.supplied_attribute,
        "inferred_attribute": inferred,
        # A bundle's reference mix is of inferred attributes, so here those come first.
        "mix_attribute": inferred if entry.inferred_attribute else unlabelled["group_attribute"],
        "graph_digest": entry.graph_digest,
        "embedding": None if entry.embedding is None else entry.embedding.astype(_EMBEDDING_TYPE).tobytes(),
    }


def _without_feedback(supplied: str | None, inferred: str | None, groups: AttributeGroups) -> dict[str, Any]:
    """The columns that feedback changes, as they are before any."""
    return dict.fromkeys(LABEL_COLUMNS) | {
        "true_none_of_these": False,
        "group_attribute": groups.group_of(supplied) if supplied else inferred,
        "attribute_source": "supplied" if supplied else "inferred" if inferred else "none",
    }


def _abridged(prediction: Prediction) -> Prediction:
    label, scores = prediction.label, prediction.scores
    if len(scores) <= _MAX_CLASSES_IN_FULL:
        return prediction
    highest = {name: scores[name] for name in heapq.nlargest(_SCORES_KEPT, scores, lambda n: (n == label, scores[n]))}
    return Prediction(label, highest, prediction.decision, prediction.candidates[:_SCORES_KEPT])


def entry_of(row: Row) -> LogEntry:
    same = ("id", "time", "model", "image_sha256", "other_labels", "supplied_attribute", "inferred_attribute")
    return LogEntry(
        **{name: row[name] for name in same},
        prediction=Prediction(row["label"], row["scores"], row["decision"], tuple(row["candidates"] or ())),
        plain=row["plain_label"] and Prediction(row["plain_label"], row["plain_scores"]),
        embedding=embedding_of(row["embedding"]) if row["embedding"] else None,
        graph_digest=row["graph_digest"],
    )


def embedding_of(stored: bytes) -> Array:
    return np.frombuffer(stored, _EMBEDDING_TYPE)


def record_of(row: Row) -> dict[str, Any]:
    """The row as JSON values."""
    times = {key: row[key] and datetime.fromtimestamp(row[key], UTC).isoformat() for key in ("time", "labelled_at")}
    embedding = row["embedding"] and embedding_of(row["embedding"]).tolist()
    shown = {key: row[key] for key in row if key not in _INTERNAL_COLUMNS}
    return shown | times | {"candidates": row["candidates"] or [], "embedding": embedding}


def class_named(item: Feedback, row: Row, model: ModelInfo) -> str | None:
    names = Vocabulary({fold(label): label for label in row["scores"]}) if row["other_labels"] else model.class_names
    return None if item.label is None else names.find(item.label)


def apply_feedback(item: Feedback, row: dict[str, Any], model: ModelInfo, groups: AttributeGroups) -> FeedbackOutcome:
    """Write one item of feedback into `row`."""
    if item.withdraw:
        return _withdraw(row, groups)
    label = class_named(item, row, model)
    # In a spreadsheet, people type it where the class would go.
    if label is None and item.label is not None and fold(item.label) != fold(NONE_OF_THESE):
        known = row["scores"] if row["other_labels"] else model.wordings
        cause = f"unknown label {item.label!r}; use one of {listed(known)}"
        return FeedbackOutcome(item.id, "unknown_label", cause)
    new_attribute = item.attribute if fold(item.attribute or "") != fold(row["true_attribute"] or "") else None
    truth = {"true_label": label, "true_none_of_these": label is None}
    if all(row[name] == value for name, value in truth.items()) and not new_attribute:
        return FeedbackOutcome(item.id, "unchanged")
    if item.keep_existing and row["labelled_at"]:
        return FeedbackOutcome(item.id, "superseded")
    outcome = FeedbackOutcome(item.id, "corrected" if row["labelled_at"] else "recorded")
    now = time.time()
    row |= truth | {"labelled_at": now, "first_labelled_at": row["first_labelled_at"] or row["labelled_at"] or now}
    if new_attribute:
        group = groups.group_of(new_attribute)
        row |= {"true_attribute": new_attribute, "group_attribute": group, "attribute_source": "supplied"}
    return outcome


def _withdraw(row: dict[str, Any], groups: AttributeGroups) -> FeedbackOutcome:
    if not row["labelled_at"]:
        return FeedbackOutcome(row["id"], "unchanged")
    # A fit may have seen the label, so the time at which it first came stays.
    first = row["first_labelled_at"] or row["labelled_at"]
    row |= _without_feedback(row["supplied_attribute"], row["inferred_attribute"], groups)
    row["first_labelled_at"] = first
    return FeedbackOutcome(row["id"], "withdrawn")

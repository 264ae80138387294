"""The prediction log. Each method is one transaction unless it says otherwise, and any number of processes may call."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Self

import numpy as np
import sqlalchemy as sa

from unskew.errors import UnskewError, listed
from unskew.evaluation.metrics import GroupKey
from unskew.predictor import Prediction
from unskew.support.arrays import Array
from unskew.support.names import fold
from unskew.support.parallel import chunks
from unskew_service.monitoring import tallies
from unskew_service.monitoring.attribute_groups import AttributeGroups
from unskew_service.monitoring.database import Database, upsert
from unskew_service.monitoring.entries import Feedback, FeedbackOutcome, LogEntry, ModelInfo
from unskew_service.monitoring.schema import attribute_slots, models, predictions
from unskew_service.monitoring.schema import tallies as tally_table
from unskew_service.monitoring.tallies import DAY, TRAFFIC, Counts, Row

_ROWS_A_STATEMENT = 1000
_EMBEDDING_TYPE = "<f4"
_LABEL_COLUMNS = ("true_label", "true_attribute", "labelled_at", "group_attribute", "attribute_source")


@dataclass(frozen=True)
class Snapshot:
    """A model's counts over a window: of answers, and of true labels by the source of their attribute.

    `recent` is the traffic of the last day. `label_age` is the seconds since the newest label or, before any, since
    the first prediction.
    """

    model: ModelInfo
    days: float
    traffic: Counts
    recent: Counts
    labelled: dict[str, Counts]
    label_age: float | None


class PredictionLog:
    def __init__(self, url: str, timeout: float = 60) -> None:
        self.database = Database(url, timeout)
        self.location = self.database.location
        self._registered: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def check(self) -> None:
        """Connect now, and create or migrate the tables."""
        with self.database.transaction():
            pass

    def add(self, model: ModelInfo, entries: Sequence[LogEntry]) -> list[LogEntry]:
        """Log the model's entries whose ids are new. Return, for each, the entry that the log holds under its id."""
        if not entries:
            return []
        held = {entry.id: entry for entry in reversed(entries)}
        with self.database.transaction(writes=True) as connection:
            if model.id not in self._registered:
                connection.execute(upsert(connection, models).on_conflict_do_nothing(), asdict(model))
            groups = AttributeGroups(connection, model)
            rows = {id: _row(held[id], groups) for id in sorted(held)}
            insert = upsert(connection, predictions).on_conflict_do_nothing().returning(predictions.c.id)
            new = set(connection.scalars(insert, list(rows.values())))
            held |= {row["id"]: _entry(row) for row in _rows(connection, sorted(rows.keys() - new))}
            tallies.update(connection, added=[rows[id] for id in new])
        self._registered.add(model.id)
        return [held[entry.id] for entry in entries]

    def label(self, items: Sequence[Feedback]) -> list[FeedbackOutcome]:
        """Apply feedback in order. An item without an attribute leaves the attribute as it was."""
        with self.database.transaction(writes=True) as connection:
            infos = {info.id: info for info in _models(connection)}
            groups = {id: AttributeGroups(connection, info) for id, info in infos.items()}
            before = {row["id"]: row for row in _rows(connection, sorted({item.id for item in items}), lock=True)}
            after = {id: dict(row) for id, row in before.items()}
            outcomes = [
                _apply(item, row, infos[row["model"]], groups[row["model"]])
                if (row := after.get(item.id)) and row["model"] in infos
                else FeedbackOutcome(
                    item.id, "unknown_id", f"no prediction has the id {item.id!r}; it may have expired"
                )
                for item in items
            ]
            if changed := [id for id in after if after[id] != before[id]]:
                update = predictions.update().where(predictions.c.id == sa.bindparam("key"))
                values = [{"key": id} | {name: after[id][name] for name in _LABEL_COLUMNS} for id in changed]
                connection.execute(update, values)
                tallies.update(connection, added=[after[id] for id in changed], removed=[before[id] for id in changed])
        return outcomes

    def delete(self, ids: Sequence[str]) -> set[str]:
        """Delete predictions with their labels and embeddings. Return the ids that were there."""
        with self.database.transaction(writes=True) as connection:
            rows = list(_rows(connection, sorted(set(ids)), lock=True))
            for some in chunks([row["id"] for row in rows], _ROWS_A_STATEMENT):
                connection.execute(predictions.delete().where(predictions.c.id.in_(some)))
            tallies.update(connection, removed=rows)
        return {row["id"] for row in rows}

    def prune(self, days: float) -> Iterator[int]:
        """Delete what is older than `days`, in short transactions. Yield how many predictions each took."""
        cutoff = time.time() - days * DAY
        for model in self.models():
            expired = sa.select(predictions.c.id).where(predictions.c.model == model.id, predictions.c.time < cutoff)
            while ids := self._scalars(expired.limit(_ROWS_A_STATEMENT)):
                yield len(self.delete(ids))
            with self.database.transaction(writes=True) as connection:
                ended = tally_table.c.start + tally_table.c.span <= cutoff
                connection.execute(tally_table.delete().where(tally_table.c.model == model.id, ended))
                in_use = sa.exists().where(predictions.c.model == model.id)
                connection.execute(attribute_slots.delete().where(attribute_slots.c.model == model.id, ~in_use))

    def models(self) -> list[ModelInfo]:
        """Every model that has logged, the one with the latest prediction first."""
        with self.database.transaction() as connection:
            return _models(connection)

    def model(self, id: str | None) -> ModelInfo:
        """The model with this id or, for None, the one that answered last."""
        known = self.models()
        if found := [model for model in known if id in (None, model.id)]:
            return found[0]
        ids = listed(model.id for model in known)
        raise UnskewError(f"the log has no model {id!r}; it has {ids}" if known else "the log has no predictions yet")

    def snapshot(self, model: ModelInfo, days: float) -> Snapshot:
        now = time.time()
        of_model = predictions.c.model == model.id
        newest_label = sa.select(sa.func.max(predictions.c.labelled_at)).where(of_model).scalar_subquery()
        first_prediction = sa.select(sa.func.min(predictions.c.time)).where(of_model).scalar_subquery()
        with self.database.transaction() as connection:
            counts = tallies.read(connection, model.id, now - days * DAY)
            recent = tallies.read(connection, model.id, now - min(days, 1) * DAY)[TRAFFIC]
            waiting_since = connection.scalar(sa.select(sa.func.coalesce(newest_label, first_prediction)))
        traffic = counts.pop(TRAFFIC, Counts())
        return Snapshot(model, days, traffic, recent, dict(counts), waiting_since and max(now - waiting_since, 0))

    def records(self, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
        """All that is held under each id that is there, as JSON values."""
        with self.database.transaction() as connection:
            return {row["id"]: _record(row) for row in _rows(connection, sorted(set(ids)))}

    def labelled_embeddings(self) -> Iterator[tuple[str, Array, GroupKey]]:
        """The graph's digest, the embedding and the group of each labelled prediction that has an embedding."""
        columns = predictions.c
        query = sa.select(columns.graph_digest, columns.embedding, columns.true_label, columns.group_attribute).where(
            columns.embedding.is_not(None), columns.true_label.is_not(None), ~columns.other_labels
        )
        with self.database.transaction() as connection:
            for digest, embedding, label, attribute in connection.execute(query).yield_per(_ROWS_A_STATEMENT):
                yield digest, np.frombuffer(embedding, _EMBEDDING_TYPE), (label, attribute)

    def _scalars(self, query: sa.Select[Any]) -> list[Any]:
        with self.database.transaction() as connection:
            return list(connection.scalars(query))


def existing_log(url: str) -> PredictionLog:
    """Open a log for a command that has no use for a new one, so that a mistyped path is an error."""
    log = PredictionLog(url)
    if log.database.file and not log.database.file.is_file():
        raise UnskewError(f"{log.database.file}: no such store; `unskew serve` prints its store's URL as it starts")
    return log


def _models(connection: sa.Connection) -> list[ModelInfo]:
    latest = sa.select(sa.func.max(predictions.c.time)).where(predictions.c.model == models.c.id).scalar_subquery()
    query = models.select().order_by(latest.desc().nulls_last())
    return [ModelInfo(**row) for row in connection.execute(query).mappings()]


def _rows(connection: sa.Connection, ids: Sequence[str], *, lock: bool = False) -> Iterator[Row]:
    # Locks are taken in the order of `sorted`, as inserts take them, whatever the database's own collation.
    order = predictions.c.id.collate("C" if connection.dialect.name == "postgresql" else "BINARY")
    for some in chunks(ids, _ROWS_A_STATEMENT):
        query = predictions.select().where(predictions.c.id.in_(some)).order_by(order)
        yield from connection.execute(query.with_for_update() if lock else query).mappings()


def _apply(item: Feedback, row: dict[str, Any], model: ModelInfo, groups: AttributeGroups) -> FeedbackOutcome:
    """Write one item of feedback into `row`."""
    lookup = {fold(label): label for label in row["scores"]} if row["other_labels"] else model.label_lookup
    label = lookup.get(fold(item.label))
    if label is None:
        return FeedbackOutcome(
            item.id, "unknown_label", f"unknown label {item.label!r}; use one of {listed(row['scores'])}"
        )
    new_attribute = item.attribute if fold(item.attribute or "") != fold(row["true_attribute"] or "") else None
    if label == row["true_label"] and not new_attribute:
        return FeedbackOutcome(item.id, "unchanged")
    outcome = FeedbackOutcome(item.id, "corrected" if row["true_label"] else "recorded")
    row |= {"true_label": label, "labelled_at": time.time()}
    if new_attribute:
        group = groups.group_of(new_attribute)
        row |= {"true_attribute": new_attribute, "group_attribute": group, "attribute_source": "supplied"}
    return outcome


def _row(entry: LogEntry, groups: AttributeGroups) -> dict[str, Any]:
    supplied = entry.supplied_attribute and groups.group_of(entry.supplied_attribute)
    return {
        "id": entry.id,
        "time": entry.time,
        "model": entry.model,
        "image_sha256": entry.image_sha256,
        "label": entry.prediction.label,
        "scores": entry.prediction.scores,
        "plain_label": entry.plain and entry.plain.label,
        "plain_scores": entry.plain and entry.plain.scores,
        "other_labels": entry.other_labels,
        "supplied_attribute": entry.supplied_attribute,
        "inferred_attribute": entry.inferred_attribute,
        "true_label": None,
        # A bundle's reference mix is of inferred attributes, so here those come first.
        "mix_attribute": entry.inferred_attribute or supplied,
        "group_attribute": supplied or entry.inferred_attribute,
        "attribute_source": entry.attribute_source,
        "graph_digest": entry.graph_digest,
        "embedding": None if entry.embedding is None else entry.embedding.astype(_EMBEDDING_TYPE).tobytes(),
    }


def _record(row: Row) -> dict[str, Any]:
    times = {key: row[key] and datetime.fromtimestamp(row[key], UTC).isoformat() for key in ("time", "labelled_at")}
    embedding = row["embedding"] and np.frombuffer(row["embedding"], _EMBEDDING_TYPE).tolist()
    return {key: row[key] for key in row if key != "mix_attribute"} | times | {"embedding": embedding}


def _entry(row: Row) -> LogEntry:
    same = ("id", "time", "model", "image_sha256", "other_labels", "supplied_attribute", "inferred_attribute")
    return LogEntry(
        **{name: row[name] for name in same},
        prediction=Prediction(row["label"], row["scores"]),
        plain=row["plain_label"] and Prediction(row["plain_label"], row["plain_scores"]),
    )

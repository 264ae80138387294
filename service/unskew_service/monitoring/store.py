"""The prediction log. Each method is one transaction unless it says otherwise, and any number of processes may call."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Self

import sqlalchemy as sa

from unskew.errors import UnskewError, listed
from unskew.evaluation.feedback import LabelledEmbedding
from unskew.evaluation.groups import GroupCounts
from unskew.output import Prediction
from unskew.support.parallel import chunks
from unskew_service.monitoring import tallies
from unskew_service.monitoring.database import Database, StoreError, attribute_slots, models, predictions, upsert
from unskew_service.monitoring.entries import Feedback, FeedbackOutcome, LogEntry
from unskew_service.monitoring.model_info import ModelInfo, are_one_task, named_tasks
from unskew_service.monitoring.rows import (
    LABEL_COLUMNS,
    SLOT_IS_UNUSED,
    AttributeGroups,
    apply_feedback,
    class_named,
    embedding_of,
    entry_of,
    new_row,
    record_of,
)
from unskew_service.monitoring.tallies import DAY, OUTSIDERS, TRAFFIC, Row

# Enough to make a round trip worth it, and few enough for other writers not to wait long.
_ROWS_A_STATEMENT = 1000
_BY_KEY = (predictions.c.id == sa.bindparam("key_id"), predictions.c.model == sa.bindparam("key_model"))
_IS_UNLABELLED = predictions.c.labelled_at.is_(None)
# What labelling or deleting a row has to read. The rest can be a hundred times the size.
_LIGHT_COLUMNS = (
    *(column for column in predictions.c if column.name not in ("scores", "plain_scores", "embedding")),
    sa.case((predictions.c.other_labels, predictions.c.scores)).label("scores"),
)


@dataclass(frozen=True)
class Snapshot:
    """A model's counts over a window: of answers, of true labels by their attribute's source, and of outsiders.

    `recent` is the traffic of the last day. `label_age` is the seconds since the newest label or, before any, since
    the first prediction. `by_attribute` and `recent_by_attribute` are the traffic again, to be split by attribute:
    they differ from it where inferred attributes are only counted.
    """

    model: ModelInfo
    days: float
    traffic: GroupCounts
    recent: GroupCounts
    labelled: dict[str, GroupCounts]
    outsiders: GroupCounts
    label_age: float | None
    by_attribute: GroupCounts
    recent_by_attribute: GroupCounts


class PredictionLog:
    def __init__(self, url: str, timeout: float = 60) -> None:
        self.database = Database(url, timeout)
        self.location, self.timeout = self.database.location, timeout
        self._registered: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def check(self) -> None:
        """Connect now, create or migrate the tables, and try a write that is then taken back."""
        model = ModelInfo("check", {"check": "check"}, [], has_plain=False)
        with self.database.transaction(writes=True) as connection:
            _register(connection, model)
            entry = LogEntry("check", model.id, "", Prediction("check", {"check": 1}))
            tallies.update(connection, added=_insert_new(connection, model, {entry.id: entry})[0])
            connection.rollback()

    def add(self, model: ModelInfo, entries: Sequence[LogEntry]) -> list[LogEntry]:
        """Log the entries whose ids are new to the model's task. Return, for each, the one held under its id."""
        return self.add_together({model.id: model}, entries) if entries else []

    def add_together(self, infos: Mapping[str, ModelInfo], entries: Sequence[LogEntry]) -> list[LogEntry]:
        """As `add`, for the entries of several models, which `infos` holds by id."""
        held: dict[str, dict[str, LogEntry]] = defaultdict(dict)
        for entry in entries:
            held[entry.model].setdefault(entry.id, entry)
        with self.database.transaction(writes=True) as connection:
            added, counted = [], []
            for model in sorted(held):
                if model not in self._registered:
                    _register(connection, infos[model])
                rows, earlier = _insert_new(connection, infos[model], held[model])
                added += rows
                if not infos[model].stores_inferred:
                    counted += [held[model][row["id"]] for row in rows]
                held[model] |= earlier
            tallies.update(connection, added=added)
            tallies.add_inferred(connection, counted)
        self._registered.update(held)
        return [held[entry.model][entry.id] for entry in entries]

    def label(
        self,
        items: Sequence[Feedback],
        meant: ModelInfo | None = None,
        *,
        only: Collection[ModelInfo] | None = None,
        served: Collection[ModelInfo] | None = None,
    ) -> list[FeedbackOutcome]:
        """Apply feedback in order. An item without an attribute leaves the attribute as it was.

        Where several tasks have used an id, the item is for the task of `meant`. The predictions of models outside
        `only` are unknown. Those of tasks that are not `served` take a first label, and no change to one.
        """
        with self.database.transaction(writes=True) as connection:
            before = list(_rows(connection, sorted({item.id for item in items}), to_change=True))
            infos = {info.id: info for info in _models(connection)}
            groups = {id: AttributeGroups(connection, info) for id, info in infos.items()}
            after, by_id = [dict(row) for row in before], defaultdict(list)
            for row in after:
                if only is None or any(row["model"] == model.id for model in only):
                    by_id[row["id"]].append(row)
            outcomes = [_label_one(item, by_id[item.id], infos, groups, meant, served) for item in items]
            if changed := [(was, now) for was, now in zip(before, after, strict=True) if now != was]:
                values = [_key(now) | {name: now[name] for name in LABEL_COLUMNS} for _, now in changed]
                connection.execute(predictions.update().where(*_BY_KEY), values)
                tallies.update(connection, added=[now for _, now in changed], removed=[was for was, _ in changed])
        return outcomes

    def delete(self, ids: Sequence[str], only: Collection[ModelInfo] | None = None) -> set[str]:
        """Erase predictions with their labels and embeddings, of every model or of `only`. Return the ids found."""
        known = [model.id for model in (self.models() if only is None else only)]
        deleted = self._delete(ids, known)
        self.erase_traces()
        return set(deleted)

    def remove(self, entries: Sequence[LogEntry]) -> None:
        """Delete these entries' rows, and no other model's under the same ids."""
        for model in {entry.model for entry in entries}:
            self._delete([entry.id for entry in entries if entry.model == model], [model])

    def prune(self, days: float, only: Collection[ModelInfo], *, labelled: bool = False) -> Iterator[int]:
        """Delete these models' predictions that are older than `days`: those with feedback only if `labelled`.

        It works in short transactions, and yields how many predictions each took.
        """
        cutoff = time.time() - days * DAY
        for model in only:
            query = sa.select(predictions.c.id, predictions.c.time).where(predictions.c.model == model.id)
            query = query.where(predictions.c.time < cutoff, sa.true() if labelled else _IS_UNLABELLED)
            # Each round starts where the last ended, so that the labelled rows are passed over once.
            start = float("-inf")
            while rows := self._all(query.where(predictions.c.time >= start).order_by("time").limit(_ROWS_A_STATEMENT)):
                yield len(self._delete([row.id for row in rows], [model.id], labelled=labelled))
                start = rows[-1].time
            with self.database.transaction(writes=True) as connection:
                tallies.prune_inferred(connection, model.id, cutoff)
        self._free_slots()

    def erase_traces(self) -> None:
        """Of all that has been deleted. On SQLite this rewrites the file, and writers wait for it."""
        self._free_slots()
        try:
            self.database.compact()
        except StoreError as error:
            raise StoreError(f"the rows are deleted, but traces stay in the file, as {error}; try again") from error

    def models(self) -> list[ModelInfo]:
        """Every model that has logged, the one with the latest prediction first."""
        with self.database.transaction() as connection:
            return _models(connection)

    def model(self, id: str) -> ModelInfo:
        known = self.models()
        if found := [model for model in known if model.id == id]:
            return found[0]
        ids = listed(model.id for model in known)
        raise UnskewError(f"the log has no model {id!r}; it has {ids}" if known else "the log has no predictions yet")

    def count(self) -> int:
        return int(self._all(sa.select(sa.func.count()).select_from(predictions))[0][0])

    def entries(self, ids: Sequence[str] | None, most: int | None = None) -> list[tuple[ModelInfo, LogEntry]]:
        """The entries with these ids or, for None, the `most` that come first, each with its model."""
        with self.database.transaction() as connection:
            first = predictions.select().limit(most)
            rows = list(connection.execute(first).mappings() if ids is None else _rows(connection, sorted(set(ids))))
            infos = {info.id: info for info in _models(connection)} if rows else {}
        return [(infos[row["model"]], entry_of(row)) for row in rows]

    def snapshot(self, model: ModelInfo, days: float) -> Snapshot:
        now = time.time()
        of_model = predictions.c.model == model.id
        newest_label = sa.select(sa.func.max(predictions.c.labelled_at)).where(of_model).scalar_subquery()
        first_prediction = sa.select(sa.func.min(predictions.c.time)).where(of_model).scalar_subquery()
        with self.database.transaction() as connection:
            start, last_day = now - days * DAY, now - min(days, 1) * DAY
            counts = tallies.read(connection, model.id, start)
            recent = tallies.read(connection, model.id, last_day)[TRAFFIC]
            inferred, recently_inferred = (tallies.read_inferred(connection, model.id, at) for at in (start, last_day))
            waiting_since = connection.scalar(sa.select(sa.func.coalesce(newest_label, first_prediction)))
        traffic, outsiders = (counts.pop(kind, GroupCounts()) for kind in (TRAFFIC, OUTSIDERS))
        label_age = waiting_since and max(now - waiting_since, 0)
        by_attribute = _by_attribute(traffic, inferred), _by_attribute(recent, recently_inferred)
        return Snapshot(model, days, traffic, recent, dict(counts), outsiders, label_age, *by_attribute)

    def records(self, ids: Sequence[str], only: Collection[ModelInfo] | None = None) -> list[dict[str, Any]]:
        """All that is held under these ids, of every model or of `only`, as JSON values."""
        with self.database.transaction() as connection:
            rows = list(_rows(connection, sorted(set(ids))))
            tasks = {info.id: info.task for info in _models(connection)}
        wanted = tasks.keys() if only is None else {model.id for model in only}
        return [record_of(row) | {"task": tasks[row["model"]]} for row in rows if row["model"] in wanted]

    def all_records(
        self, only: Collection[ModelInfo] | None = None, days: float | None = None, *, labelled: bool = False
    ) -> Iterator[dict[str, Any]]:
        """As `records`, for every prediction that passes the filters that are given, oldest first."""
        query = _with_task(predictions).order_by(predictions.c.time, predictions.c.id)
        if only is not None:
            query = query.where(predictions.c.model.in_([model.id for model in only]))
        if days is not None:
            query = query.where(predictions.c.time >= time.time() - days * DAY)
        if labelled:
            query = query.where(~_IS_UNLABELLED)
        return map(record_of, self._stream(query))

    def labelled_embeddings(self) -> Iterator[LabelledEmbedding]:
        """Each prediction that has an embedding and a true class, in the order in which those classes came."""
        columns = predictions.c
        names = ("image_sha256", "graph_digest", "embedding", "true_label", "group_attribute", "attribute_source")
        query = _with_task(
            *(columns[name] for name in names),
            sa.func.coalesce(columns.first_labelled_at, columns.labelled_at).label("known_since"),
        ).where(columns.embedding.is_not(None), columns.true_label.is_not(None), ~columns.other_labels)
        for row in self._stream(query.order_by(columns.labelled_at, columns.id)):
            yield LabelledEmbedding(
                row["task"],
                row["image_sha256"],
                row["graph_digest"],
                embedding_of(row["embedding"]),
                (row["true_label"], row["group_attribute"]),
                row["attribute_source"] == "inferred",
                row["known_since"],
            )

    def _stream(self, query: sa.Select[Any]) -> Iterator[Row]:
        with self.database.transaction() as connection:
            yield from connection.execute(query.execution_options(yield_per=_ROWS_A_STATEMENT)).mappings()

    def _all(self, query: sa.Select[Any]) -> Sequence[sa.Row[Any]]:
        with self.database.transaction() as connection:
            return connection.execute(query).all()

    def _delete(self, ids: Sequence[str], models: Collection[str], *, labelled: bool = True) -> list[str]:
        """Whether a row has feedback is read under its lock, since a label may come at any moment."""
        with self.database.transaction(writes=True) as connection:
            found = _rows(connection, sorted(set(ids)), to_change=True)
            rows = [row for row in found if row["model"] in models and (labelled or row["labelled_at"] is None)]
            if rows:
                connection.execute(predictions.delete().where(*_BY_KEY), [_key(row) for row in rows])
            tallies.update(connection, removed=rows)
        return [row["id"] for row in rows]

    def _free_slots(self) -> None:
        # The search can be long, so writers wait for it only if there is something to find.
        if self._all(attribute_slots.select().where(SLOT_IS_UNUSED).limit(1)):
            with self.database.transaction(writes=True) as connection:
                connection.execute(attribute_slots.delete().where(SLOT_IS_UNUSED))


def existing_log(url: str) -> PredictionLog:
    """Open a log for a command that has no use for a new one, so that a mistyped path is an error."""
    log = PredictionLog(url)
    if log.database.file and not log.database.file.is_file():
        raise UnskewError(f"{log.database.file}: no such store; `unskew serve` prints its store's URL as it starts")
    return log


def _by_attribute(traffic: GroupCounts, inferred: GroupCounts) -> GroupCounts:
    """The attributes that are only counted, if there are any, take the place of the traffic that has none."""
    return traffic.having_attributes() + inferred if inferred.total else traffic


def _register(connection: sa.Connection, model: ModelInfo) -> None:
    # A model from schema version 1 learns its task's name.
    register = upsert(connection.dialect.name, models).on_conflict_do_update(
        index_elements=["id"], set_={"task": model.task, "stores_inferred": model.stores_inferred}
    )
    connection.execute(register, asdict(model))


def _insert_new(
    connection: sa.Connection, model: ModelInfo, entries: Mapping[str, LogEntry]
) -> tuple[list[Row], dict[str, LogEntry]]:
    """The rows that were inserted, and the first entries of the ids that the task had used already."""
    # SQLite has one writer at a time, so looking first is enough. It has RETURNING only from version 3.35.
    is_only_writer = connection.dialect.name == "sqlite"
    doubtful = sorted(id for id, entry in entries.items() if is_only_writer or not entry.id_is_new)
    earlier = _first_of_task(connection, model, doubtful)
    groups = AttributeGroups(connection, model)
    rows = {id: new_row(entries[id], model, groups) for id in sorted(entries.keys() - earlier.keys())}
    if not rows:
        return [], earlier
    inserted = connection.execute(_insertion(connection.dialect.name), list(rows.values()))
    new = set(rows if is_only_writer else inserted.scalars())
    # Another writer may have come in between.
    return [rows[id] for id in new], earlier | _first_of_task(connection, model, sorted(rows.keys() - new))


@cache
def _insertion(dialect: str) -> sa.Executable:
    """Made once, since building a statement costs more than running it."""
    if dialect == "sqlite":
        return predictions.insert()
    return upsert(dialect, predictions).on_conflict_do_nothing().returning(predictions.c.id)


def _models(connection: sa.Connection) -> list[ModelInfo]:
    latest = sa.select(sa.func.max(predictions.c.time)).where(predictions.c.model == models.c.id).scalar_subquery()
    query = models.select().order_by(sa.func.coalesce(latest, 0).desc())
    return [ModelInfo(**row) for row in connection.execute(query).mappings()]


def _rows(connection: sa.Connection, ids: Sequence[str], *, to_change: bool = False) -> Iterator[Row]:
    # Locks are taken in the order of `sorted`, as inserts take them, whatever the database's own collation.
    order = predictions.c.id.collate("C" if connection.dialect.name == "postgresql" else "BINARY")
    selected = sa.select(*_LIGHT_COLUMNS).with_for_update() if to_change else predictions.select()
    query = selected.order_by(order, predictions.c.model)
    for some in chunks(ids, _ROWS_A_STATEMENT):
        yield from connection.execute(query.where(predictions.c.id.in_(some))).mappings()


def _with_task(*columns: Any) -> sa.Select[Any]:
    return sa.select(*columns, models.c.task).join_from(predictions, models, predictions.c.model == models.c.id)


def _key(row: Row) -> dict[str, str]:
    return {"key_id": row["id"], "key_model": row["model"]}


def _first_of_task(connection: sa.Connection, model: ModelInfo, ids: Sequence[str]) -> dict[str, LogEntry]:
    """The first entry that any model of this one's task has logged under each id."""
    if not ids:
        return {}
    rows = sorted(_rows(connection, ids), key=lambda row: row["time"], reverse=True)
    kin = {model.id}
    if any(row["model"] != model.id for row in rows):
        kin |= {other.id for other in _models(connection) if other.shares_task(model)}
    return {row["id"]: entry_of(row) for row in rows if row["model"] in kin}


def _label_one(
    item: Feedback,
    rows: list[dict[str, Any]],
    infos: Mapping[str, ModelInfo],
    groups: Mapping[str, AttributeGroups],
    meant: ModelInfo | None,
    served: Collection[ModelInfo] | None,
) -> FeedbackOutcome:
    """`rows` have the item's id. One task has two only if two of its models were asked at the same moment."""
    if not rows:
        return FeedbackOutcome(item.id, "unknown_id", f"no prediction has the id {item.id!r}; it may have expired")
    rows = [row for row in rows if meant and infos[row["model"]].shares_task(meant)] or rows
    rows = [row for row in rows if class_named(item, row, infos[row["model"]])] or rows
    owners = [infos[row["model"]] for row in rows]
    if not are_one_task(owners):
        cause = f"the id {item.id!r} was used by {named_tasks(owners)}; name the task"
        return FeedbackOutcome(item.id, "invalid", cause)
    row, owner = rows[0], owners[0]
    is_foreign = served is not None and not any(owner.task == each.task or owner.shares_task(each) for each in served)
    if is_foreign and apply_feedback(item, dict(row), owner, groups[owner.id]).status in ("corrected", "withdrawn"):
        cause = f"the id {item.id!r} has a label in the task {named_tasks(owners)}, which only its own service changes"
        return FeedbackOutcome(item.id, "invalid", cause)
    outcomes = [apply_feedback(item, row, owner, groups[owner.id]) for row, owner in zip(rows, owners, strict=True)]
    return outcomes[0]

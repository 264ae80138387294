"""Running sums by hour and by day, so that a report never reads more than an hour of predictions.

An inferred attribute that may describe a person is not kept beside an id, and is only counted by day. No prediction is
linked to those counts, so deleting one leaves them as they are.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import sqlalchemy as sa

from unskew.evaluation.groups import COUNT_NAMES, GroupCounts, Outcome
from unskew_service.monitoring.database import inferred_counts, predictions, tallies, upsert
from unskew_service.monitoring.entries import LogEntry

HOUR, DAY = 3600, 86400
# Tallies of these kinds count answers, and images that feedback put in no class. The other kinds count true labels,
# and name where the attribute came from.
TRAFFIC, OUTSIDERS = "traffic", "outsiders"
_TALLIED_COLUMNS = [
    predictions.c[name]
    for name in (
        "other_labels",
        "label",
        "plain_label",
        "mix_attribute",
        "true_label",
        "true_none_of_these",
        "decision",
        "group_attribute",
        "attribute_source",
    )
]

Row = Mapping[Any, Any]


_KEYS = [column.name for column in tallies.primary_key]
_INFERRED_KEYS = [column.name for column in inferred_counts.primary_key]


def update(connection: sa.Connection, *, added: Iterable[Row] = (), removed: Iterable[Row] = ()) -> None:
    """Follow a change to rows of `predictions`. A changed row is removed as it was and added as it is."""
    changes: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for rows, sign in ((added, 1), (removed, -1)):
        for row in rows:
            for cell, sums in _contributions(row, sign):
                for span in (HOUR, DAY):
                    changes[row["model"], span, int(row["time"] // span) * span, *cell].update(sums)
    # Every writer locks rows in the same order, so none can deadlock.
    values = [dict(zip(_KEYS, key, strict=True)) | sums for key, sums in sorted(changes.items()) if any(sums.values())]
    if values:
        connection.execute(_increment(connection.dialect.name), values)
    # An empty cell would keep the attribute of a prediction that is gone.
    if lessened := [{f"key_{name}": each[name] for name in _KEYS} for each in values if each["total"] < 0]:
        by_key = (tallies.c[name] == sa.bindparam(f"key_{name}") for name in _KEYS)
        connection.execute(tallies.delete().where(*by_key, tallies.c.total == 0), lessened)


@cache
def _increment(dialect: str) -> sa.Executable:
    insert = upsert(dialect, tallies)
    increments = {name: tallies.c[name] + insert.excluded[name] for name in COUNT_NAMES}
    return insert.on_conflict_do_update(index_elements=_KEYS, set_=increments)


def read(connection: sa.Connection, model: str, since: float) -> dict[str, GroupCounts]:
    """The counts of each kind over the model's predictions from `since` on."""
    next_hour, next_day = (math.ceil(since / span) * span for span in (HOUR, DAY))
    cell = [tallies.c.kind, tallies.c.label, tallies.c.attribute]
    summed = sa.select(*cell, *(sa.func.sum(tallies.c[name]) for name in COUNT_NAMES)).where(tallies.c.model == model)
    hours = summed.where(tallies.c.span == HOUR, tallies.c.start >= next_hour, tallies.c.start < next_day)
    days = summed.where(tallies.c.span == DAY, tallies.c.start >= next_day)
    first_minutes = (
        sa.select(*_TALLIED_COLUMNS, sa.func.count().label("times"))
        .where(predictions.c.model == model, predictions.c.time >= since, predictions.c.time < next_hour)
        .group_by(*_TALLIED_COLUMNS)
    )
    rows: list[Any] = list(connection.execute(sa.union_all(hours.group_by(*cell), days.group_by(*cell))))
    for alike in connection.execute(first_minutes).mappings():
        rows += [(*key, *(sums[name] for name in COUNT_NAMES)) for key, sums in _contributions(alike, alike["times"])]

    counts: dict[str, GroupCounts] = defaultdict(GroupCounts)
    for kind, label, attribute, *values in rows:
        for name, value in zip(COUNT_NAMES, values, strict=True):
            if value:
                getattr(counts[kind], name)[label, attribute or None] += int(value)
    return counts


def _contributions(row: Row, times: int) -> Iterator[tuple[tuple[str, str, str], dict[str, int]]]:
    """The (kind, label, attribute) cells that a row counts in, and what it adds to each."""
    if row["other_labels"]:
        return

    def sums(outcome: Outcome) -> dict[str, int]:
        return dict.fromkeys(COUNT_NAMES, 0) | dict.fromkeys(outcome.counts_in(), times)

    answer, plain, decision = row["label"], row["plain_label"], row["decision"]
    yield (TRAFFIC, answer, row["mix_attribute"] or ""), sums(Outcome(decision))
    if row["true_none_of_these"]:
        yield (OUTSIDERS, "", ""), sums(Outcome(decision))
    elif truth := row["true_label"]:
        outcome = Outcome(decision, answer == truth, None if plain is None else plain == truth)
        yield (row["attribute_source"], truth, row["group_attribute"] or ""), sums(outcome)


def add_inferred(connection: sa.Connection, entries: Iterable[LogEntry]) -> None:
    cells = Counter(
        (each.model, _day(each.time), each.prediction.label, each.inferred_attribute, each.prediction.decision)
        for each in entries
        if each.inferred_attribute and not each.other_labels
    )
    if cells:
        insert = upsert(connection.dialect.name, inferred_counts)
        total = inferred_counts.c.total + insert.excluded.total
        values = [dict(zip(_INFERRED_KEYS, key, strict=True), total=count) for key, count in sorted(cells.items())]
        connection.execute(insert.on_conflict_do_update(index_elements=_INFERRED_KEYS, set_={"total": total}), values)


def read_inferred(connection: sa.Connection, model: str, since: float) -> GroupCounts:
    """Of the whole days from the one that holds `since`."""
    counts, columns = GroupCounts(), inferred_counts.c
    for row in connection.execute(inferred_counts.select().where(columns.model == model, columns.start >= _day(since))):
        counts.add((row.label, row.attribute), Outcome(row.decision), row.total)
    return counts


def prune_inferred(connection: sa.Connection, model: str, before: float) -> None:
    columns = inferred_counts.c
    connection.execute(inferred_counts.delete().where(columns.model == model, columns.start < _day(before)))


def _day(time: float) -> int:
    return int(time // DAY) * DAY

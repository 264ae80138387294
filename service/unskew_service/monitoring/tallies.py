"""Running sums by hour and by day, so that a report never reads more than an hour of predictions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from unskew.evaluation.metrics import GroupKey
from unskew_service.monitoring.database import upsert
from unskew_service.monitoring.schema import predictions, tallies

HOUR, DAY = 3600, 86400
# A tally of this kind counts answers. The other kinds count true labels, and name where the attribute came from.
TRAFFIC = "traffic"
_TALLIED_COLUMNS = [
    predictions.c[name]
    for name in (
        "other_labels",
        "label",
        "plain_label",
        "mix_attribute",
        "true_label",
        "group_attribute",
        "attribute_source",
    )
]
_SUMS = ("total", "correct", "plain_correct")

Row = Mapping[Any, Any]


@dataclass
class Counts:
    total: Counter[GroupKey] = field(default_factory=Counter)
    correct: Counter[GroupKey] = field(default_factory=Counter)
    plain_correct: Counter[GroupKey] = field(default_factory=Counter)

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.total + other.total, self.correct + other.correct, self.plain_correct + other.plain_correct)


def update(connection: sa.Connection, *, added: Iterable[Row] = (), removed: Iterable[Row] = ()) -> None:
    """Follow a change to rows of `predictions`. A changed row is removed as it was and added as it is."""
    changes: dict[tuple[Any, ...], Counter[str]] = defaultdict(Counter)
    for rows, sign in ((added, 1), (removed, -1)):
        for row in rows:
            for cell, sums in _contributions(row, sign):
                for span in (HOUR, DAY):
                    changes[row["model"], span, int(row["time"] // span) * span, *cell].update(sums)
    keys = [column.name for column in tallies.primary_key]
    # Every writer locks rows in the same order, so none can deadlock.
    values = [dict(zip(keys, key, strict=True)) | sums for key, sums in sorted(changes.items()) if any(sums.values())]
    if values:
        insert = upsert(connection, tallies)
        increments = {name: tallies.c[name] + insert.excluded[name] for name in _SUMS}
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=increments), values)


def read(connection: sa.Connection, model: str, since: float) -> dict[str, Counts]:
    """The counts of each kind over the model's predictions from `since` on."""
    next_hour, next_day = (math.ceil(since / span) * span for span in (HOUR, DAY))
    cell = [tallies.c.kind, tallies.c.label, tallies.c.attribute]
    summed = sa.select(*cell, *(sa.func.sum(tallies.c[name]) for name in _SUMS)).where(tallies.c.model == model)
    hours = summed.where(tallies.c.span == HOUR, tallies.c.start >= next_hour, tallies.c.start < next_day)
    days = summed.where(tallies.c.span == DAY, tallies.c.start >= next_day)
    first_minutes = (
        sa.select(*_TALLIED_COLUMNS, sa.func.count().label("times"))
        .where(predictions.c.model == model, predictions.c.time >= since, predictions.c.time < next_hour)
        .group_by(*_TALLIED_COLUMNS)
    )
    rows: list[Any] = list(connection.execute(sa.union_all(hours.group_by(*cell), days.group_by(*cell))))
    for alike in connection.execute(first_minutes).mappings():
        rows += [(*key, *sums.values()) for key, sums in _contributions(alike, alike["times"])]

    counts: dict[str, Counts] = defaultdict(Counts)
    for kind, label, attribute, total, correct, plain_correct in rows:
        if total:
            key = (label, attribute or None)
            counts[kind].total[key] += int(total)
            counts[kind].correct[key] += int(correct)
            counts[kind].plain_correct[key] += int(plain_correct)
    return counts


def _contributions(row: Row, times: int) -> Iterator[tuple[tuple[str, str, str], dict[str, int]]]:
    """The (kind, label, attribute) cells that a row counts in, and what it adds to each."""
    if row["other_labels"]:
        return
    yield (TRAFFIC, row["label"], row["mix_attribute"] or ""), {"total": times, "correct": 0, "plain_correct": 0}
    if truth := row["true_label"]:
        hits = {"correct": times * (row["label"] == truth), "plain_correct": times * (row["plain_label"] == truth)}
        yield (row["attribute_source"], truth, row["group_attribute"] or ""), {"total": times} | hits

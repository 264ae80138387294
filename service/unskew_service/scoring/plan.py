"""The plan: which inputs go into which part. It is fixed before any is scored.

A later run finds each of its inputs among the planned ones, and whether it still holds what was scored.
"""

import math
import os
import sqlite3
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from unskew.data.storage import Stamp, is_url
from unskew.errors import ImageError, UnskewError
from unskew.support.notices import progress
from unskew.support.parallel import ordered_map
from unskew_service.scoring.folder import RowOptions, ScoreFolder, ScoringJob
from unskew_service.scoring.inputs import InputFile, Listing, digest_of
from unskew_service.scoring.locations import (
    NO_STAMP,
    READERS,
    has_vanished,
    identity,
    is_shard_name,
    read_image,
    stamp_of,
)

# A part holds a hundredth of the inputs before it, within these bounds: a small job loses little to a kill, and a
# large one does not drown in files.
_SMALLEST_PART, _LARGEST_PART, _GROWTH = 64, 4096, 100

# So many copies of one image, such as black frames, are enough to look through for the one that was moved.
_MOST_COPIES = 100


def plan_job(
    folder: ScoreFolder, listing: Listing, options: RowOptions, part_size: int | None, *, update: bool
) -> ScoringJob:
    """Start a job. What the folder held is replaced only once all of the inputs have been listed."""
    empty = ScoringJob(**dict(options), id=uuid.uuid4().hex[:12], kind=listing.kind, weights=[], is_in_order=not update)
    entries = iter(progress(listing.entries, "Listing", unit="file"))
    try:
        job = with_more_parts(folder, empty, entries, listing.columns, part_size)
        if not job.weights:
            raise UnskewError("the input holds no images and no tar shards")
    except BaseException:
        folder.remove_plan(empty.id)
        raise
    folder.start(job)
    return job


def with_more_parts(
    folder: ScoreFolder, job: ScoringJob, entries: Iterator[InputFile], columns: pa.Schema, part_size: int | None
) -> ScoringJob:
    """Plan `entries` after the job's last part. The plans count only once the returned job is written."""
    weights, count = list(job.weights), sum(job.weights)
    size = 1 if job.kind == "shards" else part_size
    while chunk := list(islice(entries, size or min(max(count // _GROWTH, _SMALLEST_PART), _LARGEST_PART))):
        folder.write_plan(job.id, len(weights), as_plan(chunk, columns))
        weights.append(max(chunk[0].size, 1) if job.kind == "shards" else len(chunk))
        count += len(chunk)
    return job.model_copy(update={"weights": weights})


def replace_entries(folder: ScoreFolder, job: ScoringJob, part: int, by_row: Mapping[int, InputFile]) -> None:
    plan = folder.read_plan(job.id, part)
    entries = [by_row.get(row, entry) for row, entry in enumerate(planned_entries(plan))]
    folder.write_plan(job.id, part, as_plan(entries, planned_columns(plan)))


def remove_entries(folder: ScoreFolder, job: ScoringJob, part: int, rows: Collection[int]) -> None:
    """Take inputs out of a part's plan, and their rows out of the part."""
    plan = folder.read_plan(job.id, part)
    entries = planned_entries(plan)
    kept = [row for row in range(len(entries)) if row not in rows]
    # A new prediction id is made of the position and the revision, so an entry that moves up needs an unused one.
    unused = max(entry.revision for entry in entries) + 1
    left = [entries[row] if row == to else replace(entries[row], revision=unused) for to, row in enumerate(kept)]
    shorter = as_plan(left, planned_columns(plan))
    if folder.has_part(part):
        folder.shorten(job, part, shorter, folder.read_part(part).take(pa.array(kept, pa.int64())))
    else:
        folder.write_plan(job.id, part, shorter)


def planned_entries(plan: pa.Table) -> list[InputFile]:
    """Plans of format 1 lack the columns that `InputFile` has defaults for."""
    return [InputFile(**row | {"location": os.fsdecode(row["location"])}) for row in plan.to_pylist()]


def planned_columns(plan: pa.Table) -> pa.Schema:
    return pa.schema(plan.schema.field("cells").type.fields)


def as_plan(entries: Sequence[InputFile], columns: pa.Schema) -> pa.Table:
    return pa.table(
        {
            "location": pa.array([os.fsencode(entry.location) for entry in entries], pa.binary()),
            "size": pa.array([entry.size for entry in entries], pa.int64()),
            "version": pa.array([entry.version for entry in entries], pa.string()),
            "cells": pa.array([entry.cells for entry in entries], pa.struct(list(columns))),
            "revision": pa.array([entry.revision for entry in entries], pa.int32()),
            "is_due": pa.array([entry.is_due for entry in entries], pa.bool_()),
        }
    )


class PlannedFile(NamedTuple):
    """An entry of a plan. `digest` stands for the bytes that got an answer, if any did, and `error` is its row's."""

    part: int
    row: int
    location: str
    size: int
    version: str
    cells: str
    revision: int
    is_due: bool
    digest: str | None
    error: str | None
    scored_at: float

    @property
    def stamp(self) -> Stamp:
        return self.size, self.version

    def has_cells_of(self, entry: InputFile) -> bool:
        return self.cells == _cells_text(entry)

    def repeats(self, other: "PlannedFile") -> bool:
        """Whether both are one file, and not by the choice of a table that says two things of it."""
        if self.location == other.location:
            return self.cells == other.cells
        return identity(self.location) == identity(other.location)


class PlanIndex:
    """The planned inputs, on disk, so that memory does not grow with the job.

    One is taken once it has been met again, and then has today's location and cells.
    """

    def __init__(self) -> None:
        # With no name, SQLite uses a temporary file and removes it.
        self._database = sqlite3.connect("")
        self._database.executescript(f"""
            CREATE TABLE planned ({", ".join(PlannedFile._fields)}, is_taken, identity, PRIMARY KEY (part, row));
            CREATE INDEX by_location ON planned (location, cells) WHERE NOT is_taken;
            CREATE INDEX by_digest ON planned (digest, is_taken);
        """)
        self._knows_files = False

    def add(self, inputs: Iterable[PlannedFile]) -> None:
        # As bytes, since a file's name need not be UTF-8.
        rows = ((*each[:2], os.fsencode(each.location), *each[3:]) for each in inputs)
        self._database.executemany(f"INSERT INTO planned VALUES ({'?, ' * len(PlannedFile._fields)} 0, NULL)", rows)

    def take(self, entry: InputFile) -> PlannedFile | None:
        """By location. A table may name one file in several rows, so the row with the same cells comes first."""
        location = os.fsencode(entry.location)
        same = self._select("NOT is_taken AND location = ? AND cells = ?", location, _cells_text(entry))
        any_cells = self._select("NOT is_taken AND location = ? ORDER BY cells", location)
        return self._taken(next(same, None) or next(any_cells, None), entry)

    def take_same_file(self, entry: InputFile) -> PlannedFile | None:
        """By another spelling of the location."""
        self._look_at_files()
        query = "NOT is_taken AND identity = ? ORDER BY cells != ?, part, row"
        return self._taken(next(self._select(query, _identity(entry.location), _cells_text(entry)), None), entry)

    def has_untaken(self, size: int) -> bool:
        self._look_at_files()
        return size > 0 and any(self._select("NOT is_taken AND size = ?", size))

    def take_vanished(self, digest: str | None, entry: InputFile) -> PlannedFile | None:
        """By content, if the file is no longer where it was. Otherwise `entry` is a copy, and an input of its own."""
        copies = self._select("digest = ? AND is_taken = 0 LIMIT ?", digest, _MOST_COPIES)
        return self._taken(next((each for each in list(copies) if has_vanished(each.location)), None), entry)

    def taken_with_digest(self, digest: str | None) -> list[PlannedFile]:
        return list(self._select("digest = ? AND is_taken = 1 LIMIT ?", digest, _MOST_COPIES))

    def forget_digest(self, planned: PlannedFile) -> None:
        self._database.execute("UPDATE planned SET digest = NULL WHERE part = ? AND row = ?", planned[:2])

    def untaken(self) -> Iterator[PlannedFile]:
        return self._select("NOT is_taken ORDER BY part, row")

    def close(self) -> None:
        self._database.close()

    def _look_at_files(self) -> None:
        """This asks the disk, so it waits until most inputs have been taken by their location, and one has not."""
        if not self._knows_files:
            self._knows_files = True
            self._database.create_function("identity_of", 1, lambda location: _identity(os.fsdecode(location)))
            self._database.executescript("""
                UPDATE planned SET identity = identity_of(location) WHERE NOT is_taken;
                CREATE INDEX by_identity ON planned (identity) WHERE NOT is_taken;
                CREATE INDEX by_size ON planned (size) WHERE NOT is_taken;
            """)

    def _select(self, condition: str, *values: Any) -> Iterator[PlannedFile]:
        query = f"SELECT {', '.join(PlannedFile._fields)} FROM planned WHERE {condition}"
        for part, row, location, *rest in self._database.execute(query, values):
            yield PlannedFile(part, row, os.fsdecode(location), *rest)

    def _taken(self, planned: PlannedFile | None, entry: InputFile) -> PlannedFile | None:
        if planned:
            query = "UPDATE planned SET is_taken = 1, location = ?, cells = ? WHERE part = ? AND row = ?"
            self._database.execute(query, (os.fsencode(entry.location), _cells_text(entry), *planned[:2]))
        return planned


def _cells_text(entry: InputFile) -> str:
    # As text, since NaN equals nothing.
    return repr(entry.cells)


def _identity(location: str) -> bytes:
    return os.fsencode(identity(location))


def planned_inputs(folder: ScoreFolder, job: ScoringJob, part: int, *, is_finished: bool) -> list[PlannedFile]:
    """A part's plan, with what became of each input."""
    entries = planned_entries(folder.read_plan(job.id, part))
    digests: list[str | None] = [None] * len(entries)
    errors, at = digests, math.inf
    if is_finished:
        digests, errors = folder.read_part(part, ["image_sha256", "error"]).to_pydict().values()
        if job.kind == "shards":
            digests = [_shard_digest(entry) if any(digests) else None for entry in entries]
            errors = [next(filter(None, errors), None) for _ in entries]
        else:
            at = folder.written_at(part)
    return [
        PlannedFile(
            part, row, each.location, *each.stamp, _cells_text(each), each.revision, each.is_due, digest, error, at
        )
        for row, (each, digest, error) in enumerate(zip(entries, digests, errors, strict=True))
    ]


def compared(
    pairs: Sequence[tuple[PlannedFile, InputFile]], *, asking_remotes: bool
) -> Iterator[tuple[PlannedFile, InputFile, bool]]:
    """Add to each pair whether the file was replaced. Where its stamp cannot tell, its bytes do.

    A table's files at a URL are listed with no stamp. With `asking_remotes`, their entries get one.
    """
    entries = [entry for _, entry in pairs]
    asked = [row for row, entry in enumerate(entries) if asking_remotes and entry.stamp == NO_STAMP]
    for row, entry in zip(asked, ordered_map(_stamped, [entries[row] for row in asked], READERS), strict=True):
        entries[row] = entry
    plans = [planned for planned, _ in pairs]
    digests = digests_of(
        [
            entry if (asking_remotes or not is_url(entry.location)) and _is_in_doubt(planned, entry) else None
            for planned, entry in zip(plans, entries, strict=True)
        ]
    )
    for planned, entry, digest in zip(plans, entries, digests, strict=True):
        yield planned, entry, digest != planned.digest if digest else entry.stamp not in (planned.stamp, NO_STAMP)


def digests_of(entries: Sequence[InputFile | None]) -> list[str | None]:
    """None for an entry that is None, or that cannot be read."""
    digests = ordered_map(_digest, list(filter(None, entries)), READERS)
    return [next(digests) if entry else None for entry in entries]


def _is_in_doubt(planned: PlannedFile, entry: InputFile) -> bool:
    if planned.digest is None or planned.is_due or entry.stamp == NO_STAMP or is_shard_name(entry.location):
        return False
    if not planned.version:
        return True
    # Copying and unpacking can keep a file's size and modification time, but not the time of its last change.
    with suppress(OSError, ValueError):
        is_local = os.path.isabs(entry.location)  # noqa: PTH117
        return is_local and entry.stamp == planned.stamp and os.stat(entry.location).st_ctime >= planned.scored_at  # noqa: PTH116
    return False


def _stamped(entry: InputFile) -> InputFile:
    # Each file system has exception types of its own. A file that cannot be asked about keeps its row.
    with suppress(Exception):
        size, version = stamp_of(entry.location) if is_url(entry.location) else NO_STAMP
        return replace(entry, size=size, version=version)
    return entry


def _digest(entry: InputFile) -> str | None:
    try:
        return _shard_digest(entry) if is_shard_name(entry.location) else digest_of(read_image(entry.location))
    except ImageError:
        return None


def _shard_digest(entry: InputFile) -> str:
    """A shard is too large to read for this, and is known by its name and stamp."""
    return ascii((entry.location.rpartition("/")[2], *entry.stamp))

"""Taking a job up again: holding the inputs to its plan, or bringing the plan up to date with them."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from unskew.data.storage import is_url, printable
from unskew.errors import UnskewError
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks
from unskew_service.scoring.inputs import Entry, Listing, roles_of
from unskew_service.scoring.matching import Planned, Unmatched
from unskew_service.scoring.output import Output, RowOptions, ScoringJob
from unskew_service.scoring.planning import (
    as_plan,
    planned_columns,
    planned_entries,
    replace_entries,
    with_more_parts,
)
from unskew_service.scoring.storage import NO_STAMP, STORAGE

_CHUNK_SIZE = 4096


def resume_job(
    output: Output, listing: Listing, settings: RowOptions, *, part_size: int | None, retry_errors: bool, update: bool
) -> tuple[ScoringJob, list[int]]:
    """Check that the folder's job is the one asked for. Return it, and the parts that are still to do."""
    job = output.read_job()
    if job is None:
        raise _refusal(output, "by a job whose record, _job/job.json, is gone")
    _check_settings(output, job, settings)
    if job.kind != listing.kind:
        raise _refusal(output, f"from {job.kind}, not {listing.kind}")
    with closing(Unmatched()) as unmatched:
        review = _Review(output, job, unmatched, retry_errors=retry_errors, update=update)
        longer = with_more_parts(output, job, review.new_entries(listing), review.columns, part_size)
    if update:
        longer = longer.model_copy(update={"is_in_order": False})
        output.write_job(longer)
    review.report()
    return longer, [*sorted(review.pending), *range(len(job.weights), len(longer.weights))]


class _Review:
    """Goes through the inputs once. Those to be scored again are marked in the plan, which outlasts a kill."""

    def __init__(
        self, output: Output, job: ScoringJob, unmatched: Unmatched, *, retry_errors: bool, update: bool
    ) -> None:
        self._output, self._job, self._unmatched, self._may_update = output, job, unmatched, update
        self._counts: Counter[str] = Counter()
        self._last_place = (-1, -1)
        self.columns = planned_columns(output.read_plan(job.id, 0))
        self.pending: set[int] = set()
        finished = set(output.finished())
        for part in range(len(job.weights)):
            entries = planned_entries(output.read_plan(job.id, part))
            unmatched.add(part, entries, self._failed_rows(part) if retry_errors and part in finished else ())
            if part not in finished or any(entry.is_due for entry in entries):
                self.pending.add(part)

    def new_entries(self, listing: Listing) -> Iterator[Entry]:
        columns = self._columns_to_keep(listing.columns)
        for chunk in chunks(progress(listing.entries, "Checking", unit="file"), _CHUNK_SIZE):
            due: defaultdict[int, dict[int, Entry]] = defaultdict(dict)
            # By way of a plan, so that the cells have the types that the stored ones have.
            for entry in planned_entries(as_plan(chunk, columns)):
                if (planned := self._unmatched.take(entry)) is None:
                    self._need_update(f"{printable(entry.location)} is new")
                    self._counts["new"] += 1
                    yield entry
                elif revised := self._revised(planned, entry):
                    due[planned.part][planned.row] = revised
            for part, by_row in due.items():
                replace_entries(self._output, self._job, part, by_row)
            self.pending.update(due)
        for planned in self._unmatched:
            location = os.fsdecode(planned.location)
            if not (self._may_update or _has_vanished(location)):
                self._need_update(f"{printable(location)} is no longer among them")
            self._counts["gone"] += 1

    def report(self) -> None:
        if self._may_update:
            notice(f"Updating: {self._counts['new']:,} input(s) are new, and {self._counts['changed']:,} have changed.")
        if gone := self._counts["gone"]:
            notice(f"{gone:,} input(s) are gone. Those that were scored keep their rows, and the rest get error rows.")

    def _revised(self, planned: Planned, entry: Entry) -> Entry | None:
        """What the plan should say, if the input is to be scored again."""
        name, place = printable(entry.location), (planned.part, planned.row)
        if place < self._last_place and self._job.is_in_order:
            self._need_update(f"{name} has moved in their order")
        self._last_place = place
        stamp = (entry.size, entry.version)
        is_replaced = stamp != planned.stamp
        if is_replaced and stamp == NO_STAMP:
            self._counts["gone"] += 1
            return None
        if not planned.has_cells_of(entry):
            self._need_update(f"the cells beside {name} have changed")
            self._counts["changed"] += 1
        elif is_replaced and not planned.has_failed:
            self._need_update(f"{name} has changed")
            self._counts["changed"] += 1
        elif not planned.has_failed:
            return None
        return replace(entry, revision=planned.revision + is_replaced, is_due=True)

    def _need_update(self, change: str) -> None:
        if not self._may_update:
            raise _refusal(self._output, f"from other inputs ({change})", "pass --update to take the changes in, ")

    def _failed_rows(self, part: int) -> set[int]:
        errors = self._output.read_part(part, ["error"])["error"].to_pylist()
        return {0 if self._job.kind == "shards" else row for row, error in enumerate(errors) if error is not None}

    def _columns_to_keep(self, listed: pa.Schema) -> pa.Schema:
        """A job that began on folders with nothing beside their images goes on so."""
        if not self.columns.names:
            return self.columns
        if roles_of(self.columns) not in ({}, roles_of(listed)):
            raise _refusal(self._output, "with labels or attributes from other columns")
        if self._may_update and not listed.equals(self.columns):
            raise _refusal(self._output, f"with the columns {_described(self.columns)}, not {_described(listed)}")
        return listed


def _described(columns: pa.Schema) -> str:
    return "(" + ", ".join(f"{each.name}: {each.type}" for each in columns) + ")"


def _has_vanished(location: str) -> bool:
    """An image in memory has a name, and no location to vanish from."""
    return (is_url(location) or os.path.isabs(location)) and not STORAGE.exists(location)  # noqa: PTH117


def _refusal(output: Output, how: str, remedy: str = "") -> UnskewError:
    return UnskewError(
        f"{output.location}: it was scored {how}; {remedy}name a new --out, or pass --force to discard it"
    )


def _check_settings(output: Output, job: ScoringJob, settings: RowOptions) -> None:
    if job.model != settings.model:
        raise _refusal(output, f"by the model {job.model}, not {settings.model}")
    if job.embeddings != settings.embeddings:
        raise _refusal(output, f"{'with' if job.embeddings else 'without'} --embeddings")
    if job.group_by != settings.group_by:
        raise _refusal(output, f"with attributes of the kind {job.group_by!r}")

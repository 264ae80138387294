"""Fixing which inputs go into which part before any is scored, and holding later runs to it."""

import os
import uuid
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from unskew.data.storage import printable
from unskew.errors import UnskewError
from unskew.support.notices import progress
from unskew_service.scoring.inputs import Entry, Listing, roles_of
from unskew_service.scoring.output import Output, RowOptions, ScoringJob

# A part holds a hundredth of the inputs before it, within these bounds: a small job loses little to a kill, and a
# large one does not drown in files.
_SMALLEST_PART, _LARGEST_PART, _GROWTH = 64, 4096, 100


def plan_job(output: Output, listing: Listing, settings: RowOptions, part_size: int | None) -> ScoringJob:
    """Start a job. What the folder held is replaced only once all of the inputs have been listed."""
    job_id, weights = uuid.uuid4().hex[:12], []
    entries = iter(progress(listing.entries, "Listing", unit="file"))
    try:
        for part, chunk in enumerate(_cut(entries, 1 if listing.kind == "shards" else part_size)):
            output.write_plan(job_id, part, _as_plan(chunk, listing.columns))
            weights.append(max(chunk[0].size, 1) if listing.kind == "shards" else len(chunk))
        if not weights:
            raise UnskewError("the input holds no images and no tar shards")
    except BaseException:
        output.remove_plan(job_id)
        raise
    job = ScoringJob(**dict(settings), id=job_id, kind=listing.kind, weights=weights)
    output.start(job)
    return job


def resume_job(
    output: Output, listing: Listing, settings: RowOptions, retry_errors: bool
) -> tuple[ScoringJob, list[int]]:
    """Check that the folder's job is the one asked for. Return it, and the parts that are still to do."""
    job = output.read_job()
    if job is None:
        raise _refusal(output, "by a job whose record, _job/job.json, is gone")
    _check_settings(output, job, settings)
    entries = iter(progress(listing.entries, "Checking", unit="file"))
    finished, pending = set(output.finished()), []
    for part in range(len(job.weights)):
        failed = _failed_entries(output, job, part) if retry_errors and part in finished else set()
        planned = output.read_plan(job.id, part)
        listed = _as_plan(list(islice(entries, len(planned))), _columns_to_keep(output, planned, listing.columns))
        if change := _first_change(planned, listed, failed):
            raise _refusal(output, f"from other inputs ({change})")
        if failed:
            output.write_plan(job.id, part, listed)
        if failed or part not in finished:
            pending.append(part)
    if extra := next(entries, None):
        raise _refusal(output, f"from other inputs ({printable(extra.location)} is new)")
    return job, pending


def planned_entries(plan: pa.Table) -> list[Entry]:
    return [Entry(os.fsdecode(row["location"]), row["size"], row["version"], row["cells"]) for row in plan.to_pylist()]


def planned_columns(plan: pa.Table) -> pa.Schema:
    return pa.schema(plan.schema.field("cells").type.fields)


def _cut(entries: Iterator[Entry], size: int | None) -> Iterator[list[Entry]]:
    count = 0
    while chunk := list(islice(entries, size or min(max(count // _GROWTH, _SMALLEST_PART), _LARGEST_PART))):
        count += len(chunk)
        yield chunk


def _as_plan(entries: Sequence[Entry], columns: pa.Schema) -> pa.Table:
    return pa.table(
        {
            "location": pa.array([os.fsencode(entry.location) for entry in entries], pa.binary()),
            "size": pa.array([entry.size for entry in entries], pa.int64()),
            "version": pa.array([entry.version for entry in entries], pa.string()),
            "cells": pa.array([entry.cells for entry in entries], pa.struct(list(columns))),
        }
    )


def _columns_to_keep(output: Output, planned: pa.Table, columns: pa.Schema) -> pa.Schema:
    """A job that began on folders with nothing beside their images goes on so."""
    before = planned_columns(planned)
    if roles_of(before) not in ({}, roles_of(columns)):
        raise _refusal(output, "with labels or attributes from other columns")
    return columns if before.names else before


def _refusal(output: Output, how: str) -> UnskewError:
    return UnskewError(f"{output.location}: it was scored {how}; name a new --out, or pass --force to discard it")


def _check_settings(output: Output, job: ScoringJob, settings: RowOptions) -> None:
    if job.model != settings.model:
        raise _refusal(output, f"by the model {job.model}, not {settings.model}")
    if job.embeddings != settings.embeddings:
        raise _refusal(output, f"{'with' if job.embeddings else 'without'} --embeddings")
    if job.group_by != settings.group_by:
        raise _refusal(output, f"with attributes of the kind {job.group_by!r}")


def _failed_entries(output: Output, job: ScoringJob, part: int) -> set[int]:
    errors = output.read_part(part, ["error"])["error"].to_pylist()
    return {0 if job.kind == "shards" else index for index, error in enumerate(errors) if error is not None}


def _first_change(planned: pa.Table, listed: pa.Table, may_change: set[int]) -> str | None:
    """Describe the first difference. The files at `may_change` are about to be read again."""
    before, now = planned_entries(planned), planned_entries(listed)
    for index, old in enumerate(before):
        name = printable(old.location)
        if index == len(now):
            return f"{name} is gone"
        new = now[index]
        if new.location != old.location:
            return f"{printable(new.location)} stands where {name} stood"
        if repr(new.cells) != repr(old.cells):  # As text, since NaN equals nothing.
            return f"the cells beside {name} have changed"
        if (new.size, new.version) != (old.size, old.version) and index not in may_change:
            return f"{name} has changed"
    return None

"""Taking a job up again: holding the inputs to its plan, or bringing the plan up to date with them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, starmap
from tempfile import TemporaryFile

import pyarrow as pa

from unskew.data.storage import printable
from unskew.errors import UnskewError
from unskew.support.notices import notice, progress
from unskew.support.parallel import chunks
from unskew_service.scoring.folder import RowOptions, ScoreFolder, ScoringJob
from unskew_service.scoring.inputs import InputFile, Listing, roles_of
from unskew_service.scoring.locations import NO_STAMP, has_vanished, says_missing
from unskew_service.scoring.plan import (
    PlanIndex,
    PlannedFile,
    as_plan,
    compared,
    digests_of,
    plan_job,
    planned_columns,
    planned_entries,
    planned_inputs,
    remove_entries,
    replace_entries,
    with_more_parts,
)

# The inputs that are in memory at once.
_CHUNK_SIZE = 4096


def plan_or_resume(
    folder: ScoreFolder,
    listing: Listing,
    options: RowOptions,
    *,
    part_size: int | None,
    retry_errors: bool,
    update: bool,
    force: bool,
) -> tuple[ScoringJob, list[int]]:
    """Return the job and the parts that are still to do. The folder's own job must be the one that is asked for."""
    # With no finished part there is nothing to mix with.
    if force or not folder.finished():
        planned = plan_job(folder, listing, options, part_size, update=update)
        return planned, list(range(len(planned.weights)))
    job = folder.read_job()
    if job is None:
        raise _refusal(folder, "by a job whose record, _job/job.json, is gone")
    _check_options(folder, job, options)
    if job.kind != listing.kind:
        raise _refusal(folder, f"from {job.kind}, not {listing.kind}")
    folder.finish_shortening(job.id)
    with closing(PlanIndex()) as index:
        revision = _PlanUpdate(folder, job, index, retry_errors=retry_errors, update=update)
        longer = with_more_parts(folder, job, revision.new_entries(listing), revision.columns, part_size)
        revision.settle_unlisted()
    if update:
        longer = longer.model_copy(update={"is_in_order": False})
        folder.write_job(longer)
    revision.report()
    pending = [*sorted(revision.pending), *range(len(job.weights), len(longer.weights))]
    notice(f"Resuming: {len(pending):,} of {len(longer.weights):,} parts are still to do.")
    return longer, pending


class _PlanUpdate:
    """Goes through the inputs once. Those to be scored again are marked in the plan, which outlasts a kill."""

    def __init__(
        self, folder: ScoreFolder, job: ScoringJob, index: PlanIndex, *, retry_errors: bool, update: bool
    ) -> None:
        self._folder, self._job, self._index = folder, job, index
        self._retry_errors, self._may_update = retry_errors, update
        # Only a plain resume keeps a row for each input of the first run.
        self._may_remove = update or retry_errors or not job.is_in_order
        self._counts: Counter[str] = Counter()
        self._last_place = (-1, -1)
        self.columns = planned_columns(folder.read_plan(job.id, 0))
        self.pending: set[int] = set()
        finished = set(folder.finished())
        for part in range(len(job.weights)):
            planned = planned_inputs(folder, job, part, is_finished=part in finished)
            index.add(planned)
            if part not in finished or any(each.is_due for each in planned):
                self.pending.add(part)

    def new_entries(self, listing: Listing) -> Iterator[InputFile]:
        """Each input first takes the entry with its own location. The others wait on disk for what is left."""
        columns = self._columns_to_keep(listing.columns)
        with TemporaryFile() as waiting:
            with pa.ipc.new_stream(waiting, as_plan([], columns).schema) as writer:
                for chunk in chunks(progress(listing.entries, "Checking", unit="file"), _CHUNK_SIZE):
                    # By way of a plan, so that the cells have the types that the stored ones have.
                    entries = planned_entries(as_plan(chunk, columns))
                    if others := self._revise([(self._index.take(entry), entry) for entry in entries]):
                        writer.write_table(as_plan(others, columns))
            waiting.seek(0)
            self._last_place = (-1, -1)
            for batch in pa.ipc.open_stream(waiting):
                entries = planned_entries(pa.Table.from_batches([batch]))
                others = self._revise([(self._index.take_same_file(entry), entry) for entry in entries])
                for entry in self._revise(self._moved(others), have_moved=True):
                    self._need_update(f"{printable(entry.location)} is new")
                    self._counts["new"] += 1
                    yield entry

    def settle_unlisted(self) -> None:
        """Remove the planned inputs that would count an image twice, or fail for ever. The others keep their rows."""
        for part, unlisted in groupby(self._index.untaken(), lambda planned: planned.part):
            if rows := {planned.row for planned in unlisted if self._is_to_be_removed(planned)}:
                remove_entries(self._folder, self._job, part, rows)

    def report(self) -> None:
        new, changed, moved, gone, removed = (
            self._counts[key] for key in ("new", "changed", "moved", "gone", "removed")
        )
        if self._may_update:
            notice(f"Updating: {new:,} input(s) are new, {changed:,} have changed, and {moved:,} have moved.")
        if gone:
            notice(f"{gone:,} input(s) are gone. Those that were scored keep their rows, and the rest get error rows.")
        if removed:
            notice(f"{removed:,} input(s) are left out: they are gone with no answer, or another row has their image.")

    def _moved(self, entries: Sequence[InputFile]) -> list[tuple[PlannedFile | None, InputFile]]:
        """Pair each with the vanished input that had its bytes. Only a file of such an input's size is read."""
        digests = digests_of([entry if self._index.has_untaken(entry.size) else None for entry in entries])
        return [
            (self._index.take_vanished(digest, entry), entry) for entry, digest in zip(entries, digests, strict=True)
        ]

    def _revise(
        self, pairs: Sequence[tuple[PlannedFile | None, InputFile]], *, have_moved: bool = False
    ) -> list[InputFile]:
        """Bring the plans up to date with the entries that they hold. Return the other entries."""
        known = [(planned, entry) for planned, entry in pairs if planned]
        revised: defaultdict[int, dict[int, InputFile]] = defaultdict(dict)
        changes: list[InputFile | None]
        if have_moved:
            changes = [self._after_move(planned, entry) for planned, entry in known]
        else:
            changes = list(starmap(self._revised, compared(known, asking_remotes=self._may_update)))
        for (planned, _), entry in zip(known, changes, strict=True):
            if entry:
                revised[planned.part][planned.row] = entry
        for part, by_row in revised.items():
            replace_entries(self._folder, self._job, part, by_row)
            if any(entry.is_due for entry in by_row.values()):
                self.pending.add(part)
        return [entry for planned, entry in pairs if planned is None]

    def _after_move(self, planned: PlannedFile, entry: InputFile) -> InputFile:
        """It takes its old row, and with that the prediction id under which the log may hold a label."""
        self._need_update(f"{printable(planned.location)} has moved to {printable(entry.location)}")
        self._counts["moved"] += 1
        return replace(entry, revision=planned.revision, is_due=True)

    def _revised(self, planned: PlannedFile, entry: InputFile, is_replaced: bool) -> InputFile | None:
        """What the plan should say, if not what it says."""
        name, place = printable(entry.location), (planned.part, planned.row)
        if place < self._last_place and self._job.is_in_order:
            self._need_update(f"{name} has moved in their order")
        self._last_place = place
        if entry.stamp == NO_STAMP:
            entry, is_back = replace(entry, size=planned.size, version=planned.version), False
        else:
            is_back = says_missing(planned.error) or (planned.stamp == NO_STAMP and planned.digest is None)
        is_retried = is_back or (self._retry_errors and planned.error is not None)
        if not planned.has_cells_of(entry):
            self._need_update(f"the cells beside {name} have changed")
            self._counts["changed"] += 1
        elif is_replaced and not is_retried:
            self._need_update(f"{name} has changed")
            self._counts["changed"] += 1
        elif not is_retried:
            # The same bytes under a new stamp, which spares the next run from reading them.
            same = replace(entry, location=planned.location, revision=planned.revision)
            return same if entry.stamp != planned.stamp else None
        if is_replaced:
            self._index.forget_digest(planned)
        return replace(entry, revision=planned.revision + is_replaced, is_due=True)

    def _is_to_be_removed(self, planned: PlannedFile) -> bool:
        twins = self._index.taken_with_digest(planned.digest)
        is_repeat = any(planned.repeats(twin) for twin in twins)
        # An update may name other folders than the last one did, and need not ask whether all of those are still there.
        needs_asking = not self._may_update or planned.digest is None or twins
        is_gone = bool(needs_asking) and has_vanished(planned.location)
        if not (is_repeat or is_gone):
            self._need_update(f"{printable(planned.location)} is no longer among them")
        was_relabelled = is_gone and any(twin.cells != planned.cells for twin in twins)
        is_futile = planned.digest is None and (is_gone or not planned.location)
        is_removed = self._may_remove and (is_repeat or was_relabelled or is_futile)
        self._counts["removed" if is_removed else "gone"] += 1
        return is_removed

    def _need_update(self, change: str) -> None:
        if not self._may_update:
            raise _refusal(self._folder, f"from other inputs ({change})", "pass --update to take the changes in, ")

    def _columns_to_keep(self, listed: pa.Schema) -> pa.Schema:
        """A job that began on folders with nothing beside their images goes on so."""
        if not self.columns.names:
            return self.columns
        if roles_of(self.columns) not in ({}, roles_of(listed)):
            raise _refusal(self._folder, "with labels or attributes from other columns")
        if self._may_update and not listed.equals(self.columns):
            raise _refusal(self._folder, f"with the columns {_described(self.columns)}, not {_described(listed)}")
        return listed


def _described(columns: pa.Schema) -> str:
    return "(" + ", ".join(f"{each.name}: {each.type}" for each in columns) + ")"


def _refusal(folder: ScoreFolder, how: str, remedy: str = "") -> UnskewError:
    return UnskewError(
        f"{folder.location}: it was scored {how}; {remedy}name a new --out, or pass --force to discard it"
    )


def _check_options(folder: ScoreFolder, job: ScoringJob, options: RowOptions) -> None:
    if job.model != options.model:
        raise _refusal(folder, f"by the model {job.model}, not {options.model}")
    if job.embeddings != options.embeddings:
        raise _refusal(folder, f"{'with' if job.embeddings else 'without'} --embeddings")
    if job.group_by != options.group_by:
        raise _refusal(folder, f"with attributes of the kind {job.group_by!r}")

"""The folder of scores, local or remote, and its columns. docs/scoring.md describes the format."""

import hashlib
import json
import math
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from unskew.data.storage import is_url
from unskew.errors import UnskewError, describe_invalid, first_line, listed
from unskew.support.names import fold
from unskew_service.scoring.inputs import Kind
from unskew_service.scoring.locations import absolute, locate

FORMAT_VERSION = 2
_OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "abfs://", "az://")
_PART = re.compile(r"part-(\d{7,})\.parquet")


class RowOptions(BaseModel, frozen=True):
    """What decides the rows, besides the inputs. One output has one of these."""

    model: str
    embeddings: bool
    group_by: str | None


class ScoringJob(RowOptions, frozen=True):
    """`weights` has each part's share of the work when it was planned: its images, or its shard's bytes.

    A job keeps its format to the end, so that its parts open as one table. Until a run has `--update`, its rows are in
    the order of the inputs.
    """

    format_version: int = FORMAT_VERSION
    id: str
    kind: Kind
    weights: list[int]
    is_in_order: bool = True

    @property
    def has_decisions(self) -> bool:
        """A job of format 1 was begun with a bundle that accepts every answer."""
        return self.format_version > 1


class ScoreFolder:
    """Everything but the parts lies under `_job`, a name that Parquet readers pass over."""

    def __init__(self, location: str, owner: str | None = None) -> None:
        """`owner` is that of the run which has claimed a remote folder, for the processes that write on its behalf."""
        self.owner = owner
        self.location = absolute(location).rstrip("/")
        self._files, self._root = locate(self.location)

    @contextmanager
    def claimed(self) -> Iterator[Self]:
        """Make the folder, keep other runs from writing to it, and clear what a killed run left."""
        if self._files.isfile(self._root):
            raise UnskewError(f"{self.location}: a file is in the way; --out names a folder")
        if others := [name for name in self._names() if not name.startswith(("_", ".")) and not _PART.fullmatch(name)]:
            raise UnskewError(f"{self.location}: it holds other files ({listed(others, 3)}); name a new folder")
        self._make_folder(f"{self._root}/_job")
        with self._locked():
            self._remove("_job/drafts")
            yield self

    def read_job(self) -> ScoringJob | None:
        name = f"{self.location}/_job/job.json"
        try:
            document = json.loads(self._read("_job/job.json"))
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise UnskewError(f"{name}: format version {version} is newer than this release reads; upgrade unskew")
            return ScoringJob.model_validate(document)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError) as error:
            cause = describe_invalid(error) if isinstance(error, ValidationError) else first_line(error)
            raise UnskewError(f"{name}: damaged ({cause}); name a new --out, or pass --force") from error

    def start(self, job: ScoringJob) -> None:
        """Replace the folder's job. The old parts go first, so that a kill cannot leave them under the new job."""
        for part in self.finished():
            self._remove(_part_name(part))
        self.write_job(job)
        for other in set(self._names("_job/plans")) - {job.id}:
            self.remove_plan(other)

    def write_job(self, job: ScoringJob) -> None:
        self._write("_job/job.json", job.model_dump_json().encode())

    def finished(self) -> list[int]:
        return sorted(int(match[1]) for name in self._names() if (match := _PART.fullmatch(name)))

    def has_part(self, part: int) -> bool:
        return self._files.isfile(f"{self._root}/{_part_name(part)}")

    def written_at(self, part: int) -> float:
        """In seconds since the epoch, or infinity where the file system does not say."""
        try:
            return self._files.modified(f"{self._root}/{_part_name(part)}").timestamp()
        except NotImplementedError:
            return math.inf

    def read_part(self, part: int, columns: Sequence[str] | None = None) -> pa.Table:
        try:
            with self._files.open(f"{self._root}/{_part_name(part)}", "rb") as file:
                return pq.ParquetFile(file).read(columns, use_threads=False)
        except pa.ArrowException as error:
            raise UnskewError(f"{self.location}/{_part_name(part)}: damaged; delete it and run again") from error

    def write_part(self, part: int, rows: pa.Table, format_version: int) -> None:
        content = pa.BufferOutputStream()
        pq.write_table(rows.replace_schema_metadata({"unskew_format_version": str(format_version)}), content)
        self._write(_part_name(part), content.getvalue().to_pybytes())

    def read_plan(self, job_id: str, part: int) -> pa.Table:
        name = _plan_name(job_id, part)
        try:
            return pa.ipc.open_file(self._read(name)).read_all()
        except (pa.ArrowException, FileNotFoundError) as error:
            raise UnskewError(f"{self.location}/{name}: missing or damaged; start again with --force") from error

    def write_plan(self, job_id: str, part: int, plan: pa.Table) -> None:
        self._write(_plan_name(job_id, part), _arrow_file(plan))

    def shorten(self, job: ScoringJob, part: int, plan: pa.Table, rows: pa.Table) -> None:
        """Give a part and its plan fewer rows. They match by position, so the plan waits until the part is written."""
        self._write(_plan_name(f"{job.id}/next", part), _arrow_file(plan))
        self.write_part(part, rows, job.format_version)
        self.finish_shortening(job.id)

    def finish_shortening(self, job_id: str) -> None:
        """After a kill, a waiting plan takes its place if its part was written, and is dropped otherwise."""
        for name in self._names(f"_job/plans/{job_id}/next"):
            part = int(name.partition(".")[0])
            plan = self.read_plan(f"{job_id}/next", part)
            if self.has_part(part) and self.read_part(part, ["error"]).num_rows == plan.num_rows:
                self.write_plan(job_id, part, plan)
            self._remove(_plan_name(f"{job_id}/next", part))

    def logged_ids(self, job_id: str, part: int, store: str) -> set[str]:
        """The part's prediction ids that have been added to the store at this location."""
        try:
            return set(self._read(f"{_logged_folder(job_id, store)}/{part:07}.txt").decode().split())
        except FileNotFoundError:
            return set()

    def write_logged_ids(self, job_id: str, part: int, store: str, ids: Iterable[str]) -> None:
        self._write(f"{_logged_folder(job_id, store)}/{part:07}.txt", "\n".join(sorted(ids)).encode())

    def forget_logged_ids(self, job_id: str, store: str) -> None:
        self._remove(_logged_folder(job_id, store))

    def remove_plan(self, job_id: str) -> None:
        self._remove(f"_job/plans/{job_id}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if is_url(self.location):
            # A lock there would outlast a killed run. So the latest run takes over, and an earlier one stops writing.
            self.owner = uuid.uuid4().hex
            self._files.pipe_file(f"{self._root}/_job/owner", self.owner.encode())
            yield
            return
        try:
            lock = FileLock(f"{self._root}/_job/lock").acquire(blocking=False)
        except Timeout as error:
            raise UnskewError(f"{self.location}: another `unskew score` is writing to it") from error
        with lock:
            yield

    def _check_owner(self) -> None:
        if self.owner and self._read("_job/owner") != self.owner.encode():
            raise UnskewError(f"{self.location}: a later `unskew score` has taken it over, and does what is missing")

    def _names(self, folder: str = "") -> list[str]:
        path = f"{self._root}/{folder}".rstrip("/")
        with suppress(FileNotFoundError):
            names = (name.rstrip("/") for name in self._files.ls(path, detail=False))
            return sorted(name.rpartition("/")[2] for name in names if name != path)
        return []

    def _read(self, name: str) -> bytes:
        return self._files.cat_file(f"{self._root}/{name}")

    def _write(self, name: str, content: bytes) -> None:
        """The file appears whole or not at all, even if the power fails."""
        draft, target = f"{self._root}/_job/drafts/{uuid.uuid4().hex}", f"{self._root}/{name}"
        for path in (draft, target):
            self._make_folder(path.rpartition("/")[0])
        with self._files.open(draft, "wb") as file:
            file.write(content)
            if not is_url(self.location):
                file.flush()
                os.fsync(file.fileno())
        # A run that takes over after this check removes the draft, so the move fails.
        self._check_owner()
        try:
            self._files.mv(draft, target)
        except FileNotFoundError:
            self._check_owner()
            raise

    def _make_folder(self, path: str) -> None:
        # An object store has no folders, and asking for one would create a mistyped bucket.
        if not self.location.startswith(_OBJECT_STORES):
            self._files.makedirs(path, exist_ok=True)

    def _remove(self, name: str) -> None:
        self._check_owner()
        with suppress(FileNotFoundError):
            self._files.rm(f"{self._root}/{name}", recursive=True)


def _arrow_file(plan: pa.Table) -> bytes:
    content = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_file(content, plan.schema, options=options) as writer:
        writer.write_table(plan)
    return content.getvalue().to_pybytes()


def _part_name(part: int) -> str:
    return f"part-{part:07}.parquet"


def _logged_folder(job_id: str, store: str) -> str:
    return f"_job/plans/{job_id}/logged/{hashlib.sha256(store.encode()).hexdigest()[:16]}"


def _plan_name(job_id: str, part: int) -> str:
    return f"_job/plans/{job_id}/{part:07}.arrow"


def output_schema(labels: Sequence[str], job: ScoringJob, carried: pa.Schema) -> pa.Schema:
    """Our columns, then the input's own."""
    fields = [field for field in _own_fields(labels, job) if job.embeddings or field.name != "embedding"]
    names = carried_names(job, carried)
    return pa.schema([*fields, *(pa.field(names[field.name], field.type) for field in carried)])


def carried_names(job: ScoringJob, carried: pa.Schema) -> dict[str, str]:
    """Map the input's columns to their names in the output. Case tells no names apart, as in most SQL engines."""
    own = {fold(field.name): field.name for field in _own_fields([], job)}
    taken = set(map(fold, carried.names))
    names = {}
    for name in carried.names:
        renamed = own.get(fold(name), name)
        while fold(name) in own and fold(renamed) in taken:
            renamed = f"input_{renamed}"
        taken.add(fold(renamed))
        names[name] = renamed
    return names


def carried_column(job: ScoringJob, carried: pa.Schema, wanted: str) -> str | None:
    """The output's name for this column of the input, if it has one."""
    names = carried_names(job, carried)
    return next((renamed for name, renamed in names.items() if fold(name) == fold(wanted)), None)


def _own_fields(labels: Sequence[str], job: ScoringJob) -> list[pa.Field]:
    scores = pa.struct([(label, pa.float64()) for label in labels])
    decision = [pa.field("decision", pa.string()), pa.field("candidates", pa.list_(pa.string()))]
    return [
        pa.field("path", pa.string()),
        pa.field("label", pa.string()),
        pa.field("score", pa.float64()),
        pa.field("scores", scores),
        *(decision if job.has_decisions else []),
        pa.field("attribute", pa.string()),
        pa.field("plain_label", pa.string()),
        pa.field("plain_scores", scores),
        pa.field("error", pa.string()),
        pa.field("model", pa.string()),
        pa.field("precision", pa.string()),
        pa.field("prediction_id", pa.string()),
        pa.field("image_sha256", pa.string()),
        pa.field("embedding", pa.list_(pa.float32())),
    ]

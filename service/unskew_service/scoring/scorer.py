"""Turning planned parts into finished ones. Both engines run this."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any, NamedTuple

import pyarrow as pa
from PIL import Image

from unskew.data.sources import HeldImage, content_of
from unskew.data.storage import printable
from unskew.errors import ImageError
from unskew.predictor import Answer, Predictor
from unskew.support.parallel import ordered_map
from unskew_service.scoring.folder import ScoreFolder, ScoringJob, carried_names, output_schema
from unskew_service.scoring.inputs import Held, InputFile, digest_of
from unskew_service.scoring.locations import READERS, read_image, says_missing
from unskew_service.scoring.plan import planned_columns, planned_entries, replace_entries
from unskew_service.scoring.shards import read_shard


class WorkDone(NamedTuple):
    """Progress: images that were answered, and their share of `ScoringJob.weights`."""

    images: int
    weight: int


@dataclass(frozen=True)
class _RowInput:
    """The input of one row. `content` is None, or a `HeldImage`, until it has been read."""

    part: int
    row: int
    location: str
    cells: Mapping[str, Any]
    revision: int
    weight: int = 1
    content: bytes | Image.Image | HeldImage | ImageError | None = None

    def fetched(self) -> "_RowInput":
        try:
            if isinstance(self.content, HeldImage):
                return replace(self, content=content_of(self.content))
            return replace(
                self, content=read_image(self.location) if self.location else ImageError("the path is empty")
            )
        except ImageError as error:
            return replace(self, content=error)

    def image(self) -> bytes | Image.Image:
        if isinstance(self.content, ImageError):
            raise self.content
        assert isinstance(self.content, bytes | Image.Image)
        return self.content


class PartScorer:
    def __init__(self, predictor: Predictor, folder: ScoreFolder, job: ScoringJob, held: Held) -> None:
        self._predictor, self._folder, self._job, self._held = predictor, folder, job, held
        self._plain = predictor.bundle.plain
        self._attribute = predictor.bundle.attribute(job.group_by)
        carried = planned_columns(folder.read_plan(job.id, 0))
        self._carried_names = carried_names(job, carried)
        self._schema = output_schema(predictor.labels, job, carried)
        self._due: dict[int, dict[int, InputFile]] = {}

    def score(self, parts: Iterable[int]) -> Iterator[WorkDone]:
        """Write each part once all of its rows are there. A part that exists has only its due inputs scored again."""
        # One stream through all parts, so that no core waits at the end of each.
        for part, answered in groupby(self._answers(self._items(parts)), lambda pair: pair[0].part):
            yield from self._score_part(part, answered)
        # What is left had nothing to score, since all of its inputs were removed.
        while self._due:
            if not self._folder.has_part(part := self._due.popitem()[0]):
                self._folder.write_part(part, self._schema.empty_table(), self._job.format_version)

    def _score_part(self, part: int, answered: Iterable[tuple[_RowInput, Answer | ImageError]]) -> Iterator[WorkDone]:
        earlier = dict(enumerate(self._folder.read_part(part).to_pylist() if self._folder.has_part(part) else []))
        is_shard, due = self._job.kind == "shards", self._due.pop(part)
        # A shard is scored again as a whole, since mending it may have moved its members.
        rows = {} if is_shard else dict(earlier)
        for item, answer in answered:
            before = earlier.get(item.row, {})
            if isinstance(answer, ImageError) and says_missing(str(answer)) and before.get("prediction_id"):
                # A file that has vanished keeps its answers. With no version, it is looked at again if it comes back.
                rows |= earlier if is_shard else {item.row: before | self._input_cells(item)}
                due = {row: replace(entry, version="") if row == item.row else entry for row, entry in due.items()}
            else:
                rows[item.row] = self._row(item, answer, before)
            yield WorkDone(1, item.weight)
        table = pa.Table.from_pylist(list(rows.values()), self._schema)
        self._folder.write_part(part, table, self._job.format_version)
        if due:
            done = {row: replace(entry, is_due=False) for row, entry in due.items()}
            replace_entries(self._folder, self._job, part, done)

    def _items(self, parts: Iterable[int]) -> Iterator[_RowInput]:
        if self._job.kind == "shards":
            return chain.from_iterable(map(self._shard_items, parts))
        return ordered_map(_RowInput.fetched, chain.from_iterable(map(self._image_items, parts)), READERS)

    def _image_items(self, part: int) -> list[_RowInput]:
        exists = self._folder.has_part(part)
        return [
            _RowInput(part, row, entry.location, entry.cells, entry.revision, content=self._held.get(entry.location))
            for row, entry in enumerate(self._begin(part))
            if entry.is_due or not exists
        ]

    def _shard_items(self, part: int) -> Iterator[_RowInput]:
        for shard in self._begin(part):
            read = 0
            for row, member in enumerate(read_shard(shard.location)):
                weight = max(member.end - read, 0)
                yield _RowInput(part, row, member.location, member.cells, shard.revision, weight, member.content)
                read = max(read, member.end)

    def _begin(self, part: int) -> list[InputFile]:
        """The part's entries. Those that are due are remembered, to be marked as done once the part is written."""
        entries = planned_entries(self._folder.read_plan(self._job.id, part))
        self._due[part] = {row: entry for row, entry in enumerate(entries) if entry.is_due}
        return entries

    def _answers(self, items: Iterable[_RowInput]) -> Iterator[tuple[_RowInput, Answer | ImageError]]:
        waiting: deque[_RowInput] = deque()

        def remembered() -> Iterator[_RowInput]:
            for item in items:
                waiting.append(item)
                yield item

        # Fast mode's first pass is too rough to store, or to infer another kind of attribute from.
        exact = self._job.embeddings or self._job.group_by is not None
        answers = self._predictor.predict_each(remembered(), _RowInput.image, exact=exact)
        return ((waiting.popleft(), answer) for answer in answers)

    def _input_cells(self, item: _RowInput) -> dict[str, Any]:
        cells = {self._carried_names[name]: cell for name, cell in item.cells.items()}
        return cells | {"path": printable(item.location)}

    def _row(self, item: _RowInput, answer: Answer | ImageError, earlier: Mapping[str, Any]) -> dict[str, Any]:
        row = self._input_cells(item) | {"model": self._job.model}
        if isinstance(answer, ImageError):
            return row | {"error": printable(str(answer))}
        prediction, plain = answer.prediction, answer.by(self._plain) if self._plain and answer.exact else None
        if self._job.has_decisions:
            row |= {"decision": prediction.decision, "candidates": list(prediction.candidates)}
        digest = digest_of(item.image())
        # The log keeps the first answer for an id, so another image needs another id, and the same one must keep its.
        new_id = f"{self._job.id}-{item.part}-{item.row}" + (f"-{item.revision}" if item.revision else "")
        return row | {
            "label": prediction.label,
            "score": prediction.scores[prediction.label],
            "scores": prediction.scores,
            "attribute": self._attribute and answer.by(self._attribute).label,
            "plain_label": plain and plain.label,
            "plain_scores": plain and plain.scores,
            "precision": self._predictor.image_encoder.precision,
            "prediction_id": earlier["prediction_id"] if earlier.get("image_sha256") == digest else new_id,
            "image_sha256": digest,
            "embedding": answer.embedding if self._job.embeddings else None,
        }

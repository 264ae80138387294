"""The columns of the output."""

from collections.abc import Sequence

import pyarrow as pa

from unskew.support.names import fold
from unskew_service.scoring.output import ScoringJob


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

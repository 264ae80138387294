"""The columns of the output."""

from collections.abc import Sequence

import pyarrow as pa

from unskew.support.names import fold


def output_schema(labels: Sequence[str], embeddings: bool, carried: pa.Schema) -> pa.Schema:
    """Our columns, then the input's own."""
    fields = [field for field in _own_fields(labels) if embeddings or field.name != "embedding"]
    names = carried_names(carried)
    return pa.schema([*fields, *(pa.field(names[field.name], field.type) for field in carried)])


def carried_names(carried: pa.Schema) -> dict[str, str]:
    """Map the input's columns to their names in the output. Case tells no names apart, as in most SQL engines."""
    own = {fold(field.name): field.name for field in _own_fields([])}
    taken = set(map(fold, carried.names))
    names = {}
    for name in carried.names:
        renamed = own.get(fold(name), name)
        while fold(name) in own and fold(renamed) in taken:
            renamed = f"input_{renamed}"
        taken.add(fold(renamed))
        names[name] = renamed
    return names


def carried_column(carried: pa.Schema, wanted: str) -> str | None:
    """The output's name for this column of the input, if it has one."""
    return next((renamed for name, renamed in carried_names(carried).items() if fold(name) == fold(wanted)), None)


def _own_fields(labels: Sequence[str]) -> list[pa.Field]:
    scores = pa.struct([(label, pa.float64()) for label in labels])
    return [
        pa.field("path", pa.string()),
        pa.field("label", pa.string()),
        pa.field("score", pa.float64()),
        pa.field("scores", scores),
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

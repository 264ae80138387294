"""The log as one table, in CSV or Parquet."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from unskew.errors import ArgumentError, UnskewError
from unskew.support.files import staged
from unskew.support.parallel import chunks
from unskew.support.spreadsheets import write_spreadsheet

_ROWS_A_GROUP = 4096
_TIME = pa.timestamp("us", "UTC")
# Models differ in their classes, so scores are a map and not a struct.
_SCORES = pa.map_(pa.string(), pa.float64())
_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "time": _TIME,
        "task": pa.string(),
        "model": pa.string(),
        "image_sha256": pa.string(),
        "label": pa.string(),
        "score": pa.float64(),
        "decision": pa.string(),
        "candidates": pa.list_(pa.string()),
        "scores": _SCORES,
        "plain_label": pa.string(),
        "plain_scores": _SCORES,
        "other_labels": pa.bool_(),
        "true_label": pa.string(),
        "true_none_of_these": pa.bool_(),
        "labelled_at": _TIME,
        "group_attribute": pa.string(),
        "attribute_source": pa.string(),
        "supplied_attribute": pa.string(),
        "inferred_attribute": pa.string(),
        "true_attribute": pa.string(),
        "graph_digest": pa.string(),
        "embedding": pa.list_(pa.float32()),
    }
)


def export_records(records: Iterable[dict[str, Any]], target: Path, *, force: bool) -> int:
    """Return the number of rows. CSV leaves the embeddings out."""
    if target.suffix.lower() not in (".csv", ".parquet"):
        raise ArgumentError("out", "name a .csv or .parquet file")
    if target.exists() and not force:
        raise UnskewError(f"{target}: it exists; choose another --out, or replace it with --force")
    rows = (record | {"score": record["scores"][record["label"]]} for record in records)
    if target.suffix.lower() == ".parquet":
        return _write_parquet(target, rows)
    header = [name for name in _SCHEMA.names if name not in ("graph_digest", "embedding")]
    return write_spreadsheet(target, header, ([row[name] for name in header] for row in rows))


def _write_parquet(target: Path, rows: Iterable[dict[str, Any]]) -> int:
    count = 0
    with staged(target) as draft, pq.ParquetWriter(draft, _SCHEMA) as writer:
        for some in chunks(map(_with_datetimes, rows), _ROWS_A_GROUP):
            writer.write_table(pa.Table.from_pylist(some, _SCHEMA))
            count += len(some)
    return count


def _with_datetimes(row: dict[str, Any]) -> dict[str, Any]:
    return row | {name: row[name] and datetime.fromisoformat(row[name]) for name in ("time", "labelled_at")}

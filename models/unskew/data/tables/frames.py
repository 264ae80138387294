"""Tables in memory. They are known by what they offer, so their libraries need not be installed."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from unskew.data.paths import PathResolver
from unskew.data.sources import HeldImage, is_one_image
from unskew.data.tables.columnar import arrow_table
from unskew.data.tables.rows import Row, Table, check_names, concatenated, picture_field
from unskew.data.values import cell_text
from unskew.errors import UnskewError

_ROWS_A_BATCH = 1024


def is_table(data: Any) -> bool:
    """As opposed to a location, an image, or several images."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], Mapping) and not is_one_image(data[0])
    if isinstance(data, Mapping):
        return not is_one_image(data)
    return _is_hugging_face(data) or (hasattr(data, "columns") and hasattr(data, "shape"))


def memory_table(data: Any) -> Table:
    """Relative paths start from the working directory. Rows are counted from 0, as `iloc` counts them."""
    paths = PathResolver("")
    if _is_hugging_face(data):
        return _hugging_face(data, "the dataset", paths)
    if isinstance(data, Mapping) and data and all(map(_is_hugging_face, data.values())):
        splits = [
            _hugging_face(each, f"the dataset's {split} split", paths).deriving("split", partial(_constant, str(split)))
            for split, each in data.items()
        ]
        return concatenated("the dataset", splits)
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _of_columns(_frame_columns(data), "the data frame", "a data frame", paths)
    if is_table(data) and hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return arrow_table("the table", "an Arrow table", table.schema, [table], paths)
    if isinstance(data, Mapping) and is_table(data):
        columns = [(str(name), values) for name, values in data.items()]
        return _of_columns(columns, "the table", "a mapping of columns", paths)
    if is_table(data) and isinstance(data, list | tuple) and all(isinstance(each, Mapping) for each in data):
        names = dict.fromkeys(name for record in data for name in record)
        columns = [(str(name), [record.get(name) for record in data]) for name in names]
        return _of_columns(columns, "the table", "a list of rows", paths)
    if not is_one_image(data) and (is_table(data) or not isinstance(data, Iterable)):
        kinds = "a path, a pandas or Arrow table, a Hugging Face dataset or a list of images"
        raise UnskewError(f"expected {kinds}, not {type(data).__name__}")
    return _of_columns([("path", [data] if is_one_image(data) else data)], "the images", "a list of images", paths)


def _is_hugging_face(data: Any) -> bool:
    return hasattr(data, "features") and hasattr(data, "with_format")


def _constant(value: str, _: Row) -> str:
    return value


def _hugging_face(dataset: Any, name: str, paths: PathResolver) -> Table:
    if dataset.features is None:
        raise UnskewError(f"{name}: a stream with unknown columns; load it with streaming=False")
    # As Arrow, it gives each image's bytes or path and decodes nothing.
    pieces = dataset.with_format("arrow").iter(_ROWS_A_BATCH)
    return arrow_table(name, "a Hugging Face dataset", dataset.features.arrow_schema, pieces, paths)


def _frame_columns(frame: Any) -> list[tuple[str, Any]]:
    """An index with a name is a column too."""
    named = [level for level in frame.index.names if level is not None and level not in frame.columns]
    columns = [(str(level), frame.index.get_level_values(level).to_series()) for level in named]
    return columns + [(str(name), series) for name, series in frame.items()]


def _of_columns(columns: Sequence[tuple[str, Any]], name: str, kind: str, paths: PathResolver) -> Table:
    check_names([column for column, _ in columns], name)
    fields, cells = [], {}
    for column, values in columns:
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise UnskewError(f"{name}: {column!r} must hold a value for each row")
        field, cells[column] = _column(column, values, name)
        fields.append(field)
    if len(set(map(len, cells.values()))) > 1:
        raise UnskewError(f"{name}: its columns differ in length")

    def rows() -> Iterator[Row]:
        for number, values in enumerate(zip(*cells.values(), strict=True)):
            yield Row(f"{name}, row {number}", number, dict(zip(cells, values, strict=True)), paths)

    return Table(name, kind, pa.schema(fields), rows())


def _column(column: str, values: Any, name: str) -> tuple[pa.Field, list[Any]]:
    if hasattr(values, "isna"):
        values = [None if is_empty else value for value, is_empty in zip(values, values.isna(), strict=True)]
    values = [os.fspath(value) if isinstance(value, os.PathLike) else value for value in values]
    if any(map(_is_picture, values)):
        return picture_field(column), [_held(value, f"{name}, row {number}") for number, value in enumerate(values)]
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        # Mixed types, or a file name that is not UTF-8.
        return pa.field(column, pa.string()), [cell_text(value) or None for value in values]
    return pa.field(column, array.type), array.to_pylist()


def _is_picture(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 1
    return isinstance(value, Image.Image) or (not isinstance(value, str) and is_one_image(value))


def _held(value: Any, place: str) -> HeldImage | str | None:
    if value is None or isinstance(value, str | HeldImage):
        return value
    path = value.get("path") if isinstance(value, Mapping) else None
    if isinstance(value, Mapping) and value.get("bytes") is None:
        return path
    return HeldImage(place, partial(_itself, value), str(path or ""))


def _itself(value: Any) -> Any:
    return value

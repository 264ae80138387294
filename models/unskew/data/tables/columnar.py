"""Arrow's tables: Parquet and Arrow files, tables in memory and Hugging Face datasets."""

import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from unskew.data.archives import MAX_UNPACKED_BYTES, MIB, check_expansion
from unskew.data.paths import PathResolver
from unskew.data.sources import MAX_IMAGE_BYTES, HeldImage
from unskew.data.storage import Storage
from unskew.data.tables.rows import MAX_CELL_BYTES, Row, Table, check_cell, check_names, picture_field
from unskew.errors import ImageError, UnskewError, first_line, quoted

# A batch is held whole, so one with pictures is shorter.
_ROWS_A_BATCH, _PICTURES_A_BATCH = 1024, 64
# Several of the Hub's row groups, so that threads which read neighbouring rows unpack each group once.
_MAX_KEPT_BYTES = 2**28
# Snappy, the usual codec, packs nothing tighter than 21 to 1.
_MAX_PARQUET_RATIO = 16
_LZ4_AND_ZSTD_MARKS = (0x184D2204, 0xFD2FB528)
_PICTURE_NAMES = {"image", "img", "images", "picture", "photo", "bytes", "image_bytes", "jpg", "png", "webp"}

Load: TypeAlias = Callable[[], bytes]
# Rows, and what gives the loader for a picture from its column and its position among them.
Batch: TypeAlias = tuple[pa.RecordBatch, Callable[[str, int], Load]]


def read_parquet(location: str, storage: Storage, paths: PathResolver) -> Table:
    with _arrow_errors(location, "Parquet"), storage.open(location) as file:
        parquet = pq.ParquetFile(file)
        schema = parquet.schema_arrow
        _check_parquet_sizes(file, parquet, location)
    source = _ParquetFile(location, storage)
    size = _PICTURES_A_BATCH if any(map(_holds_pictures, schema)) else _ROWS_A_BATCH

    def loader(group: int, start: int, column: str, index: int) -> Load:
        return partial(_stored_picture, source, group, column, start + index)

    def batches() -> Iterator[Batch]:
        with _arrow_errors(location, "Parquet"), storage.open(location) as file:
            parquet = pq.ParquetFile(file)
            for group in range(parquet.num_row_groups):
                start = 0
                for batch in parquet.iter_batches(size, [group]):
                    yield batch, partial(loader, group, start)
                    start += len(batch)

    return _table(location, "Parquet", schema, batches(), paths, first_row=1)


def _check_parquet_sizes(file: IO[bytes], parquet: pq.ParquetFile, name: str) -> None:
    """The footer gives the size of each column in each row group, but not that of a cell."""
    pictures = [each.name for each in parquet.schema_arrow if _holds_pictures(each)]
    for number in range(parquet.num_row_groups):
        group = parquet.metadata.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            column, size = chunk.path_in_schema, chunk.total_uncompressed_size
            place, average = f"{name}, column {quoted(column)}", size / max(group.num_rows, 1)
            advice = "remove any huge cell, or write smaller row groups"
            check_expansion(chunk.total_compressed_size, size, place, advice, ratio=_MAX_PARQUET_RATIO)
            if column.partition(".")[0] in pictures:
                if average > MAX_IMAGE_BYTES:
                    raise UnskewError(f"{place}: an image is over the limit of {MAX_IMAGE_BYTES // MIB} MiB; shrink it")
                continue
            check_cell(average, place)
            if size > MAX_CELL_BYTES and chunk.has_dictionary_page and column in parquet.schema_arrow.names:
                # A value that many rows share is stored once. One row brings the whole dictionary.
                encoded = pq.ParquetFile(file, metadata=parquet.metadata, read_dictionary=[column])
                for batch in islice(encoded.iter_batches(1, [number], [column]), 1):
                    check_cell(_largest_cell(batch[column]), place)


def _largest_cell(cells: pa.Array) -> float:
    """Of nested cells, only the average is cheap to know."""
    if pa.types.is_dictionary(cells.type):
        return _largest_cell(cells.dictionary)
    if cells.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pc.max(pc.binary_length(cells)).as_py() or 0
    return cells.nbytes / max(len(cells), 1)


def _check_arrow_size(content: pa.NativeFile, name: str) -> None:
    """Arrow unpacks as it reads, and has no call that says how much. The format puts each size before its buffer."""
    if (size := content.size()) <= MAX_UNPACKED_BYTES:
        words = np.frombuffer(content.read_at(size // 8 * 8, 0), "<u8")
        sizes = words[:-1][np.isin(words[1:].astype("<u4"), _LZ4_AND_ZSTD_MARKS)]
        # By chance, a picture's bytes may look like a mark. What stands before it is then no plausible size.
        check_expansion(size, int(sizes[sizes < 2**40].sum()), name, "remove any huge cell, or save it uncompressed")


def read_arrow_file(content: pa.NativeFile, name: str, paths: PathResolver) -> Table:
    """Feather, or the stream that a Hugging Face dataset is saved as."""
    with _arrow_errors(name, "Arrow"):
        _check_arrow_size(content, name)
        table = (pa.ipc.open_file if content.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(content).read_all()
    return arrow_table(name, "an Arrow file", table.schema, [table], paths, first_row=1)


def arrow_table(
    name: str, kind: str, schema: pa.Schema, pieces: Iterable[pa.Table], paths: PathResolver, first_row: int = 0
) -> Table:
    """Pictures stay where they are, which for a Hugging Face dataset is a file that is mapped into memory."""

    def loader(batch: pa.RecordBatch, column: str, index: int) -> Load:
        return partial(_first_value, _contents(batch[column]).slice(index, 1))

    batches = ((each, partial(loader, each)) for piece in pieces for each in piece.to_batches(_ROWS_A_BATCH))
    return _table(name, kind, schema, batches, paths, first_row)


def _table(
    name: str, kind: str, schema: pa.Schema, batches: Iterator[Batch], paths: PathResolver, first_row: int
) -> Table:
    check_names(schema.names, name)
    class_names = _class_names(schema)
    pictures = [each.name for each in schema if _holds_pictures(each)]

    def rows() -> Iterator[Row]:
        number = 0
        for batch, loader in batches:
            columns = {each: _cells(batch[each], each, name) for each in schema.names if each not in pictures}
            for column, names in class_names.items():
                columns[column] = [class_name(value, names) for value in columns[column]]
            held = {column: _contents(batch[column]).is_valid().to_pylist() for column in pictures}
            columns |= {column: _stored_paths(batch[column]) for column in pictures}
            for index in range(len(batch)):
                place = f"{name}, row {number + first_row}"
                cells = {column: values[index] for column, values in columns.items()}
                for column in pictures:
                    if held[column][index]:
                        cells[column] = HeldImage(place, loader(column, index), cells[column] or "")
                yield Row(place, number, cells, paths)
                number += 1

    fields = (
        picture_field(each.name) if each.name in pictures else pa.field(each.name, pa.string()) if is_named else each
        for each in schema
        for is_named in [each.name in class_names]
    )
    return Table(name, kind, pa.schema(fields), rows())


def _cells(cells: pa.Array, column: str, name: str) -> list[Any]:
    check_cell(_largest_cell(cells), f"{name}, column {quoted(column)}")
    return cells.to_pylist()


def _holds_pictures(column: pa.Field) -> bool:
    if pa.types.is_struct(column.type):
        return {each.name for each in column.type} in ({"bytes", "path"}, {"bytes"})
    is_binary = column.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_binary and column.name.lower() in _PICTURE_NAMES


def _contents(column: pa.Array) -> pa.Array:
    return column.flatten()[column.type.get_field_index("bytes")] if pa.types.is_struct(column.type) else column


def _stored_paths(column: pa.Array) -> list[str | None]:
    index = column.type.get_field_index("path") if pa.types.is_struct(column.type) else -1
    return column.flatten()[index].to_pylist() if index >= 0 else [None] * len(column)


def _first_value(values: pa.Array) -> bytes:
    return values[0].as_py()


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face stores a class as its number, and the names in the schema."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        numbered = [each.name for each in schema if pa.types.is_integer(each.type) or pa.types.is_floating(each.type)]
        return {name: features[name]["names"] for name in numbered if features.get(name, {}).get("names")}
    return {}


def class_name(number: float | None, names: list[str]) -> str | None:
    """-1 marks a row without a label."""
    if number is None or not number >= 0:
        return None
    return names[int(number)] if number < len(names) else str(number)


@dataclass(frozen=True, eq=False)
class _ParquetFile:
    location: str
    storage: Storage


# Parquet is read a row group at a time, so the latest groups are kept for the rows that follow.
_kept: OrderedDict[tuple[_ParquetFile, int, str], pa.ChunkedArray] = OrderedDict()
_keeping = threading.Lock()


def _stored_picture(source: _ParquetFile, group: int, column: str, index: int) -> bytes:
    key = source, group, column
    with _keeping:
        if key not in _kept:
            try:
                with source.storage.open(source.location) as file:
                    _kept[key] = pq.ParquetFile(file).read_row_group(group, [column], use_threads=False)[column]
            except (pa.ArrowException, OSError) as error:
                raise ImageError(f"cannot read the Parquet file: {first_line(error)}") from error
            while len(_kept) > 2 and sum(each.nbytes for each in _kept.values()) > _MAX_KEPT_BYTES:
                _kept.popitem(last=False)
        _kept.move_to_end(key)
        cell = _kept[key][index].as_py()
    return cell["bytes"] if isinstance(cell, dict) else cell


@contextmanager
def _arrow_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UnskewError(f"{name}: damaged {kind} file: {first_line(error)}") from error

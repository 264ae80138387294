"""The one table reader: CSV as people and spreadsheets save it, and Parquet."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from unskew.errors import UnskewError, first_line, listed
from unskew.support.files import text_stream
from unskew.support.names import fold

_SEPARATORS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Row:
    """`place` names the file and line, for messages. `cells` is keyed by the columns' own spelling."""

    place: str
    cells: dict[str, Any]
    _spelling: dict[str, str]

    def text(self, column: str) -> str:
        """The cell as trimmed text, whatever the column name's case; empty if the cell or the column is missing."""
        value = self.cells.get(self._spelling.get(fold(column), ""))
        return "" if value is None else str(value).strip()


@dataclass(frozen=True)
class Table:
    """`rows` streams, and can be read once, while the file is open. A CSV file's columns are all strings."""

    schema: pa.Schema
    rows: Iterator[Row]

    def has(self, column: str) -> bool:
        return fold(column) in map(fold, self.schema.names)


def read_table(file: IO[bytes], name: str, required: Sequence[str]) -> Table:
    """Read a seekable file. A CSV file's header is the first line that names a required column."""
    is_parquet = file.read(4) == b"PAR1"
    file.seek(0)
    table = _read_parquet(file, name) if is_parquet else _read_csv(file, name, required)
    if missing := [column for column in required if not table.has(column)]:
        raise UnskewError(f"{name}: no column {listed(missing)}; it has {listed(table.schema.names)}")
    return table


def _spelling(columns: Sequence[str], name: str) -> dict[str, str]:
    spelling = {fold(column): column for column in columns}
    if twins := [column for index, column in enumerate(columns) if fold(column) in map(fold, columns[:index])]:
        raise UnskewError(f"{name}: the column {twins[0]!r} appears twice; rename one")
    return spelling


def _read_parquet(file: IO[bytes], name: str) -> Table:
    with _parquet_errors(name):
        parquet = pq.ParquetFile(file)
    spelling = _spelling(parquet.schema_arrow.names, name)

    def rows() -> Iterator[Row]:
        with _parquet_errors(name):
            records = chain.from_iterable(batch.to_pylist() for batch in parquet.iter_batches(1024))
            for number, cells in enumerate(records, 1):
                yield Row(f"{name}, row {number}", cells, spelling)

    return Table(parquet.schema_arrow, rows())


@contextmanager
def _parquet_errors(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise UnskewError(f"{name}: damaged Parquet file: {first_line(error)}") from error


def _read_csv(file: IO[bytes], name: str, required: Sequence[str]) -> Table:
    lines = _decoded(text_stream(file, name), name)
    wanted = {fold(column) for column in required}
    for header_line, line in enumerate(islice(lines, _MAX_LINES_ABOVE_HEADER), 1):  # noqa: B007
        if wanted & {fold(cell.strip("\"' \r\n")) for cell in re.split(f"[{_SEPARATORS}]", line)}:
            break
    else:
        raise UnskewError(f"{name}: found no header; the table needs the columns {listed(required)}")
    separator = max(_SEPARATORS, key=line.count)
    header = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    # Strict, or a quote that is never closed would swallow the rows below it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    columns = [column for column in header if column]
    spelling = _spelling(columns, name)

    def rows() -> Iterator[Row]:
        try:
            for cells in reader:
                place = f"{name}, line {header_line + reader.line_num}"
                if any(cell.strip() for cell in cells[len(header) :]):
                    raise UnskewError(f"{place}: more cells than the header has; quote cells that hold the separator")
                if any(cell.strip() for cell in cells) and [cell.strip() for cell in cells] != header:
                    named = {column: cell for column, cell in zip(header, cells, strict=False) if column}
                    yield Row(place, dict.fromkeys(columns, "") | named, spelling)
        except csv.Error as error:
            raise UnskewError(f"{name}, line {header_line + reader.line_num}: {error}") from error

    return Table(pa.schema([(column, pa.string()) for column in columns]), rows())


def _decoded(stream: io.TextIOWrapper, name: str) -> Iterator[str]:
    try:
        yield from stream
    except UnicodeError as error:
        raise UnskewError(f"{name}: not {stream.encoding} text throughout; save it as UTF-8") from error

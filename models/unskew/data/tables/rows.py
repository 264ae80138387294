"""A table, whatever it was read from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import Any, Self

import pyarrow as pa

from unskew.data.archives import MIB
from unskew.data.paths import PathResolver
from unskew.data.sources import HeldImage
from unskew.data.storage import Located, Stamp
from unskew.data.values import cell_text, means_no_value
from unskew.errors import UnskewError, listed
from unskew.support.files import MAX_LINE_LENGTH
from unskew.support.names import first_twins, fold

MAX_CELL_BYTES = MAX_LINE_LENGTH
_HOLDS_PICTURES = {b"unskew.pictures": b"true"}


@dataclass(slots=True)
class Row:
    """`place` names the file and line, for messages. `number` is the position in its table, from 0.

    `paths` resolves the paths in its cells. A row that stands for a file in a folder has that file as `found`.
    """

    place: str
    number: int | None
    cells: dict[str, Any]
    paths: PathResolver | None = None
    found: Located | None = None
    stamp: Stamp | None = None


@dataclass(frozen=True)
class Table:
    """`rows` streams, and can be read once. `roles` maps roles, such as `label`, to the columns that hold them.

    The columns of a text file or a workbook are all strings. A cell that holds a picture is a `HeldImage`.
    """

    name: str
    kind: str
    schema: pa.Schema
    rows: Iterator[Row]
    roles: Mapping[str, str] = field(default_factory=dict)

    def column(self, name: str) -> str | None:
        """The table's own spelling of a column's name."""
        return next((column for column in self.schema.names if fold(column) == fold(name)), None)

    @property
    def picture_columns(self) -> list[str]:
        return [each.name for each in self.schema if each.metadata == _HOLDS_PICTURES]

    def text(self, row: Row, role: str) -> str:
        """Empty if the cell is, or if no column has the role."""
        return cell_text(row.cells.get(self.roles[role])) if role in self.roles else ""

    def image(self, row: Row, role: str = "path") -> Located | None:
        if role == "path" and row.found is not None:
            return row.found
        if isinstance(cell := row.cells.get(self.roles.get(role, "")), HeldImage):
            return cell
        text = self.text(row, role)
        return (
            row.paths.image(text, is_mask=role != "path") if row.paths and text and not means_no_value(text) else None
        )

    def peek(self) -> tuple[Row | None, Self]:
        first, table = self.head(1)
        return first[0] if first else None, table

    def head(self, count: int) -> tuple[list[Row], Self]:
        """The first rows, and the table that still has them."""
        first = list(islice(self.rows, count))
        return first, replace(self, rows=chain(first, self.rows))

    def renaming(self, column: str, name: str) -> Self:
        def rows() -> Iterator[Row]:
            for row in self.rows:
                row.cells[name] = row.cells.pop(column, None)
                yield row

        schema = pa.schema([each.with_name(name) if each.name == column else each for each in self.schema])
        return replace(self, schema=schema, rows=rows())

    def in_split(self, split: str) -> Self:
        return self.deriving("split", lambda _: split)

    def deriving(self, role: str, value: Callable[[Row], str | None]) -> Self:
        """Put text in the role's column, or in a new one that is named after the role."""
        column = self.roles.get(role) or self.column(role) or role
        others = [each for each in self.schema if each.name != column]

        def rows() -> Iterator[Row]:
            for row in self.rows:
                row.cells[column] = value(row)
                yield row

        schema = pa.schema([*others, pa.field(column, pa.string())])
        return replace(self, schema=schema, rows=rows(), roles={**self.roles, role: column})


def picture_field(name: str) -> pa.Field:
    return pa.field(name, pa.string(), metadata=_HOLDS_PICTURES)


def text_schema(columns: Sequence[str]) -> pa.Schema:
    return pa.schema([(column, pa.string()) for column in columns])


def check_cell(size: float, place: str) -> None:
    if size > MAX_CELL_BYTES:
        raise UnskewError(f"{place}: a cell is over the limit of {MAX_CELL_BYTES // MIB} MiB; shorten or remove it")


def check_names(columns: Sequence[str], name: str) -> None:
    if twins := first_twins(columns):
        raise UnskewError(f"{name}: the column {twins[1]!r} appears twice; rename one")


def concatenated(name: str, tables: Sequence[Table]) -> Table:
    """A row lacks the cells of the columns that only other tables have."""
    roles: dict[str, str] = {}
    for table in tables:
        for role, column in table.roles.items():
            if roles.setdefault(role, column) != column:
                raise UnskewError(f"{table.name}: its {role} is in {column!r}, and the others' in {roles[role]!r}")
    try:
        schema = pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
    except pa.ArrowException as error:
        raise UnskewError(f"{listed([table.name for table in tables], 3)}: their columns differ: {error}") from error
    check_names(schema.names, name)
    return Table(name, tables[0].kind, schema, chain.from_iterable(table.rows for table in tables), roles)

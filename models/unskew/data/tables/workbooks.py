"""Excel workbooks."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from unskew.data.paths import PathResolver
from unskew.data.tables.delimited import MAX_LINES_ABOVE_HEADER, grid_table, header_position
from unskew.data.tables.roles import Wanted
from unskew.data.tables.rows import Table
from unskew.data.values import cell_text
from unskew.errors import UnskewError, first_line, listed
from unskew.support.notices import notice

# openpyxl warns of styles and extensions that it would drop on saving, which reading never does.
warnings.filterwarnings("ignore", module="openpyxl")


def read_workbook(content: bytes, name: str, wanted: Wanted, paths: PathResolver) -> Table:
    """The first visible sheet among those that name the most of the required columns."""
    import openpyxl  # Slow to import, and few runs need it.

    with _workbook_errors(name):
        book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"] or book.worksheets
    tops = {sheet: list(islice(_grid(sheet, name), MAX_LINES_ABOVE_HEADER)) for sheet in sheets}
    filled = [sheet for sheet, top in tops.items() if any(map(any, top))]
    sheet = max(filled, key=lambda sheet: max(map(wanted.count_in, tops[sheet])), default=None)
    line = start = header_position(tops[sheet] if sheet else [], name, wanted)
    if sheet and filled[1:]:
        others = listed(each.title for each in filled if each is not sheet)
        notice(f"{name}: reading the sheet {sheet.title!r}, and not {others}.")

    def grid() -> Iterator[list[str]]:
        nonlocal line
        width = 0
        for cells in islice(_grid(sheet, name), start, None):
            line, width = line + 1, width or len(cells)
            # A note beside the table is no cell that has slipped, as it would be in a CSV file.
            yield (cells + [""] * width)[:width]

    return grid_table(grid(), lambda: f"{name}, row {line}", name, "an Excel workbook", paths)


def _grid(sheet: Any, name: str) -> Iterator[list[str]]:
    with _workbook_errors(name):
        # Some programs record a wrong size for the sheet, at which the reader would stop.
        sheet.reset_dimensions()
        for values in sheet.iter_rows(values_only=True):
            yield list(map(cell_text, values))


@contextmanager
def _workbook_errors(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The archive, the XML and the reader each have exception types of their own.
        raise UnskewError(f"{name}: damaged Excel workbook: {first_line(error)}") from error

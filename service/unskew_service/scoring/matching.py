"""Finding each of today's inputs among a job's planned ones, on disk, so that memory does not grow with the job."""

import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from unskew.data.storage import Stamp
from unskew_service.scoring.inputs import Entry


class Planned(NamedTuple):
    part: int
    row: int
    location: bytes
    size: int
    version: str
    cells: str
    revision: int
    has_failed: bool

    @property
    def stamp(self) -> Stamp:
        return self.size, self.version

    def has_cells_of(self, entry: Entry) -> bool:
        return self.cells == _cells_text(entry)


class Unmatched:
    """The planned inputs that have not been met again."""

    def __init__(self) -> None:
        # With no name, SQLite uses a temporary file and removes it.
        self._database = sqlite3.connect("")
        self._database.executescript(f"""
            CREATE TABLE planned ({", ".join(Planned._fields)});
            CREATE INDEX by_location ON planned (location, cells);
        """)

    def add(self, part: int, entries: Sequence[Entry], failed_rows: Collection[int]) -> None:
        rows = [
            Planned(
                part,
                row,
                os.fsencode(entry.location),
                entry.size,
                entry.version,
                _cells_text(entry),
                entry.revision,
                row in failed_rows,
            )
            for row, entry in enumerate(entries)
        ]
        self._database.executemany("INSERT INTO planned VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def take(self, entry: Entry) -> Planned | None:
        """A table may name one file in several rows, so the row with the same cells comes first."""
        location = os.fsencode(entry.location)
        return self._take("location = ? AND cells = ?", location, _cells_text(entry)) or self._take(
            "location = ?", location
        )

    def __iter__(self) -> Iterator[Planned]:
        return map(Planned._make, self._database.execute("SELECT * FROM planned ORDER BY rowid"))

    def close(self) -> None:
        self._database.close()

    def _take(self, condition: str, *values: bytes | str) -> Planned | None:
        query = f"SELECT rowid, * FROM planned WHERE {condition} ORDER BY cells, rowid LIMIT 1"
        if (found := self._database.execute(query, values).fetchone()) is None:
            return None
        self._database.execute("DELETE FROM planned WHERE rowid = ?", found[:1])
        return Planned._make(found[1:])


def _cells_text(entry: Entry) -> str:
    # As text, since NaN equals nothing.
    return repr(entry.cells)

"""The log's tables, in SQLite or PostgreSQL, and the connection that keeps them current.

Any change to a table needs a revision under `migrations/versions`.
"""

import math
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy.dialects import postgresql, sqlite

from unskew.errors import UnskewError, first_line
from unskew.support.files import journal_mode

metadata = sa.MetaData()

models = sa.Table(
    "unskew_models",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("wordings", sa.JSON, nullable=False),
    sa.Column("attributes", sa.JSON, nullable=False),
    sa.Column("has_plain", sa.Boolean, nullable=False),
    sa.Column("task", sa.Text),
    sa.Column("error_bound", sa.JSON(none_as_null=True)),
    sa.Column("stores_inferred", sa.Boolean, nullable=False, server_default=sa.true()),
)

# Times are seconds since 1970, UTC. An id names one prediction of a task, and other tasks may use it too.
predictions = sa.Table(
    "unskew_predictions",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("image_sha256", sa.Text, nullable=False),
    sa.Column("label", sa.Text, nullable=False),
    sa.Column("plain_label", sa.Text),
    sa.Column("other_labels", sa.Boolean, nullable=False),
    sa.Column("supplied_attribute", sa.Text),
    sa.Column("inferred_attribute", sa.Text),
    sa.Column("true_label", sa.Text),
    sa.Column("true_attribute", sa.Text),
    sa.Column("labelled_at", sa.Double),
    # The values that the row is tallied under, once spellings are merged and the number of values is capped.
    sa.Column("mix_attribute", sa.Text),
    sa.Column("group_attribute", sa.Text),
    sa.Column("attribute_source", sa.Text, nullable=False),
    sa.Column("scores", sa.JSON, nullable=False),
    sa.Column("plain_scores", sa.JSON(none_as_null=True)),
    sa.Column("graph_digest", sa.Text),
    sa.Column("embedding", sa.LargeBinary),
    sa.Column("decision", sa.Text, nullable=False, server_default="accept"),
    sa.Column("candidates", sa.JSON(none_as_null=True)),
    sa.Column("true_none_of_these", sa.Boolean, nullable=False, server_default=sa.false()),
    # Null for a label from schema version 1: `labelled_at` then stands in.
    sa.Column("first_labelled_at", sa.Double),
    sa.Index("unskew_predictions_by_time", "model", "time"),
    sa.Index("unskew_predictions_by_labelled_at", "model", "labelled_at"),
)

# The attribute values outside a model's task that have a group. The key lets racing writers fill a slot only once.
attribute_slots = sa.Table(
    "unskew_attribute_slots",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("slot", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("value", sa.Text, nullable=False),
)

# Sums over the predictions of `span` seconds from `start`, changed in the same transaction as the predictions.
tallies = sa.Table(
    "unskew_tallies",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("span", sa.Integer, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("kind", sa.Text, primary_key=True),
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("attribute", sa.Text, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
    sa.Column("correct", sa.BigInteger, nullable=False),
    sa.Column("plain_correct", sa.BigInteger, nullable=False),
    sa.Column("without_plain", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("unsure", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("turned_away", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("caught", sa.BigInteger, nullable=False, server_default="0"),
    sqlite_with_rowid=False,
)

# The predictions of the day from `start`, by an inferred attribute that their rows do not hold.
inferred_counts = sa.Table(
    "unskew_inferred_counts",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("attribute", sa.Text, primary_key=True),
    sa.Column("decision", sa.Text, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

_MIGRATION_LOCK_KEY = int.from_bytes(b"unskew")
# The first with ON CONFLICT.
_OLDEST_SQLITE = (3, 24)
# Alembic keeps its context in module globals.
_MIGRATING = threading.Lock()


class StoreError(UnskewError):
    """The store cannot be used just now."""


class NewerStoreError(StoreError):
    """A later release has migrated the store."""


class Database:
    """Nothing connects until the first transaction, so that a service can start while its store is down."""

    def __init__(self, url: str, timeout: float) -> None:
        parsed = _parse(url)
        self.file = Path(parsed.database or "").expanduser().resolve() if parsed.drivername == "sqlite" else None
        self.location = f"sqlite:///{self.file}" if self.file else str(parsed.difference_update_query(["password"]))
        self._engine = _sqlite_engine(self.file, timeout) if self.file else _postgres_engine(parsed, timeout)
        self._migrated = False
        self._inode: int | None = None

    @contextmanager
    def transaction(self, *, writes: bool = False) -> Iterator[sa.Connection]:
        with self._naming_failures():
            if not self._migrated:
                self._migrate()
            self._check_file()
            with self._begin(writes) as connection:
                yield connection

    def compact(self) -> None:
        """Leave nothing of deleted rows in SQLite's files.

        `secure_delete` misses the stale copies that SQLite leaves when it moves rows between pages.
        """
        if self.file:
            with self._naming_failures(), self._engine.connect() as connection:
                connection.exec_driver_sql("VACUUM")
                if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    raise StoreError(f"another program is still reading the store {self.location}")

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.SQLAlchemyError, OSError) as error:
            cause = first_line(getattr(error, "orig", None) or error)
            raise StoreError(f"the store {self.location} is unavailable: {cause}") from error

    def _check_file(self) -> None:
        """SQLite would go on writing to a deleted file, which nobody can open again."""
        if self.file:
            try:
                inode = self.file.stat().st_ino
            except FileNotFoundError:
                inode = None
            self._inode = self._inode or inode
            if inode != self._inode:
                raise StoreError(f"the store {self.location} was deleted or replaced; restart to open it anew")

    @contextmanager
    def _begin(self, writes: bool) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            if self.file:
                # A transaction that reads and then writes would fail, not wait, if it asked for the lock late.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield connection

    def _migrate(self) -> None:
        if self.file:
            if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
                found, needed = (".".join(map(str, each)) for each in (sqlite3.sqlite_version_info, _OLDEST_SQLITE))
                raise StoreError(f"Python's SQLite is {found}, and the log needs {needed}; upgrade, or use PostgreSQL")
            self.file.parent.mkdir(parents=True, exist_ok=True)
            # Changing the journal mode ignores the busy timeout, so workers that start together take turns.
            with FileLock(f"{self.file}.lock"), self._engine.connect() as connection:
                connection.exec_driver_sql(f"PRAGMA journal_mode = {journal_mode(self.file)}")
        with self._begin(writes=True) as connection:
            if not self.file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK_KEY)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", f"{__package__}:migrations")
            try:
                with _MIGRATING:
                    command.upgrade(config, "head")
            except CommandError as error:
                raise NewerStoreError(f"the store {self.location} is of a newer release; upgrade unskew") from error
        self._migrated = True


def upsert(dialect: str, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that can take an ON CONFLICT clause."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def _parse(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        parsed = sa.URL.create("unknown")
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        return parsed
    if parsed.drivername == "sqlite" and not parsed.host and parsed.database not in (None, "", ":memory:"):
        return parsed
    # The URL may hold a password, so it is not repeated.
    raise UnskewError("the store must be given as sqlite:///PATH or postgresql://USER@HOST/DATABASE")


def _sqlite_engine(file: Path, timeout: float) -> sa.Engine:
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(file)),
        connect_args={"timeout": timeout, "isolation_level": None},
        pool_timeout=timeout,
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")

    return engine


def _postgres_engine(url: sa.URL, timeout: float) -> sa.Engine:
    return sa.create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={
            "connect_timeout": math.ceil(timeout),
            "tcp_user_timeout": math.ceil(1000 * timeout),
            # Behind PgBouncer, the next transaction may get a connection that has not prepared the statement.
            "prepare_threshold": None,
        },
        pool_pre_ping=True,
        pool_timeout=timeout,
    )

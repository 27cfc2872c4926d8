"""The event store: one `eventsourcing` stream in SQLite, whose version is the event's position."""

import sqlite3
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from eventsourcing.persistence import PersistenceError
from eventsourcing.sqlite import SQLiteConnection

from ledger.errors import Unavailable
from ledger.home import flush, publish
from ledger.model.bodies import Body, Kind
from ledger.model.events import STREAM
from ledger.stores import sqlite_files
from ledger.stores.sqlite.tables import (
    BODIES,
    BODY_COLUMNS,
    TABLES,
    select_end,
    select_events,
    within_bytes,
)

_PRAGMAS = (
    "page_size = 2048",  # A small commit then flushes one block of the disk, not two.
    "synchronous = FULL",
    "fullfsync = ON",  # On macOS, a plain fsync leaves data in the drive's cache.
    "secure_delete = ON",
)
_READER_WAIT_MS = 100
_KEEP = "INSERT INTO bodies VALUES (?, ?, ?, ?, ?)"
_NO_OTHER_HOME = nullcontext()
_DELETE = "DELETE FROM bodies WHERE ticket = ?"
_APPEND = "INSERT OR ROLLBACK INTO stored_events VALUES {}"
_EVENT = f"('{STREAM}', ?, ?, ?)"


class SqliteStore:
    is_shared = False

    def __init__(self, path: Path, timeout_ms: int) -> None:
        self._path, self._timeout_ms = path, timeout_ms
        self.has_remnants = False
        try:
            self._database = sqlite_files.connect(path, timeout_ms, *_PRAGMAS)
        except sqlite3.Error as error:
            raise self._unavailable(error) from error
        self._connection = SQLiteConnection(self._database, max_age=None)

    @classmethod
    def create(
        cls,
        path: Path,
        timeout_ms: int,
        pages: Iterable[list[tuple[str, bytes]]],
        bodies: Iterable[Body],
    ) -> None:
        draft = path.with_suffix(".draft")
        sqlite_files.remove(draft)
        store = cls(draft, timeout_ms)
        try:
            with store._connection.transaction(commit=True) as cursor:
                for statement in TABLES:
                    cursor.execute(statement)
            position = 0
            for page in pages:
                store.append(position, page, (), ())
                position += len(page)
            with store._connection.transaction(commit=True) as cursor:
                cursor.executemany(_KEEP, bodies)
            sqlite_files.empty_write_ahead_log(store._database)
        except (sqlite3.Error, PersistenceError) as error:
            raise store._unavailable(error) from error
        finally:
            store.close()
        sqlite_files.remove(path)  # A lost store's write-ahead log must not go into this one.
        publish(draft, path)
        flush(path.parent.parent)

    def exclusively(self) -> AbstractContextManager[object]:
        return _NO_OTHER_HOME

    def append(
        self,
        after: int,
        events: Sequence[tuple[str, bytes]],
        bodies: Collection[Body],
        deleted: Collection[str],
    ) -> None:
        values: list[object] = []
        for position, (name, data) in enumerate(events, after + 1):
            values += position, name, bytearray(data)
        try:
            if len(events) <= sqlite_files.ONE_STATEMENT_ROWS_MAX and not (bodies or deleted):
                # A statement is a transaction by itself, which spares a lone caller 15 µs.
                sqlite_files.insert_rows(self._database, _APPEND, _EVENT, values)
                return
            with self._connection.transaction(commit=True) as cursor:
                sqlite_files.insert_rows(cursor, _APPEND, _EVENT, values)
                cursor.executemany(_KEEP, bodies)
                cursor.executemany(_DELETE, [(id,) for id in deleted])
        except (sqlite3.Error, PersistenceError) as error:
            raise self._unavailable(error) from error
        self.has_remnants |= bool(deleted)

    def end(self) -> int:
        try:
            return select_end(self._database)
        except sqlite3.Error as error:
            raise self._unavailable(error) from error

    def read(self, after: int, limit: int) -> list[bytes]:
        try:
            return [data for _, data in within_bytes(select_events(self._database, after, limit))]
        except sqlite3.Error as error:
            raise self._unavailable(error) from error

    def body(self, ticket: str, kind: Kind) -> Body | None:
        query = f"SELECT {BODY_COLUMNS} FROM bodies WHERE ticket = ? AND kind = ?"
        try:
            row = self._database.execute(query, (ticket, kind)).fetchone()
        except sqlite3.Error as error:
            raise self._unavailable(error) from error
        return Body(*row) if row else None

    def touch(self) -> None:
        try:
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            self._database.execute(f"PRAGMA user_version = {version}")
        except sqlite3.Error as error:
            raise self._unavailable(error) from error

    def abandon(self) -> None:
        self._database.rollback()

    def scrub(self) -> bool:
        try:
            if not self._empty_write_ahead_log():  # First, so that a reader costs no rewrite.
                return False
            # Even with secure_delete, SQLite leaves rows behind when it rebalances pages.
            self._database.executescript(
                f"BEGIN IMMEDIATE; CREATE TABLE kept {BODIES}; "
                "INSERT INTO kept SELECT * FROM bodies; DROP TABLE bodies; "
                "ALTER TABLE kept RENAME TO bodies; COMMIT"
            )
            return self._empty_write_ahead_log()
        except sqlite3.Error as error:
            raise self._unavailable(error) from error

    def drop_remnants(self) -> None:
        with suppress(sqlite3.Error):  # The last connection to close removes that log anyway.
            self._empty_write_ahead_log()

    def close(self) -> None:
        self._database.close()

    def _empty_write_ahead_log(self) -> bool:
        """Only under the writer's lock: up to SQLite 3.51.2, a commit beside it can be lost."""
        self._database.execute(f"PRAGMA busy_timeout = {_READER_WAIT_MS}")
        try:
            return sqlite_files.try_emptying_write_ahead_log(self._database)
        finally:
            self._database.execute(f"PRAGMA busy_timeout = {self._timeout_ms}")

    def _unavailable(self, error: Exception) -> Unavailable:
        return Unavailable(f"cannot use the store {self._path}: {error}")

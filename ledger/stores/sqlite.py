"""A ledger in its home's own SQLite file. Reading it needs no right to write."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from ledger import sqlite
from ledger.bodies import Body
from ledger.errors import Unavailable
from ledger.home import Home
from ledger.locks import Turnstile
from ledger.log.source import Page
from ledger.stores.backend import (
    PAGE_EVENTS,
    STREAM,
    TOKENS_TABLE,
    Copy,
    Founding,
    Lock,
    Store,
    within_bytes,
)

T = TypeVar("T")

BODY_COLUMNS = "ticket, generation, kind, salt, CAST(content AS BLOB)"
_STATE = "CAST(coalesce(state, '') AS BLOB)"


def select_events(
    database: sqlite3.Connection, after: int, limit: int, first: str = "originator_version"
) -> sqlite3.Cursor:
    return database.execute(
        f"SELECT {first}, {_STATE} FROM stored_events "
        "WHERE originator_id = ? AND originator_version > ? ORDER BY originator_version LIMIT ?",
        (STREAM, after, limit),
    )


class SqliteBackend:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        self.name = str(home.store)
        self._home, self._timeout_ms = home, timeout_ms

    def exists(self) -> bool:
        try:
            return self._home.store.is_file()
        except OSError as error:
            raise Unavailable(f"cannot look into {self._home.path}: {error.strerror}") from error

    def founding(self) -> Founding:
        from ledger.proofs.signing_key import founding_key  # Slow to import.

        return founding_key(self._home)

    def end(self) -> int:
        query = "SELECT max(originator_version) FROM stored_events WHERE originator_id = ?"
        return self._read(lambda database: database.execute(query, (STREAM,)).fetchone()[0] or 0)

    def page(self, after: int, limit: int) -> Page:
        return self._read(lambda database: within_bytes(select_events(database, after, limit)))

    def lock(self, name: str) -> Lock:
        return Turnstile(self._home.path, name, self._timeout_ms)

    def open_store(self) -> Store:
        from ledger.stores.sqlite_writer import SqliteStore  # Slow to import.

        return SqliteStore(self._home.store, self._timeout_ms)

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        from ledger.stores.sqlite_writer import SqliteStore

        SqliteStore.create(self._home.store, self._timeout_ms, pages, bodies)

    def copy_out(self, copy: Copy) -> None:
        def read(database: sqlite3.Connection) -> None:
            events = select_events(database, 0, -1, "topic")
            bodies = database.execute(f"SELECT {BODY_COLUMNS} FROM bodies")
            copy(iter(lambda: events.fetchmany(PAGE_EVENTS), []), map(Body._make, bodies))

        self._read(read)

    def token_rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """They have a file of their own, which an auditor of the store need not see."""
        try:
            with closing(sqlite.connect(self._home.tokens, self._timeout_ms)) as database:
                database.execute(TOKENS_TABLE)
                return database.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot use {self._home.tokens}: {error}") from error

    def _read(self, read: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return sqlite.read_only(self._home.store, self._timeout_ms, read)
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot read the store {self.name}: {error}") from error

"""Creating a whole SQLite store, and copying one out."""

import sqlite3
from collections.abc import Iterable

from ledger.home import Home
from ledger.model.bodies import Body
from ledger.stores.interfaces import PAGE_EVENTS, Copy
from ledger.stores.sqlite.reader import SqliteReader
from ledger.stores.sqlite.tables import BODY_COLUMNS, select_events
from ledger.stores.sqlite.writer import SqliteStore


class SqliteArchive:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        self._home, self._timeout_ms = home, timeout_ms

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        SqliteStore.create(self._home.store, self._timeout_ms, pages, bodies)

    def copy_out(self, copy: Copy) -> None:
        def read(database: sqlite3.Connection) -> None:
            events = select_events(database, 0, -1, "topic")
            bodies = database.execute(f"SELECT {BODY_COLUMNS} FROM bodies")
            copy(iter(lambda: events.fetchmany(PAGE_EVENTS), []), map(Body._make, bodies))

        SqliteReader(self._home, self._timeout_ms).read(read)

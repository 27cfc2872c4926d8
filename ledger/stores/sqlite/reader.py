"""Reading the log from a SQLite store, with no right to write."""

import sqlite3
from collections.abc import Callable

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.log.source import Page
from ledger.stores import sqlite_files
from ledger.stores.interfaces import Founding
from ledger.stores.sqlite.tables import select_end, select_events, within_bytes
lazy from ledger.proofs.signing_key import founding_key


class SqliteReader:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        self.name = str(home.store)
        self._home, self._timeout_ms = home, timeout_ms

    def exists(self) -> bool:
        try:
            return self._home.store.is_file()
        except OSError as error:
            raise Unavailable(f"cannot look into {self._home.path}: {error.strerror}") from error

    def founding(self) -> Founding:
        return founding_key(self._home)

    def end(self) -> int:
        return self.read(select_end)

    def page(self, after: int, limit: int) -> Page:
        return self.read(lambda database: within_bytes(select_events(database, after, limit)))

    def read[T](self, read: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return sqlite_files.read_only(self._home.store, self._timeout_ms, read)
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot read the store {self.name}: {error}") from error

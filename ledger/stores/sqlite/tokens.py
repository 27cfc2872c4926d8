"""A server's tokens have a file of their own, which an auditor of the store need not see."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.stores import sqlite_files
from ledger.stores.interfaces import TOKENS_TABLE


class SqliteTokens:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        self._home, self._timeout_ms = home, timeout_ms

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        try:
            with closing(sqlite_files.connect(self._home.tokens, self._timeout_ms)) as database:
                database.execute(TOKENS_TABLE)
                return database.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot use {self._home.tokens}: {error}") from error

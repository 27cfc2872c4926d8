"""Where each command's main event is, by the command's id. It is the state's largest table."""

from collections.abc import Iterator, Sequence
from itertools import chain

import apsw
import msgspec

from ledger.state.saving import Change
from ledger.stores import sqlite_files

_SELECT = "SELECT id, position FROM receipts WHERE id IN ({})"
# The rows go in as one JSON document, so that SQLite sorts and inserts without the GIL. An id is
# printable, so it has no NUL, at which SQLite would end a JSON string.
_INSERT = "INSERT OR IGNORE INTO receipts SELECT key, value FROM json_each(?) ORDER BY key"


class Receipts:
    name = "receipts"

    def __init__(self, database: apsw.Connection) -> None:
        self._cursor = database.cursor()
        self.new: dict[str, int] = {}
        self._saving: dict[str, int] = {}

    def find(self, ids: Sequence[str]) -> dict[str, int]:
        found = dict(sqlite_files.select_among(self._cursor, _SELECT, ids))
        for unsaved in (self.new, self._saving):
            for id in unsaved.keys() & ids:
                found[id] = unsaved[id]
        return found

    def contents(self) -> Iterator[tuple[object, ...]]:
        newer = self._saving | self.new
        stored = self._cursor.execute("SELECT id, position FROM receipts")
        return chain((row for row in stored if row[0] not in newer), newer.items())

    def recreate(self) -> None:
        self._cursor.execute("DROP TABLE IF EXISTS receipts")
        self._cursor.execute(
            "CREATE TABLE receipts (id TEXT PRIMARY KEY, position INTEGER) WITHOUT ROWID"
        )

    def take_changes(self) -> Change:
        self._saving, self.new = self.new, {}
        document = msgspec.json.encode(self._saving).decode()
        return lambda database: database.execute(_INSERT, (document,))

    def note_saved(self) -> None:
        self._saving = {}

    def forget(self) -> None:
        self.new, self._saving = {}, {}

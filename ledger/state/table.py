"""One keyed table of the state: rows in SQLite as of the snapshot, and newer ones in memory."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter

import msgspec

from ledger.state.saving import Change
from ledger.stores import sqlite_files

type Key = str | bytes

CACHED_ROWS_MAX = 30_000

_encode = msgspec.msgpack.Encoder().encode


def compound(*parts: str) -> bytes:
    return _encode(parts)


class Table[Row]:
    """`mark` gives each open row a number, and other rows None. Rows are indexed by their mark."""

    def __init__(
        self,
        database: sqlite3.Connection,
        name: str,
        kind: type[Row],
        mark: Callable[[Row], int | None] | None = None,
    ) -> None:
        self._database = database
        self._cursor = database.cursor()
        self._name = name
        self._mark = mark
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._select = f"SELECT value FROM {name} WHERE key = ?"
        self._rows: dict[Key, Row] = {}
        self._changed: dict[Key, Row] = {}
        # Rows that changed earlier, and are being saved to the file.
        self._saving: dict[Key, Row] = {}
        # Keys that `expect` has looked up. If one is not in memory, it is not in the file either.
        self._asked: set[Key] = set()

    def get(self, key: Key) -> Row | None:
        row = self._rows.get(key)
        if row is None and key not in self._asked:
            for (stored,) in self._cursor.execute(self._select, (key,)):
                row = self._rows[key] = self._decode(stored)
        return row

    def expect(self, keys: Sequence[Key]) -> None:
        """Load these keys' rows in one query, which costs less than a query for each."""
        self._asked = {key for key in keys if key not in self._rows}
        query = f"SELECT key, value FROM {self._name} WHERE key IN ({{}})"
        for key, stored in sqlite_files.select_among(self._cursor, query, [*self._asked]):
            self._rows[key] = self._decode(stored)

    def __getitem__(self, key: Key) -> Row:
        row = self._rows.get(key) or self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def put(self, key: Key, row: Row) -> None:
        self._rows[key] = self._changed[key] = row

    def edit(self, key: Key) -> Row:
        """The row, for the fold to change in place."""
        row = self._changed[key] = self._rows.get(key) or self[key]
        return row

    def marked(self, wanted: Callable[[Row], bool]) -> list[Row]:
        """The open rows that are wanted, in no order. Only those stay in memory."""
        assert self._mark is not None
        query = f"SELECT key, value FROM {self._name} WHERE mark IS NOT NULL"
        for key, value in self._database.execute(query):
            if key not in self._rows and wanted(row := self._decode(value)):
                self._rows[key] = row
        return [row for row in self._rows.values() if self._mark(row) is not None and wanted(row)]

    def marked_above(self, low: int) -> Iterator[Row]:
        """The open rows with a higher mark, in no order. They do not stay in memory."""
        assert self._mark is not None
        query = f"SELECT key, value FROM {self._name} WHERE mark > ?"
        newer = self._saving | self._changed
        for key, value in self._database.execute(query, (low,)):
            if key not in newer:
                yield self._decode(value)
        for row in newer.values():
            if (mark := self._mark(row)) is not None and mark > low:
                yield row

    def stored_keys_marked(self, low: int, high: int) -> Iterator[str]:
        query = f"SELECT key FROM {self._name} WHERE mark BETWEEN ? AND ?"
        return (key for (key,) in self._database.execute(query, (low, high)))

    def stored_mark_above(self, low: int) -> int | None:
        query = f"SELECT min(mark) FROM {self._name} WHERE mark > ?"
        mark: int | None = self._database.execute(query, (low,)).fetchone()[0]
        return mark

    def recreate(self) -> None:
        name = self._name
        self._database.execute(f"DROP TABLE IF EXISTS {name}")
        # With rowids, new rows go at the end, and only the index of keys is written at random.
        self._database.execute(f"CREATE TABLE {name} (key PRIMARY KEY, mark, value)")
        self._database.execute(f"CREATE INDEX {name}_open ON {name} (mark) WHERE mark IS NOT NULL")

    def take_changes(self) -> Change:
        """Hand over the changed rows for saving. They stay in memory until `note_saved`."""
        self._saving, self._changed = self._changed, {}
        rows = self._saving.values()
        columns: list[Iterable[object]] = [self._saving, map(bytearray, map(_encode, rows))]
        if self._mark is not None:
            columns.append(map(self._mark, rows))
        # In key order, each page of the index is visited once however random the ids are.
        changed = sorted(zip(*columns, strict=True), key=itemgetter(0))
        values = list(chain.from_iterable(changed))
        statement = (
            f"INSERT OR ROLLBACK INTO {self._name} (key, value, mark) VALUES {{}} "
            "ON CONFLICT (key) DO UPDATE SET value = excluded.value, mark = excluded.mark"
        )
        row = "(?, ?, NULL)" if self._mark is None else "(?, ?, ?)"
        return lambda database: sqlite_files.insert_rows(database, statement, row, values)

    def note_saved(self) -> None:
        self._saving = {}
        if len(self._rows) > CACHED_ROWS_MAX:
            self._rows, self._asked = self._changed.copy(), set()

    def forget(self) -> None:
        self._rows.clear()
        self._changed.clear()
        self._saving.clear()
        self._asked.clear()

"""One keyed table of the state: rows in SQLite as of the snapshot, and newer ones in memory."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import msgspec

Key: TypeAlias = str | bytes
Row = TypeVar("Row")

CACHED_ROWS_MAX = 30_000

_encode = msgspec.msgpack.Encoder().encode


class Changes(NamedTuple):
    """What `sqlite.insert_rows` takes."""

    statement: str
    row: str
    values: list[object]


def compound(*parts: str) -> bytes:
    return _encode(parts)


class Table(Generic[Row]):
    """`mark` gives open rows a number, and the rest None. Marked rows are indexed by it."""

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
        self._changed: set[Key] = set()
        # Changed before that, and on their way to the file.
        self._saving: set[Key] = set()

    def get(self, key: Key) -> Row | None:
        row = self._rows.get(key)
        if row is None and (stored := self._cursor.execute(self._select, (key,)).fetchone()):
            row = self._rows[key] = self._decode(stored[0])
        return row

    def get_many(self, keys: Sequence[Key]) -> dict[Key, Row]:
        """The rows that exist, in one query. They do not stay in memory."""
        query = f"SELECT key, value FROM {self._name} WHERE key IN ({'?,' * len(keys)}NULL)"
        found = {key: self._decode(value) for key, value in self._cursor.execute(query, keys)}
        return found | {key: self._rows[key] for key in keys if key in self._rows}

    def __getitem__(self, key: Key) -> Row:
        row = self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def put(self, key: Key, row: Row) -> None:
        self._rows[key] = row
        self._changed.add(key)

    def edit(self, key: Key) -> Row:
        """The row, for the fold to change in place."""
        row = self[key]
        self._changed.add(key)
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
        newer = self._changed | self._saving
        for key, value in self._database.execute(query, (low,)):
            if key not in newer:
                yield self._decode(value)
        for key in newer:
            if (mark := self._mark(row := self._rows[key])) is not None and mark > low:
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
        self._database.execute(f"CREATE TABLE {name} (key PRIMARY KEY, mark, value) WITHOUT ROWID")
        self._database.execute(f"CREATE INDEX {name}_open ON {name} (mark) WHERE mark IS NOT NULL")

    def take_changes(self) -> Changes:
        """They stay in memory until `note_saved`."""
        rows, mark = self._rows, self._mark
        # In key order, each page of the tree is visited once however random the ids are.
        keys = sorted(self._changed)
        changed = [rows[key] for key in keys]
        columns: list[Iterable[object]] = [keys, map(_encode, changed)]
        if mark is not None:
            columns.append(map(mark, changed))
        self._saving, self._changed = self._changed, set()
        return Changes(
            f"INSERT OR REPLACE INTO {self._name} (key, value, mark)",
            "(?, ?, NULL)" if mark is None else "(?, ?, ?)",
            list(chain.from_iterable(zip(*columns, strict=True))),
        )

    def note_saved(self) -> None:
        self._saving.clear()
        if len(self._rows) > CACHED_ROWS_MAX:
            self._rows = {key: self._rows[key] for key in self._changed}

    def forget(self) -> None:
        self._rows.clear()
        self._changed.clear()
        self._saving.clear()

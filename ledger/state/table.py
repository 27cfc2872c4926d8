"""One keyed table of the state: rows in SQLite as of the snapshot, and newer ones in memory."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any

import apsw
import msgspec

from ledger.state.saving import Change
from ledger.stores import sqlite_files

type Key = str | bytes

# One huge row, such as a run with many branches, must not force a save each time that it is read.
_COUNTED_BYTES_MAX = 512 * 2**10

_encode = msgspec.msgpack.Encoder().encode
_position: Callable[[Any], int] = attrgetter("position")


def compound(*parts: str) -> bytes:
    return _encode(parts)


class Weight:
    """The encoded size of the rows in memory, in all the tables of a state."""

    # Of the rows that were read since the last save. The fold may have changed them.
    loaded_bytes = 0
    # Of the rows that were read or saved since the cache was last emptied.
    cached_bytes = 0


class Table[Row]:
    """A table can have two indexes, for which its rows need a `position`.

    `mark` gives each open row a number, and other rows None. `is_active` picks the rows that a
    sweep may have to visit.
    """

    def __init__(
        self,
        database: apsw.Connection,
        weight: Weight,
        name: str,
        kind: type[Row],
        mark: Callable[[Row], int | None] | None = None,
        is_active: Callable[[Row], bool] | None = None,
    ) -> None:
        self.name = name
        self._database, self._cursor = database, database.cursor()
        self._weight = weight
        self._mark, self._is_active = mark, is_active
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
                row = self._load(key, stored)
        return row

    def expect(self, keys: Sequence[Key]) -> None:
        """Load these keys' rows in one query, which costs less than a query for each."""
        self._asked = {key for key in keys if key not in self._rows}
        query = f"SELECT key, value FROM {self.name} WHERE key IN ({{}})"
        for key, stored in sqlite_files.select_among(self._cursor, query, [*self._asked]):
            self._load(key, stored)

    def __getitem__(self, key: Key) -> Row:
        row = self._rows.get(key) or self.get(key)
        if row is None:
            raise KeyError(key)
        return row

    def peek(self, key: Key) -> Row:
        """The row, without keeping it in memory. A later edit may not show in it."""
        if (row := self._rows.get(key)) is not None:
            return row
        if (stored := self._cursor.execute(self._select, (key,)).get) is None:
            raise KeyError(key)
        return self._decode(stored)

    def put(self, key: Key, row: Row) -> None:
        self._rows[key] = self._changed[key] = row

    def edit(self, key: Key) -> Row:
        """The row, for the fold to change in place."""
        row = self._changed[key] = self._rows.get(key) or self[key]
        return row

    def active_from(self, position: int) -> Iterator[Row]:
        """The active rows from that position on, in order, as `peek` gives them."""
        assert self._is_active is not None
        newer = self._saving | self._changed
        unsaved = (row for row in newer.values() if _position(row) >= position)
        query = (
            f"SELECT key, value FROM {self.name} WHERE is_active AND position >= ? "
            "ORDER BY position"
        )
        stored = (
            self._rows.get(key) or self._decode(value)
            for key, value in self._database.execute(query, (position,))
            if key not in newer
        )
        merged = heapq.merge(sorted(unsaved, key=_position), stored, key=_position)
        return filter(self._is_active, merged)

    def marked_above(self, low: int) -> Iterator[Row]:
        """The open rows with a higher mark, in no order. They do not stay in memory."""
        assert self._mark is not None
        query = f"SELECT key, value FROM {self.name} WHERE mark > ?"
        newer = self._saving | self._changed
        for key, value in self._database.execute(query, (low,)):
            if key not in newer:
                yield self._decode(value)
        for row in newer.values():
            if (mark := self._mark(row)) is not None and mark > low:
                yield row

    def stored_marks_after(self, mark: int, position: int, limit: int) -> list[Any]:
        """(mark, position, key) of the file's next open rows, in that order."""
        query = (
            f"SELECT mark, position, key FROM {self.name} WHERE mark IS NOT NULL "
            "AND (mark, position) > (?, ?) ORDER BY mark, position LIMIT ?"
        )
        return self._cursor.execute(query, (mark, position, limit)).fetchall()

    def contents(self) -> Iterator[tuple[object, ...]]:
        """Every row as it is or will be stored, in no order."""
        newer = self._saving | self._changed
        stored = self._database.execute(f"SELECT {', '.join(self._columns)} FROM {self.name}")
        return chain((row for row in stored if row[0] not in newer), self._encoded(newer))

    def recreate(self) -> None:
        name = self.name
        self._cursor.execute(f"DROP TABLE IF EXISTS {name}")
        # With rowids, new rows go at the end, and only the index of keys is written at random.
        others = ", ".join(self._columns[1:])
        self._cursor.execute(f"CREATE TABLE {name} (key PRIMARY KEY, {others})")
        if self._mark is not None:
            self._cursor.execute(
                f"CREATE INDEX {name}_open ON {name} (mark, position) WHERE mark IS NOT NULL"
            )
        if self._is_active is not None:
            self._cursor.execute(f"CREATE INDEX {name}_active ON {name} (position) WHERE is_active")

    def take_changes(self) -> Change:
        """Hand over the changed rows for saving. They stay in memory until `note_saved`."""
        self._saving, self._changed = self._changed, {}
        # In key order, each page of the index is visited once however random the ids are.
        changed = sorted(self._encoded(self._saving), key=itemgetter(0))
        self._weight.cached_bytes += sum(map(len, map(itemgetter(1), changed)))
        values, columns = list(chain.from_iterable(changed)), self._columns
        updates = ", ".join(f"{column} = excluded.{column}" for column in columns[1:])
        statement = (
            f"INSERT OR ROLLBACK INTO {self.name} VALUES {{}} "
            f"ON CONFLICT (key) DO UPDATE SET {updates}"
        )
        row = f"({','.join('?' * len(columns))})"
        return lambda database: sqlite_files.insert_rows(database, statement, row, values)

    def note_saved(self) -> None:
        self._saving = {}

    def empty_cache(self) -> None:
        self._rows, self._asked = self._saving | self._changed, set()

    def forget(self) -> None:
        self._rows.clear()
        self._changed.clear()
        self._saving.clear()
        self._asked.clear()

    @property
    def _columns(self) -> list[str]:
        marks = ["position", "mark"] if self._mark else []
        return ["key", "value", *marks, *(["is_active"] if self._is_active else [])]

    def _encoded(self, rows: dict[Key, Row]) -> Iterator[tuple[Any, ...]]:
        columns: list[Iterable[object]] = [rows, map(_encode, rows.values())]
        if self._mark is not None:
            columns += map(_position, rows.values()), map(self._mark, rows.values())
        if self._is_active is not None:
            columns.append(map(self._is_active, rows.values()))
        return zip(*columns, strict=True)

    def _load(self, key: Key, stored: bytes) -> Row:
        row = self._rows[key] = self._decode(stored)
        self._weight.loaded_bytes += min(len(stored), _COUNTED_BYTES_MAX)
        self._weight.cached_bytes += len(stored)
        return row

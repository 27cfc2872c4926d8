"""Reading the log from a store, with no right to write."""

import sqlite3
from collections.abc import Callable, Iterator
from typing import TypeVar

from ledger import sqlite
from ledger.errors import BrokenLog, Unavailable
from ledger.home import Home
from ledger.log.chain import event_hash, header_of
from ledger.log.source import Bookmark, Page, checked

T = TypeVar("T")

STREAM = "ledger"
_PAGE_EVENTS = 10_000
_PAGE_BYTES = 16 * 2**20


def select_events(database: sqlite3.Connection, after: int, limit: int) -> sqlite3.Cursor:
    return database.execute(
        "SELECT originator_version, CAST(coalesce(state, '') AS BLOB) FROM stored_events "
        "WHERE originator_id = ? AND originator_version > ? ORDER BY originator_version LIMIT ?",
        (STREAM, after, limit),
    )


class StoredLog:
    def __init__(self, home: Home, timeout_ms: int) -> None:
        home.require_ledger()
        self._path = home.store
        self._timeout_ms = timeout_ms

    @property
    def name(self) -> str:
        return str(self._path)

    def has(self, bookmark: Bookmark) -> bool:
        return list(map(event_hash, self.events(bookmark.offset - 1, 1))) == [bookmark.hash]

    def end(self) -> int:
        query = "SELECT max(originator_version) FROM stored_events WHERE originator_id = ?"
        return self._read(lambda database: database.execute(query, (STREAM,)).fetchone()[0] or 0)

    def last_time(self) -> int:
        """That of the newest event, or 0."""
        headers = map(header_of, self.events(self.end() - 1, 1))
        return max((header.at for header in headers if header), default=0)

    def events(self, after: int, limit: int) -> list[bytes]:
        """Unchecked, for callers that check the chain themselves."""
        return [data for _, data in self._page(after, limit)]

    def read(self, after: Bookmark, last_offset: int | None = None) -> Iterator[Page]:
        return checked(self._pages(max(after.offset, 0), last_offset), after)

    def _pages(self, offset: int, last_offset: int | None) -> Iterator[Page]:
        end, last = self.end() if last_offset is None else last_offset, None
        while offset < end and (page := self._page(offset, min(_PAGE_EVENTS, end - offset))):
            yield page
            offset, last = page[-1]
        # Commands commit whole, so a store that ends inside one has lost events.
        if last is None or last_offset is not None:
            return
        if (header := header_of(last)) is None:
            raise BrokenLog(offset, f"the store's last event, {offset}, cannot be read")
        if not header.ends_command:
            raise BrokenLog(offset, f"the store ends inside a command, at event {offset}")

    def _page(self, after: int, limit: int) -> Page:
        def select(database: sqlite3.Connection) -> Page:
            page: Page = []
            size = 0
            for row in select_events(database, after, limit):
                page.append(row)
                size += len(row[1])
                if size > _PAGE_BYTES:
                    break
            return page

        return self._read(select)

    def _read(self, read: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return sqlite.read_only(self._path, self._timeout_ms, read)
        except (sqlite3.Error, OSError) as error:
            raise Unavailable(f"cannot read the store {self._path}: {error}") from error

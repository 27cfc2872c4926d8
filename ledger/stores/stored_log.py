"""Reading the log from a store, with no right to write."""

from collections.abc import Iterator

from ledger.errors import BrokenLog
from ledger.home import Home
from ledger.log import catalog
from ledger.log.chain import event_hash, header_of, is_pause, whole_commands
from ledger.log.source import Bookmark, Page, checked
from ledger.stores import require_ledger
from ledger.stores.interfaces import PAGE_EVENTS

# Few enough that even the largest events fit in one page.
_STEP_BACK_EVENTS = 16


class StoredLog:
    def __init__(self, home: Home, token: str | None = None) -> None:
        self.reader = require_ledger(home, token)
        self.name = self.reader.name

    def has(self, bookmark: Bookmark) -> bool:
        return list(map(event_hash, self.events(bookmark.offset - 1, 1))) == [bookmark.hash]

    def end(self) -> int:
        """Short of a command that is being written in parts, and is not finished."""
        if not (end := self.reader.end()):
            return 0
        for position, data in self.reader.page(end - 1, 1):
            if is_pause(data):
                return int(catalog.decode(data, position).record["first_position"]) - 1
        return end

    def whole_end(self) -> int:
        """The last event that ends a command. Only in a damaged store is that not its last."""
        end, size = self.end(), 1
        while end:
            page = self.reader.page(start := max(end - size, 0), end - start)
            if count := whole_commands(page):
                return page[count - 1][0]
            end, size = start, _STEP_BACK_EVENTS
        return 0

    def last_time(self) -> int:
        """That of the newest event, or 0."""
        headers = map(header_of, self.events(self.end() - 1, 1))
        return max((header.at for header in headers if header), default=0)

    def events(self, after: int, limit: int) -> list[bytes]:
        """Unchecked, for callers that check the chain themselves."""
        return [data for _, data in self.reader.page(after, limit)]

    def read(self, after: Bookmark, last_offset: int | None = None) -> Iterator[Page]:
        return checked(self._pages(max(after.offset, 0), last_offset), after)

    def _pages(self, offset: int, last_offset: int | None) -> Iterator[Page]:
        end, last = self.end() if last_offset is None else last_offset, None
        while offset < end and (page := self.reader.page(offset, min(PAGE_EVENTS, end - offset))):
            yield page
            offset, last = page[-1]
        # Commands commit whole, so a store that ends inside one has lost events.
        if last is None or last_offset is not None:
            return
        if (header := header_of(last)) is None:
            raise BrokenLog(offset, f"the store's last event, {offset}, cannot be read")
        if not header.ends_command:
            raise BrokenLog(offset, f"the store ends inside a command, at event {offset}")

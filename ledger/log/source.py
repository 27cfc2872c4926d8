"""What the store and the topic have in common: a whole log that can be read on from a point."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from ledger.errors import BrokenLog
from ledger.log.chain import GENESIS, Chain

# (offset, bytes) for consecutive events. An offset is the source's own address for a record.
type Page = list[tuple[int, bytes]]


class Bookmark(NamedTuple):
    """An event that a reader has reached. Its hash stands for all the history before it."""

    position: int
    hash: bytes
    offset: int


START = Bookmark(0, GENESIS, -1)


class Source(Protocol):
    @property
    def name(self) -> str: ...

    def has(self, bookmark: Bookmark) -> bool:
        """Whether that very event is at that offset."""

    def end(self) -> int:
        """About how many events there are, for a progress bar."""

    def read(self, after: Bookmark, last_offset: int | None = None) -> Iterator[Page]:
        """Each event from there to that offset or the present end, once, with the chain checked.

        At a fault it yields what came before, and then raises BrokenLog.
        """


def checked(
    pages: Iterator[Page],
    after: Bookmark,
    is_duplicate: Callable[[bytes, int], bool] = lambda data, reached: False,
) -> Iterator[Page]:
    """Check the chain. An event is passed on only once the next one vouches for it, if any does."""
    chain = Chain(after.position, after.hash)
    sound: Page = []
    try:
        for page in pages:
            records = iter(page)
            for record in records:
                data = record[1]
                if chain.take(data):
                    sound.append(record)
                elif not is_duplicate(data, chain.position):
                    raise chain.explain(data, next(records, (0, b""))[1])
            if len(sound) > 1:
                yield sound[:-1]
                del sound[:-1]
    except BrokenLog as fault:
        if sound := sound[:-1] if fault.position <= chain.position else sound:
            yield sound
        raise
    if sound:
        yield sound

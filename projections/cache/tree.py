"""The log's Merkle tree, kept as one hash for each tile of events.

A proof reads one tile from the source again, so its cost hardly grows with the log.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import msgspec

from ledger.errors import BrokenLog
from ledger.log.chain import event_hash, hashes_of
from ledger.log.source import START, Bookmark, Page, Source
from ledger.proofs.merkle import root_of
from projections.cache.segment import TREE_FILE, Segment

TILE_EVENTS = 1_024


class Tile(NamedTuple):
    root: bytes
    last: Bookmark


class Growth(NamedTuple):
    """What a stretch of the log adds: the tiles that it completes, and the leaves left over."""

    tiles: list[Tile]
    tail: list[bytes]

    @classmethod
    def of(cls, segment: Segment) -> Self:
        return msgspec.msgpack.decode(segment.read(TREE_FILE), type=cls)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls([tile for part in parts for tile in part.tiles], parts[-1].tail if parts else [])


def grow(tail: list[bytes], after: int, records: Page) -> Growth:
    """The records follow that position, and their chain has been checked."""
    leaves = tail + hashes_of([data for _, data in records])
    whole = len(leaves) - len(leaves) % TILE_EVENTS
    tiles = []
    for end in range(TILE_EVENTS, whole + 1, TILE_EVENTS):
        count = end - len(tail)
        last = Bookmark(after + count, leaves[end - 1], records[count - 1][0])
        tiles.append(Tile(root_of(leaves[end - TILE_EVENTS : end]), last))
    return Growth(tiles, leaves[whole:])


def changed_since_read(after: Bookmark, last: Bookmark) -> BrokenLog:
    return BrokenLog(
        after.position + 1,
        f"events {after.position + 1} to {last.position} are not those that were read before: "
        "run `specledger verify`",
    )


class Tree:
    def __init__(self, source: Source, growth: Growth, last: Bookmark) -> None:
        self.size = last.position
        self._source = source
        self._tiles = [*growth.tiles, Tile(root_of(growth.tail), last)]
        self._roots = [tile.root for tile in self._tiles]
        self._events: dict[int, list[bytes]] = {}
        self._leaves = {len(growth.tiles): growth.tail}

    def subtree(self, start: int, end: int) -> bytes:
        """The root of the leaves of one node, in this tree or in one of its earlier sizes."""
        first, last = start // TILE_EVENTS, end // TILE_EVENTS
        if first == last:
            return root_of(self.leaves(first)[start % TILE_EVENTS : end % TILE_EVENTS])
        if start % TILE_EVENTS:  # It ends with its tile.
            return root_of(self.leaves(first)[start % TILE_EVENTS :])
        rest = [self.subtree(last * TILE_EVENTS, end)] if end % TILE_EVENTS else []
        return root_of(self._roots[first:last] + rest)

    def growth(self, after: int, last: int) -> Growth:
        """What the events between these positions added."""
        tile, count = divmod(last, TILE_EVENTS)
        return Growth(self._tiles[after // TILE_EVENTS : tile], self.leaves(tile)[:count])

    def event(self, position: int) -> bytes:
        tile, index = divmod(position - 1, TILE_EVENTS)
        return self._events_of(tile)[index]

    def bookmark_before(self, position: int) -> Bookmark:
        """The nearest point from which the source can be read on to that position."""
        tile = (position - 1) // TILE_EVENTS
        return self._tiles[tile - 1].last if tile else START

    def leaves(self, tile: int) -> list[bytes]:
        if tile not in self._leaves:
            self._events_of(tile)
        return self._leaves[tile]

    def _events_of(self, tile: int) -> list[bytes]:
        if tile not in self._events:
            after, (root, last) = self.bookmark_before(tile * TILE_EVENTS + 1), self._tiles[tile]
            events = [data for page in self._source.read(after, last.offset) for _, data in page]
            leaves = list(map(event_hash, events))
            if root_of(leaves) != root:
                raise changed_since_read(after, last)
            self._events[tile], self._leaves[tile] = events, leaves
        return self._events[tile]

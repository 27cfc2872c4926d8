"""Comparing each cached segment with what the log gives now. Either may be the one that changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from ledger.log.chain import event_hash
from ledger.log.source import Page
from projections.cache.checksums import Damage
from projections.cache.segment import INDEX_FILE, Segment
from projections.cache.segments import SegmentCache
from projections.cache.tree import Growth, Tree
from projections.evidence.faults import Fault
lazy from projections.cache import index_writer, parquet

_REPAIR = "`specledger rebuild` makes it afresh"
_IF_MEANT = f"If that was meant, as in a restore, {_REPAIR}"


class CacheCheck:
    """Feed it the whole log, in order."""

    def __init__(self, cache: SegmentCache) -> None:
        self._faults: list[Fault] = []
        segments = []
        for folder in cache.everything():
            with self._noting_damage():
                segments.append(Segment.load(folder))
        self._waiting = sorted(segments, key=lambda segment: segment.last.position)
        self._sound: list[Segment] = []
        self._log_changed = False
        self._events: list[bytes] = []
        self._reached = 0

    def feed(self, page: Page) -> None:
        self._events += (data for _, data in page)
        self._reached += len(page)
        before = self._reached - len(self._events)
        while self._waiting and self._waiting[0].last.position <= self._reached:
            segment = self._waiting.pop(0)
            start, end = segment.after.position - before, segment.last.position - before
            if not self._log_changed:
                with self._noting_damage():
                    self._compare(segment, self._events[start:end])
        needed = min((s.after.position for s in self._waiting), default=self._reached)
        del self._events[: max(needed - before, 0)]

    def finish(self, tree: Tree, is_whole: bool) -> list[Fault]:
        for segment in self._sound:
            with self._noting_damage():
                self._compare_tree(segment, tree)
        if self._waiting and is_whole and not self._log_changed:
            seen = self._waiting[-1].last.position
            message = f"the log ends at event {tree.size}, and the cache has read {seen} from it"
            self._faults.append(Fault("log_changed", tree.size + 1, f"{message}. {_IF_MEANT}"))
        return self._faults

    def _compare(self, segment: Segment, events: list[bytes]) -> None:
        if not 0 < len(events) == segment.length:
            self._altered(segment, None, "has a manifest that makes no sense")
            return
        first = segment.after.position + 1
        frames = parquet.frames_of(first, events)
        try:
            position = parquet.first_difference(frames, parquet.read_frames(segment))
        except ValueError:
            self._altered(segment, None, "has a file that is not Parquet")
            return
        if event_hash(events[-1]) != segment.last.hash:
            self._log_changed = True
            where = f"event {position}" if position else f"an event from {first} on"
            message = f"{where} is not what the cache read from the log before. {_IF_MEANT}"
            self._faults.append(Fault("log_changed", position or first, message))
        elif position is not None:
            self._altered(segment, position, f"differs from the log at event {position}")
        elif segment.read(INDEX_FILE) != index_writer.index_of(frames, first - 1):
            self._altered(segment, None, "has another index than the log gives")
        else:
            self._sound.append(segment)

    def _compare_tree(self, segment: Segment, tree: Tree) -> None:
        try:
            growth = Growth.of(segment)
        except msgspec.DecodeError:
            growth = None
        if growth != tree.growth(segment.after.position, segment.last.position):
            self._altered(segment, None, "has another tree than the log gives")

    @contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except Damage as damage:
            self._faults.append(Fault("cache_altered", None, f"{damage}: {_REPAIR}"))

    def _altered(self, segment: Segment, position: int | None, problem: str) -> None:
        message = f"the cache's {segment.folder} {problem}: {_REPAIR}"
        self._faults.append(Fault("cache_altered", position, message))

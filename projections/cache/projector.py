"""Bringing the cache level with a source."""

import logging
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from ledger.errors import BrokenLog
from ledger.home import create_private
from ledger.log import catalog
from ledger.log.chain import event_hash, whole_commands
from ledger.log.source import START, Bookmark, Page, Source
from projections.cache.segments import TREE_FILE, Segment, SegmentCache
from projections.cache.tree import Growth, Tree, grow
lazy from projections.cache import parquet
lazy from projections.cache.parquet import Frames

type Progress = Callable[[int, int], None]
# Trust the cache as far as it goes; check the chain from the first event; or ignore the cache.
type Depth = Literal["new", "verify", "rebuild"]

SEGMENT_EVENTS = 200_000
_SEGMENT_BYTES = 64 * 2**20
_SMALL_SEGMENT_EVENTS = 50_000
_SMALL_SEGMENTS_MAX = 6

_logger = logging.getLogger("specledger")


def no_progress(done: int, total: int) -> None:
    pass


class Projector:
    """After `catch_up`, `run` covers the log up to `position`, and `fault` says why not further."""

    def __init__(self, source: Source, cache: SegmentCache, progress: Progress) -> None:
        self.source = source
        self._cache = cache
        self._progress = progress
        self.run: list[Segment] = []
        self.fault: BrokenLog | None = None

    @property
    def position(self) -> int:
        last = self._last.position
        return last if self.fault is None else min(last, self.fault.position - 1)

    def tree(self) -> Tree:
        return Tree(self.source, Growth.of(self.run), self._last)

    def catch_up(self, depth: Depth) -> None:
        starts_afresh = depth == "rebuild"
        try:
            if not starts_afresh:
                self.run = self._cache.longest_run(check_content=depth == "verify")
            # A copy or a restore of a ledger has the same id, so only the hash can vouch for this.
            if self.run and not self.source.has(self._last):
                _logger.warning(
                    "%s no longer has the event %d that was read from it before: it was "
                    "restored, cut short or rewritten. Reading it afresh.",
                    self.source.name,
                    self._last.position,
                )
                self.run, starts_afresh = [], True
            self._project(START if depth == "verify" else self._last)
        except BrokenLog as fault:
            self.fault = fault
        self._compact()
        self._cache.keep_only(self.run, drop_later=starts_afresh)

    @property
    def _last(self) -> Bookmark:
        return self.run[-1].last if self.run else START

    def _project(self, after: Bookmark) -> None:
        position, cached, total = after.position, self._last.position, self.source.end()
        pending: Page = []
        size = 0
        try:
            for page in self.source.read(after):
                new = page[max(cached - position, 0) :]
                position += len(page)
                pending += new
                size += sum(len(data) for _, data in new)
                if len(pending) >= SEGMENT_EVENTS or size >= _SEGMENT_BYTES:
                    whole, pending, size = pending, [], 0
                    pending = self._add_whole_commands(whole)
                self._progress(position, total)
        except BrokenLog:
            self._add_whole_commands(pending)
            raise
        self._add_whole_commands(pending)

    def _add_whole_commands(self, records: Page) -> Page:
        """Make a segment of the whole commands, and return the rest."""
        count = whole_commands(records)
        if count:
            after = self._last
            try:
                self._add(after, records[:count])
            except BrokenLog as fault:
                self._add_whole_commands(records[: fault.position - after.position - 1])
                raise
        return records[count:]

    def _add(self, after: Bookmark, records: Page) -> None:
        offset, data = records[-1]
        last = Bookmark(after.position + len(records), event_hash(data), offset)

        frames = parquet.frames_of(after.position + 1, [data for _, data in records])
        catalog.decode(data, last.position)  # No later event may have vouched for this one.
        growth = grow(Growth.of(self.run[-1:]).tail, after.position, records)
        self.run.append(self._publish(after, last, frames, growth))

    def _compact(self) -> None:
        run: list[Segment] = []
        for is_small, group in groupby(self.run, lambda s: s.length < _SMALL_SEGMENT_EVENTS):
            segments = list(group)
            is_closed = segments[-1] is not self.run[-1]
            if is_small and len(segments) > (1 if is_closed else _SMALL_SEGMENTS_MAX):
                segments = [self._merge(segments)]
            run += segments
        self.run = run

    def _merge(self, segments: list[Segment]) -> Segment:
        frames = parquet.read_frames(segments)
        return self._publish(segments[0].after, segments[-1].last, frames, Growth.of(segments))

    def _publish(self, after: Bookmark, last: Bookmark, frames: Frames, growth: Growth) -> Segment:
        def write(folder: Path) -> None:
            parquet.write_frames(folder, after.position, frames)
            create_private(folder / TREE_FILE, msgspec.msgpack.encode(growth))

        return self._cache.add(after, last, write)

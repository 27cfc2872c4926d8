"""Bringing the cache level with a source, and keeping it true to that source."""

import logging
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Literal

import msgspec

from ledger.errors import BrokenLog, Unavailable
from ledger.log import catalog
from ledger.log.chain import event_hash, whole_commands
from ledger.log.source import START, Bookmark, Page, Source
from projections.cache.checksums import Damage
from projections.cache.segment import TREE_FILE, Segment, Stretch
from projections.cache.segments import SegmentCache
from projections.cache.tree import Growth, Tree, changed_since_read, grow
lazy from projections.cache import parquet
lazy from projections.cache.parquet import Frames

type Progress = Callable[[int, int], None]
# Trust the cache as far as it goes; check the chain from the first event; or ignore the cache.
type Depth = Literal["new", "verify", "rebuild"]

SEGMENT_EVENTS = 200_000
_SEGMENT_BYTES = 64 * 2**20
_SMALL_SEGMENT_EVENTS = 50_000
_SMALL_SEGMENT_BYTES = 16 * 2**20
_SMALL_SEGMENTS_MAX = 6
_CHECKING_THREADS = 4  # Reading and hashing release the GIL.

_logger = logging.getLogger("specledger")


def no_progress(done: int, total: int) -> None:
    pass


class Projector:
    """After `catch_up`, `run` covers the log up to `position`, and `fault` says why not further.

    Read the segments' files through `read`, which replaces a segment that turns out to be damaged.
    """

    def __init__(self, source: Source, cache: SegmentCache, progress: Progress) -> None:
        self.source = source
        self._cache = cache
        self._progress = progress
        self.run: list[Segment] = []
        self.fault: BrokenLog | None = None
        self._starts_afresh = False
        self._has_repaired = False

    @property
    def position(self) -> int:
        last = self._last.position
        return last if self.fault is None else min(last, self.fault.position - 1)

    def catch_up(self, depth: Depth) -> None:
        self._starts_afresh = depth == "rebuild"
        self._wherever_it_fits(partial(self._catch_up, depth))
        self._cache.keep_only(self.run, drop_later=self._starts_afresh)

    def close(self) -> None:
        if self._has_repaired:
            self._cache.keep_only(self.run, drop_later=False)
        self._cache.close()

    def read[T](self, number: int, read: Callable[[Segment], T]) -> T:
        """Read from that segment of the run."""
        try:
            return read(self.run[number])
        except Damage as damage:
            self._repair(number, damage)
            return read(self.run[number])

    def tree(self) -> Tree:
        return Tree(self.source, self._growth(range(len(self.run))), self._last)

    def tables(self) -> dict[str, list[Path]]:
        """Every Parquet file, just checked, by event type."""
        with ThreadPoolExecutor(_CHECKING_THREADS) as pool:
            checks = [pool.submit(segment.tables) for segment in self.run]
        tables: dict[str, list[Path]] = {}
        for number, check in enumerate(checks):
            found = self.read(number, Segment.tables) if check.exception() else check.result()
            for event_type, path in found.items():
                tables.setdefault(event_type, []).append(path)
        return tables

    @property
    def _last(self) -> Bookmark:
        return self.run[-1].last if self.run else START

    def _wherever_it_fits[T](self, write: Callable[[], T]) -> T:
        # A full disk is just when people need to read the ledger.
        while True:
            try:
                return write()
            except OSError as error:
                if not self._cache.move_on():
                    raise Unavailable(f"cannot write the projections: {error}") from error

    def _catch_up(self, depth: Depth) -> None:
        self.run, self.fault = [], None
        try:
            if not self._starts_afresh:
                self.run = self._cache.longest_run(check_content=depth == "verify")
                self._drop_unfinished_command()  # Another reader may be writing the rest.
            # A copy or a restore of a ledger has the same id, so only the hash can vouch for this.
            if self.run and not self.source.has(self._last):
                _logger.warning(
                    "%s no longer has the event %d that was read from it before: it was "
                    "restored, cut short or rewritten. Reading it afresh.",
                    self.source.name,
                    self._last.position,
                )
                self.run, self._starts_afresh = [], True
            self._project(START if depth == "verify" else self._last)
        except BrokenLog as fault:
            self.fault = fault
        for segment in self._drop_unfinished_command():
            self._cache.discard(segment.folder)
        self._compact()

    def _drop_unfinished_command(self) -> list[Segment]:
        dropped = []
        while self.run and not self.run[-1].stretch.ends_command:
            dropped.append(self.run.pop())
        return dropped

    def _project(self, after: Bookmark) -> None:
        position, cached, total = after.position, self._last.position, self.source.end()
        pending: Page = []
        size = 0
        try:
            for page in self.source.read(after):
                new = page[max(cached - position, 0) :]
                position += len(page)
                pending += new
                size += _size_of(new)
                if len(pending) >= SEGMENT_EVENTS or size >= _SEGMENT_BYTES:
                    # A command that fills a segment is split, or it would all be in memory.
                    count = whole_commands(pending) or len(pending)
                    full, pending = pending, []  # If they have a fault, `_add` deals with it.
                    self._add(full[:count])
                    pending, full = full[count:], []
                    size = _size_of(pending)
                self._progress(position, total)
        except BrokenLog:
            self._add_whole_commands(pending)
            raise
        self._add_whole_commands(pending)

    def _add_whole_commands(self, records: Page) -> None:
        if count := whole_commands(records):
            self._add(records[:count])

    def _add(self, records: Page) -> None:
        after = self._last
        try:
            stretch, frames = _decode(after, records)
        except BrokenLog as fault:
            self._add_whole_commands(records[: fault.position - after.position - 1])
            raise
        self.run.append(self._publish(stretch, frames, self._grown(len(self.run), records)))

    def _repair(self, number: int, damage: Damage) -> None:
        """The new segment has the same events, so a reading that has begun can go on."""
        old = self.run[number]
        self._cache.condemn(old.folder, damage)
        self._has_repaired = True
        records = [r for page in self.source.read(old.after, old.last.offset) for r in page]
        if not records or event_hash(records[-1][1]) != old.last.hash:
            raise changed_since_read(old.after, old.last)
        growth = self._grown(number, records)
        publish = partial(self._publish, *_decode(old.after, records), growth)
        self.run[number] = self._wherever_it_fits(publish)

    def _grown(self, number: int, records: Page) -> Growth:
        """What these records add to the tree, as that segment of the run."""
        if not number:
            return grow([], 0, records)
        try:
            tail = Growth.of(self.run[number - 1]).tail
        except Damage:  # Repair from the first on, or each repair might wait on the one before.
            tail = self._growth(range(number)).tail
        return grow(tail, self.run[number - 1].last.position, records)

    def _growth(self, numbers: Iterable[int]) -> Growth:
        return Growth.joined([self.read(number, Growth.of) for number in numbers])

    def _compact(self) -> None:
        run: list[Segment] = []
        for is_small, group in groupby(range(len(self.run)), self._is_small):
            numbers = list(group)
            is_closed = numbers[-1] < len(self.run) - 1
            if is_small and len(numbers) > (1 if is_closed else _SMALL_SEGMENTS_MAX):
                run.append(self._merge(numbers))
            else:
                run += (self.run[number] for number in numbers)
        self.run = run

    def _is_small(self, number: int) -> bool:
        segment = self.run[number]
        is_short = segment.length < _SMALL_SEGMENT_EVENTS
        return is_short and segment.stretch.event_bytes < _SMALL_SEGMENT_BYTES

    def _merge(self, numbers: list[int]) -> Segment:
        frames = parquet.joined([self.read(number, parquet.read_frames) for number in numbers])
        parts = [self.run[number].stretch for number in numbers]
        size = sum(part.event_bytes for part in parts)
        stretch = parts[-1]._replace(after=parts[0].after, event_bytes=size)
        return self._publish(stretch, frames, self._growth(numbers))

    def _publish(self, stretch: Stretch, frames: Frames, growth: Growth) -> Segment:
        files = parquet.files_of(stretch.after.position, frames)
        return self._cache.add(stretch, {**files, TREE_FILE: msgspec.msgpack.encode(growth)})


def _decode(after: Bookmark, records: Page) -> tuple[Stretch, Frames]:
    offset, data = records[-1]
    last = Bookmark(after.position + len(records), event_hash(data), offset)
    frames = parquet.frames_of(after.position + 1, [data for _, data in records])
    # No later event may have vouched for the last one, so it is decoded in full.
    ends_command = catalog.decode(data, last.position).record["ends_command"]
    return Stretch(after, last, _size_of(records), ends_command), frames


def _size_of(records: Page) -> int:
    return sum(len(data) for _, data in records)

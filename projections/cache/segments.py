"""The folders that hold segments.

Any number of processes share one and none waits. A segment appears by a rename, its readers hold a
shared lock on it, and it is deleted only by one who gets that lock alone.
"""

import fcntl
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from ledger.home import create_private, flush
from ledger.log import catalog
from ledger.log.source import START
from ledger.stores.locks import try_lock
from projections.cache.checksums import Damage
from projections.cache.segment import MANIFEST_FILE, Segment, Stretch, manifest_of

# Raise this when the files or their columns change: segments of another layout are rebuilt.
_REVISION = 8
# The columns follow the schemas. And a reader must meet in the log any schema that it lacks.
_LAYOUT_SUFFIX = f".{crc32(f'{_REVISION} {catalog.names()}'.encode()):08x}"

_DRAFT_PREFIX = "draft-"
_DRAFT_AGE_SECONDS = 60


class SegmentCache:
    def __init__(self, places: Iterator[Path]) -> None:
        """It uses the first of these places, until `move_on`."""
        self._spare_places = places
        self._places = [next(places)]
        self._locks: dict[Path, int] = {}
        self._discarded: set[Path] = set()

    def close(self) -> None:
        self._release(keep=set())

    def move_on(self) -> bool:
        """Write in the next place, if there is one. The earlier places are still read."""
        if place := next(self._spare_places, None):
            self._places.append(place)
        return place is not None

    def longest_run(self, *, check_content: bool) -> list[Segment]:
        """Segments that follow one another from the log's start, held against deletion."""

        def is_usable(segment: Segment) -> bool:
            if not self._hold(segment.folder):
                return False
            try:
                segment.check(None if check_content else ())
            except Damage as damage:
                self.condemn(segment.folder, damage)
                return False
            return True

        found = []
        for folder in self._published():
            try:
                found.append(Segment.load(folder))
            except Damage as damage:
                if folder.exists():  # Or another reader has just deleted it.
                    self.condemn(folder, damage)
        by_start: dict[bytes, list[Segment]] = {}
        for segment in sorted(found, key=lambda s: (s.length, s.folder.name), reverse=True):
            by_start.setdefault(segment.after.hash, []).append(segment)
        run: list[Segment] = []
        while held := next(
            filter(is_usable, by_start.pop((run[-1].last if run else START).hash, ())), None
        ):
            run.append(held)
        return run

    def everything(self) -> list[Path]:
        """Each segment's folder, sound or not, held against deletion."""
        return list(filter(self._hold, self._published()))

    def add(self, stretch: Stretch, files: Mapping[str, bytes]) -> Segment:
        unique = f"{time.time_ns():x}-{secrets.token_hex(4)}"
        span = f"{stretch.after.position + 1:012}-{stretch.last.position:012}"
        draft = self._places[-1] / f"{_DRAFT_PREFIX}{unique}"
        folder = self._places[-1] / f"{span}-{unique}{_LAYOUT_SUFFIX}"
        manifest = manifest_of(folder, stretch, files)
        draft.mkdir(mode=0o700)
        try:
            lock = self._locks[folder] = os.open(draft, os.O_RDONLY)
            fcntl.flock(lock, fcntl.LOCK_SH)
            for name, content in {**files, MANIFEST_FILE: manifest}.items():
                create_private(draft / name, content)
            for file in draft.iterdir():
                flush(file)
            draft.rename(folder)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        return Segment(folder, manifest)

    def condemn(self, folder: Path, damage: Damage) -> None:
        logging.getLogger("specledger").warning("%s. Rebuilding it from the log.", damage)
        self.discard(folder)

    def discard(self, folder: Path) -> None:
        """It stays held until `keep_only`, since a query may be reading its other files."""
        self._discarded.add(folder)

    def keep_only(self, run: list[Segment], *, drop_later: bool) -> None:
        """Delete the segments that nobody is using, but for those that may extend this run."""
        kept = {segment.folder for segment in run}
        self._release(keep=kept)
        last = f"{run[-1].last.position if run else 0:012}"
        # What replaces a segment of an earlier place may not outlast this reader.
        for folder in _entries(self._places if drop_later else self._places[-1:]) - kept:
            with suppress(OSError):
                if folder.name.startswith(_DRAFT_PREFIX):
                    # A young one may be between its creation and its lock.
                    is_spare = time.time() - folder.stat().st_mtime > _DRAFT_AGE_SECONDS
                else:
                    is_passed = folder.name[: len(last)] <= last
                    is_spare = drop_later or is_passed or folder in self._discarded
                if is_spare:
                    _delete_if_unused(folder)

    def _published(self) -> list[Path]:
        folders = _entries(self._places) - self._discarded
        return sorted(folder for folder in folders if folder.suffix == _LAYOUT_SUFFIX)

    def _hold(self, folder: Path) -> bool:
        if folder not in self._locks:
            try:
                self._locks[folder] = os.open(folder, os.O_RDONLY)
            except FileNotFoundError:
                return False
        # It may have been deleted between the opening and the lock.
        return try_lock(self._locks[folder], fcntl.LOCK_SH) and folder.exists()

    def _release(self, keep: set[Path]) -> None:
        for folder in self._locks.keys() - keep:
            os.close(self._locks.pop(folder))


def _entries(places: list[Path]) -> set[Path]:
    entries: set[Path] = set()
    for place in places:
        with suppress(OSError):  # Then it cannot be written either, and the cache moves on.
            entries.update(place.iterdir())
    return entries


def _delete_if_unused(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY)
    try:
        if try_lock(lock, fcntl.LOCK_EX):
            # Half of a segment must not be left under its name, where it would look like damage.
            shutil.rmtree(folder.rename(folder.with_name(f"{_DRAFT_PREFIX}{secrets.token_hex()}")))
    finally:
        os.close(lock)

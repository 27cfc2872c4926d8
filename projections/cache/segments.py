"""The cache: immutable folders, each a stretch of the log as Parquet, an index and a tree.

Any number of processes share it and none waits. A segment appears by a rename, its readers hold a
shared lock on it, and it is deleted only by one who gets that lock alone.
"""

import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import msgspec

from ledger.home import create_private, flush
from ledger.log import catalog
from ledger.log.source import START, Bookmark
from ledger.stores.locks import try_lock

# Raise this when the files or their columns change: segments of another layout are rebuilt.
_REVISION = 6
# The columns follow the schemas. And a reader must meet in the log any schema that it lacks.
LAYOUT = crc32(f"{_REVISION} {catalog.names()}".encode())

INDEX_FILE = "names.index"
TREE_FILE = "tree.msgpack"

_MANIFEST = "segment.json"
_DRAFT_PREFIX = "draft-"
_DRAFT_AGE_SECONDS = 60


class _File(NamedTuple):
    size: int
    sha256: str


class _Layout(msgspec.Struct):
    layout: int


class _Manifest(_Layout):
    after: Bookmark
    last: Bookmark
    files: dict[str, _File]


class Segment(NamedTuple):
    folder: Path
    after: Bookmark
    last: Bookmark
    event_types: list[str]

    @property
    def length(self) -> int:
        return self.last.position - self.after.position

    def file(self, event_type: str) -> Path:
        return self.folder / table_file(event_type)


def table_file(event_type: str) -> str:
    """All the versions of a type share one file, in the shape of the newest."""
    return f"{catalog.names_of(event_type)[0]}.parquet"


class SegmentCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._locks: dict[Path, int] = {}

    def close(self) -> None:
        self._release(keep=set())

    def longest_run(self, *, check_content: bool) -> list[Segment]:
        """Whole segments that follow one another from the log's start, held against deletion."""

        def is_usable(segment: Segment) -> bool:
            return self._hold(segment.folder) and not damaged_files(segment.folder, check_content)

        found = [s for folder in self._published() if (s := _read_segment(folder))]
        by_start: dict[bytes, list[Segment]] = {}
        for segment in sorted(found, key=lambda s: (s.length, s.folder.name), reverse=True):
            by_start.setdefault(segment.after.hash, []).append(segment)
        run: list[Segment] = []
        while held := next(
            filter(is_usable, by_start.pop((run[-1].last if run else START).hash, ())), None
        ):
            run.append(held)
        return run

    def everything(self) -> dict[Path, Segment | None]:
        """Each folder of this layout, held against deletion. None if its manifest is unreadable."""
        held = (folder for folder in self._published() if self._hold(folder) and folder.exists())
        return {folder: _read_segment(folder) for folder in held if not _has_other_layout(folder)}

    def add(self, after: Bookmark, last: Bookmark, write: Callable[[Path], None]) -> Segment:
        unique = f"{time.time_ns():x}-{secrets.token_hex(4)}"
        draft = self._folder / f"{_DRAFT_PREFIX}{unique}"
        folder = self._folder / f"{after.position + 1:012}-{last.position:012}-{unique}"
        draft.mkdir(mode=0o700)
        lock = self._locks[folder] = os.open(draft, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)
        try:
            write(draft)
            files = {}
            for file in draft.iterdir():
                flush(file)
                files[file.name] = _File(file.stat().st_size, _digest(file))
            manifest = _Manifest(LAYOUT, after, last, files)
            create_private(draft / _MANIFEST, msgspec.json.encode(manifest))
            draft.rename(folder)
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        return _segment(folder, manifest)

    def keep_only(self, run: list[Segment], *, drop_later: bool) -> None:
        """Delete the segments that nobody is using, but for those that may extend this run."""
        kept = {segment.folder for segment in run}
        self._release(keep=kept)
        last = f"{run[-1].last.position if run else 0:012}"
        for folder in set(self._folder.iterdir()) - kept:
            with suppress(OSError):
                if folder.name.startswith(_DRAFT_PREFIX):
                    # A young one may be between its creation and its lock.
                    is_spare = time.time() - folder.stat().st_mtime > _DRAFT_AGE_SECONDS
                else:
                    is_spare = drop_later or folder.name[: len(last)] <= last
                if is_spare:
                    _delete_if_unused(folder)

    def _published(self) -> list[Path]:
        return [f for f in self._folder.iterdir() if not f.name.startswith(_DRAFT_PREFIX)]

    def _hold(self, folder: Path) -> bool:
        try:
            lock = self._locks[folder] = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            return False
        return try_lock(lock, fcntl.LOCK_SH)

    def _release(self, keep: set[Path]) -> None:
        for folder in self._locks.keys() - keep:
            os.close(self._locks.pop(folder))


def _read_manifest(folder: Path) -> _Manifest | None:
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Manifest)
    except OSError, ValueError, msgspec.DecodeError:
        return None
    return manifest if manifest.layout == LAYOUT else None


def _read_segment(folder: Path) -> Segment | None:
    manifest = _read_manifest(folder)
    return None if manifest is None else _segment(folder, manifest)


def _segment(folder: Path, manifest: _Manifest) -> Segment:
    tables = (name for name in manifest.files if name.endswith(".parquet"))
    event_types = sorted(map(catalog.type_of, tables))
    return Segment(folder, manifest.after, manifest.last, event_types)


def _has_other_layout(folder: Path) -> bool:
    try:
        return msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=_Layout).layout != LAYOUT
    except OSError, ValueError, msgspec.DecodeError:
        return False


def damaged_files(folder: Path, check_content: bool) -> list[str]:
    def matches(name: str, file: _File) -> bool:
        try:
            # The tree is small, and what it says gets signed.
            if check_content or name == TREE_FILE:
                return _digest(folder / name) == file.sha256
            return (folder / name).stat().st_size == file.size
        except OSError, ValueError:
            return False

    manifest = _read_manifest(folder)
    if manifest is None:
        return [_MANIFEST]
    return [name for name, file in manifest.files.items() if not matches(name, file)]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _delete_if_unused(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY)
    try:
        if try_lock(lock, fcntl.LOCK_EX):
            # Half of a segment must not be left under its name, where it would look like damage.
            shutil.rmtree(folder.rename(folder.with_name(f"{_DRAFT_PREFIX}{secrets.token_hex()}")))
    finally:
        os.close(lock)

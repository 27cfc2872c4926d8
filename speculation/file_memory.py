"""What was last found at each path, so that a file is read again only if it may have changed."""

import os
import stat
import time
from pathlib import Path
from typing import NamedTuple

from speculation.file_metadata import Metadata, metadata_of
from speculation.file_state import Version, version_of

# Two writes within one tick of the file system's clock leave the same timestamp.
_TICK_NS = 20_000_000
_WHOLE_SECONDS_TICK_NS = 2_000_000_000


class Found(NamedTuple):
    version: Version
    metadata: Metadata | None = None
    size: int = 0
    inode: int = 0
    links: int = 0
    changed_ns: int = 0


MISSING = Found(None)


class FileMemory:
    def __init__(self) -> None:
        self._found: dict[str, tuple[tuple[int, ...], Found]] = {}

    def look(self, path: str, status: os.stat_result | None = None) -> Found:
        """What is at the path now, without following a final link."""
        if (status := status or status_of(path)) is None:
            return MISSING
        mode, changed_ns = status.st_mode, status.st_ctime_ns
        stamp = status.st_ino, changed_ns, status.st_mtime_ns, status.st_size, mode
        if (known := self._found.get(path)) is not None and known[0] == stamp:
            return known[1]
        tick_ns = _TICK_NS if changed_ns % 10**9 else _WHOLE_SECONDS_TICK_NS
        is_settled = changed_ns + tick_ns < time.time_ns()
        metadata = metadata_of(path, mode) if stat.S_ISREG(mode) or stat.S_ISDIR(mode) else None
        version = version_of(path, mode)
        found = Found(version, metadata, status.st_size, status.st_ino, status.st_nlink, changed_ns)
        if is_settled:
            self._found[path] = stamp, found
        return found


def status_of(path: Path | str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return None

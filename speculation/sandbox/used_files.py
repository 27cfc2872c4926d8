"""The files that a sandbox has used, and whether someone else has changed them since.

An overlay is no snapshot, so a command may have seen either version of such a file.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from speculation.file_state import FOLDER, Version, version_of
from speculation.git_index import staged_entries

# Git rewrites its index whenever anyone asks for the status, so only what is staged counts.
GIT_INDEX = ".git/index"
# The clock that stamps files runs this far behind.
_TICK_NS = 10_000_000


class UsedFiles:
    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._since_ns = time.time_ns()
        # Each file's inode when it was first used, or None if the file was not there.
        self._inodes: dict[str, int | None] = {}
        self._folders = {""}
        self._indexes: dict[str, bytes] = {}
        self._listings: dict[str, set[str]] = {}
        self._expected: dict[str, Version] = {}

    def begin_now(self) -> None:
        self._since_ns = time.time_ns()

    def note(self, path: str, is_listed: bool = False) -> None:
        if path == GIT_INDEX or _is_outer_index(path):
            if path not in self._indexes:
                self._indexes[path] = self._content(path)
        elif path not in self._inodes:
            status = self._status(path)
            self._folders.add(path.rpartition("/")[0])
            self._inodes[path] = None if status is None else status.st_ino
        if is_listed and path not in self._listings:
            self._listings[path] = self._listing(path)

    def expect(self, versions: Mapping[str, Version]) -> None:
        """Note changes to the workspace that are our own, so that they do not count as changed."""
        self._expected.update(versions)

    def paths(self) -> list[str]:
        return list(self._inodes)

    def changed(self) -> list[str]:
        moved = [path for path, inode in self._inodes.items() if self._has_moved(path, inode)]
        return sorted([*moved, *filter(self._is_staged_anew, self._indexes)])

    def have_folders_changed(self, since_ns: int, until_ns: int) -> bool:
        """Whether a name was last added or removed between these times, beside a used file."""
        found = filter(None, map(self._status, self._folders))
        return any(since_ns - _TICK_NS <= status.st_ctime_ns < until_ns for status in found)

    def came_or_went(self) -> list[str]:
        """The paths that others have added to, or removed from, folders that a command listed."""
        moved = (names ^ self._listing(folder) for folder, names in self._listings.items())
        return sorted(set[str]().union(*moved) - self._expected.keys())

    def _has_moved(self, path: str, inode: int | None) -> bool:
        file, status = self._workspace / path, self._status(path)
        if path in self._expected:
            return version_of(file) != self._expected[path]
        if status is None or status.st_ino != inode:
            return status is not None or inode is not None
        return status.st_ctime_ns >= self._since_ns and version_of(file) != FOLDER

    def _is_staged_anew(self, index: str) -> bool:
        before, now = self._indexes[index], self._content(index)
        with suppress(ValueError):
            return before != now and staged_entries(before) != staged_entries(now)
        return True

    def _content(self, path: str) -> bytes:
        with suppress(OSError):
            return (self._workspace / path).read_bytes()
        return b""

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(os.path.join(self._workspace, path))  # noqa: PTH118 (speed)
        except OSError:
            return None

    def _listing(self, folder: str) -> set[str]:
        try:
            return {str(Path(folder, inner.name)) for inner in (self._workspace / folder).iterdir()}
        except OSError:
            return set()


def _is_outer_index(path: str) -> bool:
    """A path outside the workspace is absolute."""
    return path.startswith("/") and path.endswith("/index") and "/.git/" in path

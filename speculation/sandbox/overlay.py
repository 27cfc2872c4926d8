"""What an overlay's upper folder changes. Its cost follows the changes, not the workspace."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from speculation.file_state import FOLDER, Version, version_of


class Change(msgspec.Struct, frozen=True):
    path: str
    kind: Literal["added", "modified", "deleted"]


class Difference(NamedTuple):
    path: str
    before: Version
    after: Version


def differences(workspace: Path, upper: Path) -> list[Difference]:
    """List the changed files and folders, each folder before its content. No link is followed."""
    found = []
    # Each folder, whether the workspace has it too, and whether the workspace's files show through.
    waiting = [("", True, True)]
    while waiting:
        folder, is_in_both, shows_through = waiting.pop()
        with readable(upper / folder):
            names = set(os.listdir(upper / folder))  # noqa: PTH208 (only names are needed)
            shows_through = shows_through and not _is_opaque(upper / folder)
        if is_in_both and not shows_through:
            for name in set(os.listdir(workspace / folder)) - names:  # noqa: PTH208
                found += _deleted(workspace, folder + name)
        for path in (folder + name for name in names):
            before = version_of(workspace / path) if is_in_both else None
            with readable(upper / folder), readable(upper / path) as mode:
                after = None if _is_whiteout(upper / path) else version_of(upper / path, mode)
            if before == FOLDER and after != FOLDER:
                found += _deleted(workspace, path)[1:]
            if before != after:
                found.append(Difference(path, before, after))
            if after == FOLDER:
                waiting.append((f"{path}/", before == FOLDER, shows_through))
    return sorted(found, key=lambda difference: difference.path.split("/"))


def as_changes(found: list[Difference]) -> list[Change]:
    """The differences as changes. A folder is listed only if nothing in it is listed."""
    parents = {difference.path.rpartition("/")[0] for difference in found}
    changes = []
    for path, before, after in found:
        if path in parents:
            before, after = (None if version == FOLDER else version for version in (before, after))
        if before != after:
            kind = "added" if before is None else "deleted" if after is None else "modified"
            changes.append(msgspec.convert({"path": path, "kind": kind}, Change))
    return changes


@contextmanager
def readable(path: Path) -> Iterator[int]:
    """Make a path readable, though a command took that right away. Yield the mode that it had."""
    mode = path.lstat().st_mode
    needed = 0o500 if stat.S_ISDIR(mode) else 0o400 if stat.S_ISREG(mode) else 0
    if mode & needed == needed:
        yield mode
        return
    path.chmod(mode | needed)
    try:
        yield mode
    finally:
        if not stat.S_ISDIR(mode):  # A folder's mode is no change, and its files are read later.
            path.chmod(mode)


def _deleted(workspace: Path, top: str) -> list[Difference]:
    found, waiting = [], [top]
    while waiting:
        path = waiting.pop()
        found.append(Difference(path, before := version_of(workspace / path), None))
        if before == FOLDER:
            waiting += (f"{path}/{inner.name}" for inner in (workspace / path).iterdir())
    return found


def _is_whiteout(path: Path) -> bool:
    status = path.lstat()
    return stat.S_ISCHR(status.st_mode) and status.st_rdev == 0


def _is_opaque(folder: Path) -> bool:
    name = "user.overlay.opaque"
    return name in os.listxattr(folder) and os.getxattr(folder, name) == b"y"

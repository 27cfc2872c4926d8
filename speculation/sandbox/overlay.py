"""What an overlay's upper folder changes. Its cost follows the changes, not the workspace."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from speculation.file_memory import MISSING, FileMemory, Found
from speculation.file_metadata import Metadata, metadata_of, set_metadata
from speculation.file_state import FOLDER, Version, is_file

# The path of the workspace's own folder.
TOP = "."


class Change(msgspec.Struct, frozen=True):
    path: str
    kind: Literal["added", "modified", "deleted"]


class Difference(NamedTuple):
    path: str
    before: Version
    after: Version
    metadata_before: Metadata | None = None
    metadata_after: Metadata | None = None
    # Another name of the same file, if the command made a hard link.
    twin: str | None = None


class Overlay:
    """Compares an upper folder with its workspace, and reads only the files that have changed."""

    def __init__(self, workspace: Path, upper: Path) -> None:
        self.memory = FileMemory()
        self._workspace, self._upper = workspace, upper
        self._since_ns = time.time_ns()
        self._top = metadata_of(workspace, workspace.stat().st_mode)
        # For each path, the metadata that it began with, and any that a command gave it.
        self._accounted: dict[str, set[Metadata | None]] = defaultdict(set, {TOP: {self._top}})
        self.make_top(upper)

    def make_top(self, upper: Path) -> None:
        """Make an upper folder. An overlay takes its top's mode and default ACL from there."""
        upper.mkdir(exist_ok=True)
        set_metadata(upper, self._top.opened())

    def differences(self) -> list[Difference]:
        """List the changed files and folders, each folder before its content.

        No link is followed.
        """
        found, names_by_inode = [], defaultdict(list)
        with ExitStack() as modes:
            for path, before, after in self._pairs(modes):
                if after.links > 1 and is_file(after.version):
                    names_by_inode[after.inode].append(path)
                self._account_for(path, before, after)
                if (before.version, before.metadata) != (after.version, after.metadata):
                    versions = before.version, after.version
                    found.append(Difference(path, *versions, before.metadata, after.metadata))
        found.sort(key=lambda difference: in_tree_order(difference.path))
        return _with_twins(found, list(names_by_inode.values())) if names_by_inode else found

    def changed_by_others(self, found: list[Difference]) -> list[str]:
        """The paths that may differ only because someone else has changed their metadata."""
        return [
            path
            for path, before, _, had, has, _ in found
            if had is not None
            and (before == FOLDER or (has is not None and had.attributes != has.attributes))
            and self.memory.look(f"{self._workspace}/{path}").metadata not in self._accounted[path]
        ]

    def _account_for(self, path: str, before: Found, after: Found) -> None:
        self._accounted[path].add(after.metadata)
        if before.metadata is not None and before.changed_ns < self._since_ns:
            self._accounted[path].add(before.metadata)

    def _pairs(self, modes: ExitStack) -> Iterator[tuple[str, Found, Found]]:
        """Each path that may differ, as the workspace has it and as the commands see it."""
        workspace, upper = f"{self._workspace}/", f"{self._upper}/"
        top = self._written(upper, modes)
        if top.metadata == self._top.opened():
            top = top._replace(metadata=self._top)
        yield TOP, self.memory.look(workspace), top
        # Each folder, whether the workspace has it, and whether the workspace's files show through.
        waiting = [("", True, True)]
        while waiting:
            folder, is_in_both, shows_through = waiting.pop()
            names = set(os.listdir(upper + folder))  # noqa: PTH208 (only names are needed)
            shows_through = shows_through and not _is_opaque(upper + folder)
            if is_in_both and not shows_through:
                yield from self._deleted(folder, names)
            for path in (folder + name for name in names):
                before = self.memory.look(workspace + path) if is_in_both else MISSING
                after = self._written(upper + path, modes)
                yield path, before, after
                if after.version == FOLDER:
                    waiting.append((f"{path}/", before.version == FOLDER, shows_through))
                elif before.version == FOLDER:
                    yield from self._deleted(f"{path}/", set())

    def _written(self, path: str, modes: ExitStack) -> Found:
        status = os.lstat(path)
        mode = status.st_mode
        if stat.S_ISCHR(mode) and status.st_rdev == 0:  # A whiteout.
            return MISSING
        borrow_right_to_read(path, mode, modes)
        return self.memory.look(path, status)

    def _deleted(self, top: str, spared: set[str]) -> Iterator[tuple[str, Found, Found]]:
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            for name in os.listdir(self._workspace / folder):  # noqa: PTH208
                if folder != top or name not in spared:
                    before = self.memory.look(f"{self._workspace}/{folder}{name}")
                    yield folder + name, before, MISSING
                    if before.version == FOLDER:
                        waiting.append(f"{folder}{name}/")


def borrow_right_to_read(path: str, mode: int, modes: ExitStack) -> None:
    """A command may have taken it away. `modes` puts the mode back."""
    needed = 0o500 if stat.S_ISDIR(mode) else 0o400 if stat.S_ISREG(mode) else 0
    if mode & needed != needed:
        Path(path).chmod(mode | needed)
        modes.callback(Path(path).chmod, mode)


def as_changes(found: list[Difference]) -> list[Change]:
    """The differences as changes. A new or removed folder is listed only if nothing in it is."""
    parents = {difference.path.rpartition("/")[0] for difference in found}
    changes = []
    for path, before, after, *_ in found:
        if path in parents and before != after:
            before, after = (None if version == FOLDER else version for version in (before, after))
        if before is None and after is not None:
            changes.append(Change(path, "added"))
        elif before is not None:
            changes.append(Change(path, "deleted" if after is None else "modified"))
    return changes


def in_tree_order(path: str) -> list[str]:
    return [] if path == TOP else path.split("/")


def _with_twins(found: list[Difference], groups: list[list[str]]) -> list[Difference]:
    changed, twins = {each.path for each in found}, dict[str, str]()
    for names in groups:
        first, *others = sorted(names, key=lambda name: (name in changed, name))
        twins |= dict.fromkeys(others, first)
    return [each._replace(twin=twins.get(each.path)) for each in found]


def _is_opaque(folder: str) -> bool:
    name = "user.overlay.opaque"
    return name in os.listxattr(folder) and os.getxattr(folder, name) == b"y"

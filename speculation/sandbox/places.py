"""Whose each path is, as a sandboxed command names it."""

import os
import time
from pathlib import Path

from speculation.sandbox.layout import Layout
from speculation.sandbox.toolchain import SYSTEM

_KERNEL = ("/dev", "/proc")


class Places:
    def __init__(self, layout: Layout) -> None:
        self.workspace, self.top = str(layout.workspace), str(layout.top)
        # What the sandbox's commands have listened on.
        self.own_addresses: set[str] = set()
        self._layout, self._since_ns = layout, time.time_ns()
        self.git_folders = [str(folder) for folder in layout.git_folders]
        self._private = [*map(str, (*layout.private, *layout.stores))]
        self._sealed = [*map(str, filter(None, (layout.neighbourhood, *layout.shown)))]

    def is_in_workspace(self, path: str) -> bool:
        return is_under(path, self.workspace)

    def is_in_project(self, path: str) -> bool:
        """In the workspace, or elsewhere in its repository."""
        return is_under(path, self.top) or any(
            is_under(path, folder) for folder in self.git_folders
        )

    def is_private(self, path: str) -> bool:
        """In a folder of the sandbox's own, such as /tmp."""
        holders = [folder for folder in (*self._private, *self._sealed) if is_under(path, folder)]
        is_own = bool(holders) and max(holders, key=len) in self._private
        return is_own and not (self.is_in_project(path) or self.is_the_users_own(path))

    def is_the_users_own(self, path: str) -> bool:
        """In a file or a folder of the real home that is no program's, such as another project."""
        home = f"{self._layout.home}/"
        first = path.removeprefix(home).partition("/")[0]
        if not path.startswith(home) or first.startswith(".") or self.is_shown(path):
            return False
        if any(is_under(str(store), home + first) for store in self._layout.stores):
            return False
        return os.path.lexists(home + first)

    def is_writable(self, path: str) -> bool:
        own = (self.workspace, *self.git_folders, *_KERNEL)
        return any(is_under(path, folder) for folder in own) or self.is_private(path)

    def is_shown(self, path: str) -> bool:
        """Whether the sandbox has it just as the machine does."""
        layout = self._layout
        folders = (*SYSTEM, *map(str, (*layout.shown, *layout.stores)))
        return self.is_in_project(path) or any(is_under(path, folder) for folder in folders)

    def has_changed_outside(self, path: str) -> bool:
        """For a write that succeeded: whether it reached the machine's own file."""
        if not path.startswith("/") or self.is_writable(path):
            return False
        # A link in a folder of the sandbox's own can make a path look foreign.
        changed = (_changed_at(each) for each in (path, os.path.dirname(path)))  # noqa: PTH120
        return not self.is_in_project(path) and max(changed) >= self._since_ns

    def followed(self, path: str, *, to_its_end: bool) -> str:
        """Where a path in the workspace leads, through the links of both its layers."""
        if not self.is_in_workspace(path):
            return path
        if not (to_its_end or path == self.workspace):
            folder, _, last = path.rpartition("/")
            return f"{self.followed(folder, to_its_end=True)}/{last}"
        upper = self._layout.upper
        written = Path(os.path.realpath(upper / Path(path).relative_to(self.workspace)))
        if not written.is_relative_to(upper):
            return str(written)
        return os.path.realpath(self.workspace / written.relative_to(upper))


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def _changed_at(path: str) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0

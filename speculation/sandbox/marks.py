"""A copy of an overlay's upper folders, to go back to. Keeping it level costs only the changes."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.overlay import borrow_right_to_read
from speculation.sandbox.scratch import remove_tree

# A file that changed this recently may change again with the same timestamp.
_SETTLED_NS = 20_000_000

# A path's mode, inode and time of change.
type _State = tuple[int, int, int]


class Mark:
    def __init__(self, written: Path, copy: Path) -> None:
        self._written, self._copy = str(written), str(copy)
        # Each path as it was copied. A folder comes before its content.
        self._copied: dict[str, _State] = {}
        copy.mkdir()

    def update(self) -> None:
        try:
            with ExitStack() as modes:
                self._follow(dict(_entries(self._written, modes)))
        except OSError as error:
            raise CannotIsolate(f"cannot keep a copy of the sandbox's files: {error}") from error

    def restore(self) -> None:
        """The overlay must not be mounted."""
        remove_tree(Path(self._written))
        Path(self._copy).rename(self._written)
        for path, (mode, _, _) in reversed(self._copied.items()):
            if stat.S_ISDIR(mode):
                Path(self._written + path).chmod(stat.S_IMODE(mode))

    def _follow(self, found: dict[str, _State]) -> None:
        settled = time.time_ns() - _SETTLED_NS
        stale = [path for path, was in self._copied.items() if not _is_kept(was, found.get(path))]
        for path in reversed(stale):
            is_folder = stat.S_ISDIR(self._copied.pop(path)[0])
            (os.rmdir if is_folder else os.unlink)(self._copy + path)
        for path, (mode, inode, changed_at) in found.items():
            if self._copied.get(path) != found[path]:
                _copy_one(self._written + path, self._copy + path, mode)
                self._copied[path] = mode, inode, changed_at if changed_at < settled else 0


def _copy_one(source: str, copy: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        Path(copy).mkdir(exist_ok=True)
    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
        shutil.copyfile(source, copy, follow_symlinks=False)
    else:  # Such as a whiteout, which is device 0.
        os.mknod(copy, mode)
    if stat.S_ISDIR(mode) or stat.S_ISREG(mode):
        for name in os.listxattr(copy):  # It may have inherited an ACL.
            if name.startswith(("user.", "system.posix_acl")):
                os.removexattr(copy, name)
        shutil.copystat(source, copy)
        # A folder gets its own mode when it is put back.
        Path(copy).chmod(stat.S_IMODE(mode) | (0o700 if stat.S_ISDIR(mode) else 0))


def copy_layer(folder: Path, to: Path) -> None:
    """Copy a folder with the whiteouts and attributes that make it an overlay layer."""
    options = ("--archive", "--preserve=xattr", "--reflink=auto", "--no-target-directory")
    done = subprocess.run(["cp", *options, folder, to], capture_output=True, text=True)
    if done.returncode:
        remove_tree(to)
        raise CannotIsolate(f"cannot keep a copy of the sandbox's files: {done.stderr[-300:]}")


def _is_kept(was: _State, now: _State | None) -> bool:
    """A folder's copy stays, and is brought up to date."""
    return was == now or (now is not None and stat.S_ISDIR(was[0]) and stat.S_ISDIR(now[0]))


def _entries(top: str, modes: ExitStack) -> Iterator[tuple[str, _State]]:
    waiting = [top]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                status = entry.stat(follow_symlinks=False)
                borrow_right_to_read(entry.path, status.st_mode, modes)
                yield entry.path[len(top) :], (status.st_mode, status.st_ino, status.st_ctime_ns)
                if stat.S_ISDIR(status.st_mode):
                    waiting.append(entry.path)

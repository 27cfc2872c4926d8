"""Each sandbox's private folder, locked by its process so that abandoned folders can be swept."""

import fcntl
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ledger.stores.locks import try_lock
from speculation.sandbox.errors import CannotIsolate


class Scratch:
    def __init__(self) -> None:
        sweep()
        with _root_locked() as root:
            self.path = Path(tempfile.mkdtemp(dir=root))
            self._lock: int | None = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)

    def close(self) -> None:
        if self._lock is not None:
            remove_tree(self.path)
            os.close(self._lock)
            self._lock = None


def sweep() -> int:
    """Delete the sandboxes of this user's dead processes, and say how many there were."""
    abandoned = {}
    with _root_locked() as root:
        for folder in root.iterdir():
            with suppress(FileNotFoundError):
                lock = os.open(folder, os.O_RDONLY)
                if try_lock(lock, fcntl.LOCK_EX):
                    abandoned[folder] = lock
                else:
                    os.close(lock)
    for folder, lock in abandoned.items():
        remove_tree(folder)
        os.close(lock)
    return len(abandoned)


def remove_tree(path: Path) -> None:
    """A command can leave folders of any mode and depth, which `shutil.rmtree` cannot remove."""
    script = 'chmod -R u+rwx "$0"; rm -rf "$0"'
    subprocess.run(["/bin/sh", "-c", script, path], stderr=subprocess.DEVNULL, check=False)


def root_folder() -> Path:
    return Path(tempfile.gettempdir()).resolve() / f"specledger-sandboxes-{os.geteuid()}"


@contextmanager
def _root_locked() -> Iterator[Path]:
    root = root_folder()
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o77:
        raise CannotIsolate(f"{root} is not a private folder of this user: remove it")
    lock = os.open(root, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield root
    finally:
        os.close(lock)

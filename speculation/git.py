"""A git repository's version, for tools that read one."""

import os
import subprocess
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from ledger.errors import BadInput


def git_versions(repository: str | os.PathLike[str]) -> Callable[..., dict[str, str]]:
    """Make a tool's `versions` function for a git repository.

    The version changes with any ref, the index, or any file that is not ignored.
    """
    folder = Path(repository).resolve()

    def git(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
        done = subprocess.run(command, capture_output=True)
        if done.returncode:
            raise BadInput(
                f"git cannot read {folder}: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout

    def versions(*_: object, **__: object) -> dict[str, str]:
        status = git(
            "status", "--porcelain=v2", "--branch", "--untracked-files=all", "--no-renames", "-z"
        )
        state = sha256(status + git("for-each-ref"))
        # The status is the same after a second edit, so the times of the changed files count too.
        for entry in status.split(b"\0"):
            fields = {b"1": 8, b"u": 10, b"?": 1}.get(entry[:1])
            with suppress(OSError):
                if fields is not None:
                    path = folder / os.fsdecode(entry.split(b" ", fields)[fields])
                    state.update(b"%d" % path.lstat().st_ctime_ns)
        return {f"git:{folder.name}": state.hexdigest()[:32]}

    return versions

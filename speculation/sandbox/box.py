"""`Sandbox`: one copy-on-write view of a workspace, for any number of commands in turn."""

import os
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import msgspec

from ledger.errors import BadInput
from speculation.errors import CannotIsolate
from speculation.file_state import FOLDER, Version, version_of
from speculation.sandbox import layout, overlay
from speculation.sandbox.layout import Exposure
from speculation.sandbox.overlay import Change, Difference
from speculation.sandbox.scratch import Scratch, remove_tree
from speculation.sandbox.supervisor import Ending, Limit, Limits, Supervisor
from speculation.sandbox.trace import Attempt, Trace

# Git rewrites it whenever anyone asks for the status.
GIT_INDEX = ".git/index"


class Outcome(msgspec.Struct):
    exit_status: int
    # Of this command and those before it.
    changes: list[Change]
    egress: list[Attempt]
    # The limit at which it was killed.
    limit: Limit | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.egress


class Sandbox:
    """For one thread at a time."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        limits: Limits | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        self.workspace = layout.checked_workspace(workspace)
        self._limits, self._exposure = limits or Limits(), exposure or Exposure()
        self._since_ns = time.time_ns()
        self._scratch = Scratch()
        self.upper = self._scratch.path / "upper"
        self._layers = [self.upper]
        self._is_marked = False
        # Whether the workspace had each path, when a command first used it.
        self._had: dict[str, bool] = {}
        # What patches of ours have put in the workspace, or will have.
        self._expected: dict[str, Version] = {}
        layout.prepare(self._scratch.path)
        self.upper.chmod(self.workspace.stat().st_mode | 0o700)

    def run(
        self, command: Sequence[str], *, input: bytes = b"", stop: threading.Event | None = None
    ) -> Outcome:
        """Setting `stop` kills it."""
        trace = Trace(str(self.workspace), self._follow)
        ending = self._supervise(command, input, self._limits, trace, stop)
        found = self.differences()
        self._note([*trace.opened, *(difference.path for difference in found)])
        stdout, stderr = (text.decode(errors="replace") for text in (ending.stdout, ending.stderr))
        changes = overlay.as_changes(found)
        return Outcome(ending.exit_status, changes, trace.attempts(), ending.limit, stdout, stderr)

    def inspect(self, command: Sequence[str], input: bytes) -> bytes:
        """The output of a command of our own, whose reads are no part of the work."""
        trace = Trace(str(self.workspace), self._follow)
        return self._supervise(command, input, Limits(output_bytes=2**30), trace, None).stdout

    def mark(self) -> None:
        """Remember its files as they are, for `revert`."""
        marked, self._is_marked = self._scratch.path / "marked", False
        if marked.exists():
            remove_tree(marked)
        if any(self.upper.iterdir()):
            _copy(self.upper, marked)
        self._is_marked = True

    def revert(self) -> None:
        if self._is_marked:
            remove_tree(self.upper)
            (marked := self._scratch.path / "marked").mkdir(exist_ok=True)
            marked.rename(self.upper)
        self._is_marked = False

    def differences(self) -> list[Difference]:
        try:
            return overlay.differences(self.workspace, self.upper)
        except OSError as error:
            raise BadInput(f"cannot tell what the command changed: {error.strerror}") from error

    def changed_by_others(self) -> list[str]:
        """The files that commands used, and that have changed outside since the sandbox opened.

        An overlay is no snapshot, so a command may have seen either version.
        """
        return sorted(path for path, had in self._had.items() if self._has_moved(path, had))

    def expect(self, versions: Mapping[str, Version]) -> None:
        """These changes to the workspace are our own."""
        self._expected.update(versions)

    def build_on(self, other: "Sandbox") -> None:
        """See what that one has written, as if it were already in the workspace."""
        _copy(other.upper, inherited := self._scratch.path / "inherited")
        self._layers = [inherited, self.upper]

    def close(self) -> None:
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _supervise(
        self,
        command: Sequence[str],
        input: bytes,
        limits: Limits,
        trace: Trace,
        stop: threading.Event | None,
    ) -> Ending:
        words = [] if isinstance(command, str) else [str(word) for word in command]
        if not words or any("\0" in word for word in words):
            raise BadInput(f"a command is a list of words, like ['make', 'test'], not {command!r}")
        scratch = self._scratch.path
        arguments = layout.bubblewrap_arguments(
            self.workspace, scratch, self._layers, self._exposure, limits.memory_mb * 2**20
        )
        return Supervisor(scratch, limits, trace, stop or threading.Event()).run(
            arguments, words, input
        )

    def _note(self, paths: Iterable[str]) -> None:
        for path in set(paths) - self._had.keys() - {GIT_INDEX}:
            self._had[path] = os.path.lexists(self.workspace / path)

    def _has_moved(self, path: str, had: bool) -> bool:
        file = self.workspace / path
        if path in self._expected:
            return version_of(file) != self._expected[path]
        try:
            changed_ns = file.lstat().st_ctime_ns
        except OSError:
            return had
        return changed_ns >= self._since_ns and version_of(file) != FOLDER

    def _follow(self, path: str) -> str:
        relative = Path(path).relative_to(self.workspace)
        written = Path(os.path.realpath(self.upper / relative))
        if not written.is_relative_to(self.upper):
            return str(written)
        return os.path.realpath(self.workspace / written.relative_to(self.upper))


def _copy(folder: Path, to: Path) -> None:
    """With the whiteouts and attributes that make it a layer."""
    options = ("--archive", "--preserve=xattr", "--reflink=auto")
    done = subprocess.run(["cp", *options, folder, to], capture_output=True, text=True)
    if done.returncode:
        remove_tree(to)
        raise CannotIsolate(f"cannot keep a copy of the sandbox's files: {done.stderr[-300:]}")

"""`Sandbox`: one copy-on-write view of a workspace, for any number of commands in turn."""

import os
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec

from ledger.errors import BadInput
from speculation.sandbox import layout, overlay
from speculation.sandbox.errors import CannotIsolate
from speculation.sandbox.layout import Exposure
from speculation.sandbox.overlay import Change, Difference
from speculation.sandbox.scratch import Scratch, remove_tree
from speculation.sandbox.supervisor import Limit, Limits, Supervisor
from speculation.sandbox.trace import Attempt, StrictTrace, Trace
from speculation.sandbox.used_files import UsedFiles


class Outcome(msgspec.Struct):
    exit_status: int
    # The changes made by this command and by the commands before it.
    changes: list[Change]
    egress: list[Attempt]
    # The limit at which the command was killed.
    limit: Limit | None
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.exit_status == 0 and not self.egress


class Sandbox:
    """A copy-on-write view of a workspace. Only one thread may use it at a time."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        limits: Limits | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        self.workspace = layout.checked_workspace(workspace)
        self._limits, self._exposure = limits or Limits(), exposure or Exposure()
        self._scratch = Scratch()
        self.upper = self._scratch.path / "upper"
        self._layers = [self.upper]
        self._marks: set[str] = set()
        self.used = UsedFiles(self.workspace)
        layout.prepare(self._scratch.path)
        self.overlay = overlay.Overlay(self.workspace, self.upper)

    def run(
        self,
        command: Sequence[str],
        *,
        input: bytes = b"",
        stop: threading.Event | None = None,
        strict: bool = False,
    ) -> Outcome:
        """Run a command in the sandbox.

        Setting `stop` kills the command. If `strict`, even the sandbox's own files and ports count
        as egress.
        """
        words = [] if isinstance(command, str) else [str(word) for word in command]
        if not words or any("\0" in word for word in words):
            raise BadInput(f"a command is a list of words, like ['make', 'test'], not {command!r}")
        scratch, limits = self._scratch.path, self._limits
        arguments = layout.bubblewrap_arguments(
            self.workspace, scratch, self._layers, self._exposure, limits.memory_mb * 2**20
        )
        trace = (StrictTrace if strict else Trace)(
            str(self.workspace), self._follow, self.used.note
        )
        supervisor = Supervisor(scratch, limits, trace, stop or threading.Event())
        ending = supervisor.run(arguments, words, input)
        stdout, stderr = (text.decode(errors="replace") for text in (ending.stdout, ending.stderr))
        changes = overlay.as_changes(self.differences())
        return Outcome(ending.exit_status, changes, trace.attempts(), ending.limit, stdout, stderr)

    def mark(self, name: str) -> None:
        """Remember the sandbox's files as they are, for one `revert`."""
        self._marks.discard(name)
        if (marked := self._scratch.path / f"mark-{name}").exists():
            remove_tree(marked)
        if any(self.upper.iterdir()):
            _copy(self.upper, marked)
        self._marks.add(name)

    def revert(self, name: str) -> None:
        if name in self._marks:
            self._marks.remove(name)
            remove_tree(self.upper)
            if not (marked := self._scratch.path / f"mark-{name}").exists():
                self.overlay.make_top(marked)
            marked.rename(self.upper)

    def differences(self) -> list[Difference]:
        try:
            found = self.overlay.differences()
        except OSError as error:
            raise BadInput(f"cannot tell what the command changed: {error.strerror}") from error
        # A difference may be a file that someone has just put in a folder which a command removed.
        for difference in found:
            self.used.note(difference.path)
        return found

    def build_on(self, other: Sandbox) -> None:
        """Show what `other` has written, as if it were already in the workspace."""
        _copy(other.upper, inherited := self._scratch.path / "inherited")
        self._layers = [inherited, self.upper]

    def close(self) -> None:
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow(self, path: str) -> str:
        relative = Path(path).relative_to(self.workspace)
        written = Path(os.path.realpath(self.upper / relative))
        if not written.is_relative_to(self.upper):
            return str(written)
        return os.path.realpath(self.workspace / written.relative_to(self.upper))


def _copy(folder: Path, to: Path) -> None:
    """Copy a folder with the whiteouts and attributes that make it an overlay layer."""
    options = ("--archive", "--preserve=xattr", "--reflink=auto")
    done = subprocess.run(["cp", *options, folder, to], capture_output=True, text=True)
    if done.returncode:
        remove_tree(to)
        raise CannotIsolate(f"cannot keep a copy of the sandbox's files: {done.stderr[-300:]}")

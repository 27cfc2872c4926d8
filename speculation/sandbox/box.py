"""`Sandbox`: one copy-on-write view of a workspace, for any number of commands in turn."""

import os
import threading
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Self

from ledger.errors import BadInput
from speculation.sandbox import overlay
from speculation.sandbox.layout import Exposure, Layout, checked_workspace
from speculation.sandbox.marks import Mark, copy_layer
from speculation.sandbox.outcome import Outcome, add_absences, add_secrets, outcome_of
from speculation.sandbox.overlay import Change, Difference, Overlay
from speculation.sandbox.places import Places, is_under
from speculation.sandbox.scratch import Scratch, remove_tree
from speculation.sandbox.secret_files import is_secret
from speculation.sandbox.shell import Shell
from speculation.sandbox.supervisor import Ending, Limits, Supervisor
from speculation.sandbox.trace import Attempt, StrictTrace, Trace
from speculation.sandbox.used_files import UsedFiles

_RUNS_MAX = 8
_FRESH_NS = 20_000_000
_NEVER = 2**63
# It makes a folder wholly the sandbox's own, which the overlay can then rename.
_COPY_UP = 'for f; do cp -a "$f" "$f.~own~" && rm -rf "$f" && mv "$f.~own~" "$f"; done'


class Sandbox:
    """A copy-on-write view of a workspace. Only one thread may use it at a time."""

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        limits: Limits | None = None,
        exposure: Exposure | None = None,
    ) -> None:
        self.workspace = checked_workspace(workspace)
        self._limits, self._scratch = limits or Limits(), Scratch()
        self._layout = Layout(self.workspace, self._scratch.path, exposure or Exposure())
        self.upper = self._layout.upper
        self.used = UsedFiles(self.workspace)
        self.overlay = Overlay(self.workspace, self.upper)
        folders = self._layout.git_folders
        self._git_overlays = {each: Overlay(each, self._layout.upper_of(each)) for each in folders}
        self._running: tuple[Shell, Places] | None = None
        # How many times the files may have changed, and at which of those each copy was made.
        self.version = 0
        self._marks: dict[str, tuple[int, Mark]] = {}
        self._changes: tuple[int, list[Change]] = -1, []
        # Since when the mounted overlay has been looking names up.
        self._warm_ns = _NEVER
        self._started_early_ns, self._has_run = 0, False
        self._closing = threading.Lock()
        self._cleared: set[str] = set()

    def start(self) -> None:
        """Start it in the background, so that the first command need not wait for that."""
        self._shell(Trace.options)
        self._started_early_ns = self._started_early_ns or time.time_ns()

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
        stop = stop or threading.Event()
        if self._started_early_ns and not self._has_run:
            self._catch_up()
        self._has_run = True
        if strict:
            ending, trace, _ = self._run_once(words, input, stop, StrictTrace)
            return outcome_of(ending, trace, self.changes())
        ending, trace, places, tries = self._run_faithfully(words, input, stop)
        outcome = outcome_of(ending, trace, self.changes())
        outcome.add_tries(tries)
        if ending.exit_status:
            outcome.add_tries([Attempt("write", path, 1) for path in sorted(trace.foreign)])
        add_absences(outcome, trace, self._layout, places, words)
        add_secrets(outcome, trace, self._layout, words)
        return outcome

    def mark(self, name: str) -> None:
        """Remember the sandbox's files as they are, for one `revert`."""
        version, mark = self._marks.get(name) or (-1, self._new_mark(name))
        if version != self.version:
            self._marks[name] = -1, mark
            mark.update()
            self._marks[name] = self.version, mark

    def revert(self, name: str) -> None:
        version, mark = self._marks.get(name, (-1, None))
        if mark is not None and version not in (-1, self.version):
            self.stop()
            del self._marks[name]
            mark.restore()
            self.version += 1

    def changes(self) -> list[Change]:
        """As of the last command that wrote."""
        if self._changes[0] != self.version:
            self._changes = self.version, overlay.as_changes(self.differences())
        return list(self._changes[1])

    def differences(self) -> list[Difference]:
        """Git's own files are under `.git`, wherever it keeps them."""
        try:
            found = self.overlay.differences()
            in_git = [
                each._replace(path=self._layout.name_in_git(folder / each.path))
                for folder, git_overlay in self._git_overlays.items()
                for each in git_overlay.differences()
                if each.path != overlay.TOP
            ]
        except OSError as error:
            raise BadInput(f"cannot tell what the command changed: {error.strerror}") from error
        # A difference may be a file that someone has just put in a folder which a command removed.
        for difference in found:
            self.used.note(difference.path)
        return in_git + found

    def sides(self, path: str) -> tuple[Path, Path]:
        """Where the machine has a path that `differences` lists, and where commands write it."""
        return self._layout.sides(path)

    def build_on(self, other: Sandbox) -> None:
        """Show what `other` has written, as if its patch were already in the workspace."""
        self.stop()
        copy_layer(other.upper, self._layout.inherited)
        remove_tree(self._layout.inherited / ".git")

    def stop(self) -> None:
        """End its processes, and keep its files. The next command sees the workspace afresh."""
        running, self._running, self._warm_ns = self._running, None, _NEVER
        if running is not None:
            running[0].close()

    def close(self) -> None:
        with self._closing:  # A workspace may be closing it too, in the background.
            self.stop()
            self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _catch_up(self) -> None:
        """It has looked at nothing yet, so what others did while it waited is no change to it."""
        self.used.begin_now()
        if time.time_ns() > self._started_early_ns + _FRESH_NS:
            self.overlay = Overlay(self.workspace, self.upper)
            if not self._layout.is_current():
                self.stop()

    def _shell(self, tracing: Sequence[str]) -> tuple[Shell, Places]:
        if self._running and (
            self._running[0].tracing != tracing
            or (self._running[0].is_ready and self._running[0].has_ended)
        ):
            self.stop()
        if self._running is None:
            arguments = self._layout.arguments()
            self._running = Shell(arguments, tracing, self._scratch.path), Places(self._layout)
        return self._running

    def _run_faithfully(
        self, words: list[str], input: bytes, stop: threading.Event
    ) -> tuple[Ending, Trace, Places, list[Attempt]]:
        """Nothing outside has seen a run, so one that the sandbox got wrong can be made again."""
        unmoved: set[str] = set()
        if self._is_behind(time.time_ns()):
            self.stop()
        for runs in count(1):
            self.mark("command")
            exposed: set[Path] = set()
            if unmoved:
                copying = ["sh", "-c", _COPY_UP, "sh", *sorted(unmoved)]
                exposed = self._exposed_by(self._run_once(copying, b"", stop, Trace)[1])
            began_ns = time.time_ns()
            ending, trace, places = self._run_once(words, input, stop, Trace)
            exposed, stuck = exposed | self._exposed_by(trace), self._stuck_in(trace) - unmoved
            self._layout.discovered |= exposed
            is_wrong = exposed or stuck or (runs == 1 and self._is_behind(began_ns))
            if not is_wrong or runs == _RUNS_MAX or trace.has_written_privately or ending.limit:
                break
            unmoved |= stuck
            self.revert("command")
            self.stop()
        tries = [Attempt("write", path, 1) for path in sorted(stuck)]
        if exposed:
            self._wipe()
            tries += (Attempt("read", str(path), 1) for path in sorted(exposed))
            ending = ending._replace(stdout=b"", stderr=b"")
        return ending, trace, places, tries

    def _is_behind(self, until_ns: int) -> bool:
        """A mounted overlay remembers names, though someone may have replaced or removed them."""
        return self._warm_ns < until_ns and self.used.have_folders_changed(self._warm_ns, until_ns)

    def _run_once(
        self, words: list[str], input: bytes, stop: threading.Event, kind: type[Trace]
    ) -> tuple[Ending, Trace, Places]:
        shell, places = self._shell(kind.options)
        trace = kind(places, self._note)
        try:
            if not shell.is_ready:
                Supervisor(shell, self._limits, stop).await_start()
                shell.is_ready, self._warm_ns = True, time.time_ns()
            ending = Supervisor(shell, self._limits, stop).run(words, input, trace)
        except BaseException:
            self.version += 1
            self.stop()
            raise
        self.version += trace.has_written or bool(ending.limit)
        if ending.limit or shell.has_ended:
            self.stop()
        return ending, trace, places

    def _note(self, path: str, is_listed: bool) -> None:
        inside = f"{self.workspace}/"
        self.used.note(path[len(inside) :] if f"{path}/".startswith(inside) else path, is_listed)

    def _exposed_by(self, trace: Trace) -> set[Path]:
        """The secrets that it used, which are new or have a name that gave no sign."""
        unjudged = (trace.touched | trace.searched) - self._cleared
        found = {path for path in unjudged if "/.git/" not in path and is_secret(path)}
        self._cleared |= unjudged - found
        for hidden in map(str, self._layout.to_hide()):
            if any(is_under(path, hidden) for path in trace.touched | trace.searched):
                found.add(hidden)
        return {path for path in map(Path, found) if not self._layout.mask.covers(path.resolve())}

    def _stuck_in(self, trace: Trace) -> set[str]:
        """The folders that it failed to rename. `mv` copies one instead, and git does not."""
        uppers = {
            path: self.upper / Path(path).relative_to(self.workspace) for path in trace.unmoved
        }
        return {path for path, upper in uppers.items() if upper.is_dir() or not upper.exists()}

    def _wipe(self) -> None:
        """Clear every place to which the last command may have copied a secret."""
        self.revert("command")
        self.stop()
        self._layout.empty_private_folders()

    def _new_mark(self, name: str) -> Mark:
        return Mark(self._layout.written, self._scratch.path / f"mark-{name}")

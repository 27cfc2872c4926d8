"""`Files`: one branch's view of a workspace, and the patch that it becomes."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ledger.downstream import Call, short_id
from ledger.errors import BadInput, Code, Refusal
from ledger.model.ids import new_id
from ledger.model.parsing import COMMAND_BYTES_MAX
from speculation.errors import Escaped, OverLimit
from speculation.patches.making import Selection, make_patch, matches
from speculation.patches.patch import Patch
from speculation.running import in_thread, uninterrupted
from speculation.sandbox.box import Outcome, Sandbox
from speculation.sandbox.overlay import Change, as_changes
from speculation.tickets import NotSpeculated
from speculation.tools import Work
from speculation.workspace import Workspace

type Perform = Callable[[Work], Awaitable[Any]]

_PATCH_BYTES_MAX = COMMAND_BYTES_MAX - 1_024
# iconv fails on text that is not UTF-8, where reading through `cat` would lose bytes.
_READ = ("iconv", "-f", "UTF-8", "-t", "UTF-8", "--")
_WRITE = 'mkdir -p -- "$(dirname -- "$0")" && cat > "$0"'


class Files:
    """One branch's view of a workspace. Its commands run one at a time, and see its own writes."""

    def __init__(
        self,
        workspace: Workspace,
        home: Path | None,
        *,
        perform: Perform,
        add_step: Perform,
        reports_escape: bool,
    ) -> None:
        """`perform` runs a call as the branch would. `add_step` always runs it under a ticket."""
        # A hook that may refuse a command's changes by raising, which undoes them.
        self.review: Callable[[Selection], None] | None = None
        # Whether adding or removing a file in a folder that a command listed counts as a change.
        self.minds_listings = False
        self.sandbox: Sandbox | None = None
        self.patch: Patch | None = None
        self._workspace, self._home = workspace, home
        self._perform_in_branch, self._add_step = perform, add_step
        self._reports_escape = reports_escape
        self._turn = asyncio.Lock()
        self._has_run = self._is_closed = False

    async def run(self, command: Sequence[str], *, input: str | bytes = b"") -> Outcome:
        """Run a command, and return its outcome even if it fails.

        A command that tries to leave the sandbox raises Escaped, and one that is killed at a limit
        raises OverLimit.
        """
        return await self._perform(command, input, is_screened=True)

    async def read(self, path: str) -> str:
        return _succeeded(await self.run([*_READ, path]), path).stdout

    async def write(self, path: str, content: str | bytes) -> None:
        _succeeded(
            await self._perform(["sh", "-c", _WRITE, path], content, is_screened=False), path
        )

    async def changes(self) -> list[Change]:
        """What the branch's patch would change, if the branch won now."""
        async with self._turn:
            return as_changes((await self._off_loop(self._select)).kept) if self.sandbox else []

    async def mark(self, name: str) -> None:
        async with self._turn:
            await self._off_loop(lambda: self._opened().mark(name))

    async def revert(self, name: str) -> None:
        async with self._turn:
            await self._off_loop(lambda: self._opened().revert(name))

    async def seal(self) -> None:
        """Add the step whose intent is the patch, and whose base version covers every file used."""
        if not self._has_run or self.patch is not None:
            return
        async with self._turn:
            patch = await self._off_loop(lambda: self._make_patch(_PATCH_BYTES_MAX))
        workspace, since = self._workspace, f"as of {time.time_ns()}"
        content = msgspec.to_builtins(patch)
        resource = f"{workspace.name}:{short_id(str(workspace.path))[:8]}"

        async def versions() -> dict[str, str]:
            moved = await in_thread(self._changed_by_others)
            return {resource: "changed since" if moved else since}

        async def offer(_: object = None) -> Any:
            await in_thread(self._require_unchanged)
            return content

        work = Work(
            tool=workspace,
            input="patch",
            early=offer,
            normally=offer,
            versions=versions,
            intent=content if patch.steps else None,
            link=workspace.link,
            is_screened=False,
            is_stored=False,
            is_counted=False,
        )
        try:
            await self._add_step(work)
        except NotSpeculated as why:
            raise Refusal(Code(str(why)), f"the patch of {workspace.name} got no ticket") from None
        self.patch = patch

    async def close(self) -> None:
        self._is_closed = True
        async with self._turn:
            if self.sandbox is not None:
                await self._off_loop(self.sandbox.close)

    async def _perform(
        self, command: Sequence[str], input: str | bytes, is_screened: bool
    ) -> Outcome:
        data = input.encode() if isinstance(input, str) else input
        holds_turn = False

        async def run(_: object = None) -> Outcome:
            nonlocal holds_turn
            await self._turn.acquire()
            holds_turn, stop = True, threading.Event()
            return await self._off_loop(lambda: self._run(command, data, stop), stop)

        async def run_and_apply() -> Outcome:
            outcome = await run()
            await self._off_loop(self._apply_now)
            return outcome

        work = Work(
            tool=self._workspace,
            input={"command": command, "input": data},
            early=run,
            normally=run_and_apply,
            is_screened=is_screened,
            reports_escape=self._reports_escape,
        )
        try:
            outcome: Outcome = await self._perform_in_branch(work)
        except BaseException:
            if holds_turn and self.sandbox is not None and not self._is_closed:
                await self._off_loop(partial(self.sandbox.revert, "command"))
            raise
        finally:
            if holds_turn:
                self._turn.release()
        self._has_run = True
        return outcome

    def _run(self, command: Sequence[str], input: bytes, stop: threading.Event) -> Outcome:
        sandbox = self._opened()
        sandbox.mark("command")
        outcome = sandbox.run(command, input=input, stop=stop)
        if outcome.egress:
            tried = ", ".join(f"{each.kind} {each.target}" for each in outcome.egress[:3])
            raise Escaped(f"{command[0]} tried to leave the sandbox: {tried}", outcome)
        if outcome.limit:
            raise OverLimit(f"{command[0]} was killed at the limit on {outcome.limit}", outcome)
        if self.review is not None:
            self.review(self._select())
        return outcome

    def _apply_now(self) -> None:
        """After the choice, apply each command's changes to the workspace, with no ticket."""
        sandbox = self._opened()
        if self.patch is not None:
            sandbox.used.expect(self.patch.versions())
        self.patch = self._make_patch(None)
        arguments = msgspec.to_builtins(self.patch)
        if self.patch.steps:
            self._workspace.executor.apply(Call(new_id("direct"), self._workspace.name, arguments))

    def _make_patch(self, bytes_max: int | None) -> Patch:
        kept = self._select().kept
        self._require_unchanged()
        return make_patch(self._opened(), kept, bytes_max)

    def _changed_by_others(self) -> list[str]:
        used, ignore = self._opened().used, (".git", *self._workspace.ignore)
        strays = used.came_or_went() if self.minds_listings else []
        moved = [path for path in used.changed() if not matches(path, self._workspace.ignore)]
        return moved + [path for path in strays if not matches(path, ignore)]

    def _require_unchanged(self) -> None:
        if moved := self._changed_by_others():
            more = f" (and {len(moved) - 1:,} more)" if moved[1:] else ""
            raise Refusal(Code.BASE_CHANGED, f"someone else has changed {moved[0]}{more}")

    def _select(self) -> Selection:
        return Selection.of(self._opened(), self._workspace.ignore)

    def _opened(self) -> Sandbox:
        if self._is_closed:
            raise BadInput("this sandbox has closed, with its speculation")
        if self.sandbox is None:
            self.sandbox = self._workspace.open_sandbox(self._home)
        return self.sandbox

    def _off_loop[T](
        self, work: Callable[[], T], stop: threading.Event | None = None
    ) -> Awaitable[T]:
        """Run `work` on a thread, and wait for it even if cancelled.

        A thread cannot be cancelled, and it owns the sandbox until it ends.
        """

        async def wait() -> T:
            running = in_thread(work)
            try:
                return await asyncio.shield(running)
            except asyncio.CancelledError:
                if stop is not None:
                    stop.set()
                await uninterrupted(asyncio.gather(running, return_exceptions=True))
                raise

        return wait()


def _succeeded(outcome: Outcome, path: str) -> Outcome:
    if outcome.exit_status:
        kind = FileNotFoundError if "No such file" in outcome.stderr else OSError
        raise kind(outcome.stderr.strip() or f"cannot use {path}")
    return outcome

"""`Files`: one branch's view of a workspace, and the patch that it becomes."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from typing import Any

from ledger.downstream import short_id
from ledger.errors import BadInput, Code, Refusal, SpecledgerError
from ledger.model.ids import new_id
from speculation.errors import Escaped, OverLimit, Rejected
from speculation.left_out import has_set_work_aside, not_kept
from speculation.patches import leftovers
from speculation.patches.making import Proposal
from speculation.patches.offering import Offer
from speculation.patches.patch import Patch
from speculation.patches.selection import Selection, matcher
from speculation.running import in_thread, uninterrupted
from speculation.sandbox.box import Sandbox
from speculation.sandbox.outcome import Outcome
from speculation.sandbox.overlay import Change, Difference, as_changes
from speculation.tickets import Issuer, NotSpeculated
from speculation.tools import Grant, Work
from speculation.workspace import Workspace

type Perform = Callable[[Work], Awaitable[Any]]

# iconv fails on text that is not UTF-8, where reading through `cat` would lose bytes.
_READ = ("iconv", "-f", "UTF-8", "-t", "UTF-8", "--")
_WRITE = 'mkdir -p -- "$(dirname -- "$0")" && cat > "$0"'
_SET_ASIDE = (
    "it left work in a stash or on another branch, which no patch keeps, so applying it could lose "
    "uncommitted edits: pop the stash, or stay on the commit"
)


class Files:
    """One branch's view of a workspace. Its commands run one at a time, and see its own writes."""

    def __init__(
        self,
        workspace: Workspace,
        issuer: Issuer,
        *,
        perform: Perform,
        add_step: Perform,
    ) -> None:
        """`perform` runs a call as the branch would. `add_step` always runs it under a ticket."""
        # A hook that may refuse a command's changes by raising, which undoes them.
        self.review: Callable[[Selection], None] | None = None
        # Whether adding or removing a file in a folder that a command listed counts as a change.
        self.minds_listings = False
        self.sandbox: Sandbox | None = None
        self.patch: Patch | None = None
        # Once this is set, a worker may need the patch's bundle, so closing leaves it.
        self.may_be_promoted = False
        self._workspace = workspace
        self._ledger, self._checks = issuer.logbook.ledger, issuer.checks
        self._offer: Offer | None = None
        self._kept: list[Difference] = []
        self._perform_in_branch, self._add_step = perform, add_step
        self._turn = asyncio.Lock()
        self._has_run = self._is_closed = self._is_held_back = False
        self._home = None if self._ledger is None else self._ledger.home.path
        self._reviewed_version = -1
        self._starting = asyncio.create_task(self._start_early())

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
        return as_changes(await self.kept())

    async def kept(self) -> list[Difference]:
        async with self._turn:
            return (await self._off_loop(self._select)).kept if self._has_run else []

    async def not_kept(self) -> list[str]:
        """A sentence for each thing that the patch leaves out, such as a commit."""
        async with self._turn:
            is_used = self.sandbox is not None and self._has_run and not self._is_closed
            sentences = await self._off_loop(lambda: not_kept(self._opened())) if is_used else []
        if self._is_held_back:
            sentences.append(f"Its latest changes were not applied: {_SET_ASIDE}.")
        return sentences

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
            await self._off_loop(self._make_offer)
        offer, ledger = self._offer, self._ledger
        assert offer is not None and ledger is not None
        workspace, since = self._workspace, f"as of {time.time_ns()}"
        resource = f"{workspace.name}:{short_id(str(workspace.path))[:8]}"

        async def versions() -> dict[str, str]:
            moved = await in_thread(self._changed_by_others)
            return {resource: "changed since" if moved else since}

        def store(ticket: str) -> None:
            self._require_unchanged()
            offer.store(workspace.executor.bundles, ledger.home, ticket)

        async def prepare(grant: Grant) -> Any:
            await offer.validate(self._checks, workspace.name)
            async with self._turn:
                await self._off_loop(lambda: store(grant.id))
            return offer.intent

        work = Work(
            tool=workspace,
            input="patch",
            early=prepare,
            normally=None,
            versions=versions,
            intent=offer.intent if offer.patch.steps else None,
            link=workspace.link,
            is_screened=False,
            is_stored=False,
            is_counted=False,
        )
        try:
            await self._add_step(work)
        except NotSpeculated as why:
            raise Refusal(Code(str(why)), f"the patch of {workspace.name} got no ticket") from None
        self.patch = offer.patch

    async def close(self) -> None:
        self._is_closed = True
        async with self._turn:
            if self.sandbox is not None:
                await self._off_loop(self._clean_up)

    async def _start_early(self) -> None:
        with suppress(SpecledgerError, OSError):  # The first command will meet what is wrong.
            async with self._turn:
                await self._off_loop(lambda: self._opened().start())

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
            reports_escape=self._workspace.report_escapes,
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
        if self.review is not None and self._reviewed_version != sandbox.version:
            self.review(self._select())
            self._reviewed_version = sandbox.version
        return outcome

    def _apply_now(self) -> None:
        """After the choice, apply each command's changes to the workspace, with no ticket."""
        sandbox = self._opened()
        self._is_held_back = has_set_work_aside(sandbox)
        if self._is_held_back:  # Its changes wait until a later command brings that back.
            return
        if self.patch is not None:
            sandbox.used.expect(self.patch.versions())
        proposal = self._propose()
        self.patch = proposal.patch
        if self.patch.steps:
            self._workspace.executor.apply_directly(new_id("direct"), self.patch, proposal.content)

    def _propose(self) -> Proposal:
        self._kept = self._select().kept
        self._require_unchanged()
        return Proposal(self._opened(), self._kept)

    def _make_offer(self) -> None:
        if self._offer is not None:  # An earlier try got no further than its ticket.
            self._offer.withdraw()
        proposal = self._propose()
        if proposal.patch.steps and has_set_work_aside(self._opened()):
            raise Rejected("patch", _SET_ASIDE)
        self._offer = Offer(proposal)

    def _clean_up(self) -> None:
        assert self.sandbox is not None
        self._workspace.close_sandbox(self.sandbox, self._ledger)
        if self._offer is not None and not self.may_be_promoted:
            self._offer.withdraw()
        if self._ledger is not None and self.may_be_promoted:
            leftovers.sweep(self._ledger)

    def _changed_by_others(self) -> list[str]:
        sandbox, ignore = self._opened(), self._workspace.ignore
        strays = sandbox.used.came_or_went() if self.minds_listings else []
        moved = [
            *filterfalse(matcher(ignore), sandbox.used.changed()),
            *filterfalse(matcher([".git", *ignore]), strays),
            *sandbox.overlay.changed_by_others(self._kept),
        ]
        return list(dict.fromkeys(moved))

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

"""`speculate`: run candidates at once, promote one, and leave no trace of the rest."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, Self

import msgspec

from ledger import Ledger
from ledger.errors import BadInput, Code, Refusal
from ledger.inputs.moments import Duration, milliseconds
from ledger.model.commands import Observation, ToolUse
from ledger.model.results import require_ok
from speculation import delivery
from speculation.branch import Branch
from speculation.checks import Checks
from speculation.logbook import LOGBOOK, Logbook, new_plan
from speculation.recorder import Recorder, command
from speculation.running import speculating, uninterrupted
from speculation.sweeps import may_run_again
from speculation.tickets import Issuer, read_versions
from speculation.tracing import Span
from speculation.watch import watch

# The branch that a decision names when the choice is to do nothing.
NOTHING = "(nothing)"
# What a new policy can make of a promotion, or of the ticket for a branch's patch.
_OF_A_SWEEP = (Code.TICKET_CLOSED, Code.NOT_IN_ROLLOUT, Code.TTL_TOO_LONG)


class Receipt(msgspec.Struct, frozen=True):
    # The promotion's id. None if there was no ledger, and so nothing was speculated.
    id: str | None
    branch: str | None
    # What the winner's function returned.
    result: Any
    tickets: list[str]
    effects: list[str]
    # For each call that ran normally, by its id: the salt of its arguments' digest.
    salts: dict[str, str] = {}
    # A sentence for each thing that its sandboxes did and no patch carries, such as a commit.
    not_kept: list[str] = []


class Speculation:
    """Runs branches at once, and promotes one.

    Use it with `async with`. On leaving the block, the losers stop and their holds are released.
    """

    def __init__(
        self,
        ledger: Ledger | None,
        *,
        run: str,
        principal: str,
        ttl: Duration = timedelta(minutes=2),
        checks: Checks | None = None,
        control: float = 0,
        deliver: bool = True,
        patience: Duration = timedelta(seconds=2),
    ) -> None:
        self._plan = new_plan(ledger, run, principal)
        if not 0 <= control <= 1:
            raise BadInput(f"control is a share of runs, from 0 to 1, not {control}")
        self.branches: list[Branch] = []
        # Fields that the owner sets, to override those of this speculation's observation.
        self.notes: dict[str, Any] = {}
        self._ledger, self._deliver = ledger, deliver
        self._patience_seconds = milliseconds(patience) / 1000
        self._recorder = Recorder(ledger, self._patience_seconds)
        self._logbook = Logbook(ledger, self._recorder, self._plan)
        self._outer_logbook: Logbook | None = None
        self._issuer = Issuer(self._logbook, milliseconds(ttl), checks or Checks())
        self._issuer.is_control = random.random() < control
        self._started_at = datetime.now(UTC)
        self._chosen_at: datetime | None = None
        self._ended_at: datetime | None = None
        self._is_open = self._is_promoted = self._is_promoting = self._is_delivered = False
        self._winner: Branch | None = None
        # A branch whose promotion was sent, with no answer.
        self._doubtful: Branch | None = None
        self._clean_up: asyncio.Future[None] | None = None
        self._watch: asyncio.Task[None] | None = None
        self._tracing = ExitStack()

    async def __aenter__(self) -> Self:
        if speculating():
            raise BadInput("a branch cannot speculate: what it promoted would outlive its losing")
        self._is_open = True
        if (outlook := await self._issuer.read_outlook()) is not None:
            self._plan["revision"] = outlook.revision + 1
        if self._ledger is not None:
            self._watch = asyncio.create_task(watch(self.branches))
        self._recorder.defer(command("set_plan", **self._plan))
        self._span = Span("speculation", run=self._plan["run"], revision=self._plan["revision"])
        self._tracing.enter_context(self._span.current())
        self._logbook.link_trace()
        self._outer_logbook = LOGBOOK.get(None)
        LOGBOOK.set(self._logbook)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_open = False
        if LOGBOOK.get(None) is self._logbook:
            LOGBOOK.set(self._outer_logbook)
        if self._watch is not None:
            self._watch.cancel()
        with self._tracing:
            await uninterrupted(self._close())

    def branch(
        self,
        name: str,
        function: Callable[..., Awaitable[Any]],
        /,
        *arguments: Any,
        **keywords: Any,
    ) -> Branch:
        """Start `function(branch, *arguments)` now. The name is in the log for ever."""
        if not self._is_open or self._is_promoted or self._is_promoting:
            raise BadInput("a branch starts within `async with`, before `promote`")
        name = str(name)
        if name in ("", NOTHING) or any(name == other.name for other in self.branches):
            raise BadInput(f"each branch needs a name of its own, and {name!r} is not one")
        branch = Branch(name, self._issuer, None if self._ledger is None else self._ledger.home)
        branch.start(function, *arguments, **keywords)
        self.branches.append(branch)
        return branch

    async def ready(self) -> list[Branch]:
        """All the branches, once none can go further without being chosen."""
        return [await branch.ready() for branch in self.branches]

    async def promote(self, choice: Branch | str | None, *, approval: str | None = None) -> Receipt:
        """Make one branch real, or with None, choose to do nothing. The others stop."""
        if not self._is_open or self._is_promoted or self._is_promoting or self._doubtful:
            raise BadInput("`promote` goes within `async with`, and succeeds once")
        if not (approval is None or (isinstance(approval, str) and approval)):
            raise BadInput(f"an approval is a reference, as text, not {approval!r:.60}")
        winner = self._find(choice)
        self._chosen_at, self._is_promoting = datetime.now(UTC), True
        try:
            for other in self.branches:
                if other is not winner and other.state == "running":
                    other.stop()
            try:
                receipt, effects = await self._promote_once(winner, approval)
            except Exception as error:
                if winner is None or not await self._start_again(winner, error, approval):
                    raise
                receipt, effects = await self._promote_once(winner, approval)
            result = None if winner is None else await winner.finish_normally(approval)
        finally:
            self._is_promoting, self._ended_at = False, datetime.now(UTC)
        tickets = [step.ticket for step in winner.live_steps()] if winner else []
        name, salts = winner.name if winner else None, dict(self._logbook.salts)
        views = winner.sandboxes.values() if winner else ()
        not_kept = [sentence for files in views for sentence in await files.not_kept()]
        return Receipt(receipt, name, result, tickets, effects, salts, not_kept)

    async def _promote_once(
        self, winner: Branch | None, approval: str | None
    ) -> tuple[str | None, list[str]]:
        if winner is not None:
            winner.is_awaited = True
            await winner
            # Before the promotion, so that none of the branch's other holds is taken either.
            for work in winner.deferred if approval is None else ():
                self._issuer.require_no_approval(work)
            await winner.seal()
        return await uninterrupted(self._commit(winner, approval))

    async def _start_again(self, winner: Branch, error: Exception, approval: str | None) -> bool:
        """If a change elsewhere is all that stopped the winner, run it again, under new tickets."""
        is_refused = isinstance(error, Refusal) and error.code in _OF_A_SWEEP
        is_open = winner.may_wait and not (self._is_promoted or self._doubtful)
        if not (is_open and (is_refused or (winner.is_swept and error is winner.error))):
            return False
        if not (winner.steps and await may_run_again(self._issuer, winner.steps)):
            return False
        for step in winner.live_steps():
            if approval is None:
                self._issuer.require_no_approval(step.work)
            if await read_versions(step.work) != step.versions:
                message = f"what {step.work.tool.name} read has changed since"
                raise Refusal(Code.BASE_CHANGED, message) from None
        if not await winner.wind_up(self._patience_seconds):
            return False
        # What it held may be the last of its kind.
        await delivery.release_holds(self._ledger, winner.steps)
        winner.start_again()
        return True

    def _find(self, choice: Branch | str | None) -> Branch | None:
        for branch in self.branches:
            if choice is branch or choice == branch.name:
                if branch.state == "stopped":
                    raise BadInput(f"branch {branch.name} was stopped, so it cannot win")
                return branch
        if choice is not None:
            raise BadInput(f"{choice!r} is not one of this speculation's branches")
        return None

    async def _commit(
        self, winner: Branch | None, approval: str | None
    ) -> tuple[str | None, list[str]]:
        steps, ledger = winner.live_steps() if winner else [], self._ledger
        # An authorizer has its say even on a branch that ran nothing early.
        is_needed = ledger is not None and bool(steps or ledger.has_authorizer)
        promoted = None
        if is_needed or not self._recorder.is_offline:
            name = winner.name if winner else NOTHING
            promoted = await self._issuer.promote(name, steps, approval, insist=is_needed)
        if ledger is None or promoted is None:
            self._settle(winner)
            return None, []
        if promoted.get("code") == Code.UNAVAILABLE:
            self._doubtful = winner
        if winner is not None and (promoted["ok"] or self._doubtful):
            for files in winner.sandboxes.values():
                files.may_be_promoted = True
        require_ok(promoted)
        self._recorder.is_offline = False
        self._settle(winner)
        works = {step.ticket: step.work for step in steps}
        # No worker can call a dry-run tool's `commit`, which is a function in this process.
        links = [
            work.link if self._deliver or work.tool.kind == "dry_run" else None
            for work in (works[effect.partition("/")[2]] for effect in promoted["effects"])
        ]
        if any(links) or (winner is not None and winner.state != "done"):
            for effect, link in zip(promoted["effects"], links, strict=True):
                link = link if self._issuer.may_deliver else None
                await delivery.apply_effect(ledger, link, effect, self._issuer.ttl_ms / 1000)
        self._is_delivered = True
        return promoted["id"], promoted["effects"]

    def _settle(self, winner: Branch | None) -> None:
        self._is_promoted, self._winner = True, winner
        self._clean_up = asyncio.ensure_future(self._end_losers())

    async def _end_losers(self) -> None:
        losers = [branch for branch in self.branches if branch is not self._winner]
        await asyncio.gather(*(branch.close(self._patience_seconds) for branch in losers))
        steps = [step for branch in losers for step in branch.steps]
        is_recorded = self._is_promoted and not self._recorder.is_offline
        if steps and not is_recorded:
            for step in steps:
                self._issuer.drop(step, "its branch was not promoted")
            is_recorded = await self._recorder.send() is not None
        if not is_recorded:
            # Only we could promote these steps, so the downstream can be told without the ledger.
            doubtful = {step.ticket for step in self._doubtful.steps} if self._doubtful else set()
            steps = [step for step in steps if step.has_run and step.ticket not in doubtful]
        await delivery.release_holds(self._ledger if is_recorded else None, steps)

    async def _close(self) -> None:
        await (self._clean_up or self._end_losers())
        if (winner := self._winner) is not None:
            await winner.close(self._patience_seconds)
            # The ledger knows which of the winner's holds it has asked to have released.
            unused = [step for step in winner.steps if step.is_dropped or not self._is_delivered]
            await delivery.release_holds(
                None if self._recorder.is_offline else self._ledger, unused
            )
        await self._logbook.close()
        observed = msgspec.structs.replace(self._observation(), **self.notes)
        self._span.end(outcome=observed.outcome, branch=winner.name if winner else None)
        if self._ledger is not None and self.branches:
            self._ledger.observe(observed)

    def _observation(self) -> Observation:
        winner = self._winner
        ran = [step for branch in self.branches for step in branch.steps if step.has_run]
        used = winner.live_steps() if winner else []
        calls, kept = (
            Counter(step.work.tool.name for step in steps if step.work.is_counted)
            for steps in (ran, used)
        )
        held_back = {tool: ToolUse(0, 0) for branch in self.branches for tool in branch.held_back}
        tokens = sum(branch.tokens for branch in self.branches)
        reason = next(filter(None, (branch.waits_for for branch in self.branches)), None)
        # Only runs that were picked blindly can be compared with those that speculated.
        is_control = self._issuer.is_control or reason == Code.NOT_IN_ROLLOUT
        lost: Literal["miss", "aborted"] = "miss" if self._chosen_at else "aborted"
        return Observation(
            run=self._plan["run"],
            kind="branches",
            mode="speculated" if ran else "control" if is_control else "normal",
            outcome="hit" if used else lost if ran else "none",
            reason=None if ran else reason,
            started_at=self._started_at,
            completed_at=winner.ready_at if winner else None,
            accepted_at=self._chosen_at,
            ended_at=self._ended_at or datetime.now(UTC),
            tools=held_back | {tool: ToolUse(n, n - kept[tool]) for tool, n in calls.items()},
            tokens=tokens,
            wasted_tokens=tokens - (winner.tokens if winner else 0),
        )


speculate = Speculation

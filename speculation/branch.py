"""`Branch`: one candidate, running as a task."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Generator, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal, Self

from ledger.downstream import Entry
from ledger.errors import BadInput, Code, Refusal
from ledger.home import Home
from speculation.direct_holds import DirectHold
from speculation.errors import NotAllowed, NotApplied
from speculation.files import Files
from speculation.holds import HoldTool
from speculation.running import UNPROMOTED, invoke
from speculation.sandbox.overlay import Difference
from speculation.second_run import Choice
from speculation.sweeps import may_hold_again
from speculation.tickets import Issuer, NotSpeculated, Step
from speculation.tools import Tool, Work, name_of
from speculation.workspace import Workspace

State = Literal["running", "waiting", "done", "failed", "stopped"]


class Branch:
    """One candidate. Awaiting it gives its function's result, or None if it waits to be chosen."""

    def __init__(self, name: str, issuer: Issuer, home: Home | None) -> None:
        self.name = name
        # The reason that the branch is waiting, or had to wait.
        self.waits_for: str | None = None
        self.tokens = 0
        # The tools that the branch would have run early, had its run not been picked as a control.
        self.held_back: set[str] = set()
        self.steps: list[Step] = []
        # The calls that wait for the choice.
        self.deferred: list[Work] = []
        self.sandboxes: dict[Workspace, Files] = {}
        self.ready_at: datetime | None = None
        # If false, a call that would wait raises NotAllowed.
        self.may_wait = True
        # Whether a change elsewhere has discarded its tickets, and whether `promote` waits for it.
        self.is_swept = self.is_awaited = False
        self.issuer = issuer
        self.home = home
        self._calls: list[asyncio.Task[Any] | None] = []  # The tasks that are in a call.
        self._waiting = 0
        self._is_chosen = False
        # Set once it runs for a second time.
        self._choice: Choice | None = None
        self._failure: Refusal | None = None
        self._approval: str | None = None
        self._ready = asyncio.Event()
        self._has_won: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def call(
        self, tool: Tool | Callable[..., Any], /, *arguments: Any, **keywords: Any
    ) -> Any:
        """Call a tool early if the policy allows. Anything else waits until this branch has won."""
        if isinstance(tool, Tool):
            return await self.perform(tool.work(*arguments, **keywords))
        name = name_of(tool)
        await self._wait_to_win(name, "not_a_tool")
        call = partial(invoke, tool, *arguments, **keywords)
        return await self.issuer.logbook.call(call, name, None, [arguments, keywords], self.name)

    async def hold(
        self,
        tool: HoldTool,
        item: object,
        *,
        amount: int,
        unit: str,
        then: Mapping[str, Any] | None = None,
        arguments: Mapping[str, Any] | None = None,
        on_pending: Callable[[Entry], Any] | None = None,
    ) -> Entry:
        """Place a hold, with these private `arguments`. If this branch wins, `then` applies it.

        A pending hold is waited for, after `on_pending` has been given its entry.
        """
        if not isinstance(tool, HoldTool):
            raise BadInput(f"`hold` takes a HoldTool, not {tool!r}")
        work = tool.hold_work(self.home, item, amount, unit, then, arguments, on_pending)
        entry: Entry = await self.perform(work)
        return entry

    def sandbox(self, workspace: Workspace) -> Files:
        """This branch's own view of a workspace."""
        if workspace not in self.sandboxes:
            self.sandboxes[workspace] = Files(
                workspace,
                self.issuer,
                perform=self.perform,
                add_step=self._add_step,
            )
        return self.sandboxes[workspace]

    def spend(self, *, tokens: int) -> None:
        """Count a model's tokens, for `stats`."""
        if type(tokens) is not int or not 0 <= tokens < 2**40:
            raise BadInput(f"tokens is a whole number, not {tokens!r}")
        self.tokens += tokens

    @property
    def state(self) -> State:
        if not self._task.done():
            return "waiting" if self._waiting and not self._calls else "running"
        return "stopped" if self._task.cancelled() else "failed" if self.error else "done"

    @property
    def result(self) -> Any:
        """What the branch's function returned, or None unless the branch is done."""
        return self._task.result() if self.state == "done" else None

    @property
    def error(self) -> BaseException | None:
        return self._task.exception() if self._task.done() and not self._task.cancelled() else None

    async def ready(self) -> Self:
        """Wait until the branch can go no further without being chosen."""
        while not self._ready.is_set():
            await self._ready.wait()
        return self

    def __await__(self) -> Generator[Any, None, Any]:
        yield from self.ready().__await__()
        if self.error is not None:
            raise self.error
        return self.result

    def __repr__(self) -> str:
        return f"<Branch {self.name}: {self.state}>"

    # The methods below are for the speculation that owns this branch.

    def start(
        self, function: Callable[..., Awaitable[Any]], *arguments: Any, **keywords: Any
    ) -> None:
        async def run() -> Any:
            UNPROMOTED.set(lambda: not self.has_won)
            outcome = function(self, *arguments, **keywords)
            if not inspect.isawaitable(outcome):
                raise BadInput("a branch's function must be `async def`")
            try:
                return await outcome
            except asyncio.CancelledError:
                if self._failure is None:
                    raise
                raise self._failure from None

        self._run = run
        self._launch()

    async def wind_up(self, patience_seconds: float) -> bool:
        """End the first run, so that a second can start. False if the function will not stop."""
        if self._choice is None:
            works = [*(step.work for step in self.live_steps()), *self.deferred]
            is_whole = self.state == "done"
            self._choice = Choice(works, is_whole and await self._patches(), is_whole=is_whole)
        self._choice.begin_run()
        await self.close(patience_seconds)
        for step in self.steps:
            self.issuer.drop(step, "a change elsewhere discarded it, so its branch runs again")
        return self._task.done() and not self._calls

    def start_again(self) -> None:
        self.sandboxes, self._failure, self.waits_for = {}, None, None
        self._is_chosen = self.is_swept = False
        self._has_won = asyncio.get_running_loop().create_future()
        self._launch()

    async def perform(self, work: Work) -> Any:
        if self._choice is not None:
            self._require_as_chosen(self._choice.fault_of(work))
        reason = self.waits_for or "chosen"
        if not (self._waiting or self._is_chosen or self._has_won.done()):
            self._calls.append(caller := asyncio.current_task())
            self._note_change()
            try:
                return await self._add_step(work)
            except NotSpeculated as why:
                reason = str(why)
            finally:
                self._calls.remove(caller)
                self._note_change()
        if reason in ("control", Code.NOT_IN_ROLLOUT):
            self.held_back.add(work.tool.name)
        self.deferred.append(work)
        try:
            await self._wait_to_win(work.tool.name, reason)
        finally:
            self.deferred = [other for other in self.deferred if other is not work]
        if self._approval is None:
            self.issuer.require_no_approval(work)
        logbook, tool = self.issuer.logbook, work.tool
        if work.normally is None:
            return await self._hold_directly(work)
        return await logbook.call(work.normally, tool.name, tool.digest, work.input, self.name)

    @property
    def has_won(self) -> bool:
        return self._has_won.done() and not self._has_won.cancelled()

    def live_steps(self) -> list[Step]:
        return [step for step in self.steps if not step.is_dropped]

    async def seal(self) -> None:
        """Close the branch to new steps, and add a last step for each sandbox's patch."""
        if self._choice is not None:
            self._require_as_chosen(self._choice.fault_of_patches(await self._patches()))
            self._require_as_chosen(self._choice.fault_at_end() if self.state == "done" else None)
        self._is_chosen = True
        for files in self.sandboxes.values():
            await files.seal()

    async def finish_normally(self, approval: str | None) -> Any:
        self._approval = approval
        self._has_won.set_result(None)
        result = await self._task
        if self._choice is not None:
            self._require_as_chosen(self._choice.fault_at_end())
        return result

    def stop(self) -> None:
        self._has_won.cancel()
        for task in filter(None, {self._task, *self._calls}):
            task.cancel()

    def fail(self, refusal: Refusal) -> None:
        """Stop the branch, and raise the refusal in whoever awaits it."""
        self._failure = refusal
        self.stop()

    async def close(self, patience_seconds: float) -> None:
        """Stop the branch and close its sandboxes.

        A function that will not stop is left to run, and can call nothing.
        """
        self.stop()
        await asyncio.wait({self._task, *filter(None, self._calls)}, timeout=patience_seconds)
        for files in self.sandboxes.values():
            await files.close()

    def _launch(self) -> None:
        self._task = asyncio.create_task(self._run(), name=f"branch {self.name}")
        self._task.add_done_callback(lambda _: self._note_change())
        self._note_change()

    async def _hold_directly(self, work: Work) -> Entry:
        new_hold = partial(DirectHold, self.issuer.logbook, work, self.issuer.ttl_ms)
        try:
            return await (first := new_hold()).take(self.name, self._approval)
        except Refusal as refusal:
            is_closed = refusal.code is Code.TICKET_CLOSED
            if not (is_closed and await may_hold_again(self.issuer, first.id, work.tool)):
                raise
        return await new_hold().take(self.name, self._approval)

    async def _patches(self) -> dict[Workspace, list[Difference]]:
        kept = {workspace: await files.kept() for workspace, files in self.sandboxes.items()}
        return {workspace: changes for workspace, changes in kept.items() if changes}

    def _require_as_chosen(self, fault: str | None) -> None:
        if fault is not None:
            message = f"the tickets of branch {self.name} were discarded, and run again {fault}"
            if self.has_won:
                raise NotApplied(f"of branch {self.name}", "failed", message)
            raise Refusal(Code.TICKET_CLOSED, message)

    async def _add_step(self, work: Work) -> Any:
        return await self.issuer.run(work, self.name, self.steps)

    async def _wait_to_win(self, what: str, reason: str) -> None:
        if self.has_won:
            return
        if self._has_won.cancelled():
            raise NotAllowed(f"branch {self.name} has lost, so it cannot call {what}")
        self.waits_for = self.waits_for or reason
        if not self.may_wait:
            raise NotAllowed(f"{what} may not run ahead ({reason})")
        self._waiting += 1
        self._note_change()
        try:
            await asyncio.shield(self._has_won)
        finally:
            self._waiting -= 1
            self._note_change()

    def _note_change(self) -> None:
        if self.state == "running" or self._calls:
            self._ready.clear()
            return
        self._ready.set()
        if not self._has_won.done():
            self.ready_at = datetime.now(UTC)

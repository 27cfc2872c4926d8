"""One read that runs under a ticket before the model asks for it."""

import asyncio
import secrets
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from typing import Any

import msgspec

from ledger.errors import Code
from ledger.model.events import PublishedTool
from ledger.model.ids import GUESS
from ledger.rules.candidates import in_rollout
from speculation.logbook import Logbook
from speculation.loop.limits import Backoff
from speculation.recorder import command
from speculation.running import UNPROMOTED, once_idle
from speculation.tickets import Issuer, NotSpeculated, Step
from speculation.tools import Grant, Work
from speculation.tracing import Span

_BRANCH = "guess"
# A real call waits this long for a guess that has yet to get its ticket, and then runs without it.
_TICKET_WAIT_SECONDS = 0.05
_PROMOTION_SECONDS = 0.5
_REASONS = {
    "context": "a context variable had changed",
    "write": "a write, or another change, came first",
    "too_old": "it grew too old",
    "not_asked_for": "the model did not ask for it",
    "new_policy": "the policy changed",
    "not_started": "the model asked before it had started",
}


class Unusable(Exception):
    """The call must run normally. The exception's text is the reason."""


class Guess:
    def __init__(
        self,
        work: Work,
        entry: PublishedTool,
        session: Issuer,
        slots: asyncio.Semaphore,
        backoff: Backoff,
    ) -> None:
        self.started_at: datetime | None = None
        self.completed_at: datetime | None = None
        self._tool, self._slots, self._backoff = work.tool, slots, backoff
        self._early, self._session = work.early, session
        self._issuer = _issuer_of_its_own(session, entry)
        self._steps: list[Step] = []
        self._has_slot = False
        self.context = copy_context()
        self._has_started = asyncio.Event()
        self._span = Span("guess", run=session.plan["run"], tool=work.tool.name)
        own = msgspec.structs.replace(work, early=self._call, is_checked=False)
        self.task = asyncio.create_task(self._run(own), name=f"guess {work.tool.name}")

    @property
    def ticket(self) -> str | None:
        return self._steps[0].ticket if self._steps else None

    @property
    def fault(self) -> str | None:
        """Why it is of no use, once it has failed."""
        if not self.task.done():
            return None
        if self.task.cancelled():
            return "stopped"
        error = self.task.exception()
        return None if error is None else str(error) if type(error) is NotSpeculated else "failed"

    async def take(self) -> Any:
        """Wait for the output, and promote the ticket."""
        if self._has_slot and not (self._has_started.is_set() or self.task.done()):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_started.wait(), _TICKET_WAIT_SECONDS)
        if not self._has_started.is_set():
            raise Unusable("not_started")
        if not self.task.done():
            await asyncio.wait([self.task])
        if self.fault or self._issuer.recorder.is_offline:
            raise Unusable(self.fault or Code.UNAVAILABLE.value)
        assert self.started_at and self.completed_at
        # Past this, running the call again is the quicker way.
        seconds = max((self.completed_at - self.started_at).total_seconds(), _PROMOTION_SECONDS)
        try:
            async with asyncio.timeout(seconds) as waiting:
                result = await self._issuer.promote(_BRANCH, self._steps, None, insist=False)
        except Exception:  # The tool's own `versions` can raise anything.
            raise Unusable("too_slow" if waiting.expired() else "failed") from None
        if result is None or not result["ok"]:
            raise Unusable(Code.UNAVAILABLE.value if result is None else result["code"])
        self._session.logbook.salts[self._steps[0].ticket] = self._steps[0].input_salt
        self._span.end(ticket=self.ticket, outcome="promoted")
        return self.task.result()

    def discard(self, reason: str) -> None:
        self.task.cancel()
        for step in self._steps:
            self._issuer.drop(step, _REASONS.get(reason, f"it was of no use: {reason}"))
        self._span.end(ticket=self.ticket, outcome="discarded", reason=reason)

    async def _run(self, work: Work) -> Any:
        UNPROMOTED.set(lambda: True)
        await self._slots.acquire()
        self._has_slot = True
        with once_idle(self._slots.release), self._span.current():
            if not self._backoff.allows(self._tool.digest):
                raise NotSpeculated("backoff")
            self._issuer.recorder.defer(command("set_plan", **self._issuer.plan))
            try:
                output = await self._issuer.run(work, _BRANCH, self._steps)
            except NotSpeculated:
                raise
            except (Exception, SystemExit) as error:
                self._backoff.note_failure(self._tool.digest)
                # SystemExit would end the event loop, for a call that nobody asked for.
                raise Unusable("failed") from error
        self._backoff.note_success(self._tool.digest)
        return output

    async def _call(self, grant: Grant) -> Any:
        self.started_at = datetime.now(UTC)
        self._has_started.set()
        output = await self._early(grant)
        self.completed_at = datetime.now(UTC)
        return output


def _issuer_of_its_own(session: Issuer, entry: PublishedTool) -> Issuer:
    """A promotion discards its run's other tickets, so each guess has a run to itself."""
    names = iter(lambda: f"{session.plan['run']}{GUESS}{secrets.token_hex(8)}", None)
    # The conversation is in the rollout, and the ledger goes by the run's name.
    run = next(name for name in names if in_rollout(name, entry))
    plan = {**session.plan, "run": run, "revision": 1}
    logbook = Logbook(session.logbook.ledger, session.recorder, plan)
    issuer = Issuer(logbook, session.ttl_ms, session.checks)
    issuer.policy = session.policy
    return issuer

"""Recording the calls that run with no ticket. If the ledger is down, their records wait."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from ledger import Ledger
from ledger.errors import BadInput, Code, SpecledgerError
from ledger.model.results import Result
from ledger.reads import lookups
from ledger.write.backlog import Slip
from speculation.recorder import Command, Recorder, command
from speculation.running import Background, asking_ledger, in_thread, uninterrupted
from speculation.tracing import current_trace, span
from speculation.values import encoded_in_part, salted_digest

LOGBOOK: ContextVar[Logbook | None] = ContextVar("specledger.logbook")

_logger = logging.getLogger("specledger")


class Logbook:
    """With no ledger at all, it records nothing."""

    def __init__(self, ledger: Ledger | None, recorder: Recorder, plan: dict[str, Any]) -> None:
        self.is_open = True
        self.recorder, self.plan, self.ledger = recorder, plan, ledger
        # The salt of each call's digest, by the call's id.
        self.salts: dict[str, str] = {}
        self._records = Background()
        self._trace: str | None = None

    async def call(
        self,
        function: Callable[[], Awaitable[Any]],
        tool: str,
        tool_digest: str | None,
        input: object,
        branch: str | None = None,
        *,
        waits_for: Literal["both", "start", "neither"] = "both",
    ) -> Any:
        """Run and record a call. `waits_for` says which of its two records the caller waits for."""
        start = command(
            "start_call",
            **self.plan,
            branch=branch,
            tool=tool,
            tool_digest=tool_digest,
            started_at=datetime.now(UTC),
        )
        start["input_digest"] = self.digest_of(start["id"], input)
        loop = asyncio.get_running_loop()
        fault: asyncio.Future[str | None] = loop.create_future()
        end: asyncio.Future[Command] = loop.create_future()
        with span("call", run=self.plan["run"], tool=tool, call=start["id"]) as traced:
            self.link_trace()
            recording = self._records.start(self._record(start, fault, end))
            try:
                if waits_for != "neither" and await asyncio.shield(fault) is not None:
                    raise BadInput(f"{tool} cannot be recorded: {fault.result()}")
                output = await function()
            except BaseException as error:
                end.set_result(ending(start["id"], error))
                raise
            else:
                end.set_result(ending(start["id"], None))
            finally:
                if waits_for == "both":
                    await uninterrupted(recording)
            traced.note(outcome="returned")
        return output

    def link_trace(self) -> None:
        """Have the log name the current trace, if there is one."""
        if self.ledger is not None and (trace := current_trace()) not in (None, self._trace):
            self._trace = trace
            self.recorder.defer(command("record_trace", **self.plan, trace_id=trace))

    async def _record(
        self, start: Command, fault: asyncio.Future[str | None], end: asyncio.Future[Command]
    ) -> None:
        with self.slip() as slip:
            try:
                results = await self.write(slip, start)
            except BaseException as error:
                fault.set_result(str(error) or type(error).__name__)
                raise
            if results and results[0].get("code") in (Code.INVALID, Code.FORBIDDEN):
                fault.set_result(results[0]["message"])
                _logger.error("a call of %s is not recorded: %s", start["tool"], fault.result())
                return
            fault.set_result(None)
            await self.write(slip, await asyncio.shield(end))

    def digest_of(self, call: str, input: object) -> str:
        digest, self.salts[call] = salted_digest(encoded_in_part(input))
        return digest

    @contextmanager
    def slip(self) -> Iterator[Slip | None]:
        if self.ledger is None:
            yield None
            return
        with closing(self.ledger.backlog.new_slip()) as slip:
            yield slip

    async def write(self, slip: Slip | None, *commands: Command) -> list[Result] | None:
        """The results, or None if the commands wait on the slip, as all its later ones will."""
        if slip is None:
            return None
        if not (slip.is_used or self.recorder.is_offline):
            results = await self.recorder.send(*commands)
            if results is not None and results[0].get("code") != Code.UNAUTHENTICATED:
                return results
        await in_thread(slip.add, commands)
        return None

    async def withdraw(self, slip: Slip | None, hold: str) -> None:
        """For a hold that was never placed, and that the ledger may yet record."""

        def commands() -> list[Command]:
            return [
                ending(hold, asyncio.CancelledError()),
                command("discard", ticket=hold, reason="the ledger answered too late"),
                command("confirm_release", hold=hold, ref="never placed"),
            ]

        # The slip outlasts this process, but can overtake a hold that is still waiting in line.
        self.recorder.send_behind(*commands())
        await self.write(slip, *commands())

    async def is_withheld(self, effect: str) -> bool:
        """False if the ledger cannot be asked."""
        if self.ledger is not None and not self.recorder.is_offline:
            with suppress(SpecledgerError, TimeoutError):
                read = asking_ledger(partial(self.ledger.look_up, lookups.effect, effect=effect))
                found = await asyncio.wait_for(read, self.recorder.patience_seconds)
                return found.state == "withheld"
        return False

    async def close(self) -> None:
        """Record the outcomes of the early calls that no other command has carried along."""
        self.is_open = False
        await self._records.finish(self.recorder.patience_seconds)
        if left := self.recorder.take_unrecorded("end_call", "record_placement"):
            with self.slip() as slip:
                await self.write(slip, *left)


def new_plan(ledger: object, run: object, principal: object) -> dict[str, Any]:
    if not (ledger is None or isinstance(ledger, Ledger)):
        raise BadInput(f"the first argument is an open Ledger, or None, not {ledger!r:.60}")
    for name, value in (("run", run), ("principal", principal)):
        if not (isinstance(value, str) and value):
            raise BadInput(f"{name} must be a name, not {value!r}")
    return {"run": run, "principal": principal, "revision": 1}


def ending(call: str, error: BaseException | None) -> Command:
    """The error's words are left out, since they may quote the arguments."""
    fields: dict[str, object] = {"outcome": "returned"}
    if isinstance(error, asyncio.CancelledError):
        fields = {"outcome": "cancelled"}
    elif error is not None:
        fields = {"outcome": "raised", "error": type(error).__name__}
    return command("end_call", call=call, ended_at=datetime.now(UTC), **fields)

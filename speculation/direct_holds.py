"""A hold that was not speculated: it is placed and taken at once, under a ticket of its own."""

import asyncio
import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from ledger.delivery import outcomes
from ledger.delivery.courier import LEASE_TIMEOUTS
from ledger.downstream import Call, Entry, Refused
from ledger.errors import BadInput, Code, SpecledgerError, Unavailable
from ledger.inputs.checking import Checker
from ledger.model.events import effect_id
from ledger.model.ids import new_id
from ledger.model.instants import parse_datetime
from ledger.model.results import require_ok
from ledger.write.backlog import Slip
from speculation.errors import NotApplied
from speculation.logbook import Logbook, ending
from speculation.recorder import Command, advance, command
from speculation.running import in_thread, uninterrupted
from speculation.tools import Work

_TRIES = LEASE_TIMEOUTS - 1
_PAUSE_SECONDS = 0.05


class DirectHold:
    def __init__(self, logbook: Logbook, work: Work, ttl_ms: int) -> None:
        assert work.hold is not None
        self._logbook, self._work, self._placement = logbook, work, work.hold
        self._link, self._ttl_ms = work.hold.link, ttl_ms
        self.id = ""
        self._slip: Slip | None = None
        self._is_late = False
        self._expires_at: datetime | None = None  # Set once it is issued.

    async def take(self, branch: str, approval: str | None) -> Entry:
        with self._logbook.slip() as self._slip:
            try:
                await uninterrupted(self._issue(branch, approval))
                assert self._expires_at is not None
                await self._placement.place(self.id, self._expires_at, self._record_ref)
            except BaseException as error:
                if self._expires_at is not None:
                    await uninterrupted(self._give_up(error))
                raise
            return await uninterrupted(self._promote_and_apply())

    async def _issue(self, branch: str, approval: str | None) -> None:
        recorder, tool = self._logbook.recorder, self._work.tool

        def issue(**more: object) -> tuple[Command, Command]:
            self.id = new_id("direct_hold")
            fields = {
                **{"op": "issue_direct_hold", "id": self.id, **self._logbook.plan},
                **{"tool": tool.name, "tool_digest": tool.digest, "branch": branch},
                **{"sandbox": "in-process", "ttl_ms": self._ttl_ms, "approval": approval},
                "commits_with": self._placement.commits_with,
                "input_digest": self._logbook.digest_of(self.id, self._work.input),
            }
            return {**fields, **self._placement.terms(), **more}, advance(self.id, "RUNNING")

        if not recorder.is_offline:
            results = await recorder.send(*issue())
            if results is not None and results[0].get("code") != Code.CLOCK_BEHIND:
                issued, _ = map(require_ok, results)
                self._expires_at = parse_datetime(issued["expires_at"])
                return
            # That one may yet be recorded, and would expire in its own time, so it is not used.
            del self._logbook.salts[self.id]
            self._is_late = True
            if results is None:
                await self._logbook.withdraw(self._slip, self.id)
        self._is_late, now = True, datetime.now(UTC)
        late = issue(made_at=now, arguments=None)
        if fault := Checker(imported=False).check(late[0]).get("message"):
            raise BadInput(f"{tool.name} cannot be recorded: {fault}")
        await self._write(*late)
        self._expires_at = now + timedelta(milliseconds=self._ttl_ms)

    async def _record_ref(self, ref: str) -> None:
        await self._write(command("record_placement", hold=self.id, ref=ref))

    async def _give_up(self, error: BaseException) -> None:
        reason = f"it was not placed: {type(error).__name__}"
        await self._write(ending(self.id, error), command("discard", ticket=self.id, reason=reason))
        await self._release()

    async def _promote_and_apply(self) -> Entry:
        id, placement, intent = self.id, self._placement, self._work.intent
        lease_ms = round(LEASE_TIMEOUTS * self._link.timeout_seconds * 1000)
        take = command("take_hold", hold=id, lease_ms=lease_ms)
        # No body waits on disk, where an erasure would not reach it.
        kept = None if self._is_late else intent
        steps = [
            ending(id, None),
            advance(id, "PREPARED", result_digest="none", intent=kept),
            *(advance(id, "VALIDATED"), advance(id, "PROMOTABLE"), take),
        ]
        if self._is_late:
            await self._write(*steps)
        else:
            await self._insist(steps)
        call = Call(
            *(effect_id(take["id"], id), placement.commits_with, intent, id),
            amount=placement.amount,
            unit=placement.unit,
            ref=placement.ref,
        )
        try:
            entry = await self._send(call)
        except Refused:
            await self._write(outcomes.refusal(call, 1, self._link.name))
            await self._release()
            raise
        await self._write(outcomes.command_for(call, entry, 1, self._link.name))
        if entry.state == "failed":
            await self._release()
            raise Refused(f"{self._link.name} says that the call has failed")
        return entry

    async def _insist(self, steps: list[Command]) -> None:
        """The ledger has this hold and could expire it, so nothing is taken without its word."""
        results = await self._logbook.recorder.insist(*steps)
        if results[-1]["ok"]:
            return
        fault = next(result for result in results if not result["ok"])
        if fault["code"] != Code.UNAVAILABLE:
            await self._write(command("discard", ticket=self.id, reason="it could not be taken"))
        await self._release()
        require_ok(fault)

    async def _send(self, call: Call) -> Entry:
        for attempt in range(_TRIES):
            await asyncio.sleep(_PAUSE_SECONDS * attempt)
            if not self._is_late and await self._logbook.is_withheld(call.id):
                raise NotApplied(call.id, "withheld", "its tool was shut, or the ledger restored")
            try:
                entry = await in_thread(self._link.send, call, lambda: True)
            except Unavailable as error:
                fault = error
            else:
                assert entry is not None
                return entry
        raise NotApplied(call.id, "unknown", str(fault)) from fault

    async def _release(self) -> None:
        with suppress(SpecledgerError):
            entry = await in_thread(self._placement.release, self.id)
            if entry.state == "released":
                ref = entry.ref or self._link.name
                await self._write(command("confirm_release", hold=self.id, ref=ref))
                return
        logging.getLogger("specledger").warning("hold %s is left for a worker to release", self.id)

    async def _write(self, *commands: Command) -> None:
        if self._is_late and self._slip is not None:
            await in_thread(self._slip.add, commands)
        else:
            await self._logbook.write(self._slip, *commands)

"""One hold at its downstream."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from ledger.delivery.link import Link
from ledger.downstream import Entry, Hold, Refused
from ledger.errors import Code, Refusal, Unavailable
from speculation.running import in_thread, invoke

_POLL_SECONDS_MIN, _POLL_SECONDS_MAX = 0.05, 2


class Placement(msgspec.Struct, kw_only=True):
    link: Link
    commits_with: str
    resource: str
    amount: int
    unit: str
    arguments: dict[str, Any] | None
    on_pending: Callable[[Entry], Any] | None
    # Once placing has begun, and once the downstream has named it.
    hold: Hold | None = None
    ref: str | None = None

    def terms(self) -> dict[str, Any]:
        """The fields of `issue_hold` that a plain ticket lacks."""
        return {
            "resource": self.resource,
            "amount": self.amount,
            "unit": self.unit,
            "arguments": self.arguments,
            "provider_ttl_ms": self.link.guarantees.provider_ttl_ms,
        }

    async def place(
        self, id: str, expires_at: datetime, record_ref: Callable[[str], Awaitable[object]]
    ) -> Entry:
        """Return once it is held. A pending hold must not be promoted, so this waits for it."""
        figures = id, self.resource, self.amount, self.unit, expires_at
        self.hold, self.ref = Hold(*figures, issued_at=datetime.now(UTC)), None

        async def note(ref: str | None) -> None:
            if ref:
                self.ref = ref
                await record_ref(ref)

        try:
            entry = await in_thread(self.link.place, Hold(*figures, self.arguments))
        except Refused as refusal:
            await note(refusal.ref)
            raise
        await note(entry.ref)
        if entry.state == "pending":
            if self.on_pending is not None:
                await invoke(self.on_pending, entry)
            entry = await self._outcome(entry, self.hold)
        if entry.state != "held":
            raise Refused(f"{self.link.name} says that the hold is {entry.state}")
        return entry

    def release(self, id: str) -> Entry:
        return self.link.release(id, self.ref, self.hold)

    async def _outcome(self, entry: Entry, hold: Hold) -> Entry:
        pause = _POLL_SECONDS_MIN
        while entry.state == "pending":
            if datetime.now(UTC) >= hold.expires_at:
                raise Refusal(Code.EXPIRED, f"hold {hold.id} was still pending when it expired")
            await asyncio.sleep(pause := min(2 * pause, _POLL_SECONDS_MAX))
            with suppress(Unavailable):
                found = await in_thread(self.link.look_up, hold.id, self.ref, hold)
                entry = found or entry
        return entry

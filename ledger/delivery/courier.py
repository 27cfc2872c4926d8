"""One try at one release or effect."""

import time
from typing import NamedTuple

import msgspec

from ledger.api import Ledger
from ledger.delivery.link import Link
from ledger.downstream import Call, Entry, Refused
from ledger.errors import Code, Refusal, SpecledgerError
from ledger.reads import lookups
from ledger.reads.lookups import EffectStanding
from ledger.state import outbox

# A lease outlasts a call that times out, and leaves room to try again without a new claim.
LEASE_TIMEOUTS = 3


class Conflict(SpecledgerError):
    """The downstream answered, but not with something that can be recorded."""


class Leased(NamedTuple):
    seconds: float


class _Lease(NamedTuple):
    attempt: int
    ends: float


class Courier:
    def __init__(self, ledger: Ledger, link: Link) -> None:
        self._ledger = ledger
        self._link = link
        self._leases: dict[str, _Lease] = {}

    def deliver(self, task: outbox.Task) -> bool | Leased:
        """Try the task once, and raise on a failure.

        Return True if the task is now settled, False if there was nothing to do, or `Leased` if it
        must wait.
        """
        self._link.wait_turn()
        outcome = self._release(task.id) if task.kind == "release" else self._run(task.id)
        if not isinstance(outcome, Leased):
            self._leases.pop(task.id, None)
        return outcome

    def _release(self, hold: str) -> bool:
        if not self._ledger.look_up(lookups.hold, hold=hold).is_to_be_released:
            return False
        entry = self._link.release(hold)
        if entry.state != "released":
            raise Conflict(f"after a release, it says that the hold is {entry.state}")
        self._ledger.confirm_release(hold, entry.ref or self._link.name)
        return True

    def _run(self, id: str) -> bool | Leased:
        if (effect := self._read(id)) is None:
            return False
        if effect.attempts:
            # The effect may have been sent, so ask before sending again.
            if (entry := self._link.look_up(id)) is not None:
                return self._record_applied(effect.call, entry, effect.attempts)
            self._link.wait_turn()
        call = msgspec.structs.replace(effect.call, arguments=self._ledger.intent(id))

        attempt = self._permission(effect)
        if isinstance(attempt, Leased):
            return attempt
        try:
            entry = self._link.send(call, lambda: self._has_claim(id, attempt))
        except Refused:
            # The refusal's words may quote the intent, and the log is for ever.
            ref = f"refused by {self._link.name}"
            self._ledger.record_effect(id, "failed", attempt=attempt, ref=ref)
            del self._leases[id]
            raise
        return Leased(0) if entry is None else self._record_applied(effect.call, entry, attempt)

    def _has_claim(self, id: str, attempt: int) -> bool:
        found = self._read(id)
        return found is not None and found.attempts == attempt and found.lease_seconds > 0

    def _permission(self, seen: EffectStanding) -> int | Leased:
        """The attempt under which to send the effect now, or how long to wait before a retry."""
        timeout = self._link.timeout_seconds
        lease = self._leases.get(seen.call.id)
        if seen.attempts:
            # The look-up took time: a kill switch or another worker may have come in between.
            found = self._read(seen.call.id)
            if found is None or found.attempts != seen.attempts:
                return Leased(0)
            if lease and lease.attempt == seen.attempts and lease.ends > time.monotonic() + timeout:
                return lease.attempt
            if found.lease_seconds > 0:
                return Leased(found.lease_seconds)
        ends = time.monotonic() + LEASE_TIMEOUTS * timeout
        try:
            claim = self._ledger.claim_effect(seen.call.id, round(LEASE_TIMEOUTS * timeout * 1000))
        except Refusal as refusal:
            if refusal.code is Code.UNAVAILABLE:
                raise
            return Leased(timeout / 10)
        self._leases[seen.call.id] = _Lease(claim.attempt, ends)
        # Another worker may have sent the effect since we looked, or the claim was too slow.
        is_safe = claim.attempt == seen.attempts + 1 and ends > time.monotonic() + timeout
        return claim.attempt if is_safe else Leased(0)

    def _record_applied(self, effect: Call, entry: Entry, attempt: int) -> bool:
        if entry.state != "applied":
            raise Conflict(f"it says that the effect is {entry.state}")
        amount = effect.amount if entry.amount is None else entry.amount
        if effect.amount is not None and effect.unit is not None:
            least = 1 if effect.hold else effect.amount
            unit = entry.unit or effect.unit
            if not least <= (amount or 0) <= effect.amount or unit.lower() != effect.unit.lower():
                raise Conflict(f"it applied {amount} {unit}, for {effect.amount} {effect.unit}")
        taken = amount if effect.hold else None
        ref = entry.ref or None
        self._ledger.record_effect(effect.id, "applied", attempt=attempt, amount=taken, ref=ref)
        return True

    def _read(self, id: str) -> EffectStanding | None:
        """The effect as it is now, if it can still be delivered."""
        found = self._ledger.look_up(lookups.effect, effect=id)
        return found if found.is_deliverable else None

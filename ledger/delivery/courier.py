"""One try at one release or effect."""

import math
import time
from typing import Any, NamedTuple

import msgspec

from ledger.api import Ledger
from ledger.delivery import outcomes
from ledger.delivery.link import Link
from ledger.delivery.outcomes import Conflict
from ledger.downstream import Entry, Refused
from ledger.errors import Code, Refusal
from ledger.model.results import require_ok
from ledger.reads import lookups
from ledger.reads.lookups import EffectStanding
from ledger.state import outbox

# A lease outlasts a call that times out, and leaves room to try again without a new claim.
LEASE_TIMEOUTS = 3


class Leased(NamedTuple):
    seconds: float


# The downstream has the call, and will finish it in its own time.
PENDING = Leased(math.inf)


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
        if outcome is PENDING or not isinstance(outcome, Leased):
            self._leases.pop(task.id, None)
        return outcome

    def _release(self, id: str) -> bool | Leased:
        hold = self._ledger.look_up(lookups.hold, hold=id)
        if not hold.is_to_be_released:
            return False
        entry = self._link.release(id, hold.ref, hold.terms)
        if entry.state == "pending":
            return PENDING
        if entry.state != "released":
            raise Conflict(f"after a release, it says that the hold is {entry.state}")
        self._ledger.confirm_release(id, entry.ref or self._link.name)
        return True

    def _run(self, id: str) -> bool | Leased:
        if (effect := self._read(id)) is None:
            return False
        if effect.attempts:
            # The effect may have been sent, so ask before sending again.
            if (entry := self._link.look_up(id, effect.call.ref, effect.hold)) is not None:
                return self._record(effect, entry, effect.attempts)
            if effect.is_direct:
                return self._abandon(effect)
            self._link.wait_turn()
        call = msgspec.structs.replace(effect.call, arguments=self._ledger.intent(id))

        attempt = self._permission(effect)
        if isinstance(attempt, Leased):
            return attempt
        try:
            entry = self._link.send(call, lambda: self._has_claim(id, attempt))
        except Refused:
            self._fail(outcomes.refusal(call, attempt, self._link.name))
            raise
        return Leased(0) if entry is None else self._record(effect, entry, attempt)

    def _abandon(self, effect: EffectStanding) -> bool | Leased:
        """A direct effect that its caller never sent fails, once its hold cannot be taken."""
        call, hold = effect.call, effect.hold
        assert hold is not None
        if effect.lease_seconds > 0:
            return Leased(min(effect.lease_seconds, self._link.timeout_seconds / 10))
        try:
            is_released = self._link.release(hold.id, call.ref, hold).state == "released"
        except Refused:
            is_released = False
        if (entry := self._link.look_up(call.id, call.ref, hold)) is not None:
            return self._record(effect, entry, effect.attempts)
        if not is_released:
            raise Conflict("it has neither applied the effect nor released its hold")
        self._fail(outcomes.failure(call, effect.attempts, "its caller never sent it"))
        raise Refused("its caller stopped before sending it")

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

    def _record(self, effect: EffectStanding, entry: Entry, attempt: int) -> bool | Leased:
        command = outcomes.command_for(effect.call, entry, attempt, self._link.name)
        if entry.state == "failed":
            self._fail(command)
            raise Refused("it says that the call has failed")
        if not (entry.state == "pending" and effect.is_pending):
            require_ok(self._ledger.apply(command))
        return PENDING if entry.state == "pending" else True

    def _fail(self, command: dict[str, Any]) -> None:
        require_ok(self._ledger.apply(command))
        self._leases.pop(command["effect"], None)

    def _read(self, id: str) -> EffectStanding | None:
        """The effect as it is now, if it can still be delivered."""
        found = self._ledger.look_up(lookups.effect, effect=id)
        return found if found.is_deliverable else None

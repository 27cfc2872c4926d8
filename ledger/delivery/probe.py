"""Testing a downstream against the hold contract, with a few small holds that are then released."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from ledger.delivery.link import Link
from ledger.downstream import Entry, Guarantees, Hold, Refused
from ledger.errors import BadInput, SpecledgerError

# Reconciliation ignores holds with this prefix once they are released.
PROBE_PREFIX = "specledger-check-"
_LONG_TTL = timedelta(minutes=5)
_EXPIRY_SLACK_SECONDS = 5


class Check(msgspec.Struct):
    name: str
    ok: bool
    detail: str


class ProbeReport(msgspec.Struct):
    ok: bool
    checks: list[Check]
    # For the policy's entry. Both are None unless every check passed.
    evidence: dict[str, str] | None
    hold: dict[str, int] | None


class Probe:
    def __init__(
        self,
        link: Link,
        resource: str,
        amount: int,
        unit: str,
        ttl: timedelta,
        arguments: dict[str, Any] | None = None,
    ) -> None:
        self._arguments = arguments
        self._link = link
        self._terms = resource, amount, unit
        self._ttl = ttl
        self._holds: list[Hold] = []
        self._refs: dict[str, str | None] = {}

    def run(self) -> ProbeReport:
        """Run the checks. An unreachable downstream proves nothing, so it raises `Unavailable`."""
        tests: dict[str, Callable[[], str | None]] = {
            "answers_by_id": self._answers_by_id,
            "releases_idempotently": self._releases_idempotently,
            "keeps_released_id_refused": self._keeps_released_id_refused,
        }
        declared = self._link.guarantees
        if declared.provider_ttl_ms is None:  # Nobody can wait for a provider's own schedule.
            tests["expires_by_itself"] = self._expires_by_itself
        checks = []
        try:
            for name, test in tests.items():
                try:
                    fault = test()
                except Refused as refusal:
                    fault = f"it refused a release: {refusal}"
                checks.append(Check(name, fault is None, fault or "passed"))
        finally:
            for hold in self._holds:
                with suppress(SpecledgerError):
                    self._release(hold)
        if not all(check.ok for check in checks):
            return ProbeReport(False, checks, None, None)
        when = datetime.now(UTC).isoformat(timespec="seconds")
        ref = (
            f"downstream check {self._link.name} passed at {when}, first probe {self._holds[0].id}"
        )
        flags = Guarantees(
            auto_expiry=declared.provider_ttl_ms is None, provider_ttl_ms=declared.provider_ttl_ms
        ).for_policy()
        return ProbeReport(True, checks, {"kind": "contract", "ref": ref}, flags)

    def _answers_by_id(self) -> str | None:
        hold = self._new_hold(_LONG_TTL)
        if (unheard := self._look_up(hold)) is not None:
            return f"it says that an id it never saw is {unheard.state}"
        self._place(hold)
        entry = self._look_up(hold)
        self._release(hold)
        if entry is None or entry.state != "held":
            return f"a hold that it had just placed is {_state(entry)}"
        if (entry.amount, (entry.unit or "").lower()) != (hold.amount, hold.unit.lower()):
            return f"it holds {entry.amount} {entry.unit}, not {hold.amount} {hold.unit}"
        return None

    def _releases_idempotently(self) -> str | None:
        hold = self._new_hold(_LONG_TTL)
        self._place(hold)
        states = [self._release(hold).state, self._release(hold).state, _state(self._look_up(hold))]
        if states != ["released"] * 3:
            return f"two releases and a look-up gave {', '.join(states)}"
        return None

    def _keeps_released_id_refused(self) -> str | None:
        # A release can overtake the call that places its hold.
        for was_placed in (True, False):
            hold = self._new_hold(_LONG_TTL)
            if was_placed:
                self._place(hold)
            self._release(hold)
            with suppress(Refused):
                self._link.wait_turn()
                self._link.place(self._to_place(hold))
                when = "after" if was_placed else "before"
                return f"it accepted an id that was released {when} it was first placed"
            if _state(self._look_up(hold)) == "held":
                return "it refused a released id, and yet holds it"
        return None

    def _expires_by_itself(self) -> str | None:
        hold = self._new_hold(self._ttl)
        self._place(hold)
        if (state := _state(self._look_up(hold))) != "held":
            return f"before its expiry a hold is already {state}: try a longer --ttl"
        time.sleep(max((hold.expires_at - datetime.now(UTC)).total_seconds(), 0))
        deadline = time.monotonic() + _EXPIRY_SLACK_SECONDS
        while (state := _state(self._look_up(hold))) == "held" and time.monotonic() < deadline:
            time.sleep(0.2)
        if state != "released":
            return f"{_EXPIRY_SLACK_SECONDS} s after its expiry a hold is {state}"
        return None

    def _new_hold(self, ttl: timedelta) -> Hold:
        id, now = f"{PROBE_PREFIX}{secrets.token_hex(8)}", datetime.now(UTC)
        self._holds.append(Hold(id, *self._terms, now + ttl, issued_at=now))
        return self._holds[-1]

    def _to_place(self, hold: Hold) -> Hold:
        return msgspec.structs.replace(hold, arguments=self._arguments, issued_at=None)

    def _place(self, hold: Hold) -> None:
        self._link.wait_turn()
        try:
            self._refs[hold.id] = self._link.place(self._to_place(hold)).ref
        except Refused as refusal:
            raise BadInput(
                f"{self._link.name} refused to hold {hold.amount} {hold.unit} of {hold.resource} "
                f"({refusal}): give a --resource, --amount, --unit and --arguments that it takes"
            ) from None

    def _look_up(self, hold: Hold) -> Entry | None:
        self._link.wait_turn()
        return self._link.look_up(hold.id, self._refs.get(hold.id), hold)

    def _release(self, hold: Hold) -> Entry:
        self._link.wait_turn()
        return self._link.release(hold.id, self._refs.get(hold.id), hold)


def _state(entry: Entry | None) -> str:
    return "unknown to it" if entry is None else entry.state

"""The ops that applications send, as methods. They make ids, and raise on a refusal."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

import msgspec

from ledger.model.commands import NextState
from ledger.model.events import Downstream, HoldState
from ledger.model.ids import new_id
from ledger.model.results import Result, require_ok

type Versions = Mapping[str, str | int]


class Receipt(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    replayed: bool = False


class Generation(Receipt, frozen=True):
    generation: int


class Ticket(Receipt, frozen=True):
    generation: int
    expires_at: datetime
    # Only a server issues credentials.
    credential: str | None = None
    hold_credential: str | None = None


class Promotion(Receipt, frozen=True):
    effects: list[str]


class Release(Receipt, frozen=True):
    state: HoldState
    downstream: Downstream


class Confirmation(Receipt, frozen=True):
    state: HoldState
    receipt: str


class Expiries(Receipt, frozen=True):
    expired: int


class Claim(Receipt, frozen=True):
    attempt: int


class Undo(Receipt, frozen=True):
    effect: str


class Taking(Receipt, frozen=True):
    effect: str


class Undos(Receipt, frozen=True):
    effects: list[str]


class Erasure(Receipt, frozen=True):
    erased: int


class TypedMethods(ABC):
    """Each method's parameters are its op's fields. Give `id` to make a retry safe."""

    @abstractmethod
    def apply(self, command: object) -> Result: ...

    def publish_policy(
        self,
        tools: Sequence[Mapping[str, Any]],
        *,
        expected_generation: int | None = None,
        id: str | None = None,
    ) -> Generation:
        return self._call("publish_policy", Generation, locals())

    def report_violation(
        self,
        tool_digest: str,
        kind: str,
        detail: str,
        *,
        forbid_all: bool = False,
        id: str | None = None,
    ) -> Generation:
        return self._call("report_violation", Generation, locals())

    def set_plan(
        self, run: str, principal: str, revision: int, *, id: str | None = None
    ) -> Receipt:
        return self._call("set_plan", Receipt, locals())

    def set_versions(self, versions: Versions, *, id: str | None = None) -> Receipt:
        return self._call("set_versions", Receipt, locals())

    def issue_ticket(
        self,
        *,
        run: str,
        revision: int,
        branch: str,
        principal: str,
        tool_digest: str,
        input_digest: str,
        sandbox: str,
        ttl_ms: int,
        step: str = "main",
        base_versions: Versions | None = None,
        budget: Mapping[str, int] | None = None,
        id: str | None = None,
    ) -> Ticket:
        return self._call("issue_ticket", Ticket, locals())

    def issue_hold(
        self,
        *,
        run: str,
        revision: int,
        branch: str,
        principal: str,
        tool_digest: str,
        input_digest: str,
        sandbox: str,
        ttl_ms: int,
        resource: str,
        amount: int,
        unit: str,
        arguments: Mapping[str, Any] | None = None,
        provider_ttl_ms: int | None = None,
        step: str = "main",
        base_versions: Versions | None = None,
        budget: Mapping[str, int] | None = None,
        id: str | None = None,
    ) -> Ticket:
        return self._call("issue_hold", Ticket, locals())

    def advance(
        self,
        ticket: str,
        generation: int,
        to: NextState,
        *,
        result_digest: str | None = None,
        intent: Mapping[str, Any] | None = None,
        spent: Mapping[str, int] | None = None,
        result: Mapping[str, Any] | None = None,
        fresh_ms: int | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("advance", Receipt, locals())

    def store_result(
        self,
        ticket: str,
        generation: int,
        value: object,
        *,
        provenance: Mapping[str, Any] | None = None,
        fresh_ms: int | None = None,
        intent: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> Receipt:
        """Take a RUNNING ticket to PREPARED, and store its result. A loser's result is deleted."""
        result = {"value": value, "provenance": dict(provenance or {})}
        return self.advance(
            ticket, generation, "PREPARED", result=result, fresh_ms=fresh_ms, intent=intent, id=id
        )

    def discard(self, ticket: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("discard", Receipt, locals())

    def decide(
        self,
        *,
        run: str,
        revision: int,
        principal: str,
        branch: str,
        approval: str | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("decide", Receipt, locals())

    def promote(
        self,
        *,
        run: str,
        revision: int,
        principal: str,
        decision: str,
        tickets: Mapping[str, int],
        base_versions: Versions | None = None,
        id: str | None = None,
    ) -> Promotion:
        return self._call("promote", Promotion, locals())

    def issue_direct_hold(
        self,
        *,
        run: str,
        revision: int,
        branch: str,
        principal: str,
        tool: str,
        tool_digest: str,
        commits_with: str,
        input_digest: str,
        sandbox: str,
        ttl_ms: int,
        resource: str,
        amount: int,
        unit: str,
        arguments: Mapping[str, Any] | None = None,
        provider_ttl_ms: int | None = None,
        approval: str | None = None,
        made_at: datetime | None = None,
        id: str | None = None,
    ) -> Ticket:
        return self._call("issue_direct_hold", Ticket, locals())

    def take_hold(self, hold: str, lease_ms: int, *, id: str | None = None) -> Taking:
        return self._call("take_hold", Taking, locals())

    def start_call(
        self,
        *,
        run: str,
        principal: str,
        tool: str,
        input_digest: str,
        started_at: datetime,
        revision: int = 1,
        branch: str | None = None,
        tool_digest: str | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("start_call", Receipt, locals())

    def end_call(
        self,
        call: str,
        outcome: Literal["returned", "raised", "cancelled"],
        ended_at: datetime,
        *,
        error: str | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("end_call", Receipt, locals())

    def record_placement(self, hold: str, ref: str, *, id: str | None = None) -> Receipt:
        return self._call("record_placement", Receipt, locals())

    def release_hold(
        self, receipt: str, reason: str, *, again: bool = False, id: str | None = None
    ) -> Release:
        return self._call("release_hold", Release, locals())

    def confirm_release(self, hold: str, ref: str, *, id: str | None = None) -> Confirmation:
        return self._call("confirm_release", Confirmation, locals())

    def expire(self, *, id: str | None = None) -> Expiries:
        return self._call("expire", Expiries, locals())

    def reset_clock(self, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("reset_clock", Receipt, locals())

    def claim_effect(self, effect: str, lease_ms: int, *, id: str | None = None) -> Claim:
        return self._call("claim_effect", Claim, locals())

    def record_effect(
        self,
        effect: str,
        outcome: Literal["applied", "failed"],
        *,
        ref: str | None = None,
        attempt: int | None = None,
        amount: int | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("record_effect", Receipt, locals())

    def record_pending(
        self, effect: str, *, ref: str | None = None, id: str | None = None
    ) -> Receipt:
        return self._call("record_pending", Receipt, locals())

    def reverse_effect(self, effect: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("reverse_effect", Receipt, locals())

    def resume_effect(self, effect: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("resume_effect", Receipt, locals())

    def compensate(
        self,
        effect: str,
        reason: str,
        *,
        amount: int | None = None,
        expected_left: int | None = None,
        id: str | None = None,
    ) -> Undo:
        return self._call("compensate", Undo, locals())

    def propose_undos(
        self, undos: Sequence[Mapping[str, Any]], reason: str, *, id: str | None = None
    ) -> Receipt:
        return self._call("propose_undos", Receipt, locals())

    def approve_undos(self, proposal: str, *, id: str | None = None) -> Undos:
        return self._call("approve_undos", Undos, locals())

    def reject_undos(self, proposal: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("reject_undos", Receipt, locals())

    def erase(
        self,
        *,
        reason: str,
        run: str | None = None,
        principal: str | None = None,
        force: bool = False,
        id: str | None = None,
    ) -> Erasure:
        return self._call("erase", Erasure, locals())

    def record_observations(
        self, observations: Sequence[Mapping[str, Any]], *, id: str | None = None
    ) -> Receipt:
        return self._call("record_observations", Receipt, locals())

    def record_trace(
        self, *, run: str, revision: int, principal: str, trace_id: str, id: str | None = None
    ) -> Receipt:
        return self._call("record_trace", Receipt, locals())

    def record_gate(
        self,
        checks: Sequence[Mapping[str, Any]],
        ledger_position: int,
        *,
        tool_digest: str | None = None,
        id: str | None = None,
    ) -> Receipt:
        return self._call("record_gate", Receipt, locals())

    def rotate_key(self, verifier_key: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("rotate_key", Receipt, locals())

    def record_restore(self, source: str, *, id: str | None = None) -> Receipt:
        return self._call("record_restore", Receipt, locals())

    def settle_finding(self, receipt: str, reason: str, *, id: str | None = None) -> Receipt:
        return self._call("settle_finding", Receipt, locals())

    def accept_break(
        self, key: str, reason: str, until: datetime, *, id: str | None = None
    ) -> Receipt:
        return self._call("accept_break", Receipt, locals())

    def compensate_break(
        self,
        key: str,
        reason: str,
        *,
        amount: int | None = None,
        expected_left: int | None = None,
        id: str | None = None,
    ) -> Undo:
        return self._call("compensate_break", Undo, locals())

    def _call[R: Receipt](self, op: str, kind: type[R], arguments: dict[str, Any]) -> R:
        command = {
            name: dict(value) if isinstance(value, Mapping) else value
            for name, value in arguments.items()
            if name != "self"
        }
        command.update(op=op, id=new_id(op) if command["id"] is None else command["id"])
        return msgspec.convert(require_ok(self.apply(command)), kind)

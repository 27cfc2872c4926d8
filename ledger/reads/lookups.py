"""Questions that the writer's state answers at once. A server has a route for each, by its name."""

from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from ledger.downstream import Call, Hold
from ledger.errors import Code, Refusal
from ledger.model.events import Downstream, HoldState, PublishedTool
from ledger.model.instants import SECOND, Instant, to_datetime
from ledger.reads import body_reading
from ledger.reads.body_reading import FetchedResult
from ledger.rules import guards, undos, waves
from ledger.state import outbox as delivery_outbox
from ledger.state.records import EffectState, TicketState
from ledger.state.view import State
from ledger.stores.interfaces import Store

_OUTBOX_ENTRIES_MAX = 1_000


class Reading(NamedTuple):
    state: State
    store: Store
    now: Instant
    may_deliver: bool


class PolicyInForce(msgspec.Struct):
    generation: int
    digest: str
    tools_by_digest: dict[str, PublishedTool]


class Outlook(msgspec.Struct):
    # `principal` is None, and `revision` is 0, for a run that has no plan yet.
    principal: str | None
    revision: int
    policy: PolicyInForce
    # Whether the caller may claim effects and record their outcomes.
    may_deliver: bool = True


class EffectStanding(msgspec.Struct):
    state: EffectState
    is_deliverable: bool
    attempts: int
    # The time left on the latest claim's lease.
    lease_seconds: float
    # The call to send, without its arguments, which are the intent.
    call: Call
    # The hold that its ticket has, if any.
    hold: Hold | None = None
    is_pending: bool = False
    # Whoever took a direct hold sends its effect. An executor only asks what became of it.
    is_direct: bool = False
    # Its only attempt is the one that events lost in a restore may have made.
    is_in_doubt: bool = False
    # It goes to the downstream of the first of these tools that is bound to one.
    tools: list[str] = []


class HoldStanding(msgspec.Struct):
    hold: str
    state: HoldState
    downstream: Downstream
    ticket_state: TicketState
    resource: str
    amount: int
    unit: str
    expires_at: datetime
    # Whether the downstream may place the hold: its ticket is RUNNING or later, live and unexpired.
    may_be_placed: bool
    is_to_be_released: bool
    issued_at: datetime | None = None
    # The downstream's own name for it.
    ref: str | None = None

    @property
    def terms(self) -> Hold:
        figures = self.resource, self.amount, self.unit, self.expires_at
        return Hold(self.hold, *figures, issued_at=self.issued_at)


class TicketStanding(msgspec.Struct):
    state: TicketState
    tool_digest: str
    # The op that discarded it, such as `publish_policy`.
    discarded_by: str | None = None
    is_dropped: bool = False
    # The effect that its promotion made.
    effect: str | None = None


class OutboxEntry(msgspec.Struct):
    kind: str
    id: str
    tools: list[str]


def policy(reading: Reading) -> PolicyInForce:
    """The policy in force."""
    return PolicyInForce(*msgspec.structs.astuple(reading.state.policy))


def outlook(reading: Reading, run: str) -> Outlook:
    """What a selector needs to open a run's next revision."""
    known = reading.state.runs.get(run)
    principal, revision = (known.principal, known.revision) if known else (None, 0)
    return Outlook(principal, revision, policy(reading), reading.may_deliver)


def effect(reading: Reading, effect: str) -> EffectStanding:
    """Where an effect or an undo stands, and the call that it asks for."""
    state = reading.state
    if (found := state.effects.get(effect)) is None:
        raise Refusal(Code.NOT_FOUND, f"there is no effect {effect}")
    ticket = state.tickets[found.ticket]
    held = None if ticket.hold is None else hold(reading, ticket.id)
    undone = None if found.undoes is None else state.effects.get(found.undoes)
    call = Call(
        id=effect,
        tool=found.tool,
        hold=ticket.id if found.is_holds_own else None,
        undoes=found.undoes,
        amount=found.amount,
        unit=found.unit,
        base_versions={} if found.undoes else dict(ticket.base_versions),
        ref=(held.ref if held else None) or (undone.ref if undone else None),
    )
    lease_seconds = max(state.lease_end(found) - reading.now, 0) / SECOND
    if waves.will_withhold(state, found):
        found = msgspec.structs.replace(found, state="withheld")
    is_deliverable = delivery_outbox.is_deliverable(found)
    return EffectStanding(
        *(found.state, is_deliverable, state.attempts(found), lease_seconds, call),
        hold=held.terms if held else None,
        is_pending=found.is_pending and not found.has_ended,
        is_direct=ticket.is_direct and found.undoes is None,
        is_in_doubt=state.attempts(found) > found.attempts,
        tools=[found.tool, ticket.tool],
    )


def ticket(reading: Reading, ticket: str) -> TicketStanding:
    """Where a ticket stands."""
    if (found := reading.state.tickets.get(ticket)) is None:
        raise Refusal(Code.NOT_FOUND, f"there is no ticket {ticket}")
    state, discarded_by = found.state, found.discarded_by
    if found.is_live and waves.will_discard(reading.state, found):
        state, discarded_by = "DISCARDED", reading.state.head.paused_op
    return TicketStanding(state, found.tool_digest, discarded_by, found.dropped, found.effect)


def hold(reading: Reading, hold: str) -> HoldStanding:
    """Where a hold stands."""
    ticket = reading.state.tickets.get(hold)
    if ticket is None or (terms := ticket.hold) is None:
        raise Refusal(Code.NOT_FOUND, f"there is no hold {hold}")
    return HoldStanding(
        hold=hold,
        state=terms.state,
        downstream=terms.downstream,
        ticket_state=ticket.state,
        resource=terms.resource,
        amount=terms.amount,
        unit=terms.unit,
        expires_at=to_datetime(ticket.expires_at),
        may_be_placed=ticket.is_live
        and ticket.state != "ISSUED"
        and reading.now < ticket.expires_at
        and not waves.will_discard(reading.state, ticket),
        is_to_be_released=delivery_outbox.release_task(reading.state, hold) is not None,
        issued_at=to_datetime(terms.issued_at),
        ref=terms.ref,
    )


def hold_arguments(reading: Reading, hold: str) -> dict[str, Any] | None:
    """The private arguments that place a hold, while its ticket is live."""
    return body_reading.hold_arguments(reading.state, reading.store, hold, reading.now)


def needs_second_person(
    reading: Reading, ticket: str, amount: int | None = None, unit: str | None = None
) -> bool:
    """Whether such an undo for a ticket must be proposed, and approved by another actor."""
    found = guards.find_ticket(reading.state, ticket)
    return undos.second_person_need(reading.state, found, amount, unit) is not None


def outbox(reading: Reading) -> list[OutboxEntry]:
    """The 1,000 oldest releases and effects that are waiting for an executor."""
    state = reading.state
    return [
        OutboxEntry(task.kind, task.id, list(task.tools))
        for task in delivery_outbox.tasks_since(state, 0)[:_OUTBOX_ENTRIES_MAX]
        if task.kind == "release" or not waves.will_withhold(state, state.effects.peek(task.id))
    ]


def intent(reading: Reading, effect: str) -> dict[str, Any] | None:
    """The arguments of a promoted effect's call."""
    return body_reading.intent(reading.state, reading.store, effect)


def result(reading: Reading, ticket: str, allow_stale: bool = False) -> FetchedResult:
    """A promoted ticket's stored result, with its provenance."""
    return body_reading.promoted_result(
        reading.state, reading.store, ticket, reading.now, allow_stale
    )


def result_to_validate(reading: Reading, ticket: str, generation: int) -> FetchedResult:
    """For a validator: the stored result of a ticket that is PREPARED."""
    return body_reading.prepared_result(
        reading.state, reading.store, ticket, generation, reading.now
    )


def expiry_due(reading: Reading) -> bool:
    """Whether an expiry is due, and not yet recorded."""
    return reading.state.has_due(reading.now)


def first_sights(reading: Reading, source: str) -> dict[str, datetime]:
    """When each of a source's open breaks was first seen, by key."""
    found = reading.state.breaks.marked_above(0)
    return {b.key: to_datetime(b.first_seen_at) for b in found if b.key.startswith(f"{source}/")}

"""Reading stored bodies. A loser's are never read, but to place its hold or validate its result."""

from datetime import datetime
from typing import Any

import msgspec

from ledger.errors import BrokenLog, Code, Refusal
from ledger.log import codec
from ledger.model.bodies import Kind
from ledger.model.commands import StoredResult
from ledger.model.events import SpeculationTicket, TicketPrepared
from ledger.model.instants import Instant, to_datetime, to_text
from ledger.rules import guards, waves
from ledger.state.records import Ticket
from ledger.state.view import State
from ledger.stores.interfaces import Store


class FetchedResult(msgspec.Struct, frozen=True, kw_only=True):
    value: Any
    # The provenance that the caller stored. The fields after it come from the log.
    provenance: dict[str, Any]
    ticket: str
    generation: int
    run: str
    branch: str
    step: str
    principal: str
    tool: str
    tool_digest: str
    input_digest: str
    base_versions: dict[str, str]
    stored_by: str
    stored_at: datetime
    fresh_until: datetime | None
    # The reason that the result is out of date, or None.
    stale: str | None


def intent(state: State, store: Store, id: str) -> dict[str, Any] | None:
    effect = state.effects.get(id)
    if effect is None:
        raise Refusal(Code.NOT_FOUND, f"there is no effect {id}")
    ticket = state.tickets[effect.ticket]
    # A break's undo can be for a ticket that lost, or that is still live.
    if ticket.intent_digest is None or effect.is_for_break:
        return None
    if _is_gone(state, store, ticket, "intent"):
        if effect.undoes is not None:
            return None  # An undo names what it reverses, so money can still go back.
        raise Refusal(Code.ERASED, f"the intent of {id} was erased, or lost in a restore")
    content = _content(store, ticket, "intent", ticket.intent_digest)
    return msgspec.json.decode(content, type=dict[str, Any])


def hold_arguments(state: State, store: Store, id: str, now: Instant) -> dict[str, Any] | None:
    ticket = guards.find_ticket(state, id)
    _require_live(state, ticket, now)
    if ticket.hold is None or (digest := ticket.hold.arguments_digest) is None:
        return None
    return msgspec.json.decode(_content(store, ticket, "arguments", digest), type=dict[str, Any])


def promoted_result(
    state: State, store: Store, id: str, now: Instant, allow_stale: bool
) -> FetchedResult:
    ticket = guards.find_ticket(state, id)
    if ticket.state != "PROMOTED":
        raise Refusal(
            Code.NOT_PROMOTED, f"ticket {id} is {ticket.state}: its result is not for use"
        )
    result = _result(state, store, ticket, now)
    if result.stale is not None and not allow_stale:
        raise Refusal(Code.STALE_RESULT, f"the result of {id} is stale: {result.stale}")
    return result


def prepared_result(
    state: State, store: Store, id: str, generation: int, now: Instant
) -> FetchedResult:
    ticket = guards.find_ticket(state, id)
    guards.check_generation(state, ticket, generation)
    _require_live(state, ticket, now)
    if ticket.state != "PREPARED":
        raise Refusal(Code.BAD_TRANSITION, f"ticket {id} is {ticket.state}, not PREPARED")
    return _result(state, store, ticket, now)


def _require_live(state: State, ticket: Ticket, now: Instant) -> None:
    guards.check_not_expired(ticket)
    guards.check_live(ticket)
    if waves.will_discard(state, ticket):
        raise Refusal(Code.TICKET_CLOSED, f"ticket {ticket.id} is being discarded")
    if now >= ticket.expires_at:
        raise Refusal(Code.EXPIRED, f"ticket {ticket.id} expired at {to_text(ticket.expires_at)}")


def _result(state: State, store: Store, ticket: Ticket, now: Instant) -> FetchedResult:
    if not ticket.has_result:
        raise Refusal(Code.NOT_FOUND, f"ticket {ticket.id} stored no result, only its digest")
    if _is_gone(state, store, ticket, "result"):
        raise Refusal(Code.ERASED, f"the result of {ticket.id} was erased, or lost in a restore")
    issued, prepared = (
        codec.decode(b"".join(store.read(position - 1, 1)), position)
        for position in (ticket.position, ticket.prepared_position)
    )
    assert isinstance(issued, SpeculationTicket) and isinstance(prepared, TicketPrepared)
    content = _content(store, ticket, "result", prepared.result_digest)
    stored = msgspec.json.decode(content, type=StoredResult)
    return FetchedResult(
        value=stored.value,
        provenance=stored.provenance,
        ticket=ticket.id,
        generation=ticket.generation,
        run=ticket.run,
        branch=ticket.branch,
        step=ticket.step,
        principal=issued.principal,
        tool=ticket.tool,
        tool_digest=ticket.tool_digest,
        input_digest=issued.input_digest,
        base_versions=dict(ticket.base_versions),
        stored_by=prepared.actor,
        stored_at=to_datetime(prepared.at),
        fresh_until=None if ticket.fresh_until is None else to_datetime(ticket.fresh_until),
        stale=_staleness(state, ticket, now),
    )


def _staleness(state: State, ticket: Ticket, now: Instant) -> str | None:
    if ticket.fresh_until is not None and now >= ticket.fresh_until:
        return f"it was fresh until {to_text(ticket.fresh_until)}"
    for resource, bound in ticket.base_versions.items():
        reports = state.reports_of(resource, state.runs[ticket.run].principal)
        if reports and reports[0].version != bound:
            return f"{resource} has gone from {bound} to {reports[0].version}"
    return None


def _is_gone(state: State, store: Store, ticket: Ticket, kind: Kind) -> bool:
    was_restored = ticket.prepared_position < state.head.restored_position
    return ticket.erased or (was_restored and store.body(ticket.id, kind) is None)


def _content(store: Store, ticket: Ticket, kind: Kind, digest: str) -> bytes:
    body = store.body(ticket.id, kind)
    if body is None or body.digest != digest:
        problem = "is no longer stored" if body is None else "was altered"
        raise BrokenLog(
            ticket.prepared_position or ticket.position, f"the {kind} of {ticket.id} {problem}"
        )
    return body.content

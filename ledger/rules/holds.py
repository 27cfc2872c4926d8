"""Naming and releasing holds, and the two ops about time."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import ConfirmRelease, Expire, RecordPlacement, ReleaseHold, ResetClock
from ledger.model.events import (
    ClockReset,
    CommandRepeated,
    Downstream,
    Event,
    ExpiriesChecked,
    HoldPlaced,
    HoldReleased,
    ReleaseAsked,
    ReleaseOrdered,
    ReleaseReceipt,
    Sweep,
)
from ledger.model.instants import Instant
from ledger.rules.endings import closing_figures, discard_live
from ledger.rules.waves import sweep
from ledger.state.records import Hold, Ticket
from ledger.state.view import State


def record_placement(state: State, command: RecordPlacement, now: Instant) -> Iterator[Event]:
    """A ticket that has ended may still learn its hold's name, which its release needs."""
    _, hold = _find_hold(state, command.hold)
    if hold.ref not in (None, command.ref):
        raise Refusal(Code.ALREADY_RECORDED, f"hold {command.hold} was placed as {hold.ref}")

    yield (
        HoldPlaced(command.hold, command.ref)
        if hold.ref is None
        else CommandRepeated(command.op, command.hold)
    )


def release_hold(state: State, command: ReleaseHold, now: Instant) -> Iterator[Event]:
    ticket, hold = _find_releasable(state, command.receipt)

    is_clear = hold.downstream == "clear"
    downstream: Downstream = "clear" if is_clear and not command.again else "asked"
    yield ReleaseOrdered(ticket.id, command.reason, command.again, hold.state, downstream)
    yield from discard_live([ticket], command.op)
    if is_clear and command.again:
        yield ReleaseAsked(ticket.id, "again")


def confirm_release(state: State, command: ConfirmRelease, now: Instant) -> Iterator[Event]:
    ticket, hold = _find_releasable(state, command.hold)

    if hold.receipt is not None:
        yield ReleaseReceipt(ticket.id, command.ref, hold.state, hold.receipt)
        return
    yield ReleaseReceipt(ticket.id, command.ref, "released", command.id)
    yield HoldReleased(ticket.id, *closing_figures(state, hold))
    yield from discard_live([ticket], command.op)


def expire(state: State, command: Expire, now: Instant) -> Iterator[Event]:
    yield ExpiriesChecked(state.head.expiries_since_command)


def reset_clock(state: State, command: ResetClock, now: Instant) -> Iterator[Event]:
    yield ClockReset(command.reason, was_at=now if state.head.time is None else state.head.time)
    yield from sweep(state, command.op, Sweep("discard"))


def _find_hold(state: State, id: str) -> tuple[Ticket, Hold]:
    ticket = state.tickets.get(id)
    if ticket is None or ticket.hold is None:
        raise Refusal(Code.NOT_FOUND, f"there is no hold {id}")
    return ticket, ticket.hold


def _find_releasable(state: State, id: str) -> tuple[Ticket, Hold]:
    ticket, hold = _find_hold(state, id)
    if hold.state == "promoted" and not hold.effect_failed:
        raise Refusal(
            Code.ALREADY_PROMOTED,
            f"hold {id} was promoted by {hold.receipt}: compensate its effect instead",
        )
    return ticket, hold

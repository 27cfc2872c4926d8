"""How tickets and holds end, whichever command ends them."""

from collections.abc import Iterable, Iterator

from ledger.model.events import Event, HoldExpired, ReleaseAsked, TicketDiscarded, TicketExpired
from ledger.state.records import Hold, Ticket
from ledger.state.view import State


def discard_live(tickets: Iterable[Ticket], cause: str) -> Iterator[Event]:
    for ticket in tickets:
        if ticket.is_live:
            yield TicketDiscarded(ticket.id, cause)
            yield from ask_release(ticket, "ticket_discarded")


def ask_release(ticket: Ticket, cause: str) -> Iterator[Event]:
    if ticket.hold is not None and ticket.hold.downstream == "held":
        yield ReleaseAsked(ticket.id, cause)


def expire_ticket(state: State, ticket: Ticket) -> Iterator[Event]:
    at = ticket.deadline
    assert at is not None
    if ticket.is_live:
        yield TicketExpired(ticket.id, at)
    if (hold := ticket.hold) is not None and hold.held_until == at:
        yield HoldExpired(ticket.id, *closing_figures(state, hold), at)
        yield from ask_release(ticket, "hold_expired")
    else:
        yield from ask_release(ticket, "ticket_expired")


def expiry_name(ticket: Ticket) -> str:
    """A hold that outlasts its ticket expires by a command of its own."""
    is_last = ticket.hold is None or ticket.hold.held_until == ticket.deadline
    return f"{ticket.id}/expired" if is_last else f"{ticket.id}/ticket-expired"


def closing_figures(state: State, hold: Hold) -> tuple[str, int, str, int, int]:
    """What a hold's ending states: its resource, amount and unit, and the totals without it."""
    total = state.outstanding(hold.resource, hold.unit)
    return hold.resource, hold.amount, hold.unit, total.count - 1, total.amount - hold.amount

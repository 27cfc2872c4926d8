"""Folding which tickets have stored bodies, so that an erasure need not search for them."""

from ledger import events as e
from ledger.state.fold.registry import on
from ledger.state.records import Owner, Ticket
from ledger.state.table import compound
from ledger.state.view import State


def note_body(state: State, ticket: Ticket) -> None:
    owners: dict[Owner, str] = {"run": ticket.run, "principal": state.runs[ticket.run].principal}
    ticket.earlier_bodies = {}
    for owner, name in owners.items():
        key = compound(owner, name)
        ticket.earlier_bodies[owner] = state.latest_bodies.get(key)
        state.latest_bodies.put(key, ticket.id)


@on(e.ErasureOrdered)
def _erasure_ordered(state: State, event: e.ErasureOrdered) -> None:
    key = compound("run", event.run) if event.run else compound("principal", event.principal or "")
    state.latest_bodies.put(key, "")


@on(e.BodiesErased)
def _bodies_erased(state: State, event: e.BodiesErased) -> None:
    state.tickets.edit(event.ticket).erased = True

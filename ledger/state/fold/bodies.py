"""Folding which tickets have stored bodies, so that an erasure need not search for them."""

from ledger.model import events as e
from ledger.state.fold.registry import on
from ledger.state.records import Owner, Ticket
from ledger.state.view import State, owner_key


def note_body(state: State, ticket: Ticket, principal: str) -> None:
    owners: dict[Owner, str] = {"run": ticket.run, "principal": principal}
    ticket.earlier_bodies = {}
    for owner, name in owners.items():
        key = owner_key(owner, name)
        ticket.earlier_bodies[owner] = state.latest_bodies.get(key)
        state.latest_bodies.put(key, ticket.id)


@on(e.ResultStored)
def _result_stored(state: State, event: e.ResultStored) -> None:
    ticket = state.tickets.edit(event.ticket)
    ticket.has_result, ticket.fresh_until = True, event.fresh_until_at
    if ticket.earlier_bodies is None:
        note_body(state, ticket, state.runs[ticket.run].principal)


@on(e.ErasureOrdered)
def _erasure_ordered(state: State, event: e.ErasureOrdered) -> None:
    key = (
        owner_key("run", event.run) if event.run else owner_key("principal", event.principal or "")
    )
    state.latest_bodies.put(key, "")


@on(e.BodiesErased)
def _bodies_erased(state: State, event: e.BodiesErased) -> None:
    state.tickets.edit(event.ticket).erased = True

"""Erasing stored bodies. The log has only their digests, so it stays whole."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import Erase
from ledger.model.events import ErasureOrdered, Event, Sweep
from ledger.model.instants import Instant
from ledger.rules import effects, guards
from ledger.rules.waves import sweep
from ledger.state.records import Effect, Owner, Ticket
from ledger.state.view import State


def erase(state: State, command: Erase, now: Instant) -> Iterator[Event]:
    owner: Owner = "principal" if command.run is None else "run"
    if command.run is not None:
        guards.find_run(state, command.run)
    latest = state.latest_with_bodies(owner, command.run or command.principal or "")
    tickets, waiting, oldest = 0, 0, None
    for ticket in state.tickets_with_bodies(owner, latest):
        tickets += 1
        if found := _waiting_effects(state, ticket):
            waiting, oldest = waiting + len(found), found[0]
    if oldest is not None and not command.force:
        raise Refusal(
            Code.EFFECT_OPEN,
            f"{oldest.id} is {oldest.state} and needs its intent ({waiting:,} such "
            "in all): let a worker finish, or use force, which cancels what was never sent",
        )

    yield ErasureOrdered(command.run, command.principal, command.reason, tickets)
    yield from sweep(state, command.op, Sweep("erase", run=command.run, next=latest))


def _waiting_effects(state: State, ticket: Ticket) -> list[Effect]:
    if ticket.effect is None:
        return []
    own = state.effects.peek(ticket.effect)
    queued = own, *effects.undos_of(state, own)
    return [effect for effect in queued if not (effect.has_ended or effect.imported)]

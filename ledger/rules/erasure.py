"""Erasing stored bodies. The log has only their digests, so it stays whole."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import Erase
from ledger.model.events import BodiesErased, ErasureOrdered, Event
from ledger.model.instants import Instant
from ledger.rules import effects, guards
from ledger.rules.endings import discard_live
from ledger.state.records import Effect, Ticket
from ledger.state.view import State


def erase(state: State, command: Erase, now: Instant) -> Iterator[Event]:
    if command.run is not None:
        guards.find_run(state, command.run)
        tickets = state.tickets_with_bodies("run", command.run)
    else:
        tickets = state.tickets_with_bodies("principal", command.principal or "")
    queued = (effect for ticket in tickets for effect in _effects_of(state, ticket))
    waiting = [effect for effect in queued if not (effect.has_ended or effect.imported)]
    if waiting and not command.force:
        raise Refusal(
            Code.EFFECT_OPEN,
            f"{waiting[0].id} is {waiting[0].state} and needs its intent ({len(waiting):,} such "
            "in all): let a worker finish, or use force, which cancels what was never sent",
        )

    yield ErasureOrdered(command.run, command.principal, command.reason, len(tickets))
    for ticket in tickets:
        yield BodiesErased(ticket.id)
    yield from discard_live(tickets, command.op)
    for effect in waiting:
        if not (effect.has_ended or effect.attempts or effect.undoes):
            yield from effects.fail(state, effect, ref="its intent was erased", attempt=None)


def _effects_of(state: State, ticket: Ticket) -> Iterator[Effect]:
    if ticket.effect is not None:
        yield (effect := state.effects[ticket.effect])
        yield from effects.undos_of(state, effect)

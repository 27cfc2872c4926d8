"""What one command does to very many tickets or effects, in parts that any writer can finish.

A rule's sweeps come last. When a part is full they end with `CommandPaused`, which says what is
left.
"""

from collections.abc import Iterator

import msgspec

from ledger.errors import BrokenLog
from ledger.model.events import BodiesErased, CommandPaused, EffectWithheld, Event, Sweep
from ledger.rules import effects
from ledger.rules.endings import discard_live
from ledger.state.records import Effect, Owner, Run, Ticket
from ledger.state.view import State

PART_ROWS_MAX = 5_000

# Each row that a sweep visits, with what happens to it.
type _Steps = Iterator[tuple[str, Iterator[Event]]]


def sweep(state: State, op: str, *sweeps: Sweep) -> Iterator[Event]:
    done = 0
    for index, each in enumerate(sweeps):
        for id, events in _steps(state, op, each):
            if _is_full(state, done):
                rest = msgspec.structs.replace(each, next=id)
                yield CommandPaused(op, [rest, *sweeps[index + 1 :]])
                return
            yield from events
            done += 1


def discard_run(state: State, op: str, name: str, run: Run) -> Iterator[Event]:
    """The first part goes by the run's own list, which spares a small run a search."""
    for done, ticket in enumerate(state.live_tickets_of(run)):
        if _is_full(state, done):
            yield CommandPaused(op, [Sweep("discard", run=name)])
            return
        yield from discard_live([ticket], op)


def will_withhold(state: State, effect: Effect) -> bool:
    """Whether the rest of a paused command withholds it, so that a look-up can say so now."""
    left = state.head.paused_sweeps if state.is_paused and effect.is_running else ()
    return any(_withholds(state, each, effect) for each in left)


def will_discard(state: State, ticket: Ticket) -> bool:
    left = state.head.paused_sweeps if state.is_paused else ()
    return any(_discards(each, ticket) for each in left)


def _is_full(state: State, done: int) -> bool:
    return done >= PART_ROWS_MAX or (done > 0 and state.is_heavy)


def _steps(state: State, op: str, each: Sweep) -> _Steps:
    match each.action:
        case "withhold_all" | "withhold_tools":
            first = state.effects[each.next].position if each.next else 0
            for effect in state.effects.active_from(first):
                if _withholds(state, each, effect):
                    yield effect.id, iter([EffectWithheld(effect.id)])
        case "erase":
            owner: Owner = "principal" if each.run is None else "run"
            for ticket in state.tickets_with_bodies(owner, each.next):
                yield ticket.id, _erasure(state, op, ticket)
        case "discard":
            for ticket in state.live_tickets(state.tickets[each.next].position if each.next else 0):
                if _discards(each, ticket):
                    yield ticket.id, discard_live([ticket], op)
        case _:
            raise BrokenLog(state.head.position, f"there is no sweep {each.action!r}")


def _withholds(state: State, each: Sweep, effect: Effect) -> bool:
    if each.action != "withhold_tools":
        return each.action == "withhold_all" and not effect.imported
    ticket = state.tickets.peek(effect.ticket)
    is_named = ticket.tool in each.tools or ticket.tool_digest in each.tool_digests
    return is_named and effect.undoes is None


def _discards(each: Sweep, ticket: Ticket) -> bool:
    is_in_run = ticket.run == each.run and not ticket.is_direct
    return each.action == "discard" and (each.run is None or is_in_run)


def _erasure(state: State, op: str, ticket: Ticket) -> Iterator[Event]:
    yield BodiesErased(ticket.id)
    yield from discard_live([ticket], op)
    if ticket.effect is not None:
        effect = state.effects[ticket.effect]
        if not (effect.has_ended or effect.imported or state.attempts(effect)):
            yield from effects.fail(state, effect, ref="its intent was erased", attempt=None)

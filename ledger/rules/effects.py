"""The outbox: claiming effects, and recording their outcomes."""

from collections.abc import Iterable, Iterator
from itertools import chain

from ledger.errors import Code, Refusal
from ledger.model import instants
from ledger.model.commands import (
    ClaimEffect,
    RecordEffect,
    RecordPending,
    ResumeEffect,
    ReverseEffect,
)
from ledger.model.events import (
    CommandRepeated,
    EffectApplied,
    EffectClaimed,
    EffectFailed,
    EffectPending,
    EffectResumed,
    EffectReversed,
    Event,
)
from ledger.model.instants import MILLISECOND, Instant
from ledger.rules.endings import ask_release
from ledger.state.records import Effect
from ledger.state.view import State


def claim_effect(state: State, command: ClaimEffect, now: Instant) -> Iterator[Event]:
    effect = find_effect(state, command.effect)
    if effect.has_ended:
        raise Refusal(Code.EFFECT_CLOSED, f"{effect.id} is already {effect.state}")
    if effect.state == "withheld":
        raise Refusal(Code.WITHHELD, f"{effect.id} is withheld until someone resumes it")
    if effect.undoes is None and state.tickets[effect.ticket].is_direct:
        # No policy vouches for its tool, so no executor may lend it its own rights.
        raise Refusal(Code.CLAIMED, f"{effect.id} is direct: only whoever took its hold sends it")
    if now < state.lease_end(effect):
        until = instants.to_text(effect.lease_ends_at)
        raise Refusal(Code.CLAIMED, f"attempt {effect.attempts} has {effect.id} until {until}")
    if effect.must_wait:
        raise Refusal(Code.OUT_OF_ORDER, f"an effect that comes before {effect.id} is not applied")

    yield EffectClaimed(effect.id, state.attempts(effect) + 1, now + command.lease_ms * MILLISECOND)


def record_effect(state: State, command: RecordEffect, now: Instant) -> Iterator[Event]:
    effect = find_effect(state, command.effect)
    taken = None
    if command.outcome == "applied" and effect.is_holds_own:
        assert effect.amount is not None
        taken = command.amount or effect.amount
        if taken > effect.amount:
            raise Refusal(Code.OVER_LIMIT, f"{effect.id} may take {effect.amount}, not {taken}")
    if effect.has_ended:
        if (command.outcome, taken) != (effect.state, effect.taken):
            amount = "" if effect.taken is None else f", for {effect.taken}"
            raise Refusal(Code.EFFECT_CLOSED, f"{effect.id} is already {effect.state}{amount}")
        yield CommandRepeated(command.op, effect.id)
        return
    attempts = state.attempts(effect)
    if command.outcome == "failed" and attempts and command.attempt != attempts:
        raise Refusal(
            Code.CLAIMED,
            f"{effect.id} may have been sent: only the downstream's refusal of "
            f"attempt {attempts} can fail it",
        )

    if command.outcome == "applied":
        yield EffectApplied(effect.id, command.ref, command.attempt, taken)
        return
    yield from fail(state, effect, command.ref, command.attempt)


def record_pending(state: State, command: RecordPending, now: Instant) -> Iterator[Event]:
    effect = find_effect(state, command.effect)
    if effect.has_ended:
        raise Refusal(Code.EFFECT_CLOSED, f"{effect.id} is already {effect.state}")
    if not state.attempts(effect):
        raise Refusal(Code.BAD_TRANSITION, f"{effect.id} was never claimed, so it was not sent")

    yield (
        CommandRepeated(command.op, effect.id)
        if effect.is_pending
        else EffectPending(effect.id, command.ref)
    )


def reverse_effect(state: State, command: ReverseEffect, now: Instant) -> Iterator[Event]:
    effect = find_effect(state, command.effect)
    if effect.is_reversed:
        yield CommandRepeated(command.op, effect.id)
        return
    if effect.state != "applied":
        raise Refusal(Code.NOT_APPLIED, f"{effect.id} is {effect.state}, so it cannot fail late")

    yield EffectReversed(effect.id, command.reason, effect.taken or effect.amount, effect.unit)
    yield from _fail_unsent(
        state, chain(_later_than(state, effect), undos_of(state, effect)), effect
    )


def fail(state: State, effect: Effect, ref: str | None, attempt: int | None) -> Iterator[Event]:
    yield from _fail_one(state, effect, EffectFailed(effect.id, ref, attempt, None))
    yield from _fail_unsent(state, _later_than(state, effect), effect)


def undos_of(state: State, effect: Effect) -> Iterator[Effect]:
    return (state.effects[id] for id in effect.undos)


def resume_effect(state: State, command: ResumeEffect, now: Instant) -> Iterator[Event]:
    effect = find_effect(state, command.effect)
    if effect.state != "withheld":
        raise Refusal(Code.NOT_WITHHELD, f"{effect.id} is {effect.state}, not withheld")

    may_have_been_sent = state.attempts(effect) > 0
    yield EffectResumed(effect.id, command.reason, "unknown" if may_have_been_sent else "pending")


def find_effect(state: State, id: str) -> Effect:
    effect = state.effects.get(id)
    if effect is None:
        raise Refusal(Code.NOT_FOUND, f"there is no effect {id}")
    return effect


def _fail_one(state: State, effect: Effect, failure: EffectFailed) -> Iterator[Event]:
    yield failure
    if effect.is_holds_own:
        yield from ask_release(state.tickets[effect.ticket], "effect_failed")


def _later_than(state: State, effect: Effect) -> Iterator[Effect]:
    while effect.next is not None:
        yield (effect := state.effects[effect.next])


def _fail_unsent(state: State, effects: Iterable[Effect], cause: Effect) -> Iterator[Event]:
    for effect in effects:
        if not effect.has_ended and not state.attempts(effect):
            yield from _fail_one(state, effect, EffectFailed(effect.id, None, None, cause.id))

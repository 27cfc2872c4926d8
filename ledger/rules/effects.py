"""The outbox: claiming effects, recording their outcomes, and compensating them."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model import instants
from ledger.model.commands import (
    ClaimEffect,
    Compensate,
    CompensateBreak,
    RecordEffect,
    ResumeEffect,
)
from ledger.model.events import (
    CommandRepeated,
    EffectApplied,
    EffectClaimed,
    EffectFailed,
    EffectResumed,
    Event,
    UndoQueued,
)
from ledger.model.instants import MILLISECOND, Instant
from ledger.rules.endings import ask_release
from ledger.state.records import Effect
from ledger.state.view import State


def claim_effect(state: State, command: ClaimEffect, now: Instant) -> Iterator[Event]:
    effect = _find_effect(state, command.effect)
    if effect.has_ended:
        raise Refusal(Code.EFFECT_CLOSED, f"{effect.id} is already {effect.state}")
    if effect.state == "withheld":
        raise Refusal(Code.WITHHELD, f"{effect.id} is withheld until someone resumes it")
    if now < state.lease_end(effect):
        until = instants.to_text(effect.lease_ends_at)
        raise Refusal(Code.CLAIMED, f"attempt {effect.attempts} has {effect.id} until {until}")
    if effect.must_wait:
        raise Refusal(Code.OUT_OF_ORDER, f"an effect that comes before {effect.id} is not applied")

    yield EffectClaimed(effect.id, effect.attempts + 1, now + command.lease_ms * MILLISECOND)


def record_effect(state: State, command: RecordEffect, now: Instant) -> Iterator[Event]:
    effect = _find_effect(state, command.effect)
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
    if command.outcome == "failed" and effect.attempts and command.attempt != effect.attempts:
        raise Refusal(
            Code.CLAIMED,
            f"{effect.id} may have been sent: only the downstream's refusal of "
            f"attempt {effect.attempts} can fail it",
        )

    if command.outcome == "applied":
        yield EffectApplied(effect.id, command.ref, command.attempt, taken)
        return
    yield from fail(state, effect, command.ref, command.attempt)


def fail(state: State, effect: Effect, ref: str | None, attempt: int | None) -> Iterator[Event]:
    yield from _fail_one(state, effect, EffectFailed(effect.id, ref, attempt, None))
    later = effect
    while later.next is not None:
        later = state.effects[later.next]
        if not later.has_ended and not later.attempts:
            yield from _fail_one(state, later, EffectFailed(later.id, None, None, effect.id))


def resume_effect(state: State, command: ResumeEffect, now: Instant) -> Iterator[Event]:
    effect = _find_effect(state, command.effect)
    if effect.state != "withheld":
        raise Refusal(Code.NOT_WITHHELD, f"{effect.id} is {effect.state}, not withheld")

    yield EffectResumed(effect.id, command.reason, "unknown" if effect.attempts else "pending")


def compensate(state: State, command: Compensate, now: Instant) -> Iterator[Event]:
    effect = _find_effect(state, command.effect)
    if effect.undoes is not None:
        raise Refusal(Code.NOT_FOUND, f"{effect.id} is an undo, not an effect of a promotion")
    if effect.state != "applied":
        raise Refusal(Code.NOT_APPLIED, f"{effect.id} is {effect.state}: there is nothing to undo")
    amount = amount_to_undo(effect.id, (effect.taken or 1) - effect.undone, effect.unit, command)

    yield UndoQueued(
        effect=f"{effect.id}/undo/{effect.undo_count + 1}",
        undoes=effect.id,
        ticket=effect.ticket,
        tool=effect.tool,
        amount=amount,
        unit=effect.unit,
        reason=command.reason,
    )


def amount_to_undo(
    name: str, left: int, unit: str | None, command: Compensate | CompensateBreak
) -> int | None:
    """The amount to undo, or None where there is no unit and the call is undone whole."""
    if left <= 0:
        raise Refusal(Code.ALREADY_COMPENSATED, f"all of {name} is already compensated")
    if command.amount is not None and unit is None:
        raise Refusal(Code.OVER_LIMIT, f"{name} has no amount: undo it whole")
    if command.amount is not None and command.amount > left:
        raise Refusal(Code.OVER_LIMIT, f"{name} has {left} left to undo, not {command.amount}")
    if command.expected_left not in (None, left):
        raise Refusal(
            Code.STALE_PLAN, f"{name} has {left} left to undo, not {command.expected_left}"
        )
    return None if unit is None else command.amount or left


def _find_effect(state: State, id: str) -> Effect:
    effect = state.effects.get(id)
    if effect is None:
        raise Refusal(Code.NOT_FOUND, f"there is no effect {id}")
    return effect


def _fail_one(state: State, effect: Effect, failure: EffectFailed) -> Iterator[Event]:
    yield failure
    if effect.is_holds_own:
        yield from ask_release(state.tickets[effect.ticket], "effect_failed")

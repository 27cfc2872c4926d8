"""Folding the outbox: releases, effects and undos."""

from ledger.model import events as e
from ledger.state.fold.registry import edit_hold, move, on
from ledger.state.records import Effect, EffectState, FailedUndos, Proposal, Release
from ledger.state.view import State


@on(e.ReleaseOrdered)
def _release_ordered(state: State, event: e.ReleaseOrdered) -> None:
    # A live order makes an imported request one that workers act on.
    asked = None if event.imported else state.releases.get(event.hold)
    if asked is not None and asked.is_open and asked.imported:
        state.releases.put(event.hold, Release(event.hold, event.position, imported=False))


@on(e.ReleaseAsked)
def _release_asked(state: State, event: e.ReleaseAsked) -> None:
    _set_downstream(state, event.hold, "asked")
    state.releases.put(event.hold, Release(event.hold, event.position, event.imported))


@on(e.ReleaseReceipt)
def _release_confirmed(state: State, event: e.ReleaseReceipt) -> None:
    _set_downstream(state, event.hold, "clear")


@on(e.EffectQueued)
def _effect_queued(state: State, event: e.EffectQueued) -> None:
    effect = _queue(state, event)
    state.tickets.edit(event.ticket).effect = effect.id
    if event.after is not None:
        state.effects.edit(event.after).next = effect.id
        effect.must_wait = True


@on(e.UndoQueued)
def _undo_queued(state: State, event: e.UndoQueued) -> None:
    undone = state.effects.edit(event.undoes)
    undone.undos.append(event.effect)
    undone.next_undo = max(undone.next_undo, int(event.effect.rpartition("/")[2]) + 1)
    undone.undone += event.amount or 1
    undo = _queue(state, event)
    undo.undoes = event.undoes
    _make_up(state, undo)


@on(e.BreakUndoQueued)
def _break_undo_queued(state: State, event: e.BreakUndoQueued) -> None:
    undone = state.excess_undone.get(event.ticket) or 0
    state.excess_undone.put(event.ticket, undone + (event.amount or 1))
    undo = _queue(state, event)
    undo.undoes, undo.is_for_break = event.undoes, True
    _make_up(state, undo)


@on(e.UndosProposed)
def _undos_proposed(state: State, event: e.UndosProposed) -> None:
    state.proposals.put(event.command, Proposal(event.actor, event.reason, event.undos))


@on(e.UndosApproved, e.UndosRejected)
def _proposal_closed(state: State, event: e.UndosApproved | e.UndosRejected) -> None:
    state.proposals.edit(event.proposal).is_open = False


@on(e.EffectClaimed)
def _effect_claimed(state: State, event: e.EffectClaimed) -> None:
    effect = _move_effect(state, event.effect, "unknown")
    effect.attempts = event.attempt
    effect.claim_position = event.position
    effect.lease_ends_at = event.lease_ends_at


@on(e.EffectApplied)
def _effect_applied(state: State, event: e.EffectApplied) -> None:
    effect = _move_effect(state, event.effect, "applied")
    effect.taken, effect.ref = event.amount, event.ref
    if effect.is_holds_own:
        _set_downstream(state, effect.ticket, "clear")
    # Outcomes can be recorded out of order, so this may free a whole row of effects.
    while (
        (effect.state == "applied" or effect.is_reversed) and not effect.must_wait and effect.next
    ):
        effect = state.effects.edit(effect.next)
        effect.must_wait = False
        effect.changed_position = event.position


@on(e.EffectPending)
def _effect_pending(state: State, event: e.EffectPending) -> None:
    state.effects.edit(event.effect).is_pending = True


@on(e.EffectFailed, e.EffectReversed)
def _effect_failed(state: State, event: e.EffectFailed | e.EffectReversed) -> None:
    effect = _move_effect(state, event.effect, "failed")
    effect.taken, effect.is_reversed = None, isinstance(event, e.EffectReversed)
    if effect.undoes is not None:
        if effect.is_reversed or effect.is_pending:
            state.tickets.edit(effect.ticket).undone_in_vain += effect.amount or 1
        # One that was cancelled unsent leaves owing only what it stood in for.
        lacking = (effect.amount or 1) if effect.is_reversed or effect.attempts else effect.makes_up
        if lacking and not event.imported:
            earlier = state.failed_undos.get(effect.ticket)
            owed = {**(earlier.owed if earlier else {}), effect.id: lacking}
            state.failed_undos.put(effect.ticket, FailedUndos(event.position, owed))
    if effect.is_for_break:
        state.excess_undone.put(
            effect.ticket, state.excess_undone[effect.ticket] - (effect.amount or 1)
        )
    elif effect.undoes is not None:
        state.effects.edit(effect.undoes).undone -= effect.amount or 1
    if effect.is_holds_own:
        edit_hold(state, effect.ticket).effect_failed = True


@on(e.FindingSettled)
def _finding_settled(state: State, event: e.FindingSettled) -> None:
    if state.is_failed_undo(event.subject):
        del state.failed_undos.edit(state.effects[event.subject].ticket).owed[event.subject]


@on(e.EffectWithheld)
def _effect_withheld(state: State, event: e.EffectWithheld) -> None:
    _move_effect(state, event.effect, "withheld")


@on(e.EffectResumed)
def _effect_resumed(state: State, event: e.EffectResumed) -> None:
    _move_effect(state, event.effect, event.state)


def _make_up(state: State, undo: Effect) -> None:
    """A new undo stands in for failed ones: first for one of its own size, then for the oldest."""
    if state.failed_undos.get(undo.ticket) is None:
        return
    owed, amount = state.failed_undos.edit(undo.ticket).owed, undo.amount or 1
    for id in sorted(owed, key=lambda id: owed[id] != amount):
        covered = min(owed[id], amount)
        owed[id], amount = owed[id] - covered, amount - covered
        undo.makes_up += covered
        if not owed[id]:
            del owed[id]


def _set_downstream(state: State, id: str, status: e.Downstream) -> None:
    hold = edit_hold(state, id)
    state.head.unverified_holds += (status == "asked") - (hold.downstream == "asked")
    if (hold.downstream, status) == ("asked", "clear"):
        state.releases.edit(id).is_open = False
    hold.downstream = status


def _queue(state: State, event: e.EffectQueued | e.UndoQueued | e.BreakUndoQueued) -> Effect:
    effect = Effect(
        event.effect,
        event.position,
        event.ticket,
        event.tool,
        event.amount,
        event.unit,
        event.imported,
    )
    effect.changed_position = event.position
    state.effects.put(effect.id, effect)
    move(state.head.effects_by_state, None, effect.state)
    return effect


def _move_effect(state: State, id: str, new: EffectState) -> Effect:
    effect = state.effects.edit(id)
    move(state.head.effects_by_state, effect.state, new)
    effect.state = new
    effect.changed_position = state.head.position
    return effect

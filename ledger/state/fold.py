"""How each event changes the state. Nothing else changes it."""

from collections.abc import Callable
from typing import Any, TypeVar

from ledger import events as e
from ledger.state.records import (
    Decision,
    Effect,
    EffectState,
    Hold,
    Outstanding,
    Policy,
    ReportedVersion,
    Run,
    Ticket,
    TicketState,
)
from ledger.state.table import compound
from ledger.state.view import POLICY_KEY, State

_Fold = TypeVar("_Fold", bound=Callable[[State, Any], None])
_FOLDS: dict[type[e.Event], Callable[[State, Any], None]] = {}


def fold(state: State, event: e.Event) -> None:
    head = state.head
    head.position = event.position
    head.time = event.at
    if not event.imported:
        head.import_closed = True
    if event.content_hash:
        state.receipts.put(event.command, event.position)
        head.expiries_since_command = 0
    _FOLDS[type(event)](state, event)


def _on(*kinds: type[e.Event]) -> Callable[[_Fold], _Fold]:
    def register(function: _Fold) -> _Fold:
        _FOLDS.update(dict.fromkeys(kinds, function))
        return function

    return register


@_on(e.CommandRefused, e.CommandRepeated, e.ExpiriesChecked, e.PolicyKept, e.ReleaseOrdered)
def _no_change(state: State, event: e.Event) -> None:
    pass


@_on(e.LedgerOpened)
def _ledger_opened(state: State, event: e.LedgerOpened) -> None:
    state.head.ledger_id = event.ledger_id


@_on(e.SchemaPublished)
def _schema_published(state: State, event: e.SchemaPublished) -> None:
    state.head.schemas.add(event.name)


@_on(e.ClockReset)
def _clock_reset(state: State, event: e.ClockReset) -> None:
    state.head.leases_ended_position = event.position


@_on(e.SpeculationPolicy)
def _policy(state: State, event: e.SpeculationPolicy) -> None:
    tools = {tool.digest: tool for tool in event.tools}
    state.policies.put(POLICY_KEY, Policy(event.generation, event.digest, tools))
    for tool in event.tools:
        state.aliases.put(tool.digest, tool.tool)
        if tool.tool_class != "FORBIDDEN" and tool.reinstate:
            state.shutdowns.put(compound("alias", tool.tool), "")
            state.shutdowns.put(compound("digest", tool.digest), "")


@_on(e.ViolationReported)
def _violation(state: State, event: e.ViolationReported) -> None:
    state.shutdowns.put(compound("alias", event.tool), event.command)
    state.shutdowns.put(compound("digest", event.tool_digest), event.command)


@_on(e.PlanSet)
def _plan(state: State, event: e.PlanSet) -> None:
    earlier = state.runs.get(event.run)
    for branch, steps in earlier.branches.items() if earlier else ():
        for step, id in steps.items():
            key = compound(event.run, branch, step)
            state.earlier_generations.put(key, state.tickets[id].generation)
    state.runs.put(event.run, Run(event.principal, event.revision, earlier is not None))


@_on(e.VersionsReported)
def _versions(state: State, event: e.VersionsReported) -> None:
    for reported in event.versions:
        known = state.versions.get(reported.resource)
        if known is None or known.version != reported.version:
            changed_position = 0 if known is None else event.position
            state.versions.put(
                reported.resource, ReportedVersion(reported.version, changed_position)
            )


@_on(e.SpeculationTicket, e.HoldTicket)
def _ticket_issued(state: State, event: e.SpeculationTicket) -> None:
    ticket = Ticket(
        id=event.ticket,
        position=event.position,
        run=event.run,
        revision=event.revision,
        branch=event.branch,
        step=event.step,
        generation=event.generation,
        tool=event.tool,
        tool_digest=event.tool_digest,
        base_versions={base.resource: base.version for base in event.base_versions},
        budget={quantity.name: quantity.value for quantity in event.budget},
        expires_at=event.expires_at,
    )
    if isinstance(event, e.HoldTicket):
        ticket.hold = Hold(event.resource, event.amount, event.unit)
        _move(state.head.holds_by_state, None, "outstanding")
        _set_total(state, event)
    state.tickets.put(ticket.id, ticket)
    state.watch_deadline(ticket)
    state.head.live_tickets += 1
    state.runs.edit(event.run).branches.setdefault(event.branch, {})[event.step] = ticket.id


@_on(e.TicketAdvanced)
def _ticket_advanced(state: State, event: e.TicketAdvanced) -> None:
    state.tickets.edit(event.ticket).state = event.state


@_on(e.TicketPrepared)
def _ticket_prepared(state: State, event: e.TicketPrepared) -> None:
    ticket = state.tickets.edit(event.ticket)
    ticket.state = "PREPARED"
    ticket.intent_digest = event.intent_digest


@_on(e.TicketDropped)
def _ticket_dropped(state: State, event: e.TicketDropped) -> None:
    state.tickets.edit(event.ticket).dropped = True


@_on(e.TicketDiscarded)
def _ticket_discarded(state: State, event: e.TicketDiscarded) -> None:
    _end_ticket(state, event.ticket, "DISCARDED")


@_on(e.TicketPromoted)
def _ticket_promoted(state: State, event: e.TicketPromoted) -> None:
    _end_ticket(state, event.ticket, "PROMOTED")


@_on(e.TicketExpired)
def _ticket_expired(state: State, event: e.TicketExpired) -> None:
    if _end_ticket(state, event.ticket, "EXPIRED").hold is None:
        state.head.expiries_since_command += 1


@_on(e.BranchDecided)
def _decided(state: State, event: e.BranchDecided) -> None:
    decision = Decision(event.command, event.position, event.branch, event.approval)
    state.runs.edit(event.run).decision = decision


@_on(e.PromotionReceipt)
def _promoted(state: State, event: e.PromotionReceipt) -> None:
    state.runs.edit(event.run).promotion = event.command


@_on(e.HoldPromoted)
def _hold_promoted(state: State, event: e.HoldPromoted) -> None:
    _end_hold(state, event, "promoted")


@_on(e.HoldReleased)
def _hold_released(state: State, event: e.HoldReleased) -> None:
    _end_hold(state, event, "released")


@_on(e.HoldExpired)
def _hold_expired(state: State, event: e.HoldExpired) -> None:
    _end_hold(state, event, "expired")
    state.head.expiries_since_command += 1


@_on(e.ReleaseAsked)
def _release_asked(state: State, event: e.ReleaseAsked) -> None:
    _set_downstream(state, event.hold, "asked")


@_on(e.ReleaseReceipt)
def _release_confirmed(state: State, event: e.ReleaseReceipt) -> None:
    _set_downstream(state, event.hold, "clear")


@_on(e.EffectQueued)
def _effect_queued(state: State, event: e.EffectQueued) -> None:
    effect = Effect(event.effect, event.position, event.ticket, event.tool, event.amount)
    if event.after is not None:
        state.effects.edit(event.after).next = effect.id
        effect.must_wait = True
    _queue(state, effect)


@_on(e.UndoQueued)
def _undo_queued(state: State, event: e.UndoQueued) -> None:
    undone = state.effects.edit(event.undoes)
    undone.undo_count += 1
    undone.undone += event.amount or 1
    undo = Effect(
        event.effect, event.position, event.ticket, event.tool, event.amount, event.undoes
    )
    _queue(state, undo)


@_on(e.EffectClaimed)
def _effect_claimed(state: State, event: e.EffectClaimed) -> None:
    effect = _move_effect(state, event.effect, "unknown")
    effect.attempts = event.attempt
    effect.claim_position = event.position
    effect.lease_ends_at = event.lease_ends_at


@_on(e.EffectApplied)
def _effect_applied(state: State, event: e.EffectApplied) -> None:
    effect = _move_effect(state, event.effect, "applied")
    effect.taken = event.amount
    if effect.is_holds_own:
        _set_downstream(state, effect.ticket, "clear")
    # Outcomes can be recorded out of order, so this may free a whole row of effects.
    while effect.state == "applied" and not effect.must_wait and effect.next is not None:
        effect = state.effects.edit(effect.next)
        effect.must_wait = False


@_on(e.EffectFailed)
def _effect_failed(state: State, event: e.EffectFailed) -> None:
    effect = _move_effect(state, event.effect, "failed")
    if effect.undoes is not None:
        state.effects.edit(effect.undoes).undone -= effect.amount or 1
    if effect.is_holds_own:
        _edit_hold(state, effect.ticket).effect_failed = True


@_on(e.EffectWithheld)
def _effect_withheld(state: State, event: e.EffectWithheld) -> None:
    _move_effect(state, event.effect, "withheld")


@_on(e.EffectResumed)
def _effect_resumed(state: State, event: e.EffectResumed) -> None:
    _move_effect(state, event.effect, event.state)


def _move(counts: dict[str, int], old: str | None, new: str) -> None:
    if old is not None:
        counts[old] -= 1
    counts[new] = counts.get(new, 0) + 1


def _end_ticket(state: State, id: str, ending: TicketState) -> Ticket:
    ticket = state.tickets.edit(id)
    ticket.state = ending
    state.head.live_tickets -= 1
    return ticket


def _edit_hold(state: State, id: str) -> Hold:
    hold = state.tickets.edit(id).hold
    assert hold is not None
    return hold


def _set_total(state: State, event: e.HoldTicket | e.HoldEnded) -> None:
    total = Outstanding(event.outstanding_count, event.outstanding_amount)
    state.totals.put(compound(event.resource, event.unit), total)


def _end_hold(state: State, event: e.HoldEnded, ending: e.HoldState) -> None:
    hold = _edit_hold(state, event.hold)
    _move(state.head.holds_by_state, hold.state, ending)
    hold.state = ending
    hold.receipt = event.command
    _set_total(state, event)


def _set_downstream(state: State, id: str, status: e.Downstream) -> None:
    hold = _edit_hold(state, id)
    state.head.unverified_holds += (status == "asked") - (hold.downstream == "asked")
    hold.downstream = status


def _queue(state: State, effect: Effect) -> None:
    state.effects.put(effect.id, effect)
    _move(state.head.effects_by_state, None, effect.state)


def _move_effect(state: State, id: str, new: EffectState) -> Effect:
    effect = state.effects.edit(id)
    _move(state.head.effects_by_state, effect.state, new)
    effect.state = new
    return effect

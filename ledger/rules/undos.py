"""Compensating effects and breaks: alone, or by a proposal that a second person approves."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import (
    ApproveUndos,
    Compensate,
    CompensateBreak,
    PlannedUndo,
    ProposeUndos,
    RejectUndos,
)
from ledger.model.events import (
    BreakUndoQueued,
    Event,
    ProposedUndo,
    UndoQueued,
    UndosApproved,
    UndosProposed,
    UndosRejected,
)
from ledger.model.instants import Instant
from ledger.rules.breaks import find_open
from ledger.rules.effects import find_effect
from ledger.state.records import Proposal, Ticket
from ledger.state.view import State

_Order = Compensate | CompensateBreak | PlannedUndo


def compensate(
    state: State, command: Compensate | CompensateBreak, now: Instant
) -> Iterator[Event]:
    """The rule for both `compensate` and `compensate_break`."""
    if isinstance(command, Compensate):
        undo = _of_effect(state, command.effect, command)
    else:
        undo = _of_break(state, command.key, command)
    if why := second_person_need(state, state.tickets[undo.ticket], undo.amount, undo.unit):
        raise Refusal(Code.APPROVAL_REQUIRED, f"{why}: propose it, for a second person to approve")

    yield _queued(state, undo, command.reason, f"{command.id}/undo/1")


def propose_undos(state: State, command: ProposeUndos, now: Instant) -> Iterator[Event]:
    undos = [
        _of_effect(state, order.effect, order)
        if order.effect is not None
        else _of_break(state, order.key or "", order)
        for order in command.undos
    ]
    if len({(undo.ticket, undo.is_break) for undo in undos}) < len(undos):
        raise Refusal(Code.OVER_LIMIT, "the plan undoes one effect, or one ticket's excess, twice")

    yield UndosProposed(command.reason, undos)


def approve_undos(state: State, command: ApproveUndos, now: Instant) -> Iterator[Event]:
    """The writer, which knows the actor, then calls `check_second_person`."""
    proposal, queued = _find_proposal(state, command.proposal), []
    for number, undo in enumerate(proposal.undos, 1):
        order = PlannedUndo(undo.target, expected_left=undo.left)
        if (_of_break if undo.is_break else _of_effect)(
            state, undo.target, order
        ).unit != undo.unit:
            raise Refusal(Code.STALE_PLAN, f"{undo.target} is no longer in {undo.unit}")
        queued.append(_queued(state, undo, proposal.reason, f"{command.id}/undo/{number}"))

    yield UndosApproved(command.proposal, [event.effect for event in queued])
    yield from queued


def check_second_person(state: State, approval: UndosApproved, actor: str) -> None:
    if state.proposals[approval.proposal].actor == actor:
        message = f"{actor} made proposal {approval.proposal}, so someone else must approve it"
        raise Refusal(Code.APPROVAL_REQUIRED, message)


def reject_undos(state: State, command: RejectUndos, now: Instant) -> Iterator[Event]:
    _find_proposal(state, command.proposal)

    yield UndosRejected(command.proposal, command.reason)


def second_person_need(
    state: State, ticket: Ticket, amount: int | None, unit: str | None
) -> str | None:
    """Why one actor may not undo so much alone. All of a ticket's undos count together.

    So do those that failed once accepted, since one actor's word is enough to record that.
    """
    total = (amount or 1) + ticket.undone_in_vain + (state.excess_undone.get(ticket.id) or 0)
    total += 0 if ticket.effect is None else state.effects[ticket.effect].undone
    for tool in state.policy.tools_by_digest.values():
        is_its_own = tool.tool == ticket.tool or tool.digest == ticket.tool_digest
        alone = next((q.value for q in tool.second_person_above if q.name == unit), 0)
        if is_its_own and tool.second_person_above and total > alone:
            failed = ticket.undone_in_vain
            note = f", which counts {failed} that was accepted and then failed" if failed else ""
            limit = f"{alone} {unit or 'calls'}"
            return f"one actor may undo {limit} of {ticket.id}, not {total}{note}"
    return None


def _of_effect(state: State, id: str, order: _Order) -> ProposedUndo:
    effect = find_effect(state, id)
    if effect.undoes is not None:
        raise Refusal(Code.NOT_FOUND, f"{id} is an undo, not an effect of a promotion")
    if effect.state != "applied":
        raise Refusal(Code.NOT_APPLIED, f"{id} is {effect.state}: there is nothing to undo")
    left = (effect.taken or 1) - effect.undone
    amount = _amount_to_undo(id, left, effect.unit, order)
    return ProposedUndo(id, False, effect.ticket, amount, effect.unit, left)


def _of_break(state: State, key: str, order: _Order) -> ProposedUndo:
    found = find_open(state, key)
    if found.ticket is None or found.excess is None:
        raise Refusal(Code.NOT_APPLIED, f"break {key} took nothing that can be undone")
    if found.kind == "unpromoted_effect" and state.tickets[found.ticket].state == "PROMOTED":
        raise Refusal(Code.ALREADY_PROMOTED, f"{found.ticket} has been promoted: reconcile again")
    if found.doubt is not None and (order.amount or order.expected_left) is None:
        raise Refusal(Code.IN_DOUBT, f"{found.doubt}: check {key}, and state the amount")
    left = found.excess - (state.excess_undone.get(found.ticket) or 0)
    amount = _amount_to_undo(f"break {key}", left, found.unit, order)
    return ProposedUndo(key, True, found.ticket, amount, found.unit, left)


def _amount_to_undo(name: str, left: int, unit: str | None, order: _Order) -> int | None:
    """The amount to undo, or None where there is no unit and the call is undone whole."""
    if left <= 0:
        raise Refusal(Code.ALREADY_COMPENSATED, f"all of {name} is already compensated")
    if order.amount is not None and unit is None:
        raise Refusal(Code.OVER_LIMIT, f"{name} has no amount: undo it whole")
    if order.amount is not None and order.amount > left:
        raise Refusal(Code.OVER_LIMIT, f"{name} has {left} left to undo, not {order.amount}")
    if order.expected_left not in (None, left):
        raise Refusal(Code.STALE_PLAN, f"{name} has {left} left to undo, not {order.expected_left}")
    return None if unit is None else order.amount or left


def _queued(
    state: State, undo: ProposedUndo, reason: str, id_for_break: str
) -> UndoQueued | BreakUndoQueued:
    terms = undo.ticket, state.tickets[undo.ticket].commits_with, undo.amount, undo.unit, reason
    if undo.is_break:
        return BreakUndoQueued(id_for_break, undo.target, state.breaks[undo.target].subject, *terms)
    number = state.effects[undo.target].next_undo
    return UndoQueued(f"{undo.target}/undo/{number}", undo.target, *terms)


def _find_proposal(state: State, id: str) -> Proposal:
    proposal = state.proposals.get(id)
    if proposal is None:
        raise Refusal(Code.NOT_FOUND, f"there is no proposal {id}")
    if not proposal.is_open:
        raise Refusal(Code.PROPOSAL_CLOSED, f"proposal {id} was already approved or rejected")
    return proposal

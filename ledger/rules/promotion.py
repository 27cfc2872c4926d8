"""Choosing a branch, and promoting it."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import Decide, Promote
from ledger.model.events import (
    BranchDecided,
    EffectQueued,
    Event,
    HoldPromoted,
    PromotedTicket,
    PromotionReceipt,
    TicketPromoted,
    effect_id,
    version_list,
)
from ledger.model.instants import Instant
from ledger.rules import guards
from ledger.rules.endings import closing_figures
from ledger.rules.waves import discard_run
from ledger.state.records import Decision, Run, Ticket
from ledger.state.view import State


def decide(state: State, command: Decide, now: Instant) -> Iterator[Event]:
    guards.check_open_revision(guards.find_run(state, command.run), command)

    yield BranchDecided(
        command.run, command.revision, command.principal, command.branch, command.approval
    )


def promote(state: State, command: Promote, now: Instant) -> Iterator[Event]:
    run = guards.find_run(state, command.run)
    named = [guards.find_ticket(state, id) for id in sorted(command.tickets)]
    guards.check_open_revision(run, command)
    decision = _final_decision(run, command, named)
    for ticket in named:
        _check_selected(ticket, command, decision)
    for ticket in named:
        guards.check_generation(state, ticket, command.tickets[ticket.id])
    for ticket in named:
        guards.check_not_expired(ticket)
    for ticket in named:
        guards.check_live(ticket)
    for ticket in named:
        if ticket.state != "PROMOTABLE":
            raise Refusal(Code.NOT_PROMOTABLE, f"ticket {ticket.id} is only {ticket.state}")
    winners = _whole_branch(state, run, command, decision)
    for ticket in named:
        _check_base(state, ticket, command)
    tools = state.policy.tools_by_digest
    for ticket in named:
        if tools[ticket.tool_digest].needs_approval and decision.approval is None:
            raise Refusal(
                Code.APPROVAL_REQUIRED,
                f"{ticket.tool} needs an approval, and decision {decision.id} has none",
            )

    yield PromotionReceipt(
        run=command.run,
        revision=command.revision,
        principal=command.principal,
        decision=decision.id,
        branch=decision.branch,
        approval=decision.approval,
        tickets=[PromotedTicket(t.id, t.generation, _has_effect(t)) for t in winners],
        base_versions=version_list(command.base_versions),
    )
    previous_effect = None
    for ticket in winners:
        yield from promote_ticket(state, ticket, command.id, after=previous_effect)
        previous_effect = state.tickets[ticket.id].effect or previous_effect
    yield from discard_run(state, command.op, command.run, run)


def promote_ticket(
    state: State, ticket: Ticket, receipt: str, after: str | None
) -> Iterator[Event]:
    yield TicketPromoted(ticket.id, ticket.generation)
    if (hold := ticket.hold) is not None:
        yield HoldPromoted(ticket.id, *closing_figures(state, hold))
    if _has_effect(ticket):
        yield EffectQueued(
            effect=effect_id(receipt, ticket.id),
            ticket=ticket.id,
            tool=ticket.commits_with,
            after=after,
            base_versions=version_list(ticket.base_versions),
            intent_digest=ticket.intent_digest,
            amount=hold.amount if hold else None,
            unit=hold.unit if hold else None,
        )


def _has_effect(ticket: Ticket) -> bool:
    return ticket.hold is not None or ticket.intent_digest is not None


def _final_decision(run: Run, command: Promote, named: list[Ticket]) -> Decision:
    decision = run.decision
    if decision is None or decision.id != command.decision:
        latest = f"is {decision.id}" if decision else "has not been made"
        raise Refusal(
            Code.STALE_DECISION,
            f"the promotion names {command.decision}, but this revision's latest decision {latest}",
        )
    for ticket in named:
        if ticket.position > decision.position:
            raise Refusal(
                Code.STALE_DECISION,
                f"decision {decision.id} was made before ticket {ticket.id}: decide again",
            )
    return decision


def _check_selected(ticket: Ticket, command: Promote, decision: Decision) -> None:
    if ticket.is_direct:
        raise Refusal(Code.NOT_SELECTED, f"{ticket.id} is a direct hold: use take_hold")
    selected = (command.run, command.revision, decision.branch)
    if (ticket.run, ticket.revision, ticket.branch) != selected:
        raise Refusal(
            Code.NOT_SELECTED,
            f"ticket {ticket.id} is of run {ticket.run}, revision {ticket.revision}, branch "
            f"{ticket.branch}, and {decision.id} chose branch {decision.branch} of "
            f"run {command.run}, revision {command.revision}",
        )


def _whole_branch(state: State, run: Run, command: Promote, decision: Decision) -> list[Ticket]:
    """The named tickets, in the order in which their steps were first issued."""
    winners = []
    for step, id in run.branches.get(decision.branch, {}).items():
        ticket = state.tickets[id]
        if id in command.tickets:
            winners.append(ticket)
        elif not ticket.dropped:
            raise Refusal(
                Code.INCOMPLETE_BRANCH,
                f"step {step} of branch {decision.branch} is left out: name or discard ticket {id}",
            )
    return winners


def _check_base(state: State, ticket: Ticket, command: Promote) -> None:
    for resource, bound in ticket.base_versions.items():
        read = command.base_versions.get(resource)
        reports = state.reports_of(resource, command.principal)
        if read is None:
            problem = "base_versions lacks it"
        elif read != bound:
            problem = f"base_versions has {read}"
        elif reports and reports[0].version != bound:
            problem = f"{reports[0].version} has been reported"
        elif any(report.last_against(bound) > ticket.position for report in reports):
            problem = "another version was reported in between"
        else:
            continue
        raise Refusal(
            Code.BASE_CHANGED,
            f"ticket {ticket.id} is bound to {resource} at {bound}, but {problem}",
        )

"""Work that is not speculated: calls with no ticket, and holds that are taken at once."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import EndCall, IssueDirectHold, StartCall, TakeHold
from ledger.model.events import (
    CallEnded,
    CallStarted,
    EffectClaimed,
    Event,
    HoldTaken,
    HoldTicket,
    PlanSet,
    PublishedTool,
    effect_id,
)
from ledger.model.instants import MILLISECOND, Instant, from_datetime, from_optional
from ledger.rules import guards
from ledger.rules.candidates import held_until, limit_of
from ledger.rules.promotion import promote_ticket
from ledger.state.view import State

_UNLISTED_TTL_MS_MAX = 3_600_000


def start_call(state: State, command: StartCall, now: Instant) -> Iterator[Event]:
    """It is never refused, since the call runs whatever the ledger says."""
    yield CallStarted(
        call=command.id,
        run=command.run,
        revision=command.revision,
        principal=command.principal,
        branch=command.branch,
        tool=command.tool,
        tool_digest=command.tool_digest,
        input_digest=command.input_digest,
        started_at=from_datetime(command.started_at),
    )


def end_call(state: State, command: EndCall, now: Instant) -> Iterator[Event]:
    ticket = state.tickets.get(command.call)
    call = None if ticket else state.calls.get(command.call)
    if ticket is None and call is None:
        raise Refusal(Code.NOT_FOUND, f"there is no call or ticket {command.call}")
    if (ticket and ticket.has_call_ended) or (call and call.has_ended):
        raise Refusal(Code.ALREADY_RECORDED, f"call {command.call} has already ended")

    yield CallEnded(command.call, command.outcome, command.error, from_datetime(command.ended_at))


def issue_direct_hold(state: State, command: IssueDirectHold, now: Instant) -> Iterator[Event]:
    run, policy = state.runs.get(command.run), state.policy
    tool = guards.entry_for(policy.tools_by_digest, command.tool, command.tool_digest)
    # One that was made while the ledger was down has happened, and can only be recorded.
    if command.made_at is None:
        if run is not None:
            guards.check_principal(run, command)
        if command.approval is None and (why := approval_need(tool, command.amount, command.unit)):
            raise Refusal(Code.APPROVAL_REQUIRED, f"{why}: it needs an approval")

    # The hold counts against its resource's bound, which other runs share.
    ttl_ms = min(command.ttl_ms, tool.max_ttl_ms if tool else _UNLISTED_TTL_MS_MAX)
    is_listed = tool is not None and tool.digest == command.tool_digest
    total = state.outstanding(command.resource, command.unit)
    if total.amount + command.amount >= 2**63:
        raise Refusal(Code.OVER_LIMIT, f"{command.resource} would have over 2^63 outstanding")
    yield HoldTicket(
        ticket=command.id,
        run=command.run,
        revision=command.revision,
        principal=command.principal,
        branch=command.branch,
        step=f"direct/{command.id}",
        generation=1,
        tool=command.tool,
        tool_digest=command.tool_digest,
        policy_generation=policy.generation,
        policy_digest=policy.digest,
        input_digest=command.input_digest,
        base_versions=[],
        sandbox=command.sandbox,
        budget=[],
        expires_at=now + ttl_ms * MILLISECOND,
        resource=command.resource,
        amount=command.amount,
        unit=command.unit,
        outstanding_count=total.count + 1,
        outstanding_amount=total.amount + command.amount,
        held_until_at=held_until(tool, command, now + ttl_ms * MILLISECOND),
        direct=True,
        commits_with=tool.commits_with if tool and is_listed else command.commits_with,
        approval=command.approval,
        made_at=from_optional(command.made_at),
    )
    if run is None:
        yield PlanSet(command.run, command.revision, command.principal)


def approval_need(tool: PublishedTool | None, amount: int, unit: str | None) -> str | None:
    """Why a call needs an approval to run with no speculation, if it does. A hold has a unit."""
    if tool is None:
        return None
    if tool.needs_approval:
        return f"{tool.tool} is a tool that a person approves"
    limit = None if unit is None else limit_of(tool, amount, unit)
    return limit if isinstance(limit, str) else None


def take_hold(state: State, command: TakeHold, now: Instant) -> Iterator[Event]:
    ticket = state.tickets.get(command.hold)
    if ticket is None or not ticket.is_direct:
        raise Refusal(Code.NOT_FOUND, f"there is no direct hold {command.hold}")
    guards.check_not_expired(ticket)
    guards.check_live(ticket)
    if ticket.state != "PROMOTABLE":
        raise Refusal(Code.NOT_PROMOTABLE, f"ticket {ticket.id} is only {ticket.state}")

    yield HoldTaken(ticket.id, effect := effect_id(command.id, ticket.id))
    yield from promote_ticket(state, ticket, command.id, after=None)
    yield EffectClaimed(effect, 1, now + command.lease_ms * MILLISECOND)

"""Plans, and the life of a ticket up to PROMOTABLE."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import pairwise

from ledger.errors import Code, Refusal
from ledger.model.commands import (
    Advance,
    AnyHold,
    Discard,
    IssueHold,
    IssueTicket,
    SetPlan,
    SetVersions,
)
from ledger.model.events import (
    CommandRepeated,
    Event,
    HoldTicket,
    Limit,
    PlanSet,
    PublishedTool,
    ResultStored,
    SpeculationTicket,
    TicketAdvanced,
    TicketDropped,
    TicketPrepared,
    VersionsReported,
    quantity_list,
    version_list,
)
from ledger.model.instants import MILLISECOND, Instant
from ledger.rules import guards
from ledger.rules.endings import discard_live
from ledger.rules.waves import discard_run
from ledger.state.records import LIVE_STATES, Outstanding
from ledger.state.view import State

_NEXT_STATE = dict(pairwise(LIVE_STATES))


def set_plan(state: State, command: SetPlan, now: Instant) -> Iterator[Event]:
    run = state.runs.get(command.run)
    if run is not None:
        guards.check_principal(run, command)
        if command.revision < run.revision:
            raise guards.stale_revision(run, command)
        if command.revision == run.revision:
            yield CommandRepeated(command.op, command.run)
            return

    yield PlanSet(command.run, command.revision, command.principal)
    if run is not None:
        yield from discard_run(state, command.op, command.run, run)


def set_versions(state: State, command: SetVersions, now: Instant) -> Iterator[Event]:
    yield VersionsReported(version_list(command.versions))


def issue(state: State, command: IssueTicket, now: Instant) -> Iterator[Event]:
    """The rule for both `issue_ticket` and `issue_hold`."""
    run = guards.find_run(state, command.run)
    guards.check_open_revision(run, command)
    policy = state.policy
    tool = policy.tools_by_digest.get(command.tool_digest)
    if tool is None:
        raise Refusal(Code.FORBIDDEN_TOOL, f"the policy lacks the digest {command.tool_digest}")
    if tool.tool_class == "FORBIDDEN":
        raise Refusal(Code.FORBIDDEN_TOOL, f"{tool.tool} is FORBIDDEN")
    if (tool.tool_class == "BOUNDED_HOLD") != isinstance(command, IssueHold):
        right_op = "issue_hold" if tool.tool_class == "BOUNDED_HOLD" else "issue_ticket"
        raise Refusal(Code.WRONG_CLASS, f"{tool.tool} is {tool.tool_class}: use {right_op}")
    if tool.traffic < 100 and not in_rollout(command.run, tool):
        raise Refusal(
            Code.NOT_IN_ROLLOUT, f"run {command.run} is outside the {tool.traffic}% of {tool.tool}"
        )
    if command.ttl_ms > tool.max_ttl_ms:
        raise Refusal(
            Code.TTL_TOO_LONG, f"{tool.tool} allows {tool.max_ttl_ms} ms, not {command.ttl_ms}"
        )
    for resource, version in command.base_versions.items():
        reports = state.reports_of(resource, run.principal)
        if reports and (latest := reports[0].version) != version:
            raise Refusal(Code.BASE_CHANGED, f"{resource} is at {latest}, not {version}")

    ticket = (
        command.id,
        command.run,
        command.revision,
        command.principal,
        command.branch,
        command.step,
        state.generation(command.run, command.branch, command.step) + 1,
        tool.tool,
        tool.digest,
        policy.generation,
        policy.digest,
        command.input_digest,
        version_list(command.base_versions),
        command.sandbox,
        quantity_list(command.budget),
        now + command.ttl_ms * MILLISECOND,
    )
    replaced = run.newest_ticket(command.branch, command.step)
    if isinstance(command, IssueHold):
        total = _total_within_limits(state, tool, command)
        yield HoldTicket(
            *ticket,
            *(command.resource, command.amount, command.unit, total.count, total.amount),
            held_until(tool, command, ticket[-1]),
        )
    else:
        yield SpeculationTicket(*ticket)
    if replaced is not None:
        yield from discard_live([state.tickets[replaced]], command.op)


def advance(state: State, command: Advance, now: Instant) -> Iterator[Event]:
    ticket = guards.find_ticket(state, command.ticket)
    guards.check_generation(state, ticket, command.generation)
    guards.check_not_expired(ticket)
    guards.check_live(ticket)
    if _NEXT_STATE.get(ticket.state) != command.to:
        raise Refusal(
            Code.BAD_TRANSITION, f"ticket {ticket.id} cannot go from {ticket.state} to {command.to}"
        )
    if command.to != "PREPARED":
        yield TicketAdvanced(ticket.id, ticket.generation, command.to)
        return

    if command.intent is not None and ticket.hold is None:
        tool = state.policy.tools_by_digest[ticket.tool_digest]
        if tool.tool_class == "PURE_READ":
            raise Refusal(Code.INTENT_NOT_ALLOWED, f"{tool.tool} is PURE_READ, so it has no effect")
    spent = command.spent or {}
    for name, amount in spent.items():
        if amount > ticket.budget.get(name, amount):
            raise Refusal(
                Code.OVER_BUDGET,
                f"ticket {ticket.id} spent {amount} {name}, of a budget of {ticket.budget[name]}",
            )
    # A body's digest needs a random salt, so the writer adds it.
    yield TicketPrepared(
        ticket.id, ticket.generation, command.result_digest or "", None, quantity_list(spent)
    )
    if command.result is not None:
        fresh_until = command.fresh_ms and now + command.fresh_ms * MILLISECOND
        yield ResultStored(ticket.id, fresh_until)


def discard(state: State, command: Discard, now: Instant) -> Iterator[Event]:
    ticket = guards.find_ticket(state, command.ticket)
    if ticket.state == "PROMOTED":
        raise Refusal(Code.ALREADY_PROMOTED, f"ticket {ticket.id} was promoted: compensate instead")

    yield TicketDropped(ticket.id, command.reason)
    yield from discard_live([ticket], command.op)


def in_rollout(run: str, tool: PublishedTool) -> bool:
    digest = sha256(f"{run}\n{tool.digest}".encode()).digest()
    return int.from_bytes(digest[:8], "big") % 100 < tool.traffic


def held_until(tool: PublishedTool | None, command: AnyHold, expires_at: Instant) -> Instant | None:
    """When a provider that keeps its own schedule has let go, even of a hold placed at the last."""
    published = tool and tool.hold and tool.hold.provider_ttl_ms
    kept_ms = max(published or 0, command.provider_ttl_ms or 0)
    return expires_at + kept_ms * MILLISECOND if kept_ms else None


def limit_of(tool: PublishedTool, amount: int, unit: str) -> Limit | str:
    """The unit's limit, or why the tool may not hold so much at once."""
    for limit in tool.hold.limits if tool.hold else ():
        if limit.unit == unit:
            if amount > limit.max_amount:
                return f"{tool.tool} may hold {limit.max_amount} {unit} at once, not {amount}"
            return limit
    return f"{tool.tool} has no limit for {unit}"


def _total_within_limits(state: State, tool: PublishedTool, command: IssueHold) -> Outstanding:
    amount, unit = command.amount, command.unit
    if isinstance(limit := limit_of(tool, amount, unit), str):
        raise Refusal(Code.OVER_LIMIT, limit)
    total = state.outstanding(command.resource, unit)
    if total.amount + amount > limit.max_outstanding:
        raise Refusal(
            Code.OVER_LIMIT,
            f"{command.resource} has {total.amount} {unit} outstanding, "
            f"and {amount} more would pass {limit.max_outstanding}",
        )
    return Outstanding(total.count + 1, total.amount + amount)

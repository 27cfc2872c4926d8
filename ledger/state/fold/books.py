"""Folding the policy, runs, tickets and holds."""

from ledger.model import events as e
from ledger.state.fold.bodies import note_body
from ledger.state.fold.registry import edit_hold, move, on
from ledger.state.records import (
    Decision,
    Hold,
    Outstanding,
    Policy,
    ReportedVersion,
    Run,
    Ticket,
    TicketState,
)
from ledger.state.table import Key, Table, compound
from ledger.state.view import POLICY_KEY, State


@on(
    e.KeyRotated,
    e.HoldTaken,
    e.CommandRepeated,
    e.ExpiriesChecked,
    e.GateJudged,
    e.PolicyKept,
    e.ReconciliationVoided,
    e.SpeculationObserved,
    e.StatementTaken,
    e.StatementsErased,
    e.TraceLinked,
)
def _no_change(state: State, event: e.Event) -> None:
    pass


@on(e.LedgerOpened)
def _ledger_opened(state: State, event: e.LedgerOpened) -> None:
    state.head.ledger_id = event.ledger_id


@on(e.CommandRefused)
def _refused(state: State, event: e.CommandRefused) -> None:
    move(state.head.refusals_by_code, None, event.code)


@on(e.CommandPaused)
def _paused(state: State, event: e.CommandPaused) -> None:
    state.head.paused_position, state.head.paused_sweeps = event.position, event.sweeps
    state.head.paused_op = event.op


@on(e.LedgerRestored)
def _restored(state: State, event: e.LedgerRestored) -> None:
    state.head.restored_position = event.position
    state.head.restore = event.command
    state.upsets.put(event.command, event.position)


@on(e.SchemaPublished)
def _schema_published(state: State, event: e.SchemaPublished) -> None:
    state.head.schemas.add(event.name)


@on(e.ClockReset)
def _clock_reset(state: State, event: e.ClockReset) -> None:
    state.head.leases_ended_position = event.position
    state.upsets.put(event.command, event.position)


@on(e.SpeculationPolicy)
def _policy(state: State, event: e.SpeculationPolicy) -> None:
    tools = {tool.digest: tool for tool in event.tools}
    state.policies.put(POLICY_KEY, Policy(event.generation, event.digest, tools))
    for tool in event.tools:
        state.aliases.put(tool.digest, tool.tool)
        if tool.tool_class != "FORBIDDEN" and tool.reinstate:
            state.shutdowns.put(compound("alias", tool.tool), "")
            state.shutdowns.put(compound("digest", tool.digest), "")


@on(e.ViolationReported)
def _violation(state: State, event: e.ViolationReported) -> None:
    state.shutdowns.put(compound("alias", event.tool), event.command)
    state.shutdowns.put(compound("digest", event.tool_digest), event.command)


@on(e.PlanSet)
def _plan(state: State, event: e.PlanSet) -> None:
    earlier = state.runs.get(event.run)
    for branch, steps in earlier.branches.items() if earlier else ():
        for step, id in steps.items():
            key = compound(event.run, branch, step)
            state.earlier_generations.put(key, state.tickets.peek(id).generation)
    state.runs.put(event.run, Run(event.principal, event.revision, earlier is not None))


@on(e.VersionsReported)
def _versions(state: State, event: e.VersionsReported) -> None:
    for reported in event.versions:
        if not event.principals:
            _note_version(state.versions, reported.resource, reported.version, event.position)
        for principal in event.principals:
            key = compound(principal, reported.resource)
            _note_version(state.own_versions, key, reported.version, event.position)


def _note_version(table: Table[ReportedVersion], key: Key, version: str, position: int) -> None:
    known = table.get(key) or ReportedVersion(version, 0, 0)
    other_position = known.other_position if known.version == version else known.position
    table.put(key, ReportedVersion(version, position, other_position))


@on(e.SpeculationTicket, e.HoldTicket)
def _ticket_issued(state: State, event: e.SpeculationTicket) -> None:
    commits_with = event.commits_with if isinstance(event, e.HoldTicket) else None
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
        commits_with=commits_with or state.policy.tools_by_digest[event.tool_digest].commits_with,
        base_versions={base.resource: base.version for base in event.base_versions},
        budget={quantity.name: quantity.value for quantity in event.budget},
        expires_at=event.expires_at,
    )
    if isinstance(event, e.HoldTicket):
        ticket.hold = Hold(
            event.resource,
            event.amount,
            event.unit,
            event.made_at or event.at,
            event.held_until_at or event.expires_at,
            event.arguments_digest,
            event.direct,
        )
        move(state.head.holds_by_state, None, "outstanding")
        _set_total(state, event)
        if event.made_at is not None:
            state.upsets.put(event.command, event.position)
        if event.arguments_digest is not None:
            note_body(state, ticket, event.principal)
    state.tickets.put(ticket.id, ticket)
    state.deadlines.watch(ticket, ticket.expires_at, event.position)
    state.head.live_tickets += 1
    if commits_with is None:  # A direct hold is no step of its branch, which has already won.
        state.runs.edit(event.run).branches.setdefault(event.branch, {})[event.step] = ticket.id


@on(e.HoldPlaced)
def _hold_placed(state: State, event: e.HoldPlaced) -> None:
    edit_hold(state, event.hold).ref = event.ref


@on(e.TicketAdvanced)
def _ticket_advanced(state: State, event: e.TicketAdvanced) -> None:
    state.tickets.edit(event.ticket).state = event.state


@on(e.TicketPrepared)
def _ticket_prepared(state: State, event: e.TicketPrepared) -> None:
    ticket = state.tickets.edit(event.ticket)
    ticket.state = "PREPARED"
    ticket.prepared_position = event.position
    ticket.intent_digest = event.intent_digest
    if event.intent_digest is not None and ticket.earlier_bodies is None:
        note_body(state, ticket, state.runs[ticket.run].principal)


@on(e.TicketDropped)
def _ticket_dropped(state: State, event: e.TicketDropped) -> None:
    state.tickets.edit(event.ticket).dropped = True


@on(e.TicketDiscarded)
def _ticket_discarded(state: State, event: e.TicketDiscarded) -> None:
    _end_ticket(state, event.ticket, "DISCARDED").discarded_by = event.cause


@on(e.TicketPromoted)
def _ticket_promoted(state: State, event: e.TicketPromoted) -> None:
    _end_ticket(state, event.ticket, "PROMOTED")


@on(e.TicketExpired)
def _ticket_expired(state: State, event: e.TicketExpired) -> None:
    hold = _end_ticket(state, event.ticket, "EXPIRED").hold
    if hold is None or hold.held_until > event.expired_at:
        state.head.expiries_since_command += 1


@on(e.BranchDecided)
def _decided(state: State, event: e.BranchDecided) -> None:
    decision = Decision(event.command, event.position, event.branch, event.approval)
    state.runs.edit(event.run).decision = decision


@on(e.PromotionReceipt)
def _promoted(state: State, event: e.PromotionReceipt) -> None:
    state.runs.edit(event.run).promotion = event.command


@on(e.HoldPromoted)
def _hold_promoted(state: State, event: e.HoldPromoted) -> None:
    _end_hold(state, event, "promoted")


@on(e.HoldReleased)
def _hold_released(state: State, event: e.HoldReleased) -> None:
    _end_hold(state, event, "released")


@on(e.HoldExpired)
def _hold_expired(state: State, event: e.HoldExpired) -> None:
    _end_hold(state, event, "expired")
    state.head.expiries_since_command += 1


def _end_ticket(state: State, id: str, ending: TicketState) -> Ticket:
    ticket = state.tickets.edit(id)
    ticket.state = ending
    state.head.live_tickets -= 1
    if (hold := ticket.hold) is not None and hold.held_until > ticket.expires_at:
        state.deadlines.watch(ticket, hold.held_until, state.head.position)
    return ticket


def _set_total(state: State, event: e.HoldTicket | e.HoldEnded) -> None:
    total = Outstanding(event.outstanding_count, event.outstanding_amount)
    state.totals.put(compound(event.resource, event.unit), total)


def _end_hold(state: State, event: e.HoldEnded, ending: e.HoldState) -> None:
    hold = edit_hold(state, event.hold)
    move(state.head.holds_by_state, hold.state, ending)
    hold.state = ending
    hold.receipt = event.command
    _set_total(state, event)

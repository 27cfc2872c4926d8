"""Folding breaks and scheduled jobs."""

from ledger.model import events as e
from ledger.model.instants import SECOND
from ledger.state.fold.registry import on
from ledger.state.records import Break, JobRun, Shortfall
from ledger.state.view import State


@on(e.BreakFound)
def _break_found(state: State, event: e.BreakFound) -> None:
    # A break that has changed is no longer the one that was accepted.
    found = Break(
        key=event.key,
        position=event.position,
        kind=event.kind,
        subject=event.subject,
        detail=event.detail,
        first_seen_at=event.first_seen_at,
        ticket=event.ticket,
        excess=event.excess,
        unit=event.unit,
        doubt=event.doubt,
    )
    state.breaks.put(event.key, found)
    ticket = state.tickets.get(event.ticket or "") if event.kind == "unknown_refund" else None
    if ticket is not None and ticket.effect and ticket.position < state.head.restored_position:
        # It may be an undo that the restore lost. A new one under its id would never be paid.
        effect = state.effects.edit(ticket.effect)
        effect.next_undo = max(effect.next_undo, event.at // SECOND)


@on(e.BreakClosed)
def _break_closed(state: State, event: e.BreakClosed) -> None:
    state.breaks.edit(event.key).is_open = False


@on(e.BreakAccepted)
def _break_accepted(state: State, event: e.BreakAccepted) -> None:
    state.breaks.edit(event.key).accepted_until = event.until_at


@on(e.ReconciliationRan)
def _reconciliation_ran(state: State, event: e.ReconciliationRan) -> None:
    lacked = Shortfall(event.source, event.position, event.missing_days, event.stale)
    state.shortfalls.put(event.source, lacked)


@on(e.JobRan)
def _job_ran(state: State, event: e.JobRan) -> None:
    run = JobRun(event.position, event.scheduled_at, event.at, event.exit_status)
    state.jobs.put(event.job, run)

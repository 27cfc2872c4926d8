"""The life of a break, and the runs of scheduled jobs."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import (
    AcceptBreak,
    CloseBreak,
    CompensateBreak,
    RecordJob,
    ReportBreak,
)
from ledger.model.events import (
    BreakAccepted,
    BreakClosed,
    BreakFound,
    BreakUndoQueued,
    CommandRepeated,
    Event,
    JobRan,
)
from ledger.model.instants import Instant, from_datetime, from_optional
from ledger.rules import guards
from ledger.rules.effects import amount_to_undo
from ledger.state.records import Break
from ledger.state.view import State


def report_break(state: State, command: ReportBreak, now: Instant) -> Iterator[Event]:
    ticket = None if command.ticket is None else guards.find_ticket(state, command.ticket)

    key = f"{command.source}/{command.kind}/{command.subject}"
    first_seen_at = now
    if (known := state.breaks.get(key)) is not None and known.is_open:
        first_seen_at = known.first_seen_at
        if (known.detail, known.excess, known.doubt) == (
            command.detail,
            command.excess,
            command.doubt,
        ):
            yield CommandRepeated(command.op, key)
            return
    yield BreakFound(
        key=key,
        source=command.source,
        kind=command.kind,
        subject=command.subject,
        detail=command.detail,
        reconciliation=command.reconciliation,
        first_seen_at=first_seen_at,
        occurred_at=from_optional(command.occurred_at),
        ticket=command.ticket,
        tool=None if ticket is None else ticket.commits_with,
        excess=command.excess,
        unit=command.unit,
        doubt=command.doubt,
    )


def close_break(state: State, command: CloseBreak, now: Instant) -> Iterator[Event]:
    yield BreakClosed(_find_open(state, command.key).key, command.reconciliation, command.reason)


def accept_break(state: State, command: AcceptBreak, now: Instant) -> Iterator[Event]:
    found = _find_open(state, command.key)
    until_at = from_datetime(command.until)
    if until_at <= now:
        raise Refusal(Code.EXPIRED, f"{command.until.isoformat()} has already passed")

    yield BreakAccepted(found.key, command.reason, until_at)


def compensate_break(state: State, command: CompensateBreak, now: Instant) -> Iterator[Event]:
    found = _find_open(state, command.key)
    if found.ticket is None or found.excess is None:
        raise Refusal(Code.NOT_APPLIED, f"break {found.key} took nothing that can be undone")
    if found.kind == "unpromoted_effect" and state.tickets[found.ticket].state == "PROMOTED":
        raise Refusal(Code.ALREADY_PROMOTED, f"{found.ticket} has been promoted: reconcile again")
    if found.doubt is not None and (command.amount or command.expected_left) is None:
        raise Refusal(Code.IN_DOUBT, f"{found.doubt}: check {found.key}, and state the amount")
    left = found.excess - (state.excess_undone.get(found.ticket) or 0)
    amount = amount_to_undo(f"break {found.key}", left, found.unit, command)

    yield BreakUndoQueued(
        effect=f"{command.id}/undo/1",
        key=found.key,
        undoes=found.subject,
        ticket=found.ticket,
        tool=state.tickets[found.ticket].commits_with,
        amount=amount,
        unit=found.unit,
        reason=command.reason,
    )


def record_job(state: State, command: RecordJob, now: Instant) -> Iterator[Event]:
    yield JobRan(
        job=command.job,
        cron=command.cron,
        zone=command.zone,
        scheduled_at=from_datetime(command.scheduled_at),
        started_at=from_datetime(command.started_at),
        missed=command.missed,
        exit_status=command.exit_status,
    )


def _find_open(state: State, key: str) -> Break:
    found = state.breaks.get(key)
    if found is None:
        raise Refusal(Code.NOT_FOUND, f"there is no break {key}: `breaks list` shows the keys")
    if not found.is_open:
        raise Refusal(Code.BREAK_CLOSED, f"break {key} is closed")
    return found

"""The life of a break, and the runs of scheduled jobs."""

from collections.abc import Iterator

from ledger.errors import Code, Refusal
from ledger.model.commands import (
    AcceptBreak,
    CloseBreak,
    RecordJob,
    ReportBreak,
)
from ledger.model.events import (
    BreakAccepted,
    BreakClosed,
    BreakFound,
    CommandRepeated,
    Event,
    JobRan,
)
from ledger.model.instants import Instant, from_datetime, from_optional
from ledger.rules import guards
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
    yield BreakClosed(find_open(state, command.key).key, command.reconciliation, command.reason)


def accept_break(state: State, command: AcceptBreak, now: Instant) -> Iterator[Event]:
    found = find_open(state, command.key)
    until_at = from_datetime(command.until)
    if until_at <= now:
        raise Refusal(Code.EXPIRED, f"{command.until.isoformat()} has already passed")

    yield BreakAccepted(found.key, command.reason, until_at)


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


def find_open(state: State, key: str) -> Break:
    found = state.breaks.get(key)
    if found is None:
        raise Refusal(Code.NOT_FOUND, f"there is no break {key}: `breaks list` shows the keys")
    if not found.is_open:
        raise Refusal(Code.BREAK_CLOSED, f"break {key} is closed")
    return found

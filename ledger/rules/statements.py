"""What a reconciliation read, and taking that back. Only the projections judge these facts."""

from collections.abc import Iterator

from ledger.model.commands import (
    EraseStatements,
    RecordReconciliation,
    RecordStatement,
    VoidReconciliation,
)
from ledger.model.events import (
    Event,
    ReconciliationRan,
    ReconciliationVoided,
    StatementsErased,
    StatementTaken,
    StatementTotal,
)
from ledger.model.instants import Instant, from_datetime, from_optional
from ledger.state.view import State


def record_reconciliation(
    state: State, command: RecordReconciliation, now: Instant
) -> Iterator[Event]:
    yield ReconciliationRan(
        source=command.source,
        statement_digest=command.statement_digest,
        rows=command.rows,
        ledger_position=command.ledger_position,
        taken_at=from_datetime(command.taken_at),
        since_at=from_optional(command.since),
        until_at=from_optional(command.until),
        zone=command.zone,
        grace_seconds=command.grace_seconds,
        complete=command.complete,
        tools=command.tools,
        open_breaks=command.open_breaks,
        lag_seconds=command.lag_seconds,
        settings_digest=command.settings_digest,
        missing_days=[day.isoformat() for day in command.missing_days],
        stale=command.stale,
        live=command.live,
    )


def record_statement(state: State, command: RecordStatement, now: Instant) -> Iterator[Event]:
    yield StatementTaken(
        source=command.source,
        reconciliation=command.reconciliation,
        name=command.name,
        digest=command.digest,
        stamp=command.stamp,
        rows=command.rows,
        rows_digest=command.rows_digest,
        first_at=from_optional(command.first_at),
        last_at=from_optional(command.last_at),
        since_at=from_optional(command.since),
        until_at=from_datetime(command.until),
        complete=command.complete,
        totals=[StatementTotal(t.kind, t.unit, t.rows, t.amount) for t in command.totals],
    )


def void_reconciliation(state: State, command: VoidReconciliation, now: Instant) -> Iterator[Event]:
    yield ReconciliationVoided(command.source, command.reconciliation, command.reason)


def erase_statements(state: State, command: EraseStatements, now: Instant) -> Iterator[Event]:
    yield StatementsErased(command.source, from_datetime(command.until), command.reason)

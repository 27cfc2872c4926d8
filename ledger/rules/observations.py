"""Recording what applications and the release gate measured. These ops change no state."""

from collections.abc import Iterator

from ledger.model.commands import RecordGate, RecordObservations, RecordTrace
from ledger.model.events import (
    Event,
    GateCheck,
    GateJudged,
    SpeculationObserved,
    ToolUse,
    TraceLinked,
)
from ledger.model.instants import Instant, from_datetime
from ledger.state.view import State


def record_observations(state: State, command: RecordObservations, now: Instant) -> Iterator[Event]:
    for seen in command.observations:
        yield SpeculationObserved(
            run=seen.run,
            kind=seen.kind,
            mode=seen.mode,
            outcome=seen.outcome,
            reason=seen.reason,
            boundary=seen.boundary,
            pipelined=seen.pipelined,
            started_at=from_datetime(seen.started_at),
            completed_at=None if seen.completed_at is None else from_datetime(seen.completed_at),
            accepted_at=None if seen.accepted_at is None else from_datetime(seen.accepted_at),
            ended_at=from_datetime(seen.ended_at),
            tools=[
                ToolUse(tool, use.calls, use.wasted) for tool, use in sorted(seen.tools.items())
            ],
            tokens=seen.tokens,
            wasted_tokens=seen.wasted_tokens,
        )


def record_trace(state: State, command: RecordTrace, now: Instant) -> Iterator[Event]:
    yield TraceLinked(command.run, command.revision, command.principal, command.trace_id)


def record_gate(state: State, command: RecordGate, now: Instant) -> Iterator[Event]:
    checks = [GateCheck(check.name, check.ok, check.measured) for check in command.checks]
    is_ok = all(check.ok for check in checks)
    yield GateJudged(command.tool_digest, command.ledger_position, is_ok, checks)

"""What specledger's own loops and commands ask of the writer's state.

Ask one with `Ledger.ask`, or without the writer's lock with `inspection.inspect`. Unlike the
look-ups, these have no route on a server.
"""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec

from ledger.model.instants import Instant
from ledger.state import outbox
from ledger.state.outbox import Task
from ledger.state.records import Break
from ledger.state.records import JobRun as JobRun
from ledger.state.records import Shortfall as Shortfall
from ledger.state.view import State

type RecordKey = tuple[str, str]

_HOLD_STATES = ("promoted", "released", "expired", "outstanding")
_EFFECT_STATES = ("pending", "withheld", "unknown", "applied", "failed")


class ShutTool(msgspec.Struct):
    tool: str
    violation: str
    position: int


class Summary(msgspec.Struct):
    ledger_id: str | None
    position: int
    last_recorded_at: Instant | None
    import_open: bool
    policy_generation: int
    live_tickets: int
    holds: dict[str, int]
    unverified: int
    effects: dict[str, int]
    expiry_due: bool
    breaks: dict[str, int]
    refusals: dict[str, int]
    shortfalls: list[Shortfall]
    shut_tools: list[ShutTool]
    failed_undos: list[str]
    restore: str | None
    last_imported_position: int
    # The position of the newest break that is still open, or 0.
    last_break_position: int
    # These two cover only the deliveries and jobs that the caller named.
    open_deliveries: set[str]
    last_job_runs: dict[str, JobRun | None]


class BreakNews(NamedTuple):
    counts_by_kind: dict[str, int]
    first: list[Break]


class OutboxNews(NamedTuple):
    position: int
    tasks: list[Task]


class OldestWaiting(NamedTuple):
    """`position` is the event that queued the outbox's oldest entry, or None if nothing waits."""

    position: int | None
    now: Instant


def summary(state: State, deliveries: Collection[str] = (), jobs: Collection[str] = ()) -> Summary:
    """The ledger's totals, all as of one position."""
    head, now = state.head, state.now()
    holds = {name: head.holds_by_state.get(name, 0) for name in _HOLD_STATES}
    breaks, last_break_position = {"open": 0, "accepted": 0}, 0
    for found in state.breaks.marked_above(0):
        breaks["accepted" if (found.accepted_until or 0) > now else "open"] += 1
        if found.position > last_break_position:
            last_break_position = found.position
    return Summary(
        ledger_id=head.ledger_id,
        position=head.position,
        last_recorded_at=head.time,
        import_open=not head.import_closed,
        policy_generation=state.policy.generation,
        live_tickets=head.live_tickets,
        holds={"issued": sum(holds.values()), **holds},
        unverified=head.unverified_holds,
        effects={name: head.effects_by_state.get(name, 0) for name in _EFFECT_STATES},
        expiry_due=state.has_due(now),
        breaks=breaks,
        refusals=dict(head.refusals_by_code),
        shortfalls=sorted(state.shortfalls.marked_above(0), key=attrgetter("source")),
        shut_tools=list(_shut_tools(state)),
        failed_undos=sorted(id for row in state.failed_undos.marked_above(0) for id in row.owed),
        restore=head.restore,
        last_imported_position=head.last_imported_position,
        last_break_position=last_break_position,
        open_deliveries=open_deliveries(state, deliveries),
        last_job_runs={job: last_job_run(state, job) for job in jobs},
    )


def break_news(state: State, after: int, until: int, shown: int) -> BreakNews:
    """The breaks that were found between two positions, and are still open and not accepted."""
    now, counts = state.now(), Counter[str]()

    def counted() -> Iterator[Break]:
        for found in state.breaks.marked_above(after):
            if found.position <= until and (found.accepted_until or 0) <= now:
                counts[found.kind] += 1
                yield found

    first = heapq.nsmallest(shown, counted(), key=attrgetter("position"))
    return BreakNews(dict(counts.most_common()), first)


def position(state: State) -> int:
    return state.head.position


def ledger_id(state: State) -> str | None:
    """The ledger's id, or None until the first event is recorded."""
    return state.head.ledger_id


def has_receipt(state: State, id: str) -> bool:
    return bool(state.receipts.find([id]))


def keeps_bodies(state: State, ticket: str) -> bool:
    found = state.tickets.get(ticket)
    return found is not None and found.keeps_bodies


def is_expiry_due(state: State) -> bool:
    return state.has_due(state.now())


def last_job_run(state: State, job: str) -> JobRun | None:
    return state.jobs.get(job)


def outbox_news(state: State, after: int) -> OutboxNews:
    """The releases and effects that have become deliverable after that position, oldest first."""
    reached = state.head.position
    return OutboxNews(reached, outbox.tasks_since(state, after) if reached != after else [])


def oldest_waiting(state: State) -> OldestWaiting:
    return OldestWaiting(outbox.oldest_position(state), state.now())


def open_deliveries(state: State, ids: Iterable[str]) -> set[str]:
    """The ids, among these holds and effects, that are still to be delivered."""
    return {id for id in ids if outbox.is_open(state, id)}


def records(
    state: State, keys: Iterable[RecordKey]
) -> tuple[int, dict[RecordKey, tuple[object, ...] | None]]:
    """The position, and the main fields of each (table, id), to compare with a model."""
    return state.head.position, {key: _record(state, *key) for key in keys}


def _shut_tools(state: State) -> Iterator[ShutTool]:
    for tool in state.policy.tools_by_digest.values():
        if tool.tool_class == "FORBIDDEN":
            by_alias, by_digest = state.shut_by(alias=tool.tool, digest=tool.digest)
            if report := by_alias or by_digest:
                yield ShutTool(tool.tool, report, state.receipts.find([report])[report])


def _record(state: State, table: str, id: str) -> tuple[object, ...] | None:
    if table == "effects" and (effect := state.effects.get(id)):
        return effect.state, state.attempts(effect), effect.tool
    ticket = state.tickets.get(id)
    if table == "tickets" and ticket:
        return ticket.state, ticket.generation, ticket.run, ticket.branch
    if table == "holds" and ticket and (hold := ticket.hold):
        return (
            hold.state,
            hold.amount,
            hold.unit,
            hold.downstream,
            hold.receipt,
            hold.ref,
            hold.is_direct,
        )
    return None

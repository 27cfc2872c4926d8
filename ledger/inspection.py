"""Questions that the writer's state answers at once, with no lock and no right to write."""

import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from ledger import instants, parsing, sqlite
from ledger.commands import PublishPolicy
from ledger.errors import Unavailable
from ledger.events import PolicyKept, SpeculationPolicy, Tool
from ledger.home import Home
from ledger.log.stored import StoredLog
from ledger.rules.policy import publish_policy
from ledger.settings import load_settings
from ledger.state.records import Policy
from ledger.state.snapshot import Snapshot
from ledger.state.view import State

T = TypeVar("T")


class Status(msgspec.Struct):
    home: str
    ledger_id: str | None
    position: int
    last_recorded_at: str | None
    import_open: bool
    policy_generation: int
    live_tickets: int
    holds: dict[str, int]
    unverified: int
    effects: dict[str, int]
    expiry_due: bool


class Discarded(msgspec.Struct):
    ticket: str
    run: str
    branch: str
    state: str
    amount: int | None
    unit: str | None


class PolicyPreview(msgspec.Struct):
    generation: int
    changed: bool
    discards: list[Discarded]


def status(home: Home) -> Status:
    def read(state: State) -> Status:
        head = state.head
        hold_states = ("promoted", "released", "expired", "outstanding")
        holds = {name: head.holds_by_state.get(name, 0) for name in hold_states}
        effect_states = ("pending", "withheld", "unknown", "applied", "failed")
        return Status(
            home=str(home.path),
            ledger_id=head.ledger_id,
            position=head.position,
            last_recorded_at=None if head.time is None else instants.to_text(head.time),
            import_open=not head.import_closed,
            policy_generation=state.policy.generation,
            live_tickets=head.live_tickets,
            holds={"issued": sum(holds.values()), **holds},
            unverified=head.unverified_holds,
            effects={name: head.effects_by_state.get(name, 0) for name in effect_states},
            expiry_due=state.has_due(_now(state)),
        )

    return inspect(home, read)


def policy_in_force(home: Home) -> Policy:
    return inspect(home, lambda state: state.policy)


def as_published(tool: Tool) -> dict[str, object]:
    """An entry in the form that `publish_policy` takes."""
    entry = msgspec.to_builtins(tool)
    if tool.hold is not None:
        entry["hold"]["limits"] = {limit.pop("unit"): limit for limit in entry["hold"]["limits"]}
    return {"class" if name == "tool_class" else name: value for name, value in entry.items()}


def preview_policy(home: Home, raw: object) -> PolicyPreview:
    """What a `publish_policy` command would do now. Raises what it would be refused for."""
    command = parsing.parse(raw, imported=False).command
    assert isinstance(command, PublishPolicy)

    def read(state: State) -> PolicyPreview:
        now = _now(state)
        main = next(publish_policy(state, command, now))
        assert isinstance(main, SpeculationPolicy | PolicyKept)
        changed = isinstance(main, SpeculationPolicy)
        discards = [
            Discarded(
                ticket=ticket.id,
                run=ticket.run,
                branch=ticket.branch,
                state=ticket.state,
                amount=ticket.hold.amount if ticket.hold else None,
                unit=ticket.hold.unit if ticket.hold else None,
            )
            for ticket in (state.live_tickets() if changed else [])
            if ticket.expires_at > now  # The others would expire first.
        ]
        return PolicyPreview(main.generation, changed, discards)

    return inspect(home, read)


def inspect(home: Home, read: Callable[[State], T]) -> T:
    timeout_ms = load_settings(home).lock_timeout_ms
    log = StoredLog(home, timeout_ms)

    def from_shared_snapshot(database: sqlite3.Connection) -> tuple[T] | None:
        snapshot = Snapshot(database, log.events)
        if not snapshot.attach():
            return None
        snapshot.catch_up(write_behind=False, until=log.end())
        return (read(snapshot.state),)

    with suppress(sqlite3.Error, OSError, msgspec.DecodeError):
        if found := sqlite.read_only(home.snapshot, timeout_ms, from_shared_snapshot):
            return found[0]
    # The log alone is enough: fold it into a temporary database.
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as database:
            database.execute("BEGIN")
            snapshot = Snapshot(database, log.events)
            snapshot.start_afresh()
            snapshot.catch_up(write_behind=True, until=log.end())
            return read(snapshot.state)
    except sqlite3.Error as error:
        raise Unavailable(f"cannot rebuild the state in a temporary file: {error}") from error


def _now(state: State) -> instants.Instant:
    return max(time.time_ns() // 1000, state.head.time or 0)

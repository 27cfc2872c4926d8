"""Questions that the writer's state answers at once, with no lock and no right to write."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Concatenate

import apsw
import msgspec

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.model import parsing
from ledger.model.commands import PublishPolicy
from ledger.model.events import PolicyKept, PublishedTool, SpeculationPolicy
from ledger.reads import lookups
from ledger.remote.engine import RemoteEngine
from ledger.rules.policy import publish_policy
from ledger.settings import load_settings
from ledger.state import snapshot_file
from ledger.state.records import Policy
from ledger.state.snapshot import Snapshot
from ledger.state.view import State
from ledger.stores import server_of, sqlite_files
from ledger.stores.stored_log import StoredLog

# More than a writer ever leaves unsaved.
TAIL_EVENTS_MAX = 200_000

_logger = logging.getLogger("specledger")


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


def policy_in_force(home: Home) -> Policy:
    if (url := server_of(home)) is None:
        return inspect(home, lambda state: state.policy)

    with closing(RemoteEngine(url, None)) as server:
        return Policy(*msgspec.structs.astuple(server.look_up(lookups.policy, {}, None)))


def as_published(tool: PublishedTool) -> dict[str, object]:
    """An entry in the form that `publish_policy` takes."""
    entry = msgspec.to_builtins(tool)
    if tool.hold is not None:
        entry["hold"]["limits"] = {limit.pop("unit"): limit for limit in entry["hold"]["limits"]}
        if tool.hold.provider_ttl_ms is None:
            del entry["hold"]["provider_ttl_ms"]
    if alone := {limit["name"]: limit["value"] for limit in entry.pop("second_person_above")}:
        entry["second_person_above"] = alone
    return {"class" if name == "tool_class" else name: value for name, value in entry.items()}


def preview_policy(home: Home, raw: object) -> PolicyPreview:
    """What a `publish_policy` command would do now. Raises the refusal that it would get."""
    command = parsing.parse(raw, imported=False).command
    assert isinstance(command, PublishPolicy)

    def read(state: State) -> PolicyPreview:
        now = state.now()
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


def inspect[**P, T](
    home: Home, question: Callable[Concatenate[State, P], T], /, *terms: P.args, **named: P.kwargs
) -> T:
    def ask(state: State) -> T:
        return question(state, *terms, **named)

    if found := ask_snapshot(home, ask):
        return found[0]
    with folded_afresh(StoredLog(home)) as snapshot:
        return ask(snapshot.state)


def ask_snapshot[T](home: Home, ask: Callable[[State], T]) -> tuple[T] | None:
    """None if the shared snapshot is missing, damaged or far behind."""
    log = StoredLog(home)

    def answer(database: apsw.Connection) -> tuple[T] | None:
        snapshot = Snapshot(database, log.events)
        return (ask(snapshot.state),) if catch_up_in_memory(snapshot, log) else None

    try:
        return read_snapshot(home, answer)
    except snapshot_file.Unchecked:
        return None
    except (apsw.Error, OSError, msgspec.DecodeError) as error:
        if damage := snapshot_file.damage_in(error):
            _logger.warning("reading the log in place of %s: %s", home.snapshot, damage)
        return None


def catch_up_in_memory(snapshot: Snapshot, log: StoredLog) -> bool:
    """False if it is not this log's, or so far behind that the rest would not fit."""
    if not snapshot.attach():
        return False
    if (end := log.reader.end()) - snapshot.state.head.position > TAIL_EVENTS_MAX:
        return False
    snapshot.catch_up(write_behind=False, until=end)
    return True


def read_snapshot[T](home: Home, read: Callable[[apsw.Connection], T]) -> T:
    timeout_ms = load_settings(home).lock_timeout_ms
    connect = partial(snapshot_file.connect_to_read, timeout_ms=timeout_ms)
    return sqlite_files.read_through(connect, home.snapshot, read)


@contextmanager
def folded_afresh(log: StoredLog) -> Iterator[Snapshot]:
    """The state from the log alone, in a temporary database."""
    try:
        with closing(snapshot_file.temporary()) as database:
            database.execute("BEGIN")
            snapshot = Snapshot(database, log.events)
            snapshot.start_afresh()
            snapshot.catch_up(write_behind=True, until=log.reader.end())
            yield snapshot
    except apsw.Error as error:
        raise Unavailable(f"cannot rebuild the state in a temporary file: {error}") from error

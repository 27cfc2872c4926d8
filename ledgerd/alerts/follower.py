"""An `eventsourcing` follower of the log, which remembers how far each receiver has been told."""

import sqlite3
from collections.abc import Iterator
from typing import Any

import msgspec
from eventsourcing.persistence import DatabaseError, Tracking
from eventsourcing.sqlite import SQLiteProcessRecorder
from eventsourcing.system import Follower
from eventsourcing.utils import Environment, EnvType, get_topic

from ledger.following import LedgerMapper, notification_log
from ledger.home import Home, create_private
from ledger.model import events
from ledger.stores import sqlite_files
from ledgerd.alerts.conditions import Episode

_LEADER = "ledger"


class Step(msgspec.Struct):
    """A message, if there is anything to say, and where its receiver stands once it has it."""

    id: str | None
    body: bytes
    position: int
    told: frozenset[Episode]


class Memory(msgspec.Struct):
    told: frozenset[Episode] = frozenset()
    # Stored before it is sent, so that a retry has the same id and the same bytes.
    unsent: Step | None = None


class AlertFollower(Follower[Any]):
    """It pulls many events for one message, and tracks them only once that message is sent."""

    topics = tuple(
        map(
            get_topic,
            (events.BreakFound, events.JobRan, events.ViolationReported, events.SpeculationPolicy),
        )
    )
    pull_section_size = 1_000

    def __init__(self, home: Home) -> None:
        if not home.alerts.exists():
            sqlite_files.remove(home.alerts)  # A lost file's write-ahead log must not be replayed.
        create_private(home.alerts)
        super().__init__(
            {"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": home.alerts.as_uri()}
        )
        self.follow(_LEADER, notification_log(home))
        self.mappers[_LEADER] = LedgerMapper()
        self._execute("CREATE TABLE IF NOT EXISTS memories (name TEXT PRIMARY KEY, value)")

    def construct_env(self, name: str, env: EnvType | None = None) -> Environment:
        """Without the process's environment, whose settings are for the user's own applications."""
        return Environment(name, env)

    def events_between(self, after: int, until: int) -> Iterator[events.Event]:
        for section in self.pull_notifications(_LEADER, after, until, inclusive_of_start=False):
            for event, _ in self.convert_notifications(_LEADER, section):
                assert isinstance(event, events.Event)
                yield event

    def position(self, name: str) -> int | None:
        return self.recorder.max_tracking_id(name)

    def memory(self, name: str) -> Memory:
        rows = self._execute("SELECT value FROM memories WHERE name = ?", name)
        return msgspec.msgpack.decode(rows[0][0], type=Memory) if rows else Memory()

    def remember(self, name: str, memory: Memory) -> None:
        stored = msgspec.msgpack.encode(memory)
        self._execute("INSERT OR REPLACE INTO memories VALUES (?, ?)", name, stored)

    def track(self, name: str, step: Step) -> None:
        # After a crash between these two, the message is sent again, with the same id.
        if step.position > (self.position(name) or 0):
            self.recorder.insert_tracking(Tracking(name, step.position))
        if self.memory(name) != Memory(step.told):
            self.remember(name, Memory(step.told))

    def forget_position(self, name: str) -> None:
        self._execute("DELETE FROM tracking WHERE application_name = ?", name)

    def _execute(self, statement: str, *values: object) -> Any:
        assert isinstance(self.recorder, SQLiteProcessRecorder)
        with self.recorder.datastore.transaction(commit=True) as cursor:
            cursor.execute(statement, values)
            return cursor.fetchall()


def open_follower(home: Home) -> AlertFollower:
    try:
        return AlertFollower(home)
    except (DatabaseError, sqlite3.DatabaseError) as error:
        if not sqlite_files.is_damage(error.__cause__ or error):
            raise
    # Starting afresh repeats what is still open, which is better than silence.
    sqlite_files.remove(home.alerts)
    return AlertFollower(home)

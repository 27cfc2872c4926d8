"""Keeping a state level with the log, and writing it behind so that start-up stays quick."""

import sqlite3
import sys
from collections.abc import Callable, Sequence
from typing import TypeAlias

import msgspec

from ledger.errors import BrokenLog
from ledger.log import codec
from ledger.log.chain import Chain, event_hash
from ledger.state.fold import fold
from ledger.state.records import LAYOUT, Head
from ledger.state.view import State

# (after, limit) -> the stored events that follow that position.
ReadEvents: TypeAlias = Callable[[int, int], Sequence[bytes]]

# A longer tail is written more cheaply, but every process that starts must fold it.
TAIL_BYTES_MAX = 2**20
BULK_TAIL_BYTES_MAX = 12 * 2**20
# Every waiting caller feels the pause, so the more there are, the rarer it is.
_TAIL_BYTES_PER_COMMAND = 128 * 2**10
_PAGE_EVENTS = 1_000


class Snapshot:
    """Processes share the file: use it in one transaction, and write under the writer lock."""

    def __init__(self, database: sqlite3.Connection, read_events: ReadEvents) -> None:
        self.state = State(database)
        self._database = database
        self._read_events = read_events
        # The stored head that the memory builds on. None when the memory cannot be trusted.
        self._base: bytes | None = None
        self._base_bytes = 0

    @property
    def tail_bytes(self) -> int:
        return self.state.head.log_bytes - self._base_bytes

    def is_due(self, commands_at_once: int) -> bool:
        allowed = min(commands_at_once * _TAIL_BYTES_PER_COMMAND, BULK_TAIL_BYTES_MAX)
        return self.tail_bytes >= max(allowed, TAIL_BYTES_MAX)

    def forget(self) -> None:
        self._base = None

    def attach(self) -> bool:
        """Build on what is stored now. False if that is no snapshot of this log."""
        stored = self._stored_head()
        if stored is None:
            return False
        if stored != self._base:
            head = msgspec.msgpack.decode(stored, type=Head)
            if head.position and not self._log_has(head):
                return False
            for table in self.state.tables:
                table.forget()
            self.state.head = head
            self._rebase(stored)
        return True

    def start_afresh(self) -> None:
        for table in self.state.tables:
            table.recreate()
            table.forget()
        self._database.execute("CREATE TABLE IF NOT EXISTS head (id PRIMARY KEY, layout, value)")
        self.state.head = Head()
        self.write()

    def catch_up(self, *, write_behind: bool, until: int = sys.maxsize) -> None:
        """A reader has no lock, so it gives `until`, or it could chase a writer for ever."""
        head = self.state.head
        is_whole = True
        while page := self._read_events(head.position, min(_PAGE_EVENTS, until - head.position)):
            chain = Chain(head.position, head.hash)
            for data in page:
                chain.extend(data)
                event = codec.decode(data, chain.position)
                try:
                    fold(self.state, event)
                except (KeyError, AssertionError):
                    message = f"event {chain.position} names something that the log never made"
                    raise BrokenLog(chain.position, message) from None
                head.hash = chain.head
                head.log_bytes += len(data)
                is_whole = event.ends_command
                if write_behind and is_whole and self.is_due(len(page)):
                    self.write()
        if not is_whole:
            raise BrokenLog(head.position + 1, f"the log ends mid-command at {head.position}")

    def write(self) -> None:
        stored = msgspec.msgpack.encode(self.state.head)
        for table in self.state.tables:
            table.write_changes()
        self._database.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", (LAYOUT, stored))
        self._database.execute("COMMIT")
        self._database.execute("BEGIN")
        self._rebase(stored)

    def _rebase(self, stored: bytes) -> None:
        self._base = stored
        self._base_bytes = self.state.head.log_bytes
        self.state.forget_deadlines()

    def _stored_head(self) -> bytes | None:
        try:
            query = "SELECT value FROM head WHERE layout = ?"
            row = self._database.execute(query, (LAYOUT,)).fetchone()
        except sqlite3.OperationalError as error:
            if "no such table" in str(error):
                return None
            raise
        return row[0] if row else None

    def _log_has(self, head: Head) -> bool:
        return [event_hash(data) for data in self._read_events(head.position - 1, 1)] == [head.hash]

"""Keeping a state level with the log, and writing it behind so that start-up stays quick."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

import apsw
import msgspec

from ledger.errors import BrokenLog
from ledger.log import catalog, codec
from ledger.log.chain import Chain, event_hash
from ledger.model.events import CommandPaused
from ledger.state.fold import fold
from ledger.state.records import Head
from ledger.state.saving import BackgroundSave, Save, Saver, stored_head
from ledger.state.view import State
from ledger.stores.interfaces import Disconnected

# (after, limit) -> the stored events that follow that position.
type ReadEvents = Callable[[int, int], Sequence[bytes]]

# A longer tail is written more cheaply, but every process that starts must fold it.
TAIL_BYTES_MAX = 2**20
_USUAL_BULK_TAIL_BYTES = 4 * 2**20
BULK_TAIL_BYTES_MAX = 12 * 2**20
# Every waiting caller pauses while the changes are encoded, so with more of them it is rarer.
_TAIL_BYTES_PER_COMMAND = 128 * 2**10
_PAGE_EVENTS = 1_000


class Snapshot:
    """Processes share the file: attach and catch up in one transaction."""

    def __init__(self, database: apsw.Connection, read_events: ReadEvents) -> None:
        self.state = State(database)
        self._database = database
        self._read_events = read_events
        # The stored head that the memory builds on. None when the memory cannot be trusted.
        self._base: bytes | None = None
        # How much of the log is in the file, or on its way there.
        self._saved_bytes = self._saved_position = 0
        # The latest save's thread, and the same again until the memory builds on its result.
        self._thread: BackgroundSave | None = None
        self._saving: BackgroundSave | None = None

    @property
    def tail_bytes(self) -> int:
        return self.state.head.log_bytes - self._saved_bytes

    @property
    def is_steady(self) -> bool:
        """It is attached, and no save of ours can change that."""
        return self._base is not None and self._saving is None

    def is_due(self, commands_at_once: int) -> bool:
        """Commands wait for the save that is under way only once the tail is at its longest."""
        if self.state.is_heavy:
            return True
        if (tail := self.tail_bytes) < TAIL_BYTES_MAX:
            return False
        is_idle = self._thread is None or self._thread.has_ended
        usual = min(commands_at_once * _TAIL_BYTES_PER_COMMAND, _USUAL_BULK_TAIL_BYTES)
        return tail >= (usual if is_idle else BULK_TAIL_BYTES_MAX)

    def forget(self) -> None:
        self._base = self._saving = None

    def attach(self) -> bool:
        """Build on what is stored now. False if that is no snapshot of this log."""
        stored = stored_head(self._database)
        if stored is None:
            return False
        if (saving := self._saving) is not None:
            if saving.has_failed:
                self.forget()
            elif stored == saving.head:
                self._note_saved(stored)
        if stored != self._base:
            head = msgspec.msgpack.decode(stored, type=Head)
            if head.position and not self._log_has(head):
                return False
            # A later release may have folded events that this one cannot read.
            for name in sorted(head.schemas):
                catalog.require_known(name, head.position)
            for table in self.state.tables:
                table.forget()
            self.state.weight.loaded_bytes = self.state.weight.cached_bytes = 0
            self.state.head = head
            self._base, self._saving, self._saved_bytes = stored, None, head.log_bytes
            self.state.deadlines.forget()
        return True

    def start_afresh(self) -> None:
        for table in self.state.tables:
            table.recreate()
            table.forget()
        self._database.execute("CREATE TABLE IF NOT EXISTS head (id PRIMARY KEY, layout, value)")
        self.state.head, self._saving = Head(), None
        self.state.deadlines.forget()
        self.write()

    def catch_up(
        self,
        *,
        write_behind: bool,
        until: int = sys.maxsize,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        """A reader has no lock, so it gives `until`, or it could chase a writer for ever."""
        head = self.state.head
        is_whole = True
        start = head.position
        while (left := until - head.position) > 0:
            if not (page := self._read_events(head.position, min(_PAGE_EVENTS, left))):
                break
            if head.position > start:
                progress()
            chain = Chain(head.position, head.hash)
            for data in page:
                chain.extend(data)
                event = codec.decode(data, chain.position)
                try:
                    fold(self.state, event)
                except KeyError, AssertionError:
                    message = f"event {chain.position} names something that the log never made"
                    raise BrokenLog(chain.position, message) from None
                head.hash = chain.head
                head.log_bytes += len(data)
                is_whole = event.ends_command or type(event) is CommandPaused
                is_due = self.tail_bytes >= BULK_TAIL_BYTES_MAX or self.state.is_heavy
                if write_behind and is_whole and is_due:
                    self.write()
        if not is_whole:
            raise BrokenLog(head.position + 1, f"the log ends mid-command at {head.position}")

    def write(self) -> None:
        """In a transaction. It is skipped while a save is under way, here or in another process."""
        if self._saving is not None:
            return
        try:
            self._database.execute("UPDATE head SET id = id")
        except apsw.BusyError:
            return
        (save := self._take_changes()).write(self._database)
        self._database.execute("BEGIN")
        if stored_head(self._database) != save.head:
            raise Disconnected("another process saved the state while this one was catching up")
        self._note_saved(save.head)

    def write_later(self, saver: Saver) -> None:
        """Outside any transaction."""
        self.settle()
        # If Ctrl-C comes with half of the changes taken, the memory must not be built on.
        base, self._base = self._base, None
        if base is not None:
            with suppress(RuntimeError):  # No thread can start, and the save can wait.
                thread = BackgroundSave(saver, base, self._take_changes())
                self._saving, self._thread, self._base = thread, thread, base

    def settle(self) -> None:
        """Outside any transaction: wait for the save that is under way."""
        self.wait_for_save()
        if (saving := self._saving) is not None:
            if saving.has_failed:
                self.forget()
            else:
                self._note_saved(saving.head)

    def wait_for_save(self) -> None:
        if self._thread is not None:
            self._thread.wait()

    def _take_changes(self) -> Save:
        head = self.state.head
        self._saved_bytes, self._saved_position = head.log_bytes, head.position
        self.state.weight.loaded_bytes = 0
        tables = [table.take_changes() for table in self.state.tables]
        return Save(tables, msgspec.msgpack.encode(head))

    def _note_saved(self, stored: bytes) -> None:
        self._base, self._saving = stored, None
        for table in self.state.tables:
            table.note_saved()
        self.state.trim()
        self.state.deadlines.forget(until=self._saved_position)

    def _log_has(self, head: Head) -> bool:
        return [event_hash(data) for data in self._read_events(head.position - 1, 1)] == [head.hash]

"""Putting changed rows into the snapshot's file, at once or on a thread."""

import _thread
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import apsw

from ledger.state import snapshot_file
from ledger.state.records import LAYOUT

# Writes one table's changed rows. It shares nothing with the state, so any thread can call it.
type Change = Callable[[apsw.Connection], object]

_logger = logging.getLogger("specledger")


class Save(NamedTuple):
    tables: list[Change]
    head: bytes

    def write(self, database: apsw.Connection) -> None:
        for change in self.tables:
            change(database)
        database.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", (LAYOUT, self.head))
        database.execute("COMMIT")
        snapshot_file.empty_write_ahead_log(database)


def stored_head(database: apsw.Connection) -> bytes | None:
    try:
        query = "SELECT value FROM head WHERE layout = ?"
        value: bytes | None = database.execute(query, (LAYOUT,)).get
    except apsw.SQLError as error:
        if "no such table" in str(error):
            return None
        raise
    return value


class Saver:
    """A connection for saves on a thread. SQLite works without the GIL, so commands go on."""

    def __init__(self, database: apsw.Connection) -> None:
        self._database = database
        # What a save found wrong with the file, in a page that no command may ever read.
        self.damage: str | None = None
        # Ctrl-C can make us lose track of a thread, and two threads would tear one transaction.
        self._in_use = threading.Lock()
        self._is_closed = False

    def save(self, base: bytes, save: Save) -> bool:
        """Return False if the save failed, or another process has moved the file past `base`."""
        with self._in_use:
            if self._is_closed:  # Nobody waited for this thread.
                return False
            database, is_saved = self._database, False
            try:
                database.execute("BEGIN IMMEDIATE")
                if stored_head(database) == base:
                    save.write(database)
                    is_saved = True
            except apsw.Error as error:
                # The log has the events, so their results stand. A later command meets the fault.
                _logger.warning("cannot write the state's snapshot: %s", error)
                self.damage = snapshot_file.damage_in(error)
            finally:
                snapshot_file.roll_back(database)
            return is_saved

    def close(self) -> None:
        with self._in_use:
            self._is_closed = True
            self._database.close()


class BackgroundSave:
    def __init__(self, saver: Saver, base: bytes, save: Save) -> None:
        self.head, self.has_failed = save.head, False
        # `Thread.start` and `Event.wait` handle a lock in Python. Ctrl-C can leave that lock taken,
        # or turn into a RuntimeError as it is released twice. These calls are each one step.
        run = partial(self._run, saver, base, save)
        self._handle = _thread.start_joinable_thread(run, daemon=False)

    @property
    def has_ended(self) -> bool:
        return self._handle.is_done()

    def wait(self) -> None:
        self._handle.join()

    def _run(self, saver: Saver, base: bytes, save: Save) -> None:
        is_saved = False
        try:
            is_saved = saver.save(base, save)
        finally:
            self.has_failed = not is_saved

"""Putting changed rows into the snapshot's file, at once or on a thread."""

import logging
import sqlite3
import threading
from collections.abc import Callable
from typing import NamedTuple

from ledger.state.records import LAYOUT

# Writes one table's changed rows. It shares nothing with the state, so any thread can call it.
type Change = Callable[[sqlite3.Connection], object]

_CHECKPOINT_WAIT_MS = 200

_logger = logging.getLogger("specledger")


class Save(NamedTuple):
    tables: list[Change]
    head: bytes

    def write(self, database: sqlite3.Connection) -> None:
        for change in self.tables:
            change(database)
        database.execute("INSERT OR REPLACE INTO head VALUES (1, ?, ?)", (LAYOUT, self.head))
        database.execute("COMMIT")


def stored_head(database: sqlite3.Connection) -> bytes | None:
    try:
        row = database.execute("SELECT value FROM head WHERE layout = ?", (LAYOUT,)).fetchone()
    except sqlite3.OperationalError as error:
        if "no such table" in str(error):
            return None
        raise
    return row[0] if row else None


class Saver:
    """A connection for saves on a thread. SQLite works without the GIL, so commands go on."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # Ctrl-C can make us lose track of a thread, and two threads would tear one transaction.
        self._in_use = threading.Lock()

    def save(self, base: bytes, save: Save) -> bool:
        """Return False if the save failed, or another process has moved the file past `base`."""
        with self._in_use:
            database, is_saved = self._database, False
            try:
                database.execute("BEGIN IMMEDIATE")
                with database:
                    if stored_head(database) == base:
                        save.write(database)
                        is_saved = True
                        self._reuse_write_ahead_log()
            except sqlite3.Error as error:
                # The log has the events, so their results stand. A later command meets the fault.
                _logger.warning("cannot write the state's snapshot: %s", error)
            return is_saved

    def close(self) -> None:
        with self._in_use:
            self._database.close()

    def _reuse_write_ahead_log(self) -> None:
        """Wait briefly to restart the write-ahead log.

        Our own commands keep reading during a save, so that log would otherwise only grow.
        """
        (patience_ms,) = self._database.execute("PRAGMA busy_timeout").fetchone()
        self._database.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MS}")
        try:
            self._database.execute("PRAGMA wal_checkpoint(RESTART)")
        finally:
            self._database.execute(f"PRAGMA busy_timeout = {patience_ms}")


class BackgroundSave:
    def __init__(self, saver: Saver, base: bytes, save: Save) -> None:
        self.head, self.has_failed = save.head, False
        # `join` is not used, since it takes a thread for ended once Ctrl-C has interrupted it.
        self.ended = threading.Event()
        threading.Thread(target=self._run, args=(saver, base, save), daemon=False).start()

    def _run(self, saver: Saver, base: bytes, save: Save) -> None:
        is_saved = False
        try:
            is_saved = saver.save(base, save)
        finally:
            self.has_failed = not is_saved
            self.ended.set()

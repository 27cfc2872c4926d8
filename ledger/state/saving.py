"""Putting changed rows into the snapshot's file, at once or on a thread."""

import logging
import sqlite3
import threading
from typing import NamedTuple

from ledger import sqlite
from ledger.state.records import LAYOUT
from ledger.state.table import Changes


class Save(NamedTuple):
    tables: list[Changes]
    head: bytes

    def write(self, database: sqlite3.Connection) -> None:
        for changes in self.tables:
            sqlite.insert_rows(database, *changes)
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


class BackgroundSave(threading.Thread):
    """SQLite works without the GIL, so commands go on meanwhile. It takes no writer lock."""

    def __init__(self, database: sqlite3.Connection, base: bytes, save: Save) -> None:
        super().__init__(name="specledger snapshot", daemon=False)
        self._database, self._base, self._save = database, base, save
        self.head = save.head
        self.has_failed = False

    def run(self) -> None:
        database, is_saved = self._database, False
        try:
            database.execute("BEGIN IMMEDIATE")
            if stored_head(database) == self._base:  # Or another process got there first.
                self._save.write(database)
                is_saved = True
                # Our own commands are always reading, so the log would never be reused otherwise.
                database.execute("PRAGMA wal_checkpoint(RESTART)")
        except sqlite3.Error as error:
            # The log has the events, so their results stand. A later command meets the fault.
            logging.getLogger("specledger").warning("cannot write the state's snapshot: %s", error)
        finally:
            self.has_failed = not is_saved
            del self._save
            database.rollback()

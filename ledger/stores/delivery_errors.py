"""The last error of each delivery that is failing, for `status`.

They stay out of the log: an outage would flood it, and a downstream's words may quote an intent.
"""

import logging
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ledger.errors import Unavailable
from ledger.home import Home
from ledger.stores import sqlite_files

_TIMEOUT_MS = 1_000
_ERROR_LENGTH_MAX = 500


class DeliveryError(msgspec.Struct):
    id: str
    downstream: str
    failures: int
    since: str
    last_at: str
    error: str


class ErrorBoard:
    """Losing it loses nothing else, so its own faults never stop a delivery."""

    def __init__(self, home: Home) -> None:
        self._path = home.delivery_errors
        self._database: sqlite3.Connection | None = None
        self._has_warned = False
        self.failures = {error.id: error.failures for error in read_errors(home)}

    def post(self, id: str, downstream: str, error: str, failures: int = 1) -> None:
        self.failures[id] = self.failures.get(id, 0) + failures
        now = datetime.now(UTC).isoformat(timespec="seconds")
        text = error[:_ERROR_LENGTH_MAX].encode(errors="replace").decode()
        self._write(
            "INSERT INTO errors VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "failures = failures + 1, last_at = excluded.last_at, error = excluded.error",
            (id, downstream, failures, now, now, text),
        )

    def clear(self, id: str) -> None:
        if self.failures.pop(id, None) is not None:
            self._write("DELETE FROM errors WHERE id = ?", (id,))

    def close(self) -> None:
        if self._database is not None:
            self._database.close()

    def _write(self, statement: str, values: tuple[str | int, ...]) -> None:
        try:
            if self._database is None:
                self._database = _connect(self._path, _TIMEOUT_MS)
            self._database.execute(statement, values)
        except (sqlite3.Error, OSError) as error:
            if not self._has_warned:
                logging.getLogger("specledger").warning("cannot write %s: %s", self._path, error)
            self._has_warned = True


def wipe_errors(home: Home, timeout_ms: int) -> None:
    """For an erasure. What is still failing is posted again at its next try."""
    if not home.delivery_errors.exists():
        return
    try:
        with closing(_connect(home.delivery_errors, timeout_ms)) as database:
            database.execute("DELETE FROM errors")
            sqlite_files.empty_write_ahead_log(database)
    except sqlite3.Error as error:
        raise Unavailable(f"cannot empty {home.delivery_errors}: {error}") from error


def read_errors(home: Home) -> list[DeliveryError]:
    def read(database: sqlite3.Connection) -> list[DeliveryError]:
        rows = database.execute("SELECT * FROM errors ORDER BY since, id")
        return [DeliveryError(*row) for row in rows]

    with suppress(sqlite3.Error, OSError):
        return sqlite_files.read_only(home.delivery_errors, _TIMEOUT_MS, read)
    return []


def _connect(path: Path, timeout_ms: int) -> sqlite3.Connection:
    database = sqlite_files.connect(path, timeout_ms, "synchronous = NORMAL", "secure_delete = ON")
    database.execute(
        "CREATE TABLE IF NOT EXISTS errors "
        "(id TEXT PRIMARY KEY, downstream, failures, since, last_at, error)"
    )
    return database

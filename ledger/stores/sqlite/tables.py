"""The tables of a SQLite store, and the reads that its reader and its writer share."""

import sqlite3
from collections.abc import Iterable

from ledger.log.source import Page
from ledger.model.events import STREAM
from ledger.stores.interfaces import PAGE_BYTES

BODIES = (
    "(ticket TEXT, generation INTEGER, kind TEXT, salt BLOB, content BLOB, "
    "PRIMARY KEY (ticket, generation, kind))"
)
TABLES = (
    # The columns are `eventsourcing`'s. There is one stream, so its version can be the row's id,
    # and a commit writes one tree.
    "CREATE TABLE stored_events (originator_id TEXT, "
    "originator_version INTEGER PRIMARY KEY, topic TEXT, state BLOB)",
    f"CREATE TABLE bodies {BODIES}",
)
BODY_COLUMNS = "ticket, generation, kind, salt, CAST(content AS BLOB)"
_STATE = "CAST(coalesce(state, '') AS BLOB)"


def select_events(
    database: sqlite3.Connection, after: int, limit: int, first: str = "originator_version"
) -> sqlite3.Cursor:
    return database.execute(
        f"SELECT {first}, {_STATE} FROM stored_events "
        "WHERE originator_id = ? AND originator_version > ? ORDER BY originator_version LIMIT ?",
        (STREAM, after, limit),
    )


def select_end(database: sqlite3.Connection) -> int:
    query = "SELECT max(originator_version) FROM stored_events WHERE originator_id = ?"
    return database.execute(query, (STREAM,)).fetchone()[0] or 0


def within_bytes(rows: Iterable[tuple[int, bytes]]) -> Page:
    page: Page = []
    size = 0
    for row in rows:
        page.append(row)
        size += len(row[1])
        if size > PAGE_BYTES:
            break
    return page

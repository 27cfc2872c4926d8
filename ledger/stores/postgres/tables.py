"""The tables of a PostgreSQL store, and their rows. The events' table is `eventsourcing`'s."""

from collections.abc import Sequence
from typing import Any

from ledger.model.bodies import Body
from ledger.model.events import STREAM
from ledger.stores.interfaces import TOKENS_TABLE
from ledger.stores.postgres.link import Connection

TABLES = (
    "CREATE TABLE stored_events (originator_id text NOT NULL, originator_version bigint NOT NULL, "
    "topic text, state bytea, PRIMARY KEY (originator_id, originator_version))",
    # A ticket's id is bytes, since the database's encoding may not have its letters.
    "CREATE TABLE bodies (ticket bytea, generation bigint, kind text, salt bytea, content bytea, "
    "PRIMARY KEY (ticket, generation, kind))",
    # Statistics keep samples of a column, where an erasure would not reach them.
    "ALTER TABLE bodies ALTER content SET STATISTICS 0, ALTER salt SET STATISTICS 0",
    "CREATE TABLE ledger_founding (ledger_id text NOT NULL, verifier_key text NOT NULL)",
    TOKENS_TABLE,
)
EXISTS = "SELECT to_regclass('ledger_founding') IS NOT NULL"
EVENTS = f"FROM stored_events WHERE originator_id = '{STREAM}'"
_APPEND = (
    f"INSERT INTO stored_events SELECT '{STREAM}', %s + place, type, data "
    "FROM unnest(%b::text[], %b::bytea[]) WITH ORDINALITY AS new (type, data, place)"
)
KEEP = "INSERT INTO bodies VALUES (%s, %s, %s, %s, %s)"


def insert_events(connection: Connection, after: int, events: Sequence[tuple[str, bytes]]) -> None:
    connection.execute(_APPEND, (after, *map(list, zip(*events, strict=True))))


def row_of(body: Body) -> tuple[object, ...]:
    return body.ticket.encode(), *body[1:]


def body_of(row: Sequence[Any]) -> Body:
    return Body(row[0].decode(), *row[1:])

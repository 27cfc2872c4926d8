"""The tables of a PostgreSQL store, and their rows. The events' table is `eventsourcing`'s."""

from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any

from ledger.model.bodies import Body
from ledger.model.events import STREAM
from ledger.stores.interfaces import PAGE_BYTES, TOKENS_TABLE
from ledger.stores.postgres.session import Session

TABLES = (
    "CREATE TABLE @ledger.stored_events (originator_id text NOT NULL, "
    "originator_version bigint NOT NULL, topic text, state bytea, "
    "PRIMARY KEY (originator_id, originator_version))",
    # A ticket's id is bytes, since the database's encoding may not have its letters.
    "CREATE TABLE @ledger.bodies (ticket bytea, generation bigint, kind text, salt bytea, "
    "content bytea, PRIMARY KEY (ticket, generation, kind))",
    # Statistics keep samples of a column, where an erasure would not reach them.
    "ALTER TABLE @ledger.bodies ALTER content SET STATISTICS 0, ALTER salt SET STATISTICS 0",
    "CREATE TABLE @ledger.ledger_founding (ledger_id text NOT NULL, verifier_key text NOT NULL)",
    TOKENS_TABLE.replace(" tokens ", " @ledger.tokens "),
)
EVENTS = f"FROM @ledger.stored_events WHERE originator_id = '{STREAM}'"
END = f"SELECT max(originator_version) {EVENTS}"
PAGE = (
    "SELECT originator_version, coalesce(state, '') FROM (SELECT originator_version, state, "
    "sum(length(state)) OVER (ORDER BY originator_version ROWS UNBOUNDED PRECEDING) "
    f"- length(state) AS before {EVENTS} AND originator_version > %s "
    f"ORDER BY originator_version LIMIT %s) AS page WHERE coalesce(before, 0) <= {PAGE_BYTES}"
)
_APPEND = (
    f"INSERT INTO @ledger.stored_events SELECT '{STREAM}', %s + place, type, data "
    "FROM unnest(%b::text[], %b::bytea[]) WITH ORDINALITY AS new (type, data, place)"
)
_BODIES_AT_ONCE = 1_000
_KEEP = "INSERT INTO @ledger.bodies VALUES (%s, %s, %s, %s, %s)"


def insert_events(connection: Session, after: int, events: Sequence[tuple[str, bytes]]) -> None:
    connection.run(_APPEND, (after, *map(list, zip(*events, strict=True))))


def insert_bodies(connection: Session, bodies: Iterable[Body]) -> None:
    rows = ((body.ticket.encode(), *body[1:]) for body in bodies)
    for some in batched(rows, _BODIES_AT_ONCE, strict=False):
        connection.cursor().executemany(connection.qualified(_KEEP), some)


def body_of(row: Sequence[Any]) -> Body:
    return Body(row[0].decode(), *row[1:])

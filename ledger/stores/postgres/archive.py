"""Creating a whole PostgreSQL store, and copying one out."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain
from typing import Any

from ledger.errors import BadInput
from ledger.home import Home
from ledger.model.bodies import Body
from ledger.stores.interfaces import (
    PAGE_EVENTS,
    Copy,
)
from ledger.stores.postgres.link import PostgresLink
from ledger.stores.postgres.session import Session
from ledger.stores.postgres.tables import (
    EVENTS,
    TABLES,
    body_of,
    insert_bodies,
    insert_events,
)
lazy from ledger.proofs.signing_key import founding_key


class PostgresArchive:
    """Each call ends its connection, and with it any transaction that is still open."""

    def __init__(self, home: Home, link: PostgresLink) -> None:
        self._home, self._link = home, link

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        pages = iter(pages)
        first = next(pages, [])
        with closing(self._link), self._link.connected() as connection, connection.transaction():
            connection.run("SELECT pg_advisory_xact_lock(%s)", [self._link.lock_key("writer")])
            if connection.has_table("ledger_founding"):
                if first:
                    raise BadInput(f"{self._link.name} has a ledger already")
                return
            if connection.default_ledger and not first and self._home.snapshot.exists():
                raise BadInput(
                    f"{self._link.name} has no ledger, though this home has used one, and the "
                    f"schema {connection.default_ledger} has one. If that is this home's, name "
                    f"it in `store`. To start a new ledger, delete {self._home.snapshot}"
                )
            for statement in TABLES:
                connection.run(statement)
            # Whichever host writes the first event, it must state this one's key.
            founding = ("", "") if first else founding_key(self._home)
            connection.run("INSERT INTO @ledger.ledger_founding VALUES (%s, %s)", founding)
            position = 0
            for page in filter(None, chain([first], pages)):
                insert_events(connection, position, page)
                position += len(page)
            insert_bodies(connection, bodies)

    def copy_out(self, copy: Copy) -> None:
        def rows(connection: Session, name: str, query: str) -> Iterator[list[Any]]:
            with connection.cursor(name, binary=True) as cursor:
                cursor.execute(connection.qualified(query))
                yield from iter(lambda: cursor.fetchmany(PAGE_EVENTS), [])

        with closing(self._link), self._link.connected() as connection:
            connection.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            # Before the snapshot: to an older one, a table that was scrubbed looks empty.
            connection.run("LOCK @ledger.bodies IN ACCESS SHARE MODE")
            events = rows(
                connection, "events", f"SELECT topic, state {EVENTS} ORDER BY originator_version"
            )
            bodies = chain.from_iterable(rows(connection, "bodies", "SELECT * FROM @ledger.bodies"))
            copy(events, map(body_of, bodies))

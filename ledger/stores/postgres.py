"""A ledger in PostgreSQL, for writers on many hosts. Its events' table is `eventsourcing`'s."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

from ledger.bodies import Body, Kind
from ledger.errors import BadInput, Unavailable
from ledger.home import Home
from ledger.log.source import Page
from ledger.stores.backend import (
    PAGE_BYTES,
    PAGE_EVENTS,
    STREAM,
    TOKENS_TABLE,
    Copy,
    Disconnected,
    Founding,
    Lock,
    Store,
)
from ledger.stores.postgres_link import Connection, PostgresLink

_TABLES = (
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
_EXISTS = "SELECT to_regclass('ledger_founding') IS NOT NULL"
_EVENTS = f"FROM stored_events WHERE originator_id = '{STREAM}'"
_PAGE = (
    "SELECT originator_version, coalesce(state, '') FROM (SELECT originator_version, state, "
    "sum(length(state)) OVER (ORDER BY originator_version ROWS UNBOUNDED PRECEDING) "
    f"- length(state) AS before {_EVENTS} AND originator_version > %s "
    f"ORDER BY originator_version LIMIT %s) AS page WHERE coalesce(before, 0) <= {PAGE_BYTES}"
)
_READ = (
    f"SELECT coalesce(state, '') {_EVENTS} AND originator_version > %s "
    "ORDER BY originator_version LIMIT %s"
)
_APPEND = (
    f"INSERT INTO stored_events SELECT '{STREAM}', %s + place, type, data "
    "FROM unnest(%b::text[], %b::bytea[]) WITH ORDINALITY AS new (type, data, place)"
)
_KEEP = "INSERT INTO bodies VALUES (%s, %s, %s, %s, %s)"


class PostgresBackend:
    def __init__(self, home: Home, url: str, timeout_ms: int) -> None:
        self._home, self._url, self._timeout_ms = home, url, timeout_ms
        self._link = self._new_link()
        self.name = self._link.name

    def exists(self) -> bool:
        return bool(self._link.rows_afresh(_EXISTS)[0][0])

    def founding(self) -> Founding:
        ledger_id, key = self._link.rows_afresh("SELECT * FROM ledger_founding")[0]
        return ledger_id, key

    def end(self) -> int:
        return self._link.rows_afresh(f"SELECT max(originator_version) {_EVENTS}")[0][0] or 0

    def page(self, after: int, limit: int) -> Page:
        return self._link.rows_afresh(_PAGE, (after, limit))

    def lock(self, name: str) -> Lock:
        return _AdvisoryLock(self._new_link(), name)

    def open_store(self) -> Store:
        return _PostgresStore(self._new_link())

    def create(self, pages: Iterable[list[tuple[str, bytes]]], bodies: Iterable[Body]) -> None:
        from ledger.proofs.signing_key import founding_key  # Slow to import.

        pages = iter(pages)
        first = next(pages, [])
        with self._link.connected() as connection, connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock(%s)", [self._link.lock_key("writer")])
            if connection.execute(_EXISTS).fetchall()[0][0]:
                if first:
                    raise BadInput(f"{self.name} has a ledger already")
                return
            for statement in _TABLES:
                connection.execute(statement)
            # Whichever host writes the first event, it must state this one's key.
            founding = ("", "") if first else founding_key(self._home)
            connection.execute("INSERT INTO ledger_founding VALUES (%s, %s)", founding)
            position = 0
            for page in filter(None, chain([first], pages)):
                _insert_events(connection, position, page)
                position += len(page)
            connection.cursor().executemany(_KEEP, map(_row_of, bodies))

    def copy_out(self, copy: Copy) -> None:
        def rows(connection: Connection, name: str, query: str) -> Iterator[list[Any]]:
            with connection.cursor(name, binary=True) as cursor:
                cursor.execute(query)
                yield from iter(lambda: cursor.fetchmany(PAGE_EVENTS), [])

        with closing(self._new_link()) as link, link.connected() as connection:
            connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            # Before the snapshot: to an older one, a table that was scrubbed looks empty.
            connection.execute("LOCK bodies IN ACCESS SHARE MODE")
            events = rows(
                connection, "events", f"SELECT topic, state {_EVENTS} ORDER BY originator_version"
            )
            bodies = chain.from_iterable(rows(connection, "bodies", "SELECT * FROM bodies"))
            copy(events, map(_body_of, bodies))

    def token_rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self._link.rows_afresh(statement.replace("?", "%s"), values)

    def _new_link(self) -> PostgresLink:
        return PostgresLink(self._url, self._timeout_ms)


class _PostgresStore:
    is_shared = True

    def __init__(self, link: PostgresLink) -> None:
        self._link = link
        self._is_locked = False

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._link.connected() as connection:
            connection.execute(
                f"BEGIN; SELECT pg_advisory_xact_lock({self._link.lock_key('writer')})"
            )
        self._is_locked = True
        yield
        if self._is_locked:
            self._link.rows("ROLLBACK")

    def read(self, after: int, limit: int) -> list[bytes]:
        return [data for (data,) in self._link.rows(_READ, (after, limit))]

    def body(self, ticket: str, kind: Kind) -> Body | None:
        query = "SELECT * FROM bodies WHERE ticket = %s AND kind = %s"
        return next(map(_body_of, self._link.rows(query, (ticket.encode(), kind))), None)

    def append(
        self,
        after: int,
        events: Sequence[tuple[str, bytes]],
        bodies: Collection[Body],
        deleted: Collection[str],
    ) -> None:
        with _never_again(), self._link.connected() as connection:
            _insert_events(connection, after, events)
            if bodies:
                connection.cursor().executemany(_KEEP, map(_row_of, bodies))
            if deleted:
                tickets = [ticket.encode() for ticket in deleted]
                connection.execute("DELETE FROM bodies WHERE ticket = ANY (%s)", [tickets])
            connection.execute("COMMIT")
        self._is_locked = False

    def abandon(self) -> None:
        self._link.close()

    def scrub(self) -> None:
        """VACUUM FULL would keep the rows that an older transaction can still see."""
        with _never_again(), self._link.connected() as connection, connection.transaction():
            connection.execute(
                "LOCK bodies; CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE bodies; "
                "TRUNCATE bodies; INSERT INTO bodies TABLE kept"
            )

    def close(self) -> None:
        self._link.close()


class _AdvisoryLock:
    def __init__(self, link: PostgresLink, name: str) -> None:
        self._link, self._name = link, name

    def __enter__(self) -> None:
        self._call("pg_advisory_lock")

    def __exit__(self, *_: object) -> None:
        with suppress(Unavailable):  # The lock went with the connection.
            self._call("pg_advisory_unlock")

    def try_take(self) -> bool:
        return bool(self._call("pg_try_advisory_lock"))

    def close(self) -> None:
        self._link.close()

    def _call(self, function: str) -> object:
        self._link.rows_afresh("SELECT")  # The key depends on the schema that it connects to.
        return self._link.rows(f"SELECT {function}({self._link.lock_key(self._name)})")[0][0]


@contextmanager
def _never_again() -> Iterator[None]:
    """A commit whose answer was lost may have happened."""
    try:
        yield
    except Disconnected as error:
        raise Unavailable(str(error)) from None


def _insert_events(connection: Connection, after: int, events: Sequence[tuple[str, bytes]]) -> None:
    connection.execute(_APPEND, (after, *map(list, zip(*events, strict=True))))


def _row_of(body: Body) -> tuple[object, ...]:
    return body.ticket.encode(), *body[1:]


def _body_of(row: Sequence[Any]) -> Body:
    return Body(row[0].decode(), *row[1:])

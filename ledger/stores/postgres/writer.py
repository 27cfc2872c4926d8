"""The writer's side of a PostgreSQL store."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

from psycopg.errors import InsufficientPrivilege, LockNotAvailable

from ledger.errors import Unavailable
from ledger.model.bodies import Body, Kind
from ledger.stores.interfaces import Disconnected, LockHeld
from ledger.stores.postgres.link import PostgresLink
from ledger.stores.postgres.tables import END, PAGE, body_of, insert_bodies, insert_events

# No timeout of the server's ends a session whose client froze halfway through a message. One that
# waits for a standby is left alone, since ending it would show a commit that is not safe yet.
_END_FROZEN_HOLDER = (
    "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted AND datname = current_database() "
    "AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = %s "
    "AND wait_event IN ('ClientRead', 'ClientWrite') "
    "AND clock_timestamp() - state_change > %s * interval '1 ms'"
)
_READER_WAIT_MS = 100


class _ReaderInTheWay(Exception):
    pass


class PostgresStore:
    is_shared = True
    has_remnants = False

    def __init__(self, link: PostgresLink) -> None:
        self._link = link
        self._is_locked = False

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        with self._link.connected() as connection:
            key = self._link.lock_key("writer")
            try:
                connection.run(f"BEGIN; SELECT pg_advisory_xact_lock({key})")
            except LockNotAvailable:
                connection.run("ROLLBACK")
                with suppress(InsufficientPrivilege):
                    connection.run(_END_FROZEN_HOLDER, (key, self._link.frozen_ms))
                raise LockHeld(
                    f"waited {self._link.timeout_ms / 1000:g} s for the writer lock in "
                    f"{self._link.name}, which another host holds"
                ) from None
        self._is_locked = True
        yield
        if self._is_locked:
            self._link.rows("ROLLBACK")

    def end(self) -> int:
        return self._link.rows(END)[0][0] or 0

    def read(self, after: int, limit: int) -> list[bytes]:
        return [data for _, data in self._link.rows(PAGE, (after, limit))]

    def body(self, ticket: str, kind: Kind) -> Body | None:
        query = "SELECT * FROM @ledger.bodies WHERE ticket = %s AND kind = %s"
        return next(map(body_of, self._link.rows(query, (ticket.encode(), kind))), None)

    def append(
        self,
        after: int,
        events: Sequence[tuple[str, bytes]],
        bodies: Collection[Body],
        deleted: Collection[str],
    ) -> None:
        with _never_again(), self._link.connected() as connection:
            insert_events(connection, after, events)
            insert_bodies(connection, bodies)
            if deleted:
                tickets = [ticket.encode() for ticket in deleted]
                connection.run("DELETE FROM @ledger.bodies WHERE ticket = ANY (%s)", [tickets])
            connection.run("COMMIT")
        self._is_locked = False

    def touch(self) -> None:
        # Only a commit that has written something waits for the standby.
        self._link.rows("UPDATE @ledger.ledger_founding SET ledger_id = ledger_id; COMMIT")
        self._is_locked = False

    def abandon(self) -> None:
        self._link.close()

    def scrub(self) -> bool:
        """VACUUM FULL would keep the rows that an older transaction can still see."""
        with suppress(_ReaderInTheWay), self._link.rewriting() as connection:
            try:
                connection.run(f"SET LOCAL lock_timeout = {_READER_WAIT_MS}; LOCK @ledger.bodies")
            except LockNotAvailable:
                raise _ReaderInTheWay from None
            connection.run(
                "CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE @ledger.bodies; "
                "TRUNCATE @ledger.bodies; INSERT INTO @ledger.bodies TABLE kept"
            )
            return True
        return False

    def drop_remnants(self) -> None:
        """The server's own vacuum sees to that."""

    def close(self) -> None:
        self._link.close()


@contextmanager
def _never_again() -> Iterator[None]:
    """A commit whose answer was lost may have happened."""
    try:
        yield
    except Disconnected as error:
        raise Unavailable(str(error)) from None

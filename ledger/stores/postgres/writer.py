"""The writer's side of a PostgreSQL store."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from ledger.errors import Unavailable
from ledger.model.bodies import Body, Kind
from ledger.stores.interfaces import Disconnected
from ledger.stores.postgres.link import PostgresLink
from ledger.stores.postgres.tables import EVENTS, KEEP, body_of, insert_events, row_of

_READ = (
    f"SELECT coalesce(state, '') {EVENTS} AND originator_version > %s "
    "ORDER BY originator_version LIMIT %s"
)


class PostgresStore:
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
            if bodies:
                connection.cursor().executemany(KEEP, map(row_of, bodies))
            if deleted:
                tickets = [ticket.encode() for ticket in deleted]
                connection.execute("DELETE FROM bodies WHERE ticket = ANY (%s)", [tickets])
            connection.execute("COMMIT")
        self._is_locked = False

    def touch(self) -> None:
        # Only a commit that has written something waits for the standby.
        self._link.rows("UPDATE ledger_founding SET ledger_id = ledger_id; COMMIT")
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


@contextmanager
def _never_again() -> Iterator[None]:
    """A commit whose answer was lost may have happened."""
    try:
        yield
    except Disconnected as error:
        raise Unavailable(str(error)) from None

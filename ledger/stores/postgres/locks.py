"""A lock between the processes of every host, which PostgreSQL keeps."""

from contextlib import suppress

from ledger.errors import Unavailable
from ledger.stores.postgres.link import PostgresLink


class AdvisoryLock:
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


class AdvisoryLease(AdvisoryLock):
    """For short turns that are safe to overlap, since a holder is not told when it loses one.

    The server ends the session of a holder that is silent for a whole lease.
    """

    def __init__(self, link: PostgresLink, name: str, lease_ms: int) -> None:
        super().__init__(link, name)
        self._lease_ms = lease_ms

    def __enter__(self) -> None:
        self._link.rows_afresh("SELECT")
        # In one statement, so that there is no moment with the lock and without the limit.
        self._link.rows_afresh(self._statement("pg_advisory_lock", self._lease_ms))

    def __exit__(self, *_: object) -> None:
        with suppress(Unavailable):  # The lock went with the connection.
            self._link.rows(self._statement("pg_advisory_unlock", 0))

    def _statement(self, function: str, limit_ms: int) -> str:
        limit = f"set_config('idle_session_timeout', '{limit_ms}', false)"
        return f"SELECT {limit}, {function}({self._link.lock_key(self._name)})"

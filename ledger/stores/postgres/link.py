"""One connection to PostgreSQL, made again when it is lost."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from ledger.errors import BadInput, Unavailable
from ledger.stores.interfaces import Disconnected

Connection = psycopg.Connection[tuple[Any, ...]]

# A host that freezes with the writer's lock must not stop the others for ever.
_FROZEN_MS_MIN = 60_000
_SESSION = (
    "SELECT set_config('lock_timeout', %s, false), set_config('statement_timeout', '0', false), "
    "set_config('idle_in_transaction_session_timeout', %s, false), "
    "set_config('default_transaction_isolation', 'read committed', false), "
    "set_config('synchronous_commit', "
    "replace(current_setting('synchronous_commit'), 'off', 'on'), false), "
    # Or a host that vanished would keep the relay's lock for hours.
    "set_config('tcp_keepalives_idle', '30', false), "
    "set_config('tcp_keepalives_interval', '10', false), "
    "set_config('tcp_keepalives_count', '3', false), "
    # An error's context would put a body into the server's log.
    "set_config('log_parameter_max_length_on_error', '0', false), current_schema()"
)


class PostgresLink:
    def __init__(self, url: str, timeout_ms: int) -> None:
        try:
            stated = conninfo_to_dict(url)
        except psycopg.Error:
            # Its message would quote the password.
            raise BadInput("`store` is no URL like postgresql://USER@HOST/DATABASE") from None
        place = {"host": "localhost", "port": "5432", "dbname": "", **stated}
        self.name = "postgresql://{host}:{port}/{dbname}".format_map(place)
        if "@" in self.name:  # Part of the password was read as the host or the database.
            raise BadInput("in `store`, write a password's @ as %40, and its / as %2F")
        self.name += f" ({stated['options']})" if "options" in stated else ""
        self.timeout_ms = timeout_ms
        patience = {"connect_timeout": max(timeout_ms // 1000, 2), "tcp_user_timeout": timeout_ms}
        probes = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
        self._parameters: dict[str, Any] = {
            "application_name": "specledger", **patience, **probes, **stated
        }  # fmt: skip
        self._connection: Connection | None = None
        self._schema = ""
        self._turn = threading.RLock()

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        with self._turn:
            was_connected = self._connection is not None
            try:
                yield self._connection or self._connect()
            except psycopg.Error as error:
                is_lost = was_connected and self._connection is not None and self._connection.broken
                self.close()
                words = error.diag.message_primary or " ".join(str(error).split())
                kind = Disconnected if is_lost else Unavailable
                raise kind(f"cannot use the store {self.name}: {words}") from None

    def rows(self, statement: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self.connected() as connection:
            cursor = connection.execute(statement, values, binary=True)
            return cursor.fetchall() if cursor.description else []

    def rows_afresh(
        self, statement: str, values: Sequence[object] | None = None
    ) -> list[tuple[Any, ...]]:
        """For a statement that can be run twice: an idle connection may have been lost."""
        try:
            return self.rows(statement, values)
        except Disconnected:
            return self.rows(statement, values)

    def lock_key(self, name: str) -> int:
        """Each schema of a database can have a ledger. Call it once connected."""
        digest = sha256(f"specledger\n{self._schema}\n{name}".encode()).digest()
        return int.from_bytes(digest[:7], "big")

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def __del__(self) -> None:
        if hasattr(self, "_connection"):
            self.close()

    def _connect(self) -> Connection:
        connection = self._connection = psycopg.connect(autocommit=True, **self._parameters)
        timeouts = [str(self.timeout_ms), str(max(6 * self.timeout_ms, _FROZEN_MS_MIN))]
        self._schema = connection.execute(_SESSION, timeouts).fetchall()[0][-1]
        return connection

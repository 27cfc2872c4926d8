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
from ledger.stores.postgres.session import NoAnswer, Session

# A host that freezes with the writer's lock must not stop the others for ever.
_FROZEN_MS_MIN = 12_000
# How long a statement may take, beyond any wait for a lock.
_WORK_MS_MIN = 10_000
_REWRITE_FACTOR = 30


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
        self.frozen_ms = max(6 * timeout_ms, _FROZEN_MS_MIN)
        patience = {"connect_timeout": max(timeout_ms // 1000, 2), "tcp_user_timeout": timeout_ms}
        probes = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 3}
        # After a switchover, the first host that answers may be the read-only one.
        is_cluster = "," in f"{stated.get('host')}{stated.get('hostaddr')}"
        side = {"target_session_attrs": "read-write"} if is_cluster else {}
        self._parameters: dict[str, Any] = {
            "application_name": "specledger", **patience, **probes, **side, **stated
        }  # fmt: skip
        self._connection: Session | None = None
        self._schema: str | None = None
        self._turn = threading.RLock()

    @contextmanager
    def connected(self) -> Iterator[Session]:
        with self._turn:
            was_connected = self._connection is not None
            try:
                yield self._connection or self._connect()
            except psycopg.Error as error:
                is_lost = was_connected and self._connection is not None and self._connection.broken
                self.close()
                words = error.diag.message_primary or " ".join(str(error).split())
                kind = Disconnected if is_lost and type(error) is not NoAnswer else Unavailable
                raise kind(f"cannot use the store {self.name}: {words}") from None

    def rows(self, statement: str, values: Sequence[object] | None = None) -> list[tuple[Any, ...]]:
        with self.connected() as connection:
            return connection.run(statement, values)

    def has_table(self, name: str) -> bool:
        try:
            with self.connected() as connection:
                return connection.has_table(name)
        except Disconnected:
            return self.has_table(name)

    @contextmanager
    def rewriting(self) -> Iterator[Session]:
        """A transaction that may take long, since it copies a whole table."""
        with self.connected() as connection:
            usual = connection.patience_seconds
            connection.patience_seconds *= _REWRITE_FACTOR
            try:
                with connection.transaction():
                    yield connection
            finally:
                connection.patience_seconds = usual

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

    def _connect(self) -> Session:
        connection = self._connection = Session.connect(autocommit=True, **self._parameters)
        connection.patience_seconds = (self.timeout_ms + max(self.timeout_ms, _WORK_MS_MIN)) / 1000
        connection.prepare_for_ledger(self.timeout_ms, self.frozen_ms)
        if (schema := connection.schema) is None:
            self.close()
            raise BadInput(f"{self.name} has no such schema that this user may use: create it")
        self._schema = schema
        return connection

"""A connection that is bound to one schema, and on which every wait has an end."""

import re
from typing import Any

import psycopg
from psycopg.abc import PQGen

# Statements name their tables as `@ledger.bodies`. A pooler can drop the search path, or in
# transaction mode pass it on to another tenant.
_SCHEMA_MARK = "@ledger."
_SEARCH_PATH = re.compile(r"(?:^|\s)(?:-c\s*|--)search[_-]path=((?:\\.|\S)*)", re.IGNORECASE)
_FIRST_NAME = re.compile(r'\s*(?:"?\$user.*|(?:"[^"]*"|[^,])*)')
_SETTINGS = (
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
    "set_config('log_parameter_max_length_on_error', '0', false), "
    "pg_backend_pid(), current_schema(), (SELECT nspname FROM pg_class JOIN pg_namespace "
    "ON pg_namespace.oid = relnamespace WHERE pg_class.oid = to_regclass('ledger_founding'))"
)


class NoAnswer(psycopg.OperationalError):
    """The server is frozen, or its commit is waiting for a standby."""


class Session(psycopg.Connection[tuple[Any, ...]]):
    # None if the schema that was asked for does not exist.
    schema: str | None = None
    # The schema in which a name with no schema finds a ledger, if any.
    default_ledger: str | None = None
    patience_seconds = 0.0
    _prefix = ""

    def prepare_for_ledger(self, lock_timeout_ms: int, frozen_ms: int) -> None:
        *_, process, self.schema, self.default_ledger = self.execute(
            _SETTINGS, [str(lock_timeout_ms), str(frozen_ms)]
        ).fetchall()[0]
        if process != self.info.backend_pid:
            self.prepare_threshold = None  # A pooler could run another tenant's statement.
        if (wanted := self.wanted_schema) is not None:
            query = "SELECT set_config('search_path', %s, true), current_schema()"
            self.schema = self.execute(query, [wanted]).fetchall()[0][1]
        # In this form a name needs no %, which would read as a placeholder.
        escapes = str.maketrans({"\\": "\\\\", '"': '""', "%": "\\0025"})
        self._prefix = f'U&"{(self.schema or "").translate(escapes)}".'

    @property
    def wanted_schema(self) -> str | None:
        """The first of the URL's search path, since a later one may be another tenant's."""
        if not (paths := _SEARCH_PATH.findall(self.info.options)):
            return None
        return _FIRST_NAME.findall(re.sub(r"\\(.)", r"\1", paths[-1]))[0] or None

    def qualified(self, statement: str) -> str:
        return statement.replace(_SCHEMA_MARK, self._prefix)

    def run(self, statement: str, values: Any = None) -> list[tuple[Any, ...]]:
        cursor = self.execute(self.qualified(statement), values, binary=values is not None)
        return cursor.fetchall() if cursor.description else []

    def has_table(self, name: str) -> bool:
        query = "SELECT FROM pg_tables WHERE schemaname = %s AND tablename = %s"
        return self.execute(query, [self.schema, name]).rowcount > 0

    def wait[T](self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        try:
            return super().wait(gen, interval, timeout or self.patience_seconds)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()  # So that nothing waits again, to roll back.
            raise NoAnswer(f"it gave no answer in {self.patience_seconds:g} s") from None

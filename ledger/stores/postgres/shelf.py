"""In PostgreSQL, the shelf is a table. It is made when the first file is put there."""

from collections.abc import Collection

from ledger.stores.postgres.link import PostgresLink

_EXISTS = "SELECT to_regclass('statement_rows') IS NOT NULL"
_CREATE = (
    "CREATE TABLE statement_rows (name text, part integer, content bytea, "
    "PRIMARY KEY (name, part)); "
    # The content is compressed already, and statistics would keep samples of it.
    "ALTER TABLE statement_rows ALTER content SET STORAGE EXTERNAL, ALTER content SET STATISTICS 0"
)
_WRITE = (
    "INSERT INTO statement_rows VALUES (%s, %s, %b) "
    "ON CONFLICT (name, part) DO UPDATE SET content = excluded.content"
)


class PostgresShelf:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link

    def names(self) -> list[str]:
        query = "SELECT DISTINCT name FROM statement_rows"
        return [name for (name,) in self._link.rows_afresh(query)] if self._exists() else []

    def read(self, name: str, part: int) -> bytes:
        query = "SELECT content FROM statement_rows WHERE name = %s AND part = %s"
        rows = self._link.rows_afresh(query, (name, part)) if self._exists() else []
        return b"".join(content for (content,) in rows)

    def write(self, name: str, part: int, content: bytes) -> None:
        if not self._exists():
            with self._link.connected() as connection, connection.transaction():
                connection.execute(
                    "SELECT pg_advisory_xact_lock(%s)", [self._link.lock_key("shelf")]
                )
                if not connection.execute(_EXISTS).fetchall()[0][0]:
                    connection.execute(_CREATE)
        self._link.rows_afresh(_WRITE, (name, part, content))

    def delete(self, names: Collection[str]) -> None:
        """A DELETE alone would leave the rows in the table's files until they are reused."""
        if not (names and self._exists()):
            return
        with self._link.connected() as connection, connection.transaction():
            connection.execute("LOCK statement_rows")
            connection.execute("DELETE FROM statement_rows WHERE name = ANY (%s)", [list(names)])
            connection.execute(
                "CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE statement_rows; "
                "TRUNCATE statement_rows; INSERT INTO statement_rows TABLE kept"
            )

    def _exists(self) -> bool:
        return bool(self._link.rows_afresh(_EXISTS)[0][0])

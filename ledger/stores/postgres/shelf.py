"""In PostgreSQL, the shelf is a table. It is made when the first file is put there."""

from collections.abc import Collection

from ledger.stores.postgres.link import PostgresLink

_CREATE = (
    "CREATE TABLE @ledger.statement_rows (name text, part integer, content bytea, "
    "PRIMARY KEY (name, part)); "
    # The content is compressed already, and statistics would keep samples of it.
    "ALTER TABLE @ledger.statement_rows ALTER content SET STORAGE EXTERNAL, "
    "ALTER content SET STATISTICS 0"
)
_WRITE = (
    "INSERT INTO @ledger.statement_rows VALUES (%s, %s, %b) "
    "ON CONFLICT (name, part) DO UPDATE SET content = excluded.content"
)


class PostgresShelf:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link

    def names(self) -> list[str]:
        query = "SELECT DISTINCT name FROM @ledger.statement_rows"
        return [name for (name,) in self._link.rows_afresh(query)] if self._exists() else []

    def read(self, name: str, part: int) -> bytes:
        query = "SELECT content FROM @ledger.statement_rows WHERE name = %s AND part = %s"
        rows = self._link.rows_afresh(query, (name, part)) if self._exists() else []
        return b"".join(content for (content,) in rows)

    def write(self, name: str, part: int, content: bytes) -> None:
        if not self._exists():
            with self._link.connected() as connection, connection.transaction():
                connection.run("SELECT pg_advisory_xact_lock(%s)", [self._link.lock_key("shelf")])
                if not connection.has_table("statement_rows"):
                    connection.run(_CREATE)
        self._link.rows_afresh(_WRITE, (name, part, content))

    def delete(self, names: Collection[str]) -> None:
        """A DELETE alone would leave the rows in the table's files until they are reused."""
        if not (names and self._exists()):
            return
        with self._link.rewriting() as connection:
            connection.run("LOCK @ledger.statement_rows")
            connection.run(
                "DELETE FROM @ledger.statement_rows WHERE name = ANY (%s)", [list(names)]
            )
            connection.run(
                "CREATE TEMP TABLE kept ON COMMIT DROP AS TABLE @ledger.statement_rows; "
                "TRUNCATE @ledger.statement_rows; INSERT INTO @ledger.statement_rows TABLE kept"
            )

    def _exists(self) -> bool:
        return self._link.has_table("statement_rows")

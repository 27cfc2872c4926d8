"""Reading the log from PostgreSQL, with no right to write."""

from ledger.log.source import Page
from ledger.stores.interfaces import Founding
from ledger.stores.postgres.link import PostgresLink
from ledger.stores.postgres.tables import END, PAGE


class PostgresReader:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link
        self.name = link.name

    def exists(self) -> bool:
        return self._link.has_table("ledger_founding")

    def founding(self) -> Founding:
        ledger_id, key = self._link.rows_afresh("SELECT * FROM @ledger.ledger_founding")[0]
        return ledger_id, key

    def end(self) -> int:
        return self._link.rows_afresh(END)[0][0] or 0

    def page(self, after: int, limit: int) -> Page:
        return self._link.rows_afresh(PAGE, (after, limit))

"""Reading the log from PostgreSQL, with no right to write."""

from ledger.log.source import Page
from ledger.stores.interfaces import PAGE_BYTES, Founding
from ledger.stores.postgres.link import PostgresLink
from ledger.stores.postgres.tables import EVENTS

_PAGE = (
    "SELECT originator_version, coalesce(state, '') FROM (SELECT originator_version, state, "
    "sum(length(state)) OVER (ORDER BY originator_version ROWS UNBOUNDED PRECEDING) "
    f"- length(state) AS before {EVENTS} AND originator_version > %s "
    f"ORDER BY originator_version LIMIT %s) AS page WHERE coalesce(before, 0) <= {PAGE_BYTES}"
)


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
        return self._link.rows_afresh(f"SELECT max(originator_version) {EVENTS}")[0][0] or 0

    def page(self, after: int, limit: int) -> Page:
        return self._link.rows_afresh(_PAGE, (after, limit))

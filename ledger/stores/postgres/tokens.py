"""A server's tokens, in the database that all the ledger's servers share."""

from collections.abc import Sequence
from typing import Any

from ledger.stores.postgres.link import PostgresLink


class PostgresTokens:
    def __init__(self, link: PostgresLink) -> None:
        self._link = link

    def rows(self, statement: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        ours = statement.replace("?", "%s").replace(" tokens ", " @ledger.tokens ")
        return self._link.rows_afresh(ours, values)

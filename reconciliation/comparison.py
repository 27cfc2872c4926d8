"""Comparing a statement with the ledger, in DuckDB. It records nothing."""

from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from ledger.delivery.probe import PROBE_PREFIX
from ledger.downstream import DIRECT_PREFIX
from ledger.errors import BadInput
from projections.books import Books
from reconciliation.sql_files import set_variables, sql

BREAKS_MAX = 100_000
# How long our books may lag behind something that the downstream shows as done.
LAG_ALLOWED = timedelta(hours=1)


class Terms(msgspec.Struct, frozen=True):
    """What is recorded of a run, so that it can be repeated."""

    source: str
    taken_at: datetime
    grace: timedelta
    since: datetime | None = None
    until: datetime | None = None
    zone: str = "UTC"
    complete: bool = False
    # The tools that the source answers for. Empty means all.
    tools: list[str] = []


class Found(msgspec.Struct):
    key: str
    kind: str
    id: str
    detail: str
    occurred_at: datetime | None
    ticket: str | None
    excess: int | None
    unit: str | None


class Fix(msgspec.Struct):
    fix: Literal["settle", "confirm", "ask_again"]
    id: str
    attempts: int | None


class Leak(msgspec.Struct):
    """A tool whose loser changed the world."""

    digest: str
    tool: str
    detail: str


class Comparison:
    """The books must have the table `statement`."""

    def __init__(self, books: Books, terms: Terms, bound_tools: list[str], short_ids: bool) -> None:
        self._books, database = books, books.database
        now = terms.taken_at
        set_variables(
            database,
            "VARCHAR",
            source=terms.source,
            probe_prefix=PROBE_PREFIX,
            direct_prefix=DIRECT_PREFIX,
        )
        set_variables(database, "VARCHAR[]", tools=terms.tools, bound_tools=bound_tools)
        set_variables(database, "BOOLEAN", complete=terms.complete)
        set_variables(
            database,
            "TIMESTAMPTZ",
            since=terms.since,
            until=terms.until,
            cutoff=min(terms.until or now, now) - terms.grace,
            stuck_cutoff=now - terms.grace,
            lag_cutoff=now - max(terms.grace, LAG_ALLOWED),
        )
        for step in ["lengthen_ids"] * short_ids + ["triage"]:
            books.execute(sql(step))
        books.narrow_to("suspects")
        books.execute(sql("cases"))
        books.execute(sql("causes"))

    def found(self) -> list[Found]:
        found = [Found(*row) for row in self._rows(sql("found"), limit=BREAKS_MAX + 1)]
        if len(found) > BREAKS_MAX:
            query = "SELECT count(*), kind FROM causes WHERE is_due GROUP BY kind ORDER BY ALL DESC"
            kinds = ", ".join(f"{count:,} {kind}" for count, kind in self._rows(query))
            raise BadInput(
                f"there are over {BREAKS_MAX:,} breaks ({kinds}), so none is recorded. "
                "Check the statement and its mapping, or narrow the window."
            )
        return found

    def leaks(self) -> list[Leak]:
        return [Leak(*row) for row in self._rows(sql("leaks"))]

    def gone(self) -> list[str]:
        return [key for (key,) in self._rows(sql("gone"))]

    def fixes(self) -> list[Fix]:
        return [Fix(*row) for row in self._rows(sql("fixes"))]

    def _rows(self, query: str, **parameters: object) -> list[tuple[Any, ...]]:
        return self._books.execute(query, parameters).fetchall()

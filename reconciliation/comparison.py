"""Comparing the table `statement` with the ledger, in DuckDB. It records nothing."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Literal

import msgspec

from ledger.delivery.probe import PROBE_PREFIX
from ledger.errors import BadInput
from projections.books import Books
from reconciliation.coverage import Span, settled
from reconciliation.sql_files import set_terms, sql
from reconciliation.terms import Source, Terms

BREAKS_MAX = 100_000
# How long our books may lag behind something that the downstream shows as done.
LAG_ALLOWED = timedelta(hours=1)
# Past this, DuckDB spills to a temporary folder.
_MEMORY_LIMIT = "600MB"
# Fewer foreign rows than this never make a whole file foreign.
_FOREIGN_ROWS_MIN = 5
# Downstreams still list the direct holds that earlier releases took with no record.
_UNRECORDED_PREFIX = "specledger-direct-"
FORGOTTEN = "its rows were erased or lost, so a later refund would not show"
_REVERSALS = ("refund_failed", "chargeback_won")
_FOLLOWING = ("refund", "capture_reversal", "chargeback", *_REVERSALS)
# Of the events about holds and effects, the columns that no comparison looks at.
_UNREAD = (
    "actor", "after", "base_versions", "branch", "budget", "command", "expires_at", "generation",
    "input_digest", "intent_digest", "outstanding_amount", "outstanding_count", "policy_digest",
    "principal", "ref", "resource", "revision", "run", "sandbox", "step",
)  # fmt: skip
_FOUND = "FROM causes WHERE is_due AND NOT is_undone"


class Found(msgspec.Struct):
    key: str
    kind: str
    # As the log has it, and as the statement does. They differ for a row that is not ours.
    id: str
    name: str
    detail: str
    occurred_at: datetime | None
    ticket: str | None
    excess: int | None
    unit: str | None
    doubt: str | None


class Fix(msgspec.Struct):
    fix: Literal["settle", "reverse", "confirm", "ask_again"]
    id: str
    attempts: int | None


class Leak(msgspec.Struct):
    """A tool whose loser changed the world."""

    digest: str
    tool: str
    detail: str


class Comparison:
    """Fill `statement`, `resolve` its rows if they need it, `judge`, and then ask the rest."""

    def __init__(self, books: Books, source: Source, terms: Terms) -> None:
        self.books, self._source, now = books, source, terms.taken_at
        set_terms(
            books.database,
            source=terms.source,
            probe_prefix=PROBE_PREFIX,
            unrecorded_prefix=_UNRECORDED_PREFIX,
            tools=terms.tools,
            bound_tools=source.bound_tools,
            skip_unmatched=source.mapping.skip_unmatched,
            complete=terms.complete,
            is_journal=terms.lag is not None,
            waits=terms.waits,
            since=terms.since,
            until=terms.until,
            forgotten_until=None,
            cutoff=terms.cutoff,
            stuck_cutoff=now - terms.grace,
            lag_cutoff=now - max(terms.grace, LAG_ALLOWED),
        )
        books.keep_whole(
            "effect_applied", "effect_failed", "release_receipt", "hold_placed", "effect_pending"
        )
        books.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'; {sql('macros')}; {sql('references')}")
        own = "FROM breaks WHERE source = getvariable('source')"
        books.execute(f"CREATE TEMP TABLE own_breaks AS {own}")

    def define_times(self, macro: str, spans: Sequence[Span]) -> None:
        """An SQL macro that says whether a moment is in any of them."""
        tests = (
            f"(moment >= TIMESTAMPTZ '{since}' AND moment < TIMESTAMPTZ '{until}')"
            for since, until in spans
        )
        body = " OR ".join(tests) or "false"
        self.books.execute(f"CREATE OR REPLACE TEMP MACRO {macro}(moment) AS ({body})")

    def lengthen_ids(self) -> None:
        if self._source.has_short_ids:
            self.books.execute(sql("lengthen_ids"))

    def resolve(self) -> None:
        """Give each row its ticket, where it has one. The view `remembered` has earlier rows."""
        self.books.execute(sql("resolve"))
        # The second pass is for the reversal of a row that the first has tied.
        for kinds in (_FOLLOWING, _REVERSALS):
            loose = f"FROM statement WHERE ticket IS NULL AND refs IS NOT NULL AND kind IN {kinds}"
            if self._rows(f"{loose} LIMIT 1") and self._rows(sql("resolve_by_charge")) == [(0,)]:
                return

    def name_strangers(self) -> None:
        """A row with only references goes by its payment's. No id of ours starts with a space."""
        self.books.execute("UPDATE statement SET id = ' ' || refs[-1] WHERE id IS NULL")

    def judge(
        self, covered: list[Span], among: str | None = None, refund_lead: timedelta = timedelta(0)
    ) -> None:
        """`among` is a table of tickets, if only their rows are in `statement`."""
        self.define_times("is_covered", covered)
        self.define_times("is_refund_covered", settled(covered, refund_lead, timedelta(0)))
        self.books.execute(sql("forgotten_breaks"))
        if among is not None:
            self.books.narrow_to(among, copy=False)
        self.books.execute(sql("triage"))
        # Looking closely takes memory. A sample is enough to refuse a statement that is all wrong.
        sample = BREAKS_MAX * 5 // 4
        if self._rows(f"FROM suspects LIMIT 1 OFFSET {sample}"):
            self._look_at(
                f"FROM suspects WHERE NOT contains(ticket, 'undo/') LIMIT {sample}", among
            )
            if self._rows(f"{_FOUND} LIMIT 1 OFFSET {BREAKS_MAX}"):
                return
            # Not all of that work can spill to disk.
            self.books.execute("RESET memory_limit")
        self._look_at("FROM suspects", among)

    def has_known_reference(self) -> bool:
        """Whether a row that seems foreign has a downstream's name for something of ours."""
        strangers = "SELECT id FROM cases WHERE ticket IS NULL"
        if not self._rows(f"{strangers} LIMIT 1"):
            return False
        return bool(self._rows(f"FROM our_refs WHERE ref IN ({strangers}) LIMIT 1"))

    def unmatched_rows(self) -> int:
        query = (
            "SELECT sum(row_count) FROM cases SEMI JOIN causes USING (subject) WHERE ticket IS NULL"
        )
        return int(self._rows(query)[0][0] or 0)

    def unrecorded(self) -> list[dict[str, Any]]:
        """The rows of `statement` that are direct holds from before the ledger recorded those."""
        return list(self.books.select(sql("unrecorded")))

    def found(self) -> list[Found]:
        if self._rows(f"{_FOUND} LIMIT 1 OFFSET {BREAKS_MAX}"):
            query = f"SELECT count(*), kind {_FOUND} GROUP BY kind ORDER BY ALL DESC"
            kinds = ", ".join(f"{count:,} {kind}" for count, kind in self._rows(query))
            raise BadInput(
                f"there are over {BREAKS_MAX:,} breaks (at least {kinds}), so none is recorded. "
                "Check the statement and its mapping, or narrow the window."
            )
        return [Found(*row) for row in self._rows(sql("found"))]

    def unprovable(self) -> list[Found]:
        """The open breaks whose excess can no longer be worked out, now with that doubt."""
        query = (
            "SELECT key, kind, id, id, detail, occurred_at, ticket, excess, unit, ? "
            f"FROM forgotten_breaks WHERE excess IS NOT NULL AND key NOT IN (SELECT key {_FOUND})"
        )
        return [Found(*row) for row in self.books.execute(query, [FORGOTTEN]).fetchall()]

    def leaks(self) -> list[Leak]:
        return [Leak(*row) for row in self._rows(sql("leaks"))]

    def gone(self) -> list[str]:
        if not self._rows("FROM own_breaks WHERE state != 'closed' LIMIT 1"):
            return []
        return [key for (key,) in self._rows(sql("gone"))]

    def fixes(self) -> list[Fix]:
        return [Fix(*row) for row in self._rows(sql("fixes"))]

    def _look_at(self, suspects: str, among: str | None) -> None:
        self.books.execute(f"CREATE OR REPLACE TEMP TABLE chosen AS {suspects}")
        tickets = "chosen" if among is None else f"(FROM chosen INTERSECT FROM {among})"
        self.books.narrow_to(tickets, copy=True, unread=_UNREAD)
        for step in ("cases", "returns", "causes"):
            self.books.execute(sql(step))

    def _rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.books.execute(query).fetchall()


def refuse_if_foreign(name: str, unmatched: int, rows: int) -> None:
    if unmatched >= _FOREIGN_ROWS_MIN and unmatched * 2 > rows:
        raise BadInput(
            f"{name}: {unmatched:,} of its {rows:,} rows match nothing in the ledger, so nothing "
            "was recorded. It may be another account's, or the mapping may name the wrong column: "
            "--dry-run shows the rows. To take it all the same, add --force."
        )

"""The audit: the hold equation, the hash chain, and every check in `sql/checks`."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from ledger.errors import BadInput
from ledger.home import Home
from ledger.log.source import Source
from projections.books import AsOf, Books, open_books
from projections.cache.projector import Progress, no_progress
from projections.database import sql_names, sql_text
from projections.exports import Export, exports_of

FINDINGS_PER_CHECK_MAX = 1_000
# Past this, DuckDB spills to a temporary folder. Each thread needs a share of it.
_MEMORY_BYTES_PER_EVENT = 55
_MEMORY_EVENTS_MIN = 10_000_000
_THREADS = min(os.cpu_count() or 1, 4)


class Equation(msgspec.Struct):
    issued: int = 0
    promoted: int = 0
    released: int = 0
    expired: int = 0
    outstanding: int = 0

    @property
    def balances(self) -> bool:
        return self.issued == self.promoted + self.released + self.expired + self.outstanding

    def __str__(self) -> str:
        return (
            f"{self.issued:,} issued = {self.promoted:,} promoted + {self.released:,} released"
            f" + {self.expired:,} expired + {self.outstanding:,} outstanding"
        )


class Finding(msgspec.Struct):
    kind: str
    ids: list[str]
    positions: list[int]
    message: str


class Audit(msgspec.Struct):
    ok: bool
    position: int
    unverified: int
    holds: Equation
    amounts: dict[str, Equation]
    findings: list[Finding]
    findings_omitted: int


def check_names() -> list[str]:
    return sql_names("checks")


def audit(
    source: Source,
    home: Home | None,
    as_of: AsOf = None,
    progress: Progress = no_progress,
) -> Audit:
    started = datetime.now(UTC)  # What is written from here on may not be read.
    if home is None and source.end() == 0:
        raise BadInput(f"{source.name} is empty: check --topic, or run `specledger relay`")
    # The cache cannot vouch for a source that was altered after it was read, so read it all again.
    with open_books(source, home, as_of=as_of, depth="verify", progress=progress) as books:
        time = min(started, as_of) if isinstance(as_of, datetime) else started
        was_reset = bool(books.execute("FROM log.clock_reset LIMIT 1").fetchall())
        return audit_books(books, time, exports_of(home) if home and was_reset else [])


def audit_books(books: Books, time: datetime, exports: Sequence[Export] = ()) -> Audit:
    """`time` is when holds are judged to be overdue."""
    memory = max(books.position, _MEMORY_EVENTS_MIN) * _MEMORY_BYTES_PER_EVENT
    books.execute(f"SET threads = {_THREADS}; SET memory_limit = '{memory}B'")
    findings = []
    if (fault := books.fault) is not None:
        findings.append(Finding("broken_log", [], [fault.position], fault.message))
    holds, amounts = _equations(books, findings)
    unverified = next(books.rows("unverified"))["unverified"]

    omitted = 0
    for kind in check_names():
        omitted += _run_check(books, kind, f"checks/{kind}", findings)
    if exports:
        listed = msgspec.to_builtins(exports)
        omitted += _run_check(books, "reopened_period", "reopened_period", findings, exports=listed)
    if fault is None:
        # Whether a hold was left outstanding is a question about the whole log.
        with books.showing(books.end):
            omitted += _run_check(
                books, "overdue", "overdue", findings, time=time, position=books.position
            )
    return Audit(not findings, books.position, unverified, holds, amounts, findings, omitted)


def _equations(books: Books, findings: list[Finding]) -> tuple[Equation, dict[str, Equation]]:
    holds = Equation()
    amounts: dict[str, Equation] = {}
    for row in books.rows("equation"):
        counts, amount = Equation(**row["counts"]), Equation(**row["amounts"])
        amounts[row["unit"]] = amount
        for term in Equation.__struct_fields__:
            setattr(holds, term, getattr(holds, term) + getattr(counts, term))
        for measure, equation in (("holds", counts), ("amounts", amount)):
            if not equation.balances:
                message = f"in {measure} of {row['unit']}, it is false that {equation}"
                findings.append(Finding("unbalanced", [row["unit"]], [row["position"]], message))
    return holds, amounts


def _run_check(books: Books, kind: str, name: str, findings: list[Finding], **values: Any) -> int:
    """Add the check's first findings, and return how many more it has."""
    rows = books.execute(
        "SELECT list_filter(ids, lambda id: id IS NOT NULL), "
        "list_sort(list_distinct(positions)) AS sorted, message, count(*) OVER () "
        f"FROM ({sql_text(name)}\n) ORDER BY sorted, message LIMIT {FINDINGS_PER_CHECK_MAX}",
        values,
    ).fetchall()
    findings += (Finding(kind, ids, positions, message) for ids, positions, message, _ in rows)
    return int(rows[0][3]) - len(rows) if rows else 0

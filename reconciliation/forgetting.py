"""Taking a run back, and erasing a source's rows. Each is a new event in the log."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec

from ledger import Ledger
from ledger.errors import BadInput
from ledger.home import Home
from ledger.model.ids import new_id
from ledger.model.results import require_answers, require_ok
from ledger.settings import load_settings
from ledger.stores import shelf_of
from ledger.stores.stored_log import StoredLog
from projections.books import open_books
from projections.cache.location import scratch_folder
from reconciliation.comparison import FORGOTTEN
from reconciliation.coverage import BEGINNING
from reconciliation.intake import Offer
from reconciliation.journal import Journal
from reconciliation.memory import files_of, sweep
from reconciliation.reconcile import judge_and_record, recorded_run, source_lock
from reconciliation.sql_files import sql
from reconciliation.terms import Source, Terms

_REFUNDABLE = """
    SELECT kind, id AS subject, detail, occurred_at, ticket, excess, unit,
           key, true AS was_open, accepted_until, accepted_reason
    FROM breaks WHERE source = $source AND state != 'closed'
    AND excess IS NOT NULL AND occurred_at IS NOT NULL"""


class Voided(msgspec.Struct):
    receipt: str
    reconciliation: str
    files: list[str]
    # The keys of the breaks that closed, and of those that got their earlier figures back.
    closed: list[str]
    restored: list[str]


class Erased(msgspec.Struct):
    receipt: str
    files: int
    rows: int
    # The files that have rows on both sides of the time, and so are kept.
    kept: list[str]


def void(home: Home, id: str, reason: str) -> Voided:
    """If it is cut short, doing it again finishes it."""
    log = StoredLog(home)
    with open_books(log, home) as books:
        _, terms = recorded_run(books, id)
    with source_lock(home, terms.source):
        with open_books(log, home) as books:
            steps = list(
                books.select(sql("void"), {"run": id, "is_journal": terms.lag is not None})
            )
            query = "SELECT name FROM statement_files WHERE reconciliation = $id"
            files = [row["name"] for row in books.select(query, {"id": id})]
        receipt = new_id("void")
        order = {"op": "void_reconciliation", "id": receipt, "reconciliation": id, "reason": reason}
        commands = [c for step in steps for c in _restated(step, terms.source, receipt)]
        with Ledger.open(home) as ledger:
            require_ok(ledger.apply({**order, "source": terms.source}))
            require_answers(ledger.apply_many(commands))
        closed = [step["key"] for step in steps if not step["was_open"]]
        if terms.lag is not None:
            _sweep(home, terms.source)
            closed += _judge_what_is_left(home, terms)
    return Voided(receipt, id, files, closed, [step["key"] for step in steps if step["was_open"]])


def erase(home: Home, source: str, until: datetime, reason: str) -> Erased:
    """Delete the rows of the files that have none from that time on."""
    if until > datetime.now(UTC):
        raise BadInput(f"{until:%Y-%m-%d %H:%M} UTC is in the future, so nothing was erased")
    with source_lock(home, source):
        with open_books(StoredLog(home), home) as books:
            if not (files := files_of(books, source)):
                raise BadInput(f"no file of a source named {source} has been read")
            refundable = list(books.select(_REFUNDABLE, {"source": source}))
        begun = [f for f in files if f.state == "remembered" and f.first_at and f.first_at < until]
        erased = [file for file in begun if file.last_at and file.last_at < until]
        receipt = new_id("erase_statements")
        order = {"op": "erase_statements", "source": source, "until": until, "reason": reason}
        last_at = max((file.last_at for file in erased if file.last_at), default=BEGINNING)
        doubts = [
            command
            for found in refundable
            if found["occurred_at"] <= last_at
            for command in _restated({**found, "doubt": FORGOTTEN}, source, receipt)
        ]
        with Ledger.open(home) as ledger:
            require_ok(ledger.apply({**order, "id": receipt}))
            require_answers(ledger.apply_many(doubts))
        _sweep(home, source)
    kept = [file.name for file in begun if file.last_at and file.last_at >= until]
    return Erased(receipt, len(erased), sum(file.rows for file in erased), kept)


def _restated(step: dict[str, Any], source: str, receipt: str) -> Iterator[dict[str, object]]:
    """The commands that close a break, or give it these figures and this acceptance."""
    figures = dict(step)
    key, was_open = figures.pop("key"), figures.pop("was_open")
    until, reason = figures.pop("accepted_until"), figures.pop("accepted_reason")
    if not was_open:
        yield {"op": "close_break", "id": new_id("close"), "key": key, "reconciliation": receipt}
        return
    order = {"op": "report_break", "id": new_id("break"), "source": source}
    yield {**order, "reconciliation": receipt, **figures}
    if until is not None and until > datetime.now(UTC):
        terms = {"key": key, "until": until, "reason": reason}
        yield {"op": "accept_break", "id": new_id("accept"), **terms}


def _sweep(home: Home, source: str) -> None:
    with open_books(StoredLog(home), home) as books:
        kept = [file for file in files_of(books, source) if file.state == "remembered"]
    sweep(shelf_of(home), source, kept)


def _judge_what_is_left(home: Home, voided: Terms) -> list[str]:
    """Later runs may have found breaks in the voided rows, and nobody must refund those."""
    source = Source.named(voided.source, load_settings(home))
    terms = msgspec.structs.replace(
        voided,
        taken_at=datetime.now(UTC),
        since=None,
        until=None,
        tools=source.downstream.tools if source.downstream else [],
        lag=source.lag(voided.grace),
    )
    with scratch_folder() as scratch:
        journal = Journal(source, terms, shelf_of(home), Offer(), scratch)
        return judge_and_record(home, journal, terms, fix=False).closed

"""A journal has dated movements. Its new files are judged together with all that came before."""

from collections.abc import Iterable
from datetime import timedelta
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from ledger.errors import BadInput
from ledger.inputs.moments import parse_zone
from ledger.model.ids import new_id
from ledger.stores.interfaces import Shelf
from projections.books import Books
from reconciliation import coverage
from reconciliation.comparison import LAG_ALLOWED, Comparison
from reconciliation.coverage import Calendar, Span
from reconciliation.intake import Intake, Offer
from reconciliation.memory import File, Memory
from reconciliation.recording import Report
from reconciliation.sql_files import set_terms, sql
from reconciliation.terms import Source, Terms

_MISSING_DAYS_MAX = 366
_LAST_RUN = """
    FROM reconciliations WHERE source = $source AND lag_seconds IS NOT NULL
    AND position > (SELECT coalesce(max(position), 0) FROM log.reconciliation_voided
                    WHERE source = $source)
    ORDER BY position DESC LIMIT 1"""


class Journal:
    """It reads the offer at its first comparison, and can then be compared again."""

    def __init__(
        self, source: Source, terms: Terms, shelf: Shelf, offer: Offer, scratch: Path
    ) -> None:
        self._source, self._terms, self._offer = source, terms, offer
        self._shelf, self._scratch = shelf, scratch
        self._calendar = Calendar(parse_zone(terms.zone), source.mapping.closed_days)
        if source.mapping.files is not None:
            self._calendar = self._calendar._replace(seam=coverage.DAILY_SEAM)
        self._intake = Intake(source, terms, self._calendar, scratch)
        self.memory: Memory | None = None

    def compare(self, books: Books, terms: Terms, position: int) -> tuple[Comparison, Report]:
        """The files are those that the books show now, and the ledger is as of `position`."""
        is_first = self.memory is None
        memory = self.memory = self.memory or Memory(
            books, self._shelf, terms.source, self._scratch
        )
        last_run = next(books.select(_LAST_RUN, {"source": terms.source}), None)
        books.show_up_to(position)
        comparison = Comparison(books, self._source, terms)
        if is_first:
            self._require_rows(memory)
            self._intake.read(self._offer, memory, comparison)

        digest = self._settings_digest(memory)
        if last_run is None or last_run["settings_digest"] != digest or self._offer.is_repeat:
            last_run = None
        self._judge(comparison, memory, last_run)
        report = self._report(memory, position)
        report.settings_digest = digest
        return comparison, report

    def keep(self, reconciliation: str) -> list[dict[str, object]]:
        """Shelve the new rows, and give the commands that record their files."""
        assert self.memory is not None
        taken = self._intake.taken
        # First, since a file that is read again may have a damaged copy there.
        self.memory.sweep(but=taken)
        self.memory.shelve(taken)
        run = {
            "op": "record_statement",
            "source": self._source.name,
            "reconciliation": reconciliation,
        }
        return [{**run, "id": new_id("statement"), **_fields(file)} for file in taken]

    def _require_rows(self, memory: Memory) -> None:
        offer = self._offer
        if offer.is_repeat and any(file.state == "lost" for file in memory.files):
            raise BadInput("rows that the run had have since been voided, erased or lost")
        if offer.is_from_inbox and not (offer.files or offer.quiet_days or memory.files):
            raise BadInput(
                f"no file matches {self._source.mapping.files!r}, which starts in the home"
            )

    def _judge(
        self, comparison: Comparison, memory: Memory, last_run: dict[str, Any] | None
    ) -> None:
        """After a run on the same terms, only what has changed since needs judging."""
        books, covered = comparison.books, self._settled(memory.remembered)
        mapping = self._source.mapping
        lead = memory.refund_lead if mapping.payout_column and mapping.files else timedelta(0)
        set_terms(
            books.database,
            forgotten_until=memory.forgotten_until,
            has_amounts=bool(mapping.columns.amount),
        )
        memory.show(books, "remembered", memory.remembered)
        books.execute(sql("recall_loose"))
        comparison.resolve()
        comparison.name_strangers()
        recalled = "FROM remembered WHERE ticket_key IS NOT NULL"
        if last_run is not None:
            self._find_touched(comparison, memory, last_run, covered, lead)
            # By the key, which is far quicker to read than the ticket's id.
            recalled = (
                "SELECT touched.ticket, remembered.* EXCLUDE (ticket) "
                "FROM remembered JOIN touched ON ticket_key = key_of(touched.ticket)"
            )
        books.execute(f"CREATE TEMP VIEW recalled AS {recalled}; {sql('recall')}")
        comparison.judge(covered, among=None if last_run is None else "touched", refund_lead=lead)

    def _find_touched(
        self,
        comparison: Comparison,
        memory: Memory,
        last_run: dict[str, Any],
        covered: list[Span],
        lead: timedelta,
    ) -> None:
        books = comparison.books
        judged_until = min(last_run["until_at"] or last_run["taken_at"], last_run["taken_at"])
        set_terms(
            books.database,
            judged_position=last_run["ledger_position"],
            judged_until=judged_until - max(self._terms.grace, LAG_ALLOWED),
        )
        covered_before = self._settled(self._earlier(memory))
        new = coverage.without(covered, covered_before)
        comparison.define_times("is_newly_covered", [Span(s.since, s.until + lead) for s in new])
        memory.show(books, "arrived", self._intake.taken)
        books.execute(sql("touched"))

    def _settled(self, files: list[File]) -> list[Span]:
        """The moments around which these files are complete. Clocks differ, hence the margin."""
        terms = self._terms
        margin = terms.grace if terms.waits else timedelta(0)
        cover = self._calendar.joined(file.cover for file in files if file.complete)
        if self.memory is not None and (erased_until := self.memory.erased_until) is not None:
            cover = coverage.without(cover, [Span(coverage.BEGINNING, erased_until)])
        return coverage.settled(cover, margin, terms.lag or terms.grace)

    def _earlier(self, memory: Memory) -> list[File]:
        new = set(map(id, self._intake.taken))
        return [file for file in memory.remembered if id(file) not in new]

    def _settings_digest(self, memory: Memory) -> str:
        terms, source, mapping = self._terms, self._source, self._source.mapping
        deciding = (
            *(terms.tools, terms.grace, terms.lag, terms.zone, source.bound_tools),
            *(source.has_short_ids, mapping.closed_days, mapping.skip_unmatched),
            *(bool(mapping.columns.amount), memory.forgotten_until),
        )
        return sha256(msgspec.json.encode(deciding)).hexdigest()[:32]

    def _report(self, memory: Memory, position: int) -> Report:
        intake, terms = self._intake, self._terms
        digests = [file.digest for file in intake.taken if file.digest]
        joined = f"sha256:{sha256(' '.join(digests).encode()).hexdigest()}"
        report = Report(
            source=terms.source,
            statement_digest=digests[0] if len(digests) == 1 else joined,
            rows=sum(file.rows for file in intake.taken),
            ledger_position=position,
            complete=terms.complete or self._source.mapping.files is not None,
            totals=_summed(total for file in intake.taken for total in file.totals),
            files=[file.name for file in intake.taken if file.digest],
            already_read=intake.already_read,
            repeated_rows=intake.repeated,
            unmatched_skipped=intake.skipped,
        )
        self._note_shortfall(report, memory)
        return report

    def _note_shortfall(self, report: Report, memory: Memory) -> None:
        calendar, intake, offer, now = (
            self._calendar,
            self._intake,
            self._offer,
            self._terms.taken_at,
        )
        cover = calendar.joined(f.cover for f in memory.files if f.state != "lost" and f.complete)
        has_news = intake.new_rows > 0 or self._extends_cover(memory)
        was_offered = offer.is_from_inbox or bool(offer.files)
        report.nothing_new = report.stale = was_offered and not has_news
        if self._source.mapping.files is None:
            return
        report.missing_days = calendar.days_between(cover)[-_MISSING_DAYS_MAX:]
        if report.nothing_new and offer.is_from_inbox:
            overdue = calendar.day_overdue(cover, now)
            report.missing_days += filter(None, [overdue])
            report.stale = overdue is not None
            report.nothing_new = report.stale or not calendar.was_closed_yesterday(now)

    def _extends_cover(self, memory: Memory) -> bool:
        before = self._calendar.joined(file.cover for file in self._earlier(memory))
        return bool(coverage.without([file.cover for file in self._intake.taken], before))


def _fields(file: File) -> dict[str, object]:
    fields = msgspec.structs.asdict(file)
    del fields["state"]
    fields["since"], fields["until"] = fields.pop("since_at"), fields.pop("until_at")
    return fields


def _summed(totals: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    summed: dict[tuple[str, str | None], dict[str, Any]] = {}
    for total in totals:
        known = summed.setdefault((total["kind"], total["unit"]), {**total, "rows": 0, "amount": 0})
        known["rows"] += total["rows"]
        known["amount"] += total["amount"] or 0
    return list(summed.values())

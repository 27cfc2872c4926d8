"""Reading a journal's new files into its memory."""

import glob
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import msgspec

from ledger.errors import BadInput
from ledger.home import Home
from ledger.model.text import plain
from projections.database import literal
from reconciliation import fetching
from reconciliation.comparison import Comparison, refuse_if_foreign
from reconciliation.coverage import Calendar, Span
from reconciliation.memory import File, Memory
from reconciliation.sql_files import set_terms, sql
from reconciliation.statements.loading import Loaded
from reconciliation.terms import Source, Terms

_DAY = timedelta(days=1)
_DATE_IN_NAME = re.compile(r"(?<!\d)(20\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?!\d)")


class Offer(msgspec.Struct, kw_only=True):
    """What a run is given to read."""

    # Paths. `-` is standard input.
    files: list[str] = []
    is_from_inbox: bool = False
    # Days on which, by somebody's word, nothing moved.
    quiet_days: list[date] = []
    takes_foreign: bool = False
    # A dry run looks at a file that it is given, even if that was read before.
    reads_again: bool = False
    # Repeating a run needs all the rows that it had, and judges them all.
    is_repeat: bool = False


def inbox_of(home: Home, pattern: str) -> list[str]:
    found = glob.glob(str(Path(pattern).expanduser()), root_dir=home.path, recursive=True)  # noqa: PTH207 (that one takes no absolute pattern)
    return sorted(str(home.path / name) for name in found if (home.path / name).is_file())


class Intake:
    def __init__(self, source: Source, terms: Terms, calendar: Calendar, scratch: Path) -> None:
        self._source, self._terms, self._calendar, self._scratch = source, terms, calendar, scratch
        self.taken: list[File] = []
        self.already_read: list[str] = []
        # Of the rows in the files that were taken.
        self.new_rows = self.repeated = self.skipped = 0

    def read(self, offer: Offer, memory: Memory, comparison: Comparison) -> None:
        for name, statement, stamp in self._new_files(offer, memory):
            loaded = statement.load(comparison.books, self._source, self._scratch)
            file = self._take(loaded, name, memory, comparison, offer)
            file.digest, file.stamp = statement.digest, stamp
        for day in offer.quiet_days:
            since, until = self._calendar.span_of(day, day)
            if until > self._terms.taken_at:
                raise BadInput(f"{day} has not ended, so it cannot be known to be quiet")
            self.taken.append(File(name=str(day), since_at=since, until_at=until, complete=True))
            memory.add(self.taken[-1], None)

    def _new_files(
        self, offer: Offer, memory: Memory
    ) -> Iterator[tuple[str, fetching.Statement, str | None]]:
        # A file that was read as incomplete can be read again as complete.
        known = [
            file
            for file in memory.files
            if file.state == "erased"
            or (file.state == "remembered" and (file.complete or not self._is_complete))
        ]
        stamps = {(file.name, file.stamp) for file in known if file.stamp}
        # Every file with no rows is the same but for its name.
        digests = {(file.digest, None if file.totals else file.name) for file in known}
        for path in offer.files:
            name = plain(Path(path).name)
            stamp = _stamp_of(Path(path)) if offer.is_from_inbox else None
            if (name, stamp) not in stamps:
                statement = fetching.from_file(path, self._source.mapping, self._scratch)
                is_new = digests.isdisjoint({(statement.digest, None), (statement.digest, name)})
                if is_new or (offer.reads_again and not offer.is_from_inbox):
                    yield name, statement, stamp
                    digests.add((statement.digest, None if self.taken[-1].totals else name))
                if is_new:
                    continue
            self.already_read.append(name)

    def _take(
        self, loaded: Loaded, name: str, memory: Memory, comparison: Comparison, offer: Offer
    ) -> File:
        books = comparison.books
        memory.show(books, "remembered", memory.remembered)
        if (erased_until := memory.erased_until) is not None:
            books.execute('DELETE FROM statement WHERE "at" <= ?', [erased_until])
        comparison.lengthen_ids()
        comparison.resolve()
        [(first_at, last_at)] = books.execute(
            'SELECT min("at"), max("at") FROM statement'
        ).fetchall()
        overlapping = [f for f in memory.remembered if first_at and f.overlaps(first_at, last_at)]
        memory.show(books, "overlapping", overlapping)
        set_terms(books.database, lacks_original=loaded.lacks_original)
        books.execute(sql("shelve"))
        [facts] = books.select(sql("file_facts"))
        if not offer.takes_foreign:
            refuse_if_foreign(name, facts["unmatched"], facts["rows"] - facts["skipped"])
        self.new_rows += facts["rows"] - facts["repeated"]
        self.repeated += facts["repeated"] + loaded.rows - facts["rows"]
        self.skipped += facts["skipped"]

        own, terms = self._own_cover(loaded, name, memory), self._terms
        # With no inbox, a statement that is called complete is so for its whole window.
        is_window = terms.complete and self._source.mapping.files is None and loaded.rows > 0
        until = min(terms.until or (terms.taken_at if is_window else own.until), terms.taken_at)
        file = File(
            name=name,
            rows=facts["rows"],
            first_at=first_at,
            last_at=last_at,
            since_at=terms.since or (None if is_window else min(own.since, until)),
            until_at=until,
            complete=is_window or self._source.mapping.files is not None,
            totals=msgspec.to_builtins(loaded.totals),
        )
        rows = self._scratch / f"rows-{len(self.taken)}.parquet" if file.rows else None
        if rows is not None:
            books.execute(
                f"COPY shelved TO {literal(str(rows))} (FORMAT parquet, COMPRESSION zstd)"
            )
        memory.add(file, rows)
        self.taken.append(file)
        return file

    def _own_cover(self, loaded: Loaded, name: str, memory: Memory) -> Span:
        """What the file says that it covers, or else its rows' days, or else its name's."""
        if loaded.period is not None:
            return Span(*loaded.period)
        if loaded.extent is None and (day := _day_in(name)) is not None:
            return self._calendar.span_of(day, day)
        # Nothing shows which day's charges such a payout would have had.
        if loaded.extent is not None and not (loaded.is_extent_late and memory.refund_lead):
            earlier = filter(None, (file.extent for file in memory.remembered))
            span = self._calendar.span_of_rows(loaded.extent, earlier)
            return _up_to_neighbours(span, _day_in(name), memory.remembered)
        return Span(self._terms.taken_at, self._terms.taken_at)

    @property
    def _is_complete(self) -> bool:
        return self._terms.complete or self._source.mapping.files is not None


def _day_in(name: str) -> date | None:
    if len(dates := set(_DATE_IN_NAME.findall(name))) == 1:
        with suppress(ValueError):
            return date(*map(int, dates.pop()))
    return None


def _up_to_neighbours(span: Span, day: date | None, others: list[File]) -> Span:
    """Few rows can misplace a file by a day, but none is lacking between two dates in a row."""
    since, until = span
    if day is None:
        return span
    for file in others:
        named = _day_in(file.name)
        if named == day - _DAY and span.since - _DAY <= file.cover.until:
            since = min(since, file.cover.until)
        if named == day + _DAY and file.cover.since <= span.until + _DAY:
            until = max(until, file.cover.since)
    return Span(since, until)


def _stamp_of(path: Path) -> str:
    status = path.stat()
    return f"{status.st_size} bytes, {status.st_mtime_ns} ns, {status.st_ctime_ns} ns"

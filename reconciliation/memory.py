"""What a journal remembers. The log says which files were read, and the shelf has their rows."""

import logging
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from hashlib import sha256
from math import ceil
from pathlib import Path
from typing import Any

import msgspec

from ledger.stores import shelving
from ledger.stores.interfaces import Shelf
from projections.books import Books
from projections.database import file_literal
from reconciliation.coverage import BEGINNING, STRAY, Span
from reconciliation.fetching import digest_of
from reconciliation.statements.periods import Extent

_DAY = timedelta(days=1)
NO_ROWS = (
    "SELECT NULL::UBIGINT AS row_key, NULL::UBIGINT AS ticket_key, NULL::VARCHAR AS ticket, "
    "NULL::VARCHAR AS id, NULL::VARCHAR[] AS refs, NULL::VARCHAR AS kind, NULL::BIGINT AS amount, "
    'NULL::VARCHAR AS unit, NULL::TIMESTAMPTZ AS "at", NULL::BOOLEAN AS has_row_id, 0 AS file '
    "WHERE false"
)


class File(msgspec.Struct, kw_only=True):
    """One file of a journal, as the view `statement_files` has it."""

    name: str
    digest: str | None = None
    stamp: str | None = None
    rows: int = 0
    rows_digest: str | None = None
    first_at: datetime | None = None
    last_at: datetime | None = None
    since_at: datetime | None
    until_at: datetime
    complete: bool
    totals: list[dict[str, Any]] = []
    # Besides the view's states, it is `lost` if the shelf lacks its rows.
    state: str = "remembered"

    @property
    def cover(self) -> Span:
        return Span(self.since_at or BEGINNING, self.until_at)

    @property
    def extent(self) -> Extent | None:
        if self.first_at is None or self.last_at is None:
            return None
        return Extent(self.first_at, self.last_at, self.rows)

    def overlaps(self, first_at: datetime, last_at: datetime) -> bool:
        """With a day to spare, since a row that is sent again can have another time."""
        if self.first_at is None or self.last_at is None:
            return False
        return max(self.first_at - last_at, first_at - self.last_at) <= _DAY


class Memory:
    def __init__(self, books: Books, shelf: Shelf, source: str, scratch: Path) -> None:
        self._shelf, self._source = shelf, source
        self.files = files_of(books, source)
        self._paths: dict[str, Path] = {}
        self._fetch(scratch)

    @property
    def remembered(self) -> list[File]:
        return [file for file in self.files if file.state == "remembered"]

    @property
    def forgotten_until(self) -> datetime | None:
        """The time of the latest row that was erased or lost, and has not been read again."""
        kept = {file.digest for file in self.remembered}
        gone = (file for file in self.files if file.digest not in kept)
        return max((file.last_at for file in gone if file.last_at), default=None)

    @property
    def erased_until(self) -> datetime | None:
        """The time of the latest row that was erased. No later file brings such rows back."""
        return max(
            (f.last_at for f in self.files if f.state == "erased" and f.last_at), default=None
        )

    @property
    def refund_lead(self) -> timedelta:
        """By how many days a file's rows have run past its cover, as a payout's refunds do."""
        leads = (f.last_at - f.until_at for f in self.remembered if f.last_at and f.complete)
        return timedelta(days=max([0, *(ceil((lead - STRAY) / _DAY) for lead in leads)]))

    def add(self, file: File, rows: Path | None) -> None:
        """For this run alone, until `shelve`."""
        self.files.append(file)
        if rows is not None:
            file.rows_digest = digest_of(rows)
            self._paths[file.rows_digest] = rows

    def show(self, books: Books, view: str, files: Sequence[File]) -> None:
        """Make a view of these files' rows. Its column `file` counts them in order."""
        paths = [self._paths[file.rows_digest] for file in files if file.rows_digest]
        listed = ", ".join(map(file_literal, paths))
        rows = f"SELECT *, file_index AS file FROM read_parquet([{listed}], hive_partitioning = 0)"
        books.execute(f"CREATE OR REPLACE TEMP VIEW {view} AS {rows if paths else NO_ROWS}")

    def shelve(self, files: Iterable[File]) -> None:
        for digest in filter(None, (file.rows_digest for file in files)):
            shelving.put(self._shelf, _shelf_name(self._source, digest), self._paths[digest])

    def sweep(self, but: Sequence[File]) -> None:
        """Leave on the shelf only the rows of the files that are remembered, but for these."""
        new = set(map(id, but))
        sweep(self._shelf, self._source, (file for file in self.remembered if id(file) not in new))

    def _fetch(self, scratch: Path) -> None:
        shelved = set(self._shelf.names())
        for digest in filter(None, {file.rows_digest for file in self.remembered}):
            if (name := _shelf_name(self._source, digest)) in shelved:
                self._paths[digest] = shelving.local_copy(self._shelf, name, scratch)
        with ThreadPoolExecutor(4) as threads:
            found = dict(
                zip(self._paths, threads.map(digest_of, self._paths.values()), strict=True)
            )
        for file in self.remembered:
            if file.rows_digest is not None and found.get(file.rows_digest) != file.rows_digest:
                file.state = "lost"
        kept = {file.digest for file in self.remembered}
        if lost := [f.name for f in self.files if f.state == "lost" and f.digest not in kept]:
            logging.getLogger("specledger").warning(
                "the rows of %d of %s's files are missing or damaged, such as %s. "
                "Nothing is judged by those files until they are read again.",
                *(len(lost), self._source, lost[0]),
            )


def files_of(books: Books, source: str) -> list[File]:
    query = "FROM statement_files WHERE source = $source AND state != 'voided' ORDER BY position"
    return [msgspec.convert(row, File) for row in books.select(query, {"source": source})]


def sweep(shelf: Shelf, source: str, kept: Iterable[File]) -> None:
    """Delete the source's other rows: those voided, erased or damaged, or left by a crash."""
    wanted = {_shelf_name(source, file.rows_digest) for file in kept if file.rows_digest}
    shelf.delete(
        [n for n in shelf.names() if n.startswith(_shelf_name(source, "")) and n not in wanted]
    )


def _shelf_name(source: str, digest: str) -> str:
    """Some file systems would take two sources that differ in letter case for one."""
    return f"{sha256(source.encode()).hexdigest()[:16]}-{digest.removeprefix('sha256:')}"

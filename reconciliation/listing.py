"""A listing says what is there now. It is judged alone, and nothing of it is kept."""

import logging
from datetime import timedelta
from pathlib import Path

import msgspec

from projections.books import Books
from reconciliation.comparison import Comparison, refuse_if_foreign
from reconciliation.coverage import BEGINNING, Span
from reconciliation.fetching import Statement
from reconciliation.memory import NO_ROWS
from reconciliation.recording import Report
from reconciliation.terms import Source, Terms


class Listing:
    def __init__(
        self, source: Source, statement: Statement, scratch: Path, *, takes_foreign: bool
    ) -> None:
        self._source, self._statement, self._scratch = source, statement, scratch
        self._takes_foreign = takes_foreign

    def compare(self, books: Books, terms: Terms, position: int) -> tuple[Comparison, Report]:
        books.show_up_to(position)
        statement = self._statement
        loaded = statement.load(books, self._source, self._scratch)
        if not loaded.rows:
            logging.getLogger("specledger").warning(
                "%s has no rows, so it proves nothing missing", statement.name
            )
            terms = msgspec.structs.replace(terms, complete=False)
        window = Span(terms.since or BEGINNING, terms.cutoff + timedelta.resolution)
        covered = [window] if terms.complete else []
        comparison = Comparison(books, self._source, terms)
        books.execute("ALTER TABLE statement ADD COLUMN file INTEGER")
        comparison.lengthen_ids()

        # Most listings have only our ids, and are spared the search for references.
        if not (has_refs := bool(statement.mapping.columns.ref)):
            comparison.judge(covered)
        if has_refs or comparison.has_known_reference():
            books.widen()
            books.execute(f"CREATE TEMP VIEW remembered AS {NO_ROWS}")
            comparison.resolve()
            comparison.name_strangers()
            comparison.judge(covered)
        if not self._takes_foreign:
            refuse_if_foreign(statement.name, comparison.unmatched_rows(), loaded.rows)
        return comparison, Report(
            source=terms.source,
            statement_digest=statement.digest,
            rows=loaded.rows,
            ledger_position=position,
            complete=terms.complete,
            totals=msgspec.to_builtins(loaded.totals),
        )

    def keep(self, reconciliation: str) -> list[dict[str, object]]:
        return []

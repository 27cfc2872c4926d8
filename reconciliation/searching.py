"""Finding a payment's rows among those that the journals remember."""

from datetime import datetime

import msgspec

from ledger.home import Home
from ledger.stores import shelf_of
from ledger.stores.stored_log import StoredLog
from projections.books import open_books
from reconciliation.memory import Memory
from reconciliation.sql_files import sql


class RememberedRow(msgspec.Struct):
    source: str
    # The first file that had the row with these figures.
    file: str
    at: datetime
    kind: str
    amount: int | None
    unit: str | None
    ticket: str | None
    id: str | None
    refs: list[str] | None
    # Whether the ledger has its first reference, as that of an effect or an undo.
    recorded: bool


def rows_about(home: Home, name: str) -> list[RememberedRow]:
    """`name` is a ticket, an effect, a break's key, or any id or reference that a row has."""
    found = []
    with open_books(StoredLog(home), home) as books:
        books.execute(sql("macros"))
        sources = "SELECT DISTINCT source FROM statement_files WHERE state = 'remembered'"
        for (source,) in books.execute(f"{sources} ORDER BY source").fetchall():
            memory = Memory(books, shelf_of(home), source, books.scratch)
            memory.show(books, "remembered", memory.remembered)
            names = [file.name for file in memory.remembered if file.rows_digest]
            for file, *row in books.execute(sql("search"), {"name": name}).fetchall():
                found.append(RememberedRow(source, names[file], *row))
    return found

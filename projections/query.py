"""Running a user's SQL: it can read the views, and do nothing else."""

import glob
from collections.abc import Iterator
from typing import Any, NamedTuple

import duckdb

from ledger.errors import BadInput
from projections.books import FETCH_ROWS, Books


class Answer(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


def run_query(books: Books, sql: str) -> Answer:
    """These books are locked down from here on."""
    database = books.database
    patterns = [glob.escape(file) for file in books.files]
    database.execute("SET allowed_paths = ?::VARCHAR[]", [books.files + patterns])
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    try:
        # Allowed paths can be written to, and COPY can hide in a WITH. query() refuses that.
        answer = database.execute("FROM query(?)", [_parseable(sql)])
        first = answer.fetchmany(FETCH_ROWS)
    except duckdb.Error as error:
        raise _explain(error) from None

    def rows() -> Iterator[tuple[Any, ...]]:
        batch = first
        while batch:
            yield from batch
            try:
                batch = answer.fetchmany(FETCH_ROWS)
            except duckdb.Error as error:
                raise _explain(error) from None

    return Answer([column[0] for column in answer.description], rows())


def _parseable(sql: str) -> str:
    """DuckDB reserves the word `at`, which is one of our columns: quote it where it is meant so."""
    text = sql.encode()
    starts = [start for start, _ in duckdb.tokenize(sql)]
    pieces = [text[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    for index, piece in enumerate(pieces):
        following = b"".join(pieces[index + 1 : index + 2]).strip().lower()
        if piece.strip().lower() == b"at" and following not in (b"time", b"("):
            pieces[index] = b'"at"' + piece[2:]
    return b"".join(pieces).decode()


def _explain(error: duckdb.Error) -> BadInput:
    message = str(error).split("\n\nLINE 1: FROM query(")[0]
    if isinstance(error, duckdb.PermissionException):
        return BadInput(f"a query can read only the ledger's views. {message}")
    return BadInput(f"the query must be one SELECT that runs. {message}")
